"""Writing a file whole or not at all."""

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

_OPEN_FILES_ARE_LOCKED = os.name == "nt"  # whether a file that is open cannot be replaced


def write_atomically(path: PathLike, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Whatever happens, `path` holds either what it held before or all that is written here."""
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


def _copy_permissions(draft: str, replaced: os.stat_result) -> None:
    """Give it the permissions of the file that it replaces, and open it to no other group."""
    mode = replaced.st_mode
    if sys.platform != "win32" and os.stat(draft).st_gid != replaced.st_gid:
        try:
            os.chown(draft, -1, replaced.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG
    os.chmod(draft, mode)


def _remove_stale_files(folder: Path) -> None:
    """Those that a killed process has left. One that is being written is locked."""
    for draft in folder.glob(".deepwarp-*.tmp"):
        with suppress(OSError), ExitStack() as held:
            _lock(draft, held)
            draft.unlink()


def _lock(draft: Path, held: ExitStack) -> None:
    """Until `held` closes or the process dies. Windows keeps any open file from being removed."""
    if sys.platform != "win32":
        import fcntl

        held.callback(os.close, descriptor := os.open(draft, os.O_RDWR | os.O_NOFOLLOW))
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _create_locked(target: Path, held: ExitStack) -> BinaryIO:
    """A locked draft beside `target`. Only its owner can read one that is to replace a file."""
    opener = partial(os.open, mode=0o600 if target.exists() else 0o666)
    while True:  # another process may take a draft for stale in the moment before it is locked
        draft = target.with_name(f".deepwarp-{secrets.token_hex(6)}.tmp")
        held.callback(_remove, draft)
        file = held.enter_context(open(draft, "x+b", opener=opener))  # noqa: SIM115
        try:
            _lock(draft, held)
        except BlockingIOError:
            continue
        except OSError:  # where a file system has no locks, no draft is removed either
            pass
        if draft.exists():
            return file


def _remove(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink()


def _check_not_in_use(target: Path) -> None:
    try:
        target.open("r+b").close()
    except PermissionError:
        raise PermissionError(
            f"Cannot write {target}: another program has it open, or it is read-only. Close it, "
            "or give another name."
        ) from None


def _sync_folder(folder: Path) -> None:
    """So that the new name outlasts a power cut. Windows and some file systems cannot do it."""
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
        with ExitStack() as held:
            yield _create_locked(target, held)
    except OSError as error:
        raise type(error)(
            f"Cannot write {target}: {error.strerror or error}. Choose a folder that exists, is "
            "writable and has room."
        ) from error
