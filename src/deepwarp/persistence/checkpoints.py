"""A folder that holds a fit's progress, and says which data and settings it belongs to.

A fit is a fixed sequence of stages. When it is run again, each stage resumes from its own file.
"""

import errno
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict, cast, final

import deepwarp
from deepwarp.arrays import Floats, Vector
from deepwarp.data.files.paths import check_writable
from deepwarp.data.preprocessing import Checksums
from deepwarp.persistence.archive import Json, read_archive, write_archive
from deepwarp.persistence.codec import Reader, Writer, checksum
from deepwarp.persistence.errors import DamagedFileError, FormatError, explain_load_errors
from deepwarp.persistence.schema import check_fields
from deepwarp.training.context import TrainingState

if TYPE_CHECKING:
    from deepwarp.models.collapsed.bound import Hierarchy
    from deepwarp.models.collapsed.stochastic import AmortisedModel
    from deepwarp.models.dsvi.model import DeepGP

_MANIFEST = "fit.checkpoint"


class _Stage(TypedDict):
    model: "DeepGP | Hierarchy | AmortisedModel"
    curve: Vector


class _AdamStage(_Stage):
    first_moment: "DeepGP | Hierarchy | AmortisedModel"
    second_moment: "DeepGP | Hierarchy | AmortisedModel"
    good: "DeepGP | Hierarchy | AmortisedModel"
    count: int
    end: int
    steady_end: int
    good_step: int
    failures: int


class _LBFGSStage(_Stage):
    n_rounds: int
    gain: float | None
    stuck: bool


class _FinishedStage(_Stage):
    value: float


class _StageFile(TypedDict):
    """A stage without a `model` holds named arrays and numbers, such as an exact GP's optimum."""

    progress: _AdamStage | _LBFGSStage | _FinishedStage | dict[str, Floats]


@final
class Checkpoint:
    """When several processes share a fit, all of them read, and only one `writes`."""

    def __init__(self, folder: object, *, writes: bool) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise ValueError(f"checkpoint must name a folder, or be None; got {folder!r}.")
        self._folder, self._writes = Path(folder).absolute(), writes
        self._custom, self._warned = list[type](), False

    def claim(self, kind: str, arguments: dict[str, object], digest: Checksums, seed: int) -> int:
        """Refuse the folder of another fit. Return the seed of the fit in it, or else `seed`."""
        (writer := Writer()).encode(arguments, "arguments")
        self._custom = writer.custom
        settings = {name: [checksum(value), repr(value)[:80]] for name, value in arguments.items()}
        manifest = _Manifest(kind, dict(settings), digest.n_rows, dict(digest.parts), seed)
        path = self._folder / _MANIFEST
        with self._tolerate_full_disk():
            if self._writes:
                self._make_folder()
        if not path.exists():
            if any(self._folder.glob("*.checkpoint")) and self._writes:
                raise self._mismatch_error(f"has lost its {path.name}")
            with self._tolerate_full_disk():
                if self._writes:
                    content = manifest._asdict() | {"written_by": deepwarp.__version__}
                    write_archive(path, content, {})
            return seed
        try:
            with explain_load_errors(path):
                earlier = _Manifest.from_json(read_archive(path).content)
        except DamagedFileError:
            raise self._mismatch_error("is damaged") from None
        if difference := earlier.difference(manifest):
            raise self._mismatch_error(difference)
        return earlier.seed

    def read(self, name: str) -> TrainingState | None:
        if not (path := self._path(name)).exists():
            return None
        try:
            with explain_load_errors(path):
                content, arrays = read_archive(path)
                check_fields(
                    stage := Reader(arrays, self._custom).decode_fields(content), _StageFile
                )
                return cast(TrainingState, stage["progress"])
        except DamagedFileError:
            warnings.warn(f"{path} is damaged, so that stage starts afresh.", stacklevel=1)
            return None

    def write(self, name: str, progress: TrainingState) -> None:
        """A failure costs no more than the chance to resume, so the fit goes on."""
        if not self._writes:
            return
        content = {"progress": (writer := Writer()).encode(progress, "progress")}
        try:
            write_archive(self._path(name), content, writer.arrays)
        except OSError as error:
            if not self._warned:
                warnings.warn(
                    f"{error} The fit goes on, but the checkpoint falls behind.", stacklevel=1
                )
            self._warned = True

    @contextmanager
    def _tolerate_full_disk(self) -> Iterator[None]:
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
        check_writable(self._folder / _MANIFEST)

    def _mismatch_error(self, problem: str) -> ValueError:
        return ValueError(
            f"The checkpoint in {self._folder} {problem}. Name another folder, or delete this one "
            "to start afresh."
        )


def predates(folder: object, feature: Literal["levels", "restarts", "groups"]) -> bool:
    """Whether the fit in a checkpoint began before a feature, and so must resume without it.

    The migrations in `legacy` list these features in the manifest, and say what each one is.
    """
    if not isinstance(folder, str | os.PathLike):
        return False
    try:
        features = read_archive(Path(folder, _MANIFEST)).content.get("predates")
    except (OSError, DamagedFileError):
        return False
    return isinstance(features, list) and feature in features


class _Manifest(NamedTuple):
    """Which fit a checkpoint belongs to."""

    estimator: str
    settings: dict[str, Sequence[object]]  # the checksum and the text of each argument
    n_rows: int
    data: dict[str, object]  # the checksum of each column, or None if it cannot be compared
    seed: int

    @classmethod
    def from_json(cls, content: dict[str, Json]) -> "_Manifest":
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

    def difference(self, new: "_Manifest") -> str:
        if self.estimator != new.estimator:
            return f"is of a {self.estimator}, not a {new.estimator}"
        if self.n_rows != new.n_rows:
            return f"is of other data: {self.n_rows} rows, where these are {new.n_rows}"
        # An argument that a later release adds is not in the checkpoint, and does not count.
        pairs = ((name, was, new.settings.get(name, was)) for name, was in self.settings.items())
        if changed := [f"{n} was {a[1]} and is now {b[1]}" for n, a, b in pairs if a[0] != b[0]]:
            return f"is of other settings: {'; '.join(changed)}"
        known = (name for name in self.data | new.data if self.data.get(name, 0) is not None)
        if names := [name for name in known if self.data.get(name) != new.data.get(name)]:
            shown = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
            return f"is of other data: it differs in {shown}"
        return "" if list(self.data) == list(new.data) else "has the columns in another order"
