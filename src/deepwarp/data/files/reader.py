"""The one reader of tables: a file of any format and length, as blocks of rows."""

import codecs
import gzip
import io
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Collection, Generator, Iterator
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from itertools import chain, filterfalse
from pathlib import Path
from typing import IO, cast, final

import pandas as pd

from deepwarp.data.files import delimited, limits, parquet
from deepwarp.data.files.dialect import Dialect, ReadOptions
from deepwarp.data.files.layout import Block, TableLayout
from deepwarp.data.files.paths import PathLike
from deepwarp.data.files.tables import Table
from deepwarp.data.screening.totals import TableBlock, without_totals
from deepwarp.exceptions import warn

BLOCK_BYTES, BLOCK_CELLS = 2**22, 2**19
_MIN_BLOCK_ROWS = 2000  # Columns are parsed one by one, so short blocks would be slow.
_MAX_BLOCK_BYTES = 2**28
_UNICODE = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be"
_WORKBOOK, _PARQUET = b"PK\x03\x04", b"PAR1"


def read_table(path: PathLike, options: ReadOptions, expected: Collection[str] = ()) -> Table:
    """Read all rows at once."""
    if not (reader := TableReader(path, options, expected)).is_long:
        return reader.head
    blocks, size = [], 0
    for block in reader.blocks():
        blocks.append(block.cells)
        limits.check_bytes(reader.name, size := size + block.cells.memory_usage().sum())
    return reader.head.with_cells(pd.concat(blocks))._replace(index_unit="")


@final
class TableReader:
    """A table that can be read repeatedly. `head` is its first block, or all of a short one.

    `expected` are columns that the caller will ask for. They help to find the header.
    """

    def __init__(
        self, path: PathLike, options: ReadOptions, expected: Collection[str] = ()
    ) -> None:
        self.name = "standard input" if str(path) == "-" else str(path)
        self._options, self._expected, self._encoding = options, expected, options.encoding
        self._has_totals: bool | None = True  # assumed until a whole pass has found none
        weakref.finalize(self, (files := ExitStack()).close)
        is_folder = Path(path).is_dir()
        self._file = Path(path) if is_folder else files.enter_context(_open_seekable(path))
        with closing(self._tables()) as tables:
            head, last = next(tables)
        self.head, self.is_long = head._replace(index_unit="") if last else head, not last
        if last:
            files.close()  # On Windows, an open file cannot be moved or removed.

    def blocks(self) -> Iterator[Table]:
        """Make one pass over the file. Passes share the file, so they cannot overlap."""
        if not self.is_long:
            return iter([self.head])
        return (table for table, _ in self._tables() if len(table.cells))

    def _tables(self) -> Generator[TableBlock]:
        blocks = self._read_blocks()
        self._has_totals = yield from without_totals(blocks) if self._has_totals else blocks

    def _read_blocks(self) -> Generator[TableBlock]:
        try:
            file, start = self._decompress()
            if isinstance(file, Path) or start.startswith(_PARQUET):
                self._options.warn_of_unused(self.name, "Parquet")
                for cells, last in parquet.read_blocks(
                    self.name, file, BLOCK_CELLS, _MIN_BLOCK_ROWS
                ):
                    table = Table(self.name, cells, self._options, is_file=True, index_unit="row")
                    yield table.with_cells(cells), last
            elif start.startswith(_WORKBOOK):
                from deepwarp.data.files import workbooks

                self._options.warn_of_unused(self.name, "a workbook")
                sheet, layout, cells = workbooks.open_workbook(
                    self.name, file, self._options, self._expected
                )
                yield from self._as_tables(layout, iter([(cells, True)]), Dialect(sheet=sheet))
            else:
                self._options.warn_of_unused(self.name, "text")
                yield from self._read_text(file, start)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(
                f"{self.name} is a damaged gzip file ({error}). Copy it again."
            ) from None

    def _decompress(self) -> tuple[IO[bytes] | Path, bytes]:
        """Return the file and its first bytes. A workbook or Parquet needs seeks, so it is held."""
        if isinstance(file := self._file, Path):
            return file, b""
        file.seek(0)
        if (start := file.read(BLOCK_BYTES)).startswith(b"\x1f\x8b"):
            file.seek(0)
            file = cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb"))
            if (start := file.read(BLOCK_BYTES)).startswith((_WORKBOOK, _PARQUET)):
                limits.check_bytes(self.name, file.seek(limits.MAX_BYTES + 1))
                file.seek(0)
                file = io.BytesIO(file.read())
        return file, start

    def _read_text(self, file: IO[bytes], start: bytes) -> Iterator[TableBlock]:
        if not self._encoding:
            self._encoding = _detect_encoding(file, start, self._options.fallback.encoding)
        lines = max(start.count(b"\n"), start.count(b"\r"), 1)
        size = min(max(BLOCK_BYTES, len(start) // lines * _MIN_BLOCK_ROWS), _MAX_BLOCK_BYTES)
        file.seek(0)
        with ExitStack() as stack:
            try:
                stack.callback((text := io.TextIOWrapper(file, self._encoding)).detach)
                layout, blocks = delimited.open_text(
                    self.name, text, size, self._options, self._expected
                )
                yield from self._as_tables(
                    layout, blocks, Dialect(self._encoding, layout.separator)
                )
            except (UnicodeError, LookupError) as error:
                if isinstance(error, IndexError | KeyError):
                    raise
                raise limits.not_text_error(self.name, f" ({error})") from None

    def _as_tables(
        self, layout: TableLayout, blocks: Iterator[Block], dialect: Dialect
    ) -> Iterator[TableBlock]:
        """Name the columns of each block. The first block fixes them, and the decimal mark."""
        first, used = None, []
        for cells, last in blocks:
            cells = layout.data_rows(cells, last=last)
            if first is None:
                if cells.empty and (layout.trailing_labels is None or not layout.has_header):
                    raise ValueError(f"{self.name} has a header but no rows.")
                first = Table(
                    self.name, cells, self._options, dialect, "", layout.has_header, is_file=True
                )
                first = first.with_cells(cells)._replace(index_unit="line")
                used = layout.used_columns(cells)
            elif {*layout.used_columns(cells)} - {*used}:
                warn(
                    f"{self.name}: a column without a name was left out, as its first cells are "
                    "empty. Name it to have it read."
                )
            yield first._replace(cells=cells[used].set_axis(layout.labels(used), axis=1)), last


def _detect_encoding(file: IO[bytes], start: bytes, fallback: str | None) -> str:
    """Choose among Unicode and either the training file's encoding or Western European.

    Only bytes beyond ASCII can tell these apart.
    """
    import chardet  # A fit to arrays need not wait for this import.

    blocks = chain([start], iter(partial(file.read, BLOCK_BYTES), b""))
    sample = next(filterfalse(bytes.isascii, blocks), start)
    likely = [
        *_UNICODE.split(),
        fallback if fallback and "utf" not in fallback.lower() else "cp1252",
    ]
    found = chardet.detect(sample, max_bytes=BLOCK_BYTES, include_encodings=likely)["encoding"]
    return "utf-8" if found in (None, "ascii") else codecs.lookup(found).name


def _open_seekable(path: PathLike) -> IO[bytes]:
    """Open the file or, for a pipe, a temporary copy of it."""
    if str(path) != "-" and Path(path).is_file():
        return Path(path).open("rb")
    copy = tempfile.SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb") as pipe:
        shutil.copyfileobj(pipe, copy)
    return copy
