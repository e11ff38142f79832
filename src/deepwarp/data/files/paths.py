"""Atomic writes, through a temporary file that replaces the target."""

import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

_OPEN_FILES_ARE_LOCKED = os.name == "nt"  # Windows cannot replace a file that is open.


def write_atomically(path: PathLike, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is completely written."""
    target = Path(path).resolve()
    with _temporary_beside(target) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        if target.exists():
            _copy_permissions(file.name, target.stat())
        os.replace(file.name, target)
    _sync_folder(target.parent)


def check_writable(path: PathLike) -> None:
    """Raise now the error that writing would raise after a long fit."""
    with _temporary_beside(Path(path).resolve()):
        pass


def _copy_permissions(temporary: str, replaced: os.stat_result) -> None:
    """Copy the replaced file's permissions, without giving access to another group."""
    mode = replaced.st_mode
    if sys.platform != "win32" and os.stat(temporary).st_gid != replaced.st_gid:
        try:
            os.chown(temporary, -1, replaced.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG
    os.chmod(temporary, mode)


def _remove_stale_files(folder: Path) -> None:
    """Remove temporary files left by killed processes. Those still in use are locked."""
    for temporary in folder.glob(".deepwarp-*.tmp"):
        with suppress(OSError), ExitStack() as stack:
            _lock(temporary, stack)
            temporary.unlink()


def _lock(temporary: Path, stack: ExitStack) -> None:
    """Lock a file until `stack` closes or the process dies. On Windows, being open is enough."""
    if sys.platform != "win32":
        import fcntl

        stack.callback(os.close, descriptor := os.open(temporary, os.O_RDWR | os.O_NOFOLLOW))
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _create_locked(target: Path, stack: ExitStack) -> BinaryIO:
    """Create a locked file beside `target`, private to its owner if it is to replace a file."""
    opener = partial(os.open, mode=0o600 if target.exists() else 0o666)
    while True:  # Another process may remove the file as stale just before it is locked.
        temporary = target.with_name(f".deepwarp-{secrets.token_hex(6)}.tmp")
        stack.callback(_remove, temporary)
        file = stack.enter_context(open(temporary, "x+b", opener=opener))  # noqa: SIM115
        try:
            _lock(temporary, stack)
        except BlockingIOError:
            continue
        except OSError:  # On a file system without locks, no file is removed as stale either.
            pass
        if temporary.exists():
            return file


def _remove(temporary: Path) -> None:
    with suppress(OSError):
        temporary.unlink()


def _check_not_in_use(target: Path) -> None:
    try:
        target.open("r+b").close()
    except PermissionError:
        raise PermissionError(
            f"Cannot write {target}: another program has it open, or it is read-only. Close it, "
            "or give another name."
        ) from None


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut. Windows and some file systems cannot do this."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _temporary_beside(target: Path) -> Iterator[BinaryIO]:
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {target}: it is a folder or a device. Give a file's name.")
    if _OPEN_FILES_ARE_LOCKED and target.exists():
        _check_not_in_use(target)
    try:
        _remove_stale_files(target.parent)
        with ExitStack() as stack:
            yield _create_locked(target, stack)
    except OSError as error:
        raise type(error)(
            f"Cannot write {target}: {error.strerror or error}. Choose a folder that exists, is "
            "writable and has room."
        ) from error
