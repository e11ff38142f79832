"""Blocks of rows on several cores. XLA leaves programs as small as a prediction's on one."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib

from deepwarp.runtime.namespace import on_cpu

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST = 4  # each holds a block's memory, and more would only queue for the interpreter


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, with a few items worked on ahead."""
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
    limit = os.environ.get("OMP_NUM_THREADS", "")  # which joblib sets in its workers
    return max(min(joblib.cpu_count(), int(limit) if limit.isdecimal() else _MOST, _MOST), 1)
