"""Validation of single arguments, and the lookup of names that a user typed."""

import unicodedata
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Literal, TypeVar

import numpy as np

Auto = Literal["auto"]
Seed = int | np.random.RandomState | np.random.Generator | None

Entry = TypeVar("Entry")


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def as_count(value: object, name: str, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a whole number, at least 1; got {value!r}.")
    if most is not None and value > most:
        raise ValueError(f"{name} may be at most {most:,}; got {value:,}. Ask for fewer.")
    return int(value)


def as_confidence(value: object, name: str) -> float:
    if not isinstance(value, float | np.floating) or not 0 < value < 1:
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.95; got {value!r}.")
    return float(value)


def as_flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_verbose(value: object) -> None:
    if not is_auto(value) and not isinstance(value, int | np.integer | np.bool_):
        raise ValueError(f"verbose must be True, False or 'auto', got {value!r}.")


def as_generator(random_state: Seed) -> np.random.Generator:
    from sklearn.utils import check_random_state  # Kernels and flows import this module too.

    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def by_output(value: object, names: Sequence[str], argument: str, default: object) -> list[object]:
    """Return one value per output, from a single value or a dict by name or position.

    Outputs that the dict leaves out get `default`.
    """
    if not isinstance(value, Mapping):
        return [value] * len(names)
    positions = {str(k): k for k in range(len(names))}  # A model file stores dict keys as text.
    values, given = [default] * len(names), set[int]()
    for key, entry in value.items():
        output = names.index(key) if key in names else positions.get(str(key))
        if output is None or output in given:
            raise ValueError(
                f"{argument} names the output {key!r}{' twice' * (output in given)}. Name each of "
                f"{list(names)} at most once, or give its position from 0."
            )
        values[output] = entry
        given.add(output)
    return values


def one_or_each(names: Sequence[str], values: Sequence[object]) -> object:
    """Return the value that all outputs share or, if they differ, a dict by output."""
    return values[0] if len(set(map(repr, values))) == 1 else dict(zip(names, values, strict=True))


def look_up(name: str, known: Mapping[str, Entry], what: str) -> Entry:
    """Return the entry of `known` for `name`, ignoring case, hyphens and underscores."""
    for key, entry in known.items():
        if _lookup_key(key) == _lookup_key(name):
            return entry
    near = get_close_matches(name.lower(), known, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise ValueError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(known)}.")


def normalise_name(name: str) -> str:
    """Fold the case and spaces of a name, and drop the "# " that NumPy puts before a header."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removeprefix("# ")


def _lookup_key(name: str) -> str:
    return name.strip().lower().replace("-", "").replace("_", "")
