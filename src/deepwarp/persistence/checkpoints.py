"""A folder that holds a fit's progress, and says which data and settings it belongs to.

A fit is a fixed sequence of stages. Run again, it takes each stage up from that stage's file.
"""

import errno
import json
import os
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast, final

import numpy as np

import deepwarp
from deepwarp.data.files.paths import check_writable, remove_drafts
from deepwarp.persistence.archive import read_archive, write_archive
from deepwarp.persistence.checking import check
from deepwarp.persistence.codec import Reader, Writer
from deepwarp.persistence.faults import DamagedFileError, FormatError, opening
from deepwarp.persistence.parts import CLASSES
from deepwarp.persistence.schema import STAGE_FILE
from deepwarp.persistence.values import Json
from deepwarp.training.harness import Progress

_ABOUT = "fit"


@final
class Digest:
    """A running checksum of each named part of the data."""

    def __init__(self) -> None:
        self.parts, self.n_rows = dict[str, int](), 0

    def add(self, values: Any, names: Iterable[Any], others: Mapping[str, Any]) -> None:
        """More rows. `others` are arrays or None, under the words that describe them."""
        self.n_rows += len(values)
        columns = {f"column {str(name)!r}": own for name, own in zip(names, values.T, strict=True)}
        for name, own in (columns | dict(others)).items():
            if own is not None:
                plain = np.where(np.isnan(own), np.nan, own + 0.0)  # one kind of NaN, and of zero
                self.parts[name] = zlib.crc32(
                    plain.astype("<f8").tobytes(), self.parts.get(name, 0)
                )

    def note(self, words: str, layout: Any) -> None:
        """What the numbers alone do not show."""
        self.parts[words] = checksum(layout)


def checksum(value: object) -> int:
    """Of anything that a model file can hold."""
    writer = Writer(CLASSES)
    found = zlib.crc32(json.dumps(writer.encode(value, "its value")).encode())
    for array in writer.arrays.values():
        found = zlib.crc32(array.tobytes(), found)
    return found


@final
class Checkpoint:
    """Of several processes, only one `writes`."""

    def __init__(self, folder: Any, *, writes: bool) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise ValueError(f"checkpoint must name a folder, or be None; got {folder!r}.")
        self._folder, self._writes = Path(folder).absolute(), writes
        self._custom, self._warned = list[type](), False

    def claim(self, kind: str, arguments: dict[str, Any], digest: Digest, seed: int) -> int:
        """Refuse a folder of another fit. Returns the seed: `seed`, unless a fit has begun."""
        (writer := Writer(CLASSES)).encode(arguments, "arguments")
        self._custom = writer.custom
        settings = {name: [checksum(own), repr(own)[:80]] for name, own in arguments.items()}
        about: dict[str, Any] = {"estimator": kind, "settings": settings, "n_rows": digest.n_rows}
        about |= {"data": digest.parts, "seed": seed, "written_by": deepwarp.__version__}
        path = self._path(_ABOUT)
        with self._unless_full():
            if self._writes:
                self._make_folder()
        if not path.exists():
            if any(self._folder.glob("*.checkpoint")) and self._writes:
                raise self._refusal(f"has lost its {path.name}")
            with self._unless_full():
                if self._writes:
                    write_archive(path, about, {})
            return seed
        try:
            with opening(path):
                difference, seed = _compared(read_archive(path).content, about)
        except DamagedFileError:
            raise self._refusal("is damaged") from None
        if difference:
            raise self._refusal(difference)
        return seed

    def read(self, name: str) -> Progress | None:
        if not (path := self._path(name)).exists():
            return None
        try:
            with opening(path):
                check(stored := read_archive(path), STAGE_FILE)
                progress = Reader(CLASSES, stored.arrays, self._custom).decode(
                    stored.content["progress"]
                )
                return cast(Progress, progress)
        except DamagedFileError:
            warnings.warn(f"{path} is damaged, so that stage starts afresh.", stacklevel=1)
            return None

    def write(self, name: str, progress: Progress) -> None:
        """A failure costs no more than the chance to resume, so the fit goes on."""
        if not self._writes:
            return
        writer = Writer(CLASSES)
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
            remove_drafts(self._folder)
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


def _compared(old: dict[str, Json], new: dict[str, Any]) -> tuple[str, int]:
    """How the fit of a checkpoint differs from this one, if it does; and its seed."""
    match old:
        case {
            "estimator": str(),
            "n_rows": int(),
            "data": dict(),
            "settings": dict(settings),
            "seed": int(seed),
        } if all(isinstance(own, list) and len(own) == 2 for own in settings.values()):
            return _difference(old, new), seed
    raise FormatError("it does not say which fit it is of")


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str:
    if old["estimator"] != new["estimator"]:
        return f"is of a {old['estimator']}, not a {new['estimator']}"
    # An argument that a later release adds is not in the checkpoint, and does not count.
    pairs = ((name, own, new["settings"].get(name, own)) for name, own in old["settings"].items())
    changed = [f"{n} was {was[1]} and is now {now[1]}" for n, was, now in pairs if was[0] != now[0]]
    if old["n_rows"] != new["n_rows"]:
        return f"is of other data: {old['n_rows']} rows, where these are {new['n_rows']}"
    if changed:
        return f"is of other settings: {'; '.join(changed)}"
    names = [n for n in old["data"] | new["data"] if old["data"].get(n) != new["data"].get(n)]
    if names:
        return f"is of other data: it differs in {', '.join(names[:5])}{', ...' * (len(names) > 5)}"
    return "" if list(old["data"]) == list(new["data"]) else "has the columns in another order"
