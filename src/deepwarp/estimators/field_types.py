"""Whether a value out of a file is of the kind that its field is declared to be."""

import functools
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import jax
import numpy as np
from jaxtyping import AbstractArray

_hints = functools.cache(get_type_hints)
_ALIKE: dict[Any, Any] = {float: float | int, int: int | bool, str: str | int}


def check_fields(kind: Any, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        if not _conforms(value, _hints(kind)[name]):
            raise TypeError(f"{kind.__name__}.{name} holds the wrong kind of value")


def _conforms(value: Any, hint: Any) -> bool:
    origin, inner = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, UnionType):
        return any(_conforms(value, own) for own in inner)
    if origin is tuple:
        if not isinstance(value, tuple | list):
            return False
        each = inner[:1] * len(value) if inner[-1] is ... else inner
        return len(each) == len(value) and all(map(_conforms, value, each))
    if origin is Any:
        return True
    if issubclass(origin, np.ndarray | jax.Array | AbstractArray):
        is_array = isinstance(value, np.ndarray) and value.dtype.kind == "f"
        return is_array or isinstance(value, float)
    return isinstance(value, _ALIKE.get(origin, origin))
