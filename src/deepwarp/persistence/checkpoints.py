"""A folder that holds a fit's progress, and says which data and settings it belongs to.

A fit is a fixed sequence of stages. Run again, it takes each stage up from that stage's file.
"""

import errno
import json
import os
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, cast, final

import deepwarp
from deepwarp.data.files.paths import check_writable
from deepwarp.data.preprocessing import Checksums
from deepwarp.persistence.archive import read_archive, version_of, write_archive
from deepwarp.persistence.checking import check
from deepwarp.persistence.codec import Reader, Writer
from deepwarp.persistence.faults import DamagedFileError, FormatError, opening
from deepwarp.persistence.parts import CLASSES, imported
from deepwarp.persistence.schema import STAGE_FILE
from deepwarp.persistence.values import Json
from deepwarp.training.context import TrainingState

_ABOUT = "fit"
# It rises when "auto" comes to choose other stages, so that a fit that has begun can keep its own.
_DEFAULTS = 2


def checksum(value: object) -> int:
    """Of anything that a model file can hold."""
    writer = Writer(imported())
    crc = zlib.crc32(json.dumps(writer.encode(value, "its value")).encode())
    for array in writer.arrays.values():
        crc = zlib.crc32(array.tobytes(), crc)
    return crc


def is_of_format_1(folder: object) -> bool:
    """Such a fit goes on with its rows as they were then read: without rare levels or piles."""
    if not isinstance(folder, str | os.PathLike):
        return False
    return version_of(Path(folder, f"{_ABOUT}.checkpoint")) == 1


def has_first_defaults(folder: object) -> bool:
    """Under those, a latent model has one start."""
    if not isinstance(folder, str | os.PathLike):
        return False
    path = Path(folder, f"{_ABOUT}.checkpoint")
    try:
        with opening(path):
            return "defaults" not in read_archive(path).content
    except (OSError, DamagedFileError):
        return False


@final
class Checkpoint:
    """Of several processes, only one `writes`."""

    def __init__(self, folder: object, *, writes: bool) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise ValueError(f"checkpoint must name a folder, or be None; got {folder!r}.")
        self._folder, self._writes = Path(folder).absolute(), writes
        self._custom, self._warned = list[type](), False

    def claim(self, kind: str, arguments: dict[str, object], digest: Checksums, seed: int) -> int:
        """Refuse a folder of another fit. Returns the seed: `seed`, unless a fit has begun."""
        (writer := Writer(imported())).encode(arguments, "arguments")
        self._custom = writer.custom
        settings = {name: [checksum(value), repr(value)[:80]] for name, value in arguments.items()}
        about = _About(kind, dict(settings), digest.n_rows, dict(digest.parts), seed)
        path = self._path(_ABOUT)
        with self._unless_full():
            if self._writes:
                self._make_folder()
        if not path.exists():
            if any(self._folder.glob("*.checkpoint")) and self._writes:
                raise self._refusal(f"has lost its {path.name}")
            with self._unless_full():
                if self._writes:
                    origin: dict[str, Json] = {
                        "written_by": deepwarp.__version__,
                        "defaults": _DEFAULTS,
                    }
                    write_archive(path, about._asdict() | origin, {})
            return seed
        try:
            with opening(path):
                earlier = _About.of(read_archive(path).content)
        except DamagedFileError:
            raise self._refusal("is damaged") from None
        if difference := earlier.difference(about):
            raise self._refusal(difference)
        return earlier.seed

    def read(self, name: str) -> TrainingState | None:
        if not (path := self._path(name)).exists():
            return None
        try:
            with opening(path):
                check(stored := read_archive(path), STAGE_FILE)
                progress = Reader(CLASSES, stored.arrays, self._custom).decode(
                    stored.content["progress"]
                )
                return cast(TrainingState, progress)
        except DamagedFileError:
            warnings.warn(f"{path} is damaged, so that stage starts afresh.", stacklevel=1)
            return None

    def write(self, name: str, progress: TrainingState) -> None:
        """A failure costs no more than the chance to resume, so the fit goes on."""
        if not self._writes:
            return
        writer = Writer(imported())
        content = {"progress": writer.encode(progress, "progress")}
        try:
            write_archive(self._path(name), content, writer.arrays)
        except OSError as error:
            if not self._warned:
                warnings.warn(
                    f"{error} The fit goes on, but the checkpoint falls behind.", stacklevel=1
                )
            self._warned = True

    @contextmanager
    def _unless_full(self) -> Iterator[None]:
        """A fold or a depth begins in the middle of the work, which a full disk should not end."""
        try:
            yield
        except OSError as error:
            if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
                raise
            warnings.warn(f"{error} The fit goes on without a checkpoint.", stacklevel=1)
            self._writes = False

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.checkpoint"

    def _make_folder(self) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise type(error)(
                f"Cannot keep a checkpoint in {self._folder}: {error.strerror}. Name a folder that "
                "can be written."
            ) from error
        check_writable(self._path(_ABOUT))

    def _refusal(self, fault: str) -> ValueError:
        return ValueError(
            f"The checkpoint in {self._folder} {fault}. Name another folder, or delete this one "
            "to start afresh."
        )


class _About(NamedTuple):
    """Which fit a checkpoint is of."""

    estimator: str
    settings: dict[str, Sequence[object]]  # each one's checksum, and its text
    n_rows: int
    data: dict[str, object]  # checksums
    seed: int

    @classmethod
    def of(cls, content: dict[str, Json]) -> "_About":
        match content:
            case {
                "estimator": str(),
                "n_rows": int(),
                "data": dict(),
                "settings": dict(settings),
                "seed": int(),
            } if all(isinstance(pair, list) and len(pair) == 2 for pair in settings.values()):
                return cls._make(content[name] for name in cls._fields)
        raise FormatError("it does not say which fit it is of")

    def difference(self, new: "_About") -> str:
        if self.estimator != new.estimator:
            return f"is of a {self.estimator}, not a {new.estimator}"
        if self.n_rows != new.n_rows:
            return f"is of other data: {self.n_rows} rows, where these are {new.n_rows}"
        # An argument that a later release adds is not in the checkpoint, and does not count.
        pairs = ((name, was, new.settings.get(name, was)) for name, was in self.settings.items())
        if changed := [f"{n} was {a[1]} and is now {b[1]}" for n, a, b in pairs if a[0] != b[0]]:
            return f"is of other settings: {'; '.join(changed)}"
        if names := [n for n in self.data | new.data if self.data.get(n) != new.data.get(n)]:
            shown = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
            return f"is of other data: it differs in {shown}"
        return "" if list(self.data) == list(new.data) else "has the columns in another order"
