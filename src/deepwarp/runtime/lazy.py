"""JAX, imported when it is first used. Code that can also run on NumPy takes it from here."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar, cast, final

from deepwarp.arrays import Tensor

Function = TypeVar("Function", bound=Callable[..., object])

on_use = list[Callable[[], None]]()  # These run whenever JAX is reached from here.
_thread = threading.local()  # JAX's settings hold for one thread.


def has_jax() -> bool:
    """Whether JAX has been imported. Until then it has no settings or devices to respect."""
    return "jax" in sys.modules


def load(name: str) -> ModuleType:
    module = import_module(name)
    if (block := getattr(_thread, "waiting", None)) is not None:
        _thread.waiting = None
        _enter_settings(block)
    for callback in on_use:
        callback()
    return module


@contextmanager
def full_precision() -> Iterator[None]:
    """Give JAX float64 and true float32 products (not a GPU's TF32), from its first use on."""
    with ExitStack() as block:
        if has_jax():
            load("jax")
            _enter_settings(block)
        elif getattr(_thread, "waiting", None) is None:
            _thread.waiting = block
            block.callback(setattr, _thread, "waiting", None)
        yield


def _enter_settings(block: ExitStack) -> None:
    block.enter_context(import_module("jax").enable_x64(True))
    block.enter_context(import_module("jax").default_matmul_precision("highest"))


@final
class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Tensor:
        if name.startswith("_"):  # Inspecting this object must not import JAX.
            raise AttributeError(name)
        return getattr(load(self._name), name)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    from jaxtyping import Array, PyTree
else:
    jax, jnp, Array, PyTree = _Module("jax"), _Module("jax.numpy"), Tensor, Tensor

__all__ = [
    "Array",
    "PyTree",
    "custom_vjp",
    "full_precision",
    "has_jax",
    "jax",
    "jnp",
    "load",
    "on_use",
]


def custom_vjp(
    function: Function, forward: Callable[..., Tensor], backward: Callable[..., Tensor]
) -> Function:
    """`jax.custom_vjp`, which is set up at the first call."""

    @cache
    def built() -> Callable[..., object]:
        (own := jax.custom_vjp(function)).defvjp(forward, backward)
        return own

    return cast(Function, wraps(function)(lambda *arguments: built()(*arguments)))
