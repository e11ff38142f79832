"""Rows of numbers in a temporary file, for tables that should not be held in memory."""

import os
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from typing import IO, final

import numpy as np

from deepwarp.arrays import Floats


@final
class Spool:
    """Rows to append and then slice. The file has no name, so even kill -9 leaves nothing.

    A `shared` spool has a named file, which a pickled copy in another process reads. Any other
    spool is pickled as an array.
    """

    def __init__(self, n_rows: int, width: int, *, shared: bool = False) -> None:
        needed, free = 8 * n_rows * width, shutil.disk_usage(tempfile.gettempdir()).free
        if needed > free:
            raise _disk_full_error(
                f"they take {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free"
            )
        make = tempfile.NamedTemporaryFile if shared else tempfile.TemporaryFile
        self._open(make(prefix="deepwarp-"), width, 0, shared=shared)

    def _open(self, file: IO[bytes], width: int, count: int, *, shared: bool) -> None:
        self.is_shared = shared
        self._file, self.width, self._count, self._lock = file, width, count, threading.Lock()
        weakref.finalize(self, _close, file)

    def __reduce__(self) -> tuple[object, ...]:
        if not self.is_shared:
            return np.asarray, (self[:],)
        return object.__new__, (Spool,), (self._file.name, self.width, self._count)

    def __setstate__(self, state: tuple[str, int, int]) -> None:
        # Windows lets a temporary file be reopened only with O_TEMPORARY.
        flags = os.O_RDONLY | getattr(os, "O_TEMPORARY", 0) | getattr(os, "O_BINARY", 0)
        self._open(os.fdopen(os.open(state[0], flags), "rb"), *state[1:], shared=True)

    def __len__(self) -> int:
        return self._count

    def append(self, rows: Floats) -> None:
        try:
            self._file.write(np.ascontiguousarray(rows, np.float64).tobytes())
            self._file.flush()
        except OSError as error:
            raise _disk_full_error(error.strerror) from error
        self._count += len(rows)

    def __getitem__(self, rows: slice) -> Floats:
        # The file is read, since mapped pages would count towards this process's memory.
        start, stop, _ = rows.indices(self._count)
        with self._lock:
            self._file.seek(8 * start * self.width)
            content = self._file.read(8 * (stop - start) * self.width)
        return np.frombuffer(content).reshape(-1, self.width)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # A full disk has been reported already.
        file.close()


def _disk_full_error(reason: str | None) -> OSError:
    return OSError(
        f"Cannot keep the rows in {tempfile.gettempdir()} while they are used: {reason}. Set "
        "TMPDIR to a folder with room."
    )
