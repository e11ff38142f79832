"""The schema of a stored class is its own annotations, and these functions check values against it.

A schema library would need a second declaration of each class: msgspec, for one, decodes no union
of named tuples or of dataclasses, and the parts of a model are mostly such unions.
"""

import dataclasses
import sys
import typing
from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Literal, NotRequired, Union, get_args, get_origin

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask, Tensor
from deepwarp.persistence.errors import newer_release_error, require

Fields = dict[str, object]

_DTYPE_KINDS: dict[object, str] = {Floats: "f", Tensor: "f", Ints: "i", Mask: "b"}


def field_names(kind: type) -> list[str]:
    """The fields of a dataclass, a named tuple or a typed dictionary, in their declared order."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", kind.__annotations__))


def field_defaults(kind: type) -> Fields:
    if not dataclasses.is_dataclass(kind):
        return dict(getattr(kind, "_field_defaults", {}))
    fields = dataclasses.fields(kind)
    return {own.name: own.default for own in fields if own.default is not dataclasses.MISSING}


@cache
def field_types(kind: type) -> Fields:
    """The annotation of each field.

    A class that a module imports only for type checkers, to avoid JAX, is matched by its name.
    """
    unresolved: Fields = {}
    while True:
        try:
            hints = typing.get_type_hints(kind, localns=unresolved, include_extras=True)
            return {name: hints[name] for name in field_names(kind)}
        except NameError as error:
            name = str(error.name)
            unresolved[name] = Tensor if name == "Array" else Annotated[object, name]


def check_fields(values: Mapping[str, object], kind: type, path: str = "") -> None:
    """Raise an error that names the first field that is unknown, missing or of the wrong type."""
    annotations, prefix = field_types(kind), f"{path}." if path else ""
    for name in values.keys() - annotations.keys():
        raise newer_release_error(f"a field {(prefix + name)[:80]!r}")
    for name, annotation in annotations.items():
        if name in values:
            matches = _is_instance(values[name], annotation, prefix + name)
            require(matches, f"{prefix}{name} holds the wrong kind of value")
        else:
            require(get_origin(annotation) is NotRequired, f"it lacks {prefix}{name}")


def _is_instance(value: object, annotation: object, path: str) -> bool:
    """`isinstance` for annotations. The fields of a part were checked when it was decoded."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in _DTYPE_KINDS:
        if isinstance(value, np.ndarray):
            return value.dtype.kind == _DTYPE_KINDS[annotation]
        # A NumPy scalar is written as a plain number.
        return _DTYPE_KINDS[annotation] == "f" and isinstance(value, int | float)
    if origin in (Union, UnionType, NotRequired):
        return any(_is_instance(value, option, path) for option in arguments)
    if origin is Literal:
        return isinstance(value, str | int) and value in arguments
    if origin is Annotated:
        base, detail = arguments
        if isinstance(detail, str):
            return any(parent.__name__ == detail for parent in type(value).__mro__)
        return _is_instance(value, base, path) and np.ndim(value) == detail  # type: ignore[arg-type]
    if origin in (tuple, list):
        if not isinstance(value, tuple | list) or hasattr(value, "_fields"):
            return False
        if origin is list or arguments[-1] is ...:
            arguments = arguments[:1] * len(value)
        pairs = zip(value, arguments, strict=False)
        return len(value) == len(arguments) and all(_is_instance(*pair, path) for pair in pairs)
    if origin is dict:
        return isinstance(value, dict) and all(
            _is_instance(item, arguments[1], path) for item in value.values()
        )
    if not isinstance(annotation, type):
        raise TypeError(f"{path} is declared as {annotation}, which a file cannot hold.")
    return _is_instance_of_class(value, annotation, path)


def _is_instance_of_class(value: object, kind: type, path: str) -> bool:
    if typing.is_typeddict(kind):
        # In a union, a dictionary is of the first type whose fields it has.
        if not isinstance(value, dict) or not value.keys() >= set(field_names(kind)):
            return False
        check_fields(value, kind, path)
        return True
    if typing.Protocol in kind.__bases__:
        methods = (name for name in dir(kind) if not name.startswith("_"))
        return all(hasattr(type(value), name) for name in methods)
    # A file gives NumPy's arrays, also where a class declares JAX's, with or without named axes.
    if (axes := getattr(kind, "dim_str", None)) is not None:
        is_variadic = "..." in axes or "*" in axes
        return _is_instance(
            value, Floats if is_variadic else Annotated[Floats, len(axes.split())], path
        )
    if kind is getattr(sys.modules.get("jax"), "Array", None):
        return _is_instance(value, Floats, path)
    return isinstance(value, int | float if kind is float else kind)
