"""The flags that describe a space."""

import warnings
from typing import Annotated

from deepwarp.cli.common import option

Bounds = Annotated[
    list[str] | None,
    option("NAME=LOW:HIGH[:STEP][:log][:int], NAME=VALUE or NAME=A,B,C. May repeat.", "RANGE"),
]
Target = Annotated[str | None, option("Which output, of several.", "COLUMN")]


def assigned(flag: str, texts: list[str] | None, example: str) -> dict[str, str]:
    """From a repeated NAME=VALUE."""
    given = dict[str, str]()
    for text in texts or ():
        name, equals, value = text.rpartition("=")
        if not equals or not value:
            raise ValueError(f"{flag} must look like {example}; got {text!r}.")
        if name.strip() in given:
            warnings.warn(f"{flag} names {name!r} again. Only {value!r} is used.", stacklevel=1)
        given[name.strip()] = value
    return given


def ranges(texts: list[str] | None) -> dict[str, object]:
    specs = assigned("--bounds", texts, "speed=1:10 or site=north,south")
    return {
        name: tuple(spec.split(":"))
        if ":" in spec
        else set(spec.split(","))
        if "," in spec
        else spec
        for name, spec in specs.items()
    }


def numbers(flag: str, texts: list[str] | None, example: str) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in assigned(flag, texts, example).items()}
    except ValueError:
        raise ValueError(
            f"{flag} must look like {example}; got {', '.join(texts or ())}."
        ) from None
