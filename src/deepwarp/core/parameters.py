"""Parameters, and the modules that hold them. Neither needs JAX, which is slow to import."""

import dataclasses
import sys
from abc import ABC
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform, final

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from deepwarp.arrays import Floats, Tensor
from deepwarp.runtime import lazy
from deepwarp.runtime.backend import xp
from deepwarp.runtime.lazy import has_jax
from deepwarp.runtime.trees import tree_map

Tree = TypeVar("Tree")

# Products of two such values stay finite in float32, and none underflows to zero.
LOG_LIMIT = 30.0
# A field with this metadata is not learned. It matches `equinox.field(static=True)`.
STATIC = {"static": True}

_unregistered = list[type]()


@dataclass_transform(field_specifiers=(dataclasses.field,))
class Module(ABC):  # noqa: B024
    """A dataclass whose array fields are learned. Once JAX is imported, it is also a pytree."""

    _writes_init: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls._writes_init = cls._writes_init or "__init__" in vars(cls)
        dataclasses.dataclass(cls, init=not cls._writes_init, eq=False, repr=False)
        _unregistered.append(cls)
        register_pytrees()

    def __new__(cls, *arguments: object, **keywords: object) -> Self:
        register_pytrees()
        return super().__new__(cls)

    def __post_init__(self) -> None:
        """Apply the converter of any field that was declared by `equinox.field`."""
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if convert := field.metadata.get("converter"):
                setattr(self, field.name, convert(getattr(self, field.name)))

    def __repr__(self) -> str:
        fields = {name: getattr(self, name) for name in sum(_fields(self), ())}
        shown = (f"{name}={value!r}" for name, value in fields.items() if value is not None)
        return f"{type(self).__name__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other) and np.array_equal(to_vector(self), to_vector(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def replace(self, **fields: object) -> Self:
        """Return a copy with these fields changed."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **fields)
        return copy


def real(value: ArrayLike, name: str) -> Tensor:
    """Return a finite NumPy array, which stays float64 even if JAX's x64 mode is off."""
    array = np.array(value, dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {value!r}.")
    return array


def register_pytrees() -> None:
    """Tell JAX, if it has been imported, how to take apart the modules that it does not know."""
    while _unregistered and has_jax():
        from jax import tree_util

        kind = _unregistered.pop()
        tree_util.register_pytree_with_keys(
            kind, _flatten_with_keys, partial(_unflatten, kind), _flatten
        )


lazy.on_use.append(register_pytrees)


def _fields(module: object) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names of the learned fields, and of the static ones."""
    kind: type = type(module)
    return _fields_of_class(kind)


@cache
def _fields_of_class(kind: type) -> tuple[tuple[str, ...], tuple[str, ...]]:
    is_static = {f.name: f.metadata.get("static", False) for f in dataclasses.fields(kind)}
    learned = tuple(name for name, static in is_static.items() if not static)
    return learned, tuple(name for name in is_static if name not in learned)


def _flatten(module: object) -> tuple[list[object], tuple[object, ...]]:
    learned, static = _fields(module)
    return [getattr(module, name) for name in learned], tuple(getattr(module, k) for k in static)


def _flatten_with_keys(module: object) -> tuple[list[tuple[object, object]], tuple[object, ...]]:
    from jax.tree_util import GetAttrKey

    learned, static = _flatten(module)
    return list(zip(map(GetAttrKey, _fields(module)[0]), learned, strict=True)), static


def _unflatten(kind: type, static: tuple[object, ...], learned: list[object]) -> object:
    # Constructors take starting values and check them, so the fields are set directly.
    module: object = object.__new__(kind)
    vars(module).update(zip(sum(_fields(module), ()), (*learned, *static), strict=True))
    return module


@final
class Positive(Module):
    """A positive parameter, stored as its logarithm. Read it as `.value`."""

    log: Tensor

    def __init__(self, value: ArrayLike, name: str = "A positive parameter") -> None:
        array = real(value, name)
        if not (array > 0).all():
            raise ValueError(f"{name} must be above 0, got {value!r}.")
        self.log = real(np.log(array), name)

    @property
    def value(self) -> Tensor:
        if isinstance(self.log, np.ndarray):  # This is five times as fast as clip on few numbers.
            return np.exp(np.minimum(np.maximum(self.log, -LOG_LIMIT), LOG_LIMIT))
        own = self.log.__array_namespace__()
        return own.exp(own.clip(self.log, -LOG_LIMIT, LOG_LIMIT))

    def __repr__(self) -> str:
        """Show the value, which is what was typed."""
        if not isinstance(self.log, np.ndarray):
            return f"Positive(log={self.log!r})"
        text = np.array2string(np.asarray(self.value), 10**6, 4, separator=", ", threshold=20)
        return text.replace("\n", "")

    def __pdoc__(self, **options: Any) -> object:
        """Equinox prints the modules that hold this one through this method."""
        from wadler_lindig import TextDoc

        return TextDoc(repr(self))


def named_parameters(value: object, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield each array of a module in the order of `to_vector`, with the name of its field."""
    if isinstance(value, Positive):
        yield name, value.log
    elif is_array(value):
        yield name, value
    elif isinstance(value, tuple | list | dict):
        for item in map(value.get, sorted(value)) if isinstance(value, dict) else value:
            yield from named_parameters(item, name)
    elif is_module(value):
        for field in _fields(value)[0]:
            yield from named_parameters(getattr(value, field), field)


def to_vector(module: object) -> Floats:
    """Return all unconstrained parameters in one vector."""
    return np.concatenate([np.zeros(0), *(np.ravel(a) for _, a in named_parameters(module))])


def from_vector(module: Tree, vector: Floats) -> Tree:
    """Return a copy of the module with the parameters of this vector."""
    end = 0

    def rebuild(value: Tensor) -> Tensor:
        nonlocal end
        if is_array(value):
            end += value.size
            return vector[end - value.size : end].reshape(value.shape)
        if isinstance(value, tuple | list):
            return type(value)(map(rebuild, value))
        if isinstance(value, dict):
            return {key: rebuild(value[key]) for key in sorted(value)}
        if not is_module(value):
            return value
        learned, static = _flatten(value)
        return _unflatten(type(value), static, list(map(rebuild, learned)))

    return rebuild(module)


def is_module(value: object) -> bool:
    """Whether `value` is a `Module` or an `equinox.Module`, without importing Equinox."""
    equinox = sys.modules.get("equinox")
    return isinstance(value, Module) or (equinox is not None and isinstance(value, equinox.Module))


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or (
        has_jax() and isinstance(value, sys.modules["jax"].Array)
    )


def tree_structure(tree: object) -> object:
    return lazy.jax.tree.structure(tree)


def cast(tree: Tree, dtype: DTypeLike) -> Tree:
    """Return the same parameters in another precision."""
    return tree_map(lambda leaf: xp.asarray(leaf, dtype), tree)
