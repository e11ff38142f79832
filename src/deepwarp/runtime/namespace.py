"""One formula for two libraries: `xp` is JAX's NumPy, or NumPy itself within `on_numpy`.

Importing JAX and compiling take seconds, which a small table does not repay.
"""

import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import final

import numpy as np

from deepwarp.arrays import Tensor
from deepwarp.runtime.blas import one_blas_thread

_on_numpy = ContextVar("on_numpy", default=False)


@final
class _Namespace:
    def __getattr__(self, name: str) -> Tensor:
        if name.startswith("__"):  # whoever inspects it does not want JAX
            raise AttributeError(name)
        return getattr(np if _on_numpy.get() else import_module("jax.numpy"), name)


xp = _Namespace()


def is_on_numpy() -> bool:
    return _on_numpy.get()


@contextmanager
def library(*, numpy: bool) -> Iterator[None]:
    token = _on_numpy.set(numpy)
    try:
        yield
    finally:
        _on_numpy.reset(token)


@contextmanager
def on_numpy() -> Iterator[None]:
    """As silent about overflows as JAX is. Whoever hands out a result checks it."""
    with library(numpy=True), one_blas_thread, np.errstate(all="ignore"):
        yield


def runs_on_numpy(part: object) -> bool:
    """Whether it holds no kernel or flow of a user's own, which is written for JAX alone."""
    if isinstance(part, tuple | list):
        return all(map(runs_on_numpy, part))
    if not dataclasses.is_dataclass(part):
        return True
    inner = [getattr(part, field.name) for field in dataclasses.fields(part)]
    return type(part).__module__.startswith("deepwarp.") and runs_on_numpy(inner)


def has_jax() -> bool:
    """Whether anything has imported it. If not, it has no settings or devices to heed."""
    return "jax" in sys.modules


def on_cpu() -> bool:
    return not has_jax() or import_module("jax").default_backend() == "cpu"


def configure(settings: Mapping[str, object]) -> None:
    """JAX's settings, now or for when it is imported. Only for a process of our own."""
    for name, value in settings.items():
        if has_jax():
            import_module("jax").config.update(name, value)
        elif value is not None:
            os.environ[name.upper()] = str(value)
