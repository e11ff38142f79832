"""The folder in which the command keeps compiled programs for its next run."""

import io
import os
import time
import zlib
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 2**28
_ENTRIES, _STAMP = "*-cache", "deepwarp-checked"
_ZSTD = b"\x28\xb5\x2f\xfd"  # JAX uses zstd if it is installed, and otherwise zlib.


def use_compilation_cache() -> None:
    """Cache in a folder that only this user can write, unless JAX has been given one."""
    from platformdirs import user_cache_path

    from deepwarp.runtime.backend import configure

    given = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    folder = user_cache_path("deepwarp") / "compiled" if given is None else Path(given)
    with suppress(OSError):  # A read-only home folder only costs time.
        if given is None:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The cache holds code that is executed, so nobody else may write to it.
            status = folder.stat()
            if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
                return
            configure({"jax_compilation_cache_dir": str(folder)})
            configure({"jax_persistent_cache_min_compile_time_secs": 0.2})
            prune(folder)
        if given != "":
            repair(folder)


def prune(folder: Path) -> None:
    """Shrink the cache to `MAX_BYTES`, removing the least recently used entries first."""
    entries, total = {path: path.stat() for path in folder.glob(_ENTRIES)}, 0
    for path in sorted(entries, key=lambda p: -max(entries[p].st_atime, entries[p].st_mtime)):
        if (total := total + entries[path].st_size) > MAX_BYTES:
            path.unlink(missing_ok=True)


def repair(folder: Path) -> None:
    """Remove truncated entries, which JAX never overwrites. Each entry is checked once."""
    stamp, start = folder / _STAMP, time.time() - 1
    checked = stamp.stat().st_mtime if stamp.exists() else 0
    if new := [path for path in folder.glob(_ENTRIES) if path.stat().st_mtime >= checked]:
        for path in new:
            if not _is_intact(path.read_bytes()):
                path.unlink(missing_ok=True)
        stamp.touch()
        os.utime(stamp, (start, start))


def _is_intact(packed: bytes) -> bool:
    try:
        if not packed.startswith(_ZSTD):
            return bool(zlib.decompress(packed))
        import pyarrow

        return bool(pyarrow.input_stream(io.BytesIO(packed), compression="zstd").read())
    except (zlib.error, OSError):
        return False
