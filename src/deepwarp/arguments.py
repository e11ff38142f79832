"""Checks of single arguments."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from sklearn.utils import check_random_state

Auto = Literal["auto"]
Seed = int | np.random.RandomState | np.random.Generator | None


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def as_count(value: object, name: str, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a whole number, at least 1; got {value!r}.")
    if most is not None and value > most:
        raise ValueError(f"{name} may be at most {most:,}; got {value:,}. Ask for fewer.")
    return int(value)


def as_flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_verbose(value: object) -> None:
    if not is_auto(value) and not isinstance(value, int | np.integer | np.bool_):
        raise ValueError(f"verbose must be True, False or 'auto', got {value!r}.")


def as_generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def by_output(value: object, names: Sequence[str], argument: str, default: object) -> list[object]:
    """One value for all outputs, or a dict by name or position. Any other gets `default`."""
    if not isinstance(value, Mapping):
        return [value] * len(names)
    positions = {str(k): k for k in range(len(names))}  # as text, which a model file makes of keys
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
    """The value of all outputs or, if they differ, a dict by output."""
    return values[0] if len(set(map(repr, values))) == 1 else dict(zip(names, values, strict=True))
