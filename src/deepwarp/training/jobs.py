"""Independent fits: side by side through joblib, and so that an interrupt is heard at once."""

import contextvars
import multiprocessing
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from typing import TypeVar

import joblib
from tqdm import tqdm

from deepwarp.runtime.backend import configure, has_jax, on_cpu

Result = TypeVar("Result")

_CACHE = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")
_DEAF = 0.1  # seconds
_signs = contextvars.ContextVar[tuple[Callable[[], bool], ...]]("signs", default=())


def progress_bar(
    total: int, verbose: bool | str, unit: str = "step", doing: str = "Fitting"
) -> tqdm:
    """A bar on standard error. With "auto" it shows where a person is watching."""
    if verbose == "auto":
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        verbose = watched and multiprocessing.parent_process() is None
    return tqdm(total=total, desc=doing, unit=unit, leave=False, disable=not verbose)


def is_cancelled() -> bool:
    """Whether nobody waits for this job any more."""
    return any(sign() for sign in _signs.get())


def raise_if_cancelled() -> None:
    if is_cancelled():
        raise CancelledError


@contextmanager
def in_background(job: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Run `job` in a thread, and yield a way to wait for it. Leaving abandons it."""
    left, placed = threading.Event(), _on_this_device()

    def run() -> Result:
        _signs.set((*_signs.get(), left.is_set))
        with placed:
            return job()

    pool = ThreadPoolExecutor(1)
    try:
        yield partial(_result, pool.submit(contextvars.copy_context().run, run))
    finally:
        left.set()
        pool.shutdown(wait=False)


def _result(future: Future[Result]) -> Result:
    while not wait([future], _DEAF).done:  # on Windows, Ctrl-C does not end a wait for a lock
        pass
    return future.result()


def _on_this_device() -> AbstractContextManager[object]:
    """For another thread, which would not know this one's default device."""
    if not has_jax():
        return nullcontext()
    import jax

    return jax.default_device(jax.config.values["jax_default_device"])


def _cache_settings() -> dict[str, object]:
    return {name: import_module("jax").config.values[name] for name in _CACHE if has_jax()}


def n_workers(n_jobs: int | None, count: int) -> int:
    """How many of `count` jobs run at a time."""
    return int(min(joblib.effective_n_jobs(n_jobs), count))


def run_all(
    jobs: Sequence[Callable[[], Result]], n_jobs: int | None, verbose: bool | str = False
) -> list[Result]:
    """Their results, in order."""
    if (count := n_workers(n_jobs, len(jobs))) <= 1:
        # The main thread only waits: inside the compiler, it would be deaf to Ctrl-C.
        with in_background(lambda: [job() for job in jobs]) as results_of_all:
            return results_of_all()
    # XLA's CPU programs take turns within a process, and processes cannot share a GPU's memory.
    prefer = "processes" if on_cpu() else "threads"
    about = os.getpid(), max(joblib.cpu_count() // count, 1), _cache_settings()
    running = joblib.Parallel(count, prefer=prefer, return_as="generator", batch_size=1)(
        joblib.delayed(_in_worker)(job, *about) for job in jobs
    )
    results = []
    with progress_bar(len(jobs), verbose, "fit") as bar:
        for result, cautions in running:
            for caution in cautions:
                warnings.warn(caution, stacklevel=2)
            results.append(result)
            bar.update()
    return results


def _in_worker(
    job: Callable[[], Result], caller: int, cores: int, cache: dict[str, object]
) -> tuple[Result, list[Warning | str]]:
    """The result, and the warnings that another process would keep to itself."""
    if os.getpid() == caller:
        return job(), []
    os.environ.setdefault("PJRT_NPROC", str(cores))  # joblib limits other threads, but not XLA's
    configure(cache)
    if (parent := multiprocessing.parent_process()) is not None and parent.pid == caller:
        # A worker outlives kill -9. Windows then goes on giving the dead parent's id.
        orphaned = (lambda: not parent.is_alive()) if os.name == "nt" else None
        _signs.set((orphaned or (lambda: os.getppid() != caller),))
    with warnings.catch_warnings(record=True) as caught:
        return job(), [warning.message for warning in caught]
