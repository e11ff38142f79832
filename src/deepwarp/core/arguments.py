"""Checks of single arguments."""

import warnings
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

_FEWEST_PATHS = 8


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def as_count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a whole number, at least 1; got {value!r}.")
    return int(value)


def as_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_verbose(value: Any) -> None:
    if not is_auto(value) and not isinstance(value, int | np.integer | np.bool_):
        raise ValueError(f"verbose must be True, False or 'auto', got {value!r}.")


def as_generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def warn_of_few_paths(count: int) -> None:
    if count < _FEWEST_PATHS:
        warnings.warn(
            f"n_predict_samples={count} cannot carry the hidden layers' uncertainty, so intervals "
            f"may be far too narrow. Give at least {_FEWEST_PATHS}, or leave it out.",
            stacklevel=3,
        )
