"""The files that a command writes, and the one rule for what they may replace.

A command may replace its own unchanged output, which it recognises by a checksum. A table has no
room for one, so it is kept in the user's cache and, where the system allows, in an extended
attribute, which stays with the file in a container or on a shared disk.
"""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from deepwarp.cli.terminal import say
from deepwarp.data.files.paths import check_writable

if TYPE_CHECKING:
    import pandas as pd

_ATTRIBUTE = "user.deepwarp.written"
_MAX_CHECKSUMS = 10_000


def record_checksum(path: Path, command: str) -> None:
    checksum, entry = _checksum(path, command), _checksum_path(path)
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(path, _ATTRIBUTE, checksum)
    with suppress(OSError):
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        entry.write_bytes(checksum)
        if len(entries := list(entry.parent.iterdir())) > _MAX_CHECKSUMS:
            for old in sorted(entries, key=os.path.getmtime)[: _MAX_CHECKSUMS // 10]:
                old.unlink()


def matches_checksum(path: Path, command: str) -> bool:
    """Return whether the file is, to the byte, as this command left it."""
    kept = []
    if sys.platform == "linux":
        with suppress(OSError):
            kept.append(os.getxattr(path, _ATTRIBUTE))
    with suppress(OSError):
        kept.append(_checksum_path(path).read_bytes())
    return bool(kept) and _checksum(path, command) in kept


def _checksum(path: Path, command: str) -> bytes:
    with path.open("rb") as file:
        return f"{command} {hashlib.file_digest(file, 'sha256').hexdigest()}".encode()


def _checksum_path(path: Path) -> Path:
    from platformdirs import user_cache_path

    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return user_cache_path("deepwarp") / "written" / name


class Format(NamedTuple):
    """A kind of output. Besides its `endings`, any ending that names no known format is allowed."""

    endings: tuple[str, ...]
    is_table: bool = False  # A table may be gzipped, or go to standard output.
    estimators: tuple[str, ...] = ()  # the classes that a model file may hold


TABLE = Format((".csv", ".tsv", ".txt", ".xlsx", ".parquet"), is_table=True)
SAMPLES = TABLE._replace(endings=(*TABLE.endings, ".h5ad"))
RASTER_ENDINGS = ".tif", ".tiff"
PREDICTIONS = TABLE._replace(endings=(*TABLE.endings, *RASTER_ENDINGS))
PAGE, PICTURE = Format((".html", ".htm")), Format((".png", ".svg", ".pdf"))
EXPORT = Format((*PAGE.endings, ".onnx"))
MODEL = Format((".dw", ".safetensors"), estimators=("DeepGPRegressor", "DeepGPClassifier"))
EMBEDDING = MODEL._replace(estimators=("DeepGPLVM",))

STANDARD_STREAM = Path("-")
_OTHER_ENDINGS = (
    ".tif .tiff .geotiff .gpkg .geojson .shp .kml .kmz .gml .gpx .fgb .asc .grd .grib .nc .zarr "
    ".xls .xlsm .xlsb .ods .numbers .dbf .db .sqlite .duckdb .mdb .accdb .sql .tab .arff "
    ".json .jsonl .ndjson .xml .yaml .yml .toml .feather .arrow .ipc .orc .avro .pq .parq "
    ".h5 .hdf .hdf5 .h5mu .loom .mtx .mat .npy .npz .fits .rds .rda .rdata .sav .dta .sas7bdat "
    ".xpt .jmp .pkl .pickle .joblib .onnx .pmml .pt .pth .keras .doc .docx .odt .rtf .ppt .pptx "
    ".md .tex .ipynb .py .jpg .jpeg .gif .bmp .webp .eps .zip .tar .tgz .gz .bz2 .xz .zst .lz4 .7z"
)
_KNOWN_ENDINGS = {
    *_OTHER_ENDINGS.split(),
    *SAMPLES.endings,
    *PAGE.endings,
    *PICTURE.endings,
    *MODEL.endings,
}


class OutputFiles(NamedTuple):
    """A command's outputs. A file is replaced only if it is that command's unchanged output."""

    command: str
    force: bool
    by_flag: Mapping[str, tuple[Path | None, Format]]

    def path(self, flag: str) -> Path | None:
        return self.by_flag[flag][0] if flag in self.by_flag else None

    def check(self, inputs: Iterable[Path | None]) -> None:
        """Check the paths before any work. Not even `force` replaces one of the `inputs`."""
        named = {flag: path for flag in self.by_flag if (path := self.path(flag))}
        if len({path.resolve() for path in named.values()}) < len(named):
            raise ValueError(f"{', '.join(named)} must name different files.")
        read = [path for path in inputs if path is not None]
        for flag, path in named.items():
            if path == STANDARD_STREAM:
                if flag == "-o" and self.by_flag[flag][1].is_table:
                    continue
                raise ValueError(f"{flag} needs the name of a file.")
            for own in read if path.exists() else ():
                if os.path.samestat(
                    path.stat(), os.fstat(0) if own == STANDARD_STREAM else own.stat()
                ):
                    raise ValueError(
                        f"The output would overwrite {path}. Give {flag} another name."
                    )
            _check_ending(flag, path, self.by_flag[flag][1])
            check_writable(path)
            self._check_replaceable(flag, path)

    @contextmanager
    def writing(self, flag: str) -> Iterator[Path]:
        """Check the file again, since someone may have edited it meanwhile, and then record it."""
        path, kind = self.by_flag[flag]
        assert path is not None
        if path != STANDARD_STREAM:
            self._check_replaceable(flag, path)
        yield path
        if path != STANDARD_STREAM and not kind.estimators:
            record_checksum(path, self.command)

    def write_table(self, flag: str, table: "pd.DataFrame", *, raw: bool) -> None:
        from deepwarp.data.files.writing import write_table

        with self.writing(flag) as path:
            write_table(path, table, raw=raw)

    def say(self, text: str) -> None:
        """Print a message, to standard error if the table goes to standard output."""
        say(text, aside=self.path("-o") == STANDARD_STREAM)

    def _check_replaceable(self, flag: str, path: Path) -> None:
        if self.force or not path.is_file() or not path.stat().st_size:
            return
        if estimators := self.by_flag[flag][1].estimators:
            is_own, fault = _estimator_in(path) in estimators, "is no model of"
        else:
            is_own = matches_checksum(path, self.command)
            fault = "has been changed or was not written by"
        if is_own:
            return
        raise ValueError(
            f"{path} exists, and {fault} `deepwarp {self.command}`. Give {flag} another name, or "
            "add --force to replace it and lose what it holds."
        )


def _check_ending(flag: str, path: Path, kind: Format) -> None:
    name = path.name.lower()
    if kind.is_table and not name.endswith((".h5ad.gz", ".tif.gz", ".tiff.gz")):
        name = name.removesuffix(".gz")
    if (ending := Path(name).suffix) in _KNOWN_ENDINGS and ending not in kind.endings:
        raise ValueError(
            f"{path} names a {ending} file, which {flag} does not write. Give it one of these "
            f"endings: {', '.join(kind.endings)}."
        )


def _estimator_in(path: Path) -> object:
    from deepwarp.persistence.archive import read_archive

    try:
        return read_archive(path).content.get("estimator")
    except ValueError:
        return None
