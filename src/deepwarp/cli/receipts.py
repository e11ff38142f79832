"""A checksum of each file that a command wrote, which later shows that nobody has changed it.

A table has no room for one. So it is kept in the user's cache and, where the system allows, as
an extended attribute, which stays with the file in a container or on a shared disk.
"""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

_ATTRIBUTE = "user.deepwarp.written"
_MOST = 10_000  # in the cache


def record(path: Path, command: str) -> None:
    receipt, entry = _receipt(path, command), _entry(path)
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(path, _ATTRIBUTE, receipt)
    with suppress(OSError):
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        entry.write_bytes(receipt)
        if len(entries := list(entry.parent.iterdir())) > _MOST:
            for old in sorted(entries, key=os.path.getmtime)[: _MOST // 10]:
                old.unlink()


def is_recorded(path: Path, command: str) -> bool:
    """Whether the file is, to the byte, as this command left it."""
    kept = []
    if sys.platform == "linux":
        with suppress(OSError):
            kept.append(os.getxattr(path, _ATTRIBUTE))
    with suppress(OSError):
        kept.append(_entry(path).read_bytes())
    return bool(kept) and _receipt(path, command) in kept


def _receipt(path: Path, command: str) -> bytes:
    with path.open("rb") as file:
        return f"{command} {hashlib.file_digest(file, 'sha256').hexdigest()}".encode()


def _entry(path: Path) -> Path:
    from platformdirs import user_cache_path

    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return user_cache_path("deepwarp") / "written" / name
