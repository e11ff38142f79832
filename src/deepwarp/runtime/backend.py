"""Where formulas run: on which array library, and on how many threads.

`xp` is `jax.numpy`, or NumPy within `on_numpy`. Importing JAX and compiling take seconds, which a
small table does not repay.
"""

import dataclasses
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import TypeVar, final

import numpy as np
import scipy.linalg  # noqa: F401  (JAX borrows its BLAS, which must be loaded to be limited)
from threadpoolctl import ThreadpoolController

from deepwarp.arrays import Tensor
from deepwarp.runtime.lazy import has_jax, load

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 4  # each holds a block's memory, and more would only queue for the interpreter
_on_numpy = ContextVar("on_numpy", default=False)
_thread_pools = cache(ThreadpoolController)


@final
class _ArrayNamespace:
    def __getattribute__(self, name: str) -> Tensor:
        if _on_numpy.get() and name[0] != "_":
            return getattr(np, name)
        if name.startswith("__"):  # Inspecting `xp` must not import JAX.
            return object.__getattribute__(self, name)
        return getattr(load("jax.numpy"), name)


xp = _ArrayNamespace()


def is_on_numpy() -> bool:
    return _on_numpy.get()


@contextmanager
def use_backend(*, numpy: bool) -> Iterator[None]:
    token = _on_numpy.set(numpy)
    try:
        yield
    finally:
        _on_numpy.reset(token)


@contextmanager
def on_numpy() -> Iterator[None]:
    """Run `xp` on NumPy. Overflows are silent, as under JAX, so callers check their results."""
    token = _on_numpy.set(True)
    try:
        with one_blas_thread, np.errstate(all="ignore"):
            yield
    finally:
        _on_numpy.reset(token)


def runs_on_numpy(part: object) -> bool:
    """Whether `part` is free of users' own kernels and flows, which are written for JAX alone."""
    if isinstance(part, tuple | list):
        return all(map(runs_on_numpy, part))
    kind: type = type(part)
    is_ours, learned = _origin(kind)
    return is_ours and all(runs_on_numpy(getattr(part, name)) for name in learned)


@cache
def _origin(kind: type) -> tuple[bool, tuple[str, ...]]:
    """Return whether a class is no user's module, and its learned fields."""
    if not dataclasses.is_dataclass(kind):
        return True, ()
    learned = (field.name for field in dataclasses.fields(kind) if not field.metadata.get("static"))
    return kind.__module__.startswith("deepwarp."), tuple(learned)


def on_cpu() -> bool:
    return not has_jax() or import_module("jax").default_backend() == "cpu"


def configure(settings: Mapping[str, object]) -> None:
    """Change JAX's global settings, now or at its import. Use it only in a process of our own."""
    for name, value in settings.items():
        if has_jax():
            import_module("jax").config.update(name, value)
        elif value is not None:
            os.environ[name.upper()] = str(value)


class _OneBlasThread:
    """Limits BLAS to one thread, since more would compete with XLA's threads and ours.

    The limit is process-wide, so it is lifted only when its last holder leaves.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._holders == 0:
                with _release_ownership():
                    self._limit = _thread_pools().limit(limits=1, user_api="blas")
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                with _release_ownership():
                    self._limit.restore_original_limits()


def _release_ownership() -> AbstractContextManager[object]:
    """threadpoolctl obeys only the thread that set a limit, until it leaves a block like this."""
    return _thread_pools().select(user_api="none").limit()


one_blas_thread = _OneBlasThread()


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` on several cores. XLA would leave a program as small as a prediction's on one."""
    if len(items) < 2 or (count := thread_count()) == 1:
        yield from map(function, items)
        return
    pool, running = ThreadPoolExecutor(count), deque[Future[Result]]()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def thread_count() -> int:
    if not on_cpu():
        return 1
    import joblib  # It is slow to import, and a short prediction needs no threads.

    setting = os.environ.get("OMP_NUM_THREADS", "")  # joblib sets this in its workers.
    limit = int(setting) if setting.isdecimal() else _MAX_THREADS
    return max(min(joblib.cpu_count(), limit, _MAX_THREADS), 1)
