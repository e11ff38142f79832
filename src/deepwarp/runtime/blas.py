"""One BLAS thread, for as long as any of our calls needs it."""

import threading
from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg  # noqa: F401  (JAX borrows its BLAS, which must be loaded to be limited)
from threadpoolctl import ThreadpoolController


class _OneBlasThread:
    """More would fight XLA's and ours. The limit is process-wide, so its holders are counted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._holders == 0:
                with _letting_go():
                    self._limit = _libraries().limit(limits=1, user_api="blas")
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                with _letting_go():
                    self._limit.restore_original_limits()


def _letting_go() -> AbstractContextManager[object]:
    """threadpoolctl heeds only the thread that set a limit, until that leaves a block like this."""
    return _libraries().select(user_api="none").limit()


_libraries = cache(ThreadpoolController)
one_blas_thread = _OneBlasThread()
