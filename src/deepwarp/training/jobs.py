"""Running independent fits: in parallel through joblib, and cancellably."""

import contextvars
import multiprocessing
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from typing import TypeVar

import joblib

from deepwarp.runtime.backend import configure, on_cpu
from deepwarp.runtime.lazy import has_jax
from deepwarp.runtime.progress import progress_bar

Result = TypeVar("Result")

_CACHE_SETTINGS = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")
_POLL_INTERVAL = 0.1  # seconds
_cancellation_checks = contextvars.ContextVar[tuple[Callable[[], bool], ...]]("checks", default=())


def is_cancelled() -> bool:
    """Whether nobody waits for this job any more."""
    return any(check() for check in _cancellation_checks.get())


def raise_if_cancelled() -> None:
    if is_cancelled():
        raise CancelledError


@contextmanager
def in_background(job: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Run `job` in a thread, and yield a way to wait for it. Leaving the block cancels it."""
    cancelled, placed = threading.Event(), _on_this_device()

    def run() -> Result:
        _cancellation_checks.set((*_cancellation_checks.get(), cancelled.is_set))
        with placed:
            return job()

    pool = ThreadPoolExecutor(1)
    try:
        yield partial(_wait_for, pool.submit(contextvars.copy_context().run, run))
    finally:
        cancelled.set()
        pool.shutdown(wait=False)


def _wait_for(future: Future[Result]) -> Result:
    while not wait([future], _POLL_INTERVAL).done:  # On Windows, Ctrl-C cannot end a wait.
        pass
    return future.result()


def _on_this_device() -> AbstractContextManager[object]:
    """Carry this thread's default device over to another thread."""
    if not has_jax():
        return nullcontext()
    import jax

    return jax.default_device(jax.config.values["jax_default_device"])


def _cache_settings() -> dict[str, object]:
    return {name: import_module("jax").config.values[name] for name in _CACHE_SETTINGS if has_jax()}


def n_workers(n_jobs: int | None, count: int) -> int:
    """How many of `count` jobs run at a time."""
    return int(min(joblib.effective_n_jobs(n_jobs), count))


def run_all(
    jobs: Sequence[Callable[[], Result]], n_jobs: int | None, verbose: bool | str = False
) -> list[Result]:
    """Run the jobs, and return their results in order."""
    if (count := n_workers(n_jobs, len(jobs))) <= 1:
        # The main thread only waits, since it could not handle Ctrl-C inside the compiler.
        with in_background(lambda: [job() for job in jobs]) as wait_for_all:
            return wait_for_all()
    # XLA's CPU programs take turns within a process, and processes cannot share a GPU's memory.
    prefer = "processes" if on_cpu() else "threads"
    worker_setup = os.getpid(), max(joblib.cpu_count() // count, 1), _cache_settings()
    running = joblib.Parallel(count, prefer=prefer, return_as="generator", batch_size=1)(
        joblib.delayed(_in_worker)(job, *worker_setup) for job in jobs
    )
    results = []
    with progress_bar(len(jobs), verbose, "fit") as bar:
        for result, caught in running:
            for warning in caught:
                warnings.warn(warning, stacklevel=2)
            results.append(result)
            bar.update()
    return results


def _in_worker(
    job: Callable[[], Result], caller: int, cores: int, cache: dict[str, object]
) -> tuple[Result, list[Warning | str]]:
    """Return the job's result and its warnings, which would otherwise stay in the worker."""
    if os.getpid() == caller:
        return job(), []
    os.environ.setdefault("PJRT_NPROC", str(cores))  # joblib does not limit XLA's threads.
    configure(cache)
    if (parent := multiprocessing.parent_process()) is not None and parent.pid == caller:
        # A worker outlives kill -9. Windows then goes on giving the dead parent's id.
        orphaned = (lambda: not parent.is_alive()) if os.name == "nt" else None
        _cancellation_checks.set((orphaned or (lambda: os.getppid() != caller),))
    with warnings.catch_warnings(record=True) as caught:
        return job(), [warning.message for warning in caught]
