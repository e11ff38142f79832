"""The one reader: a file of any kind and length, as blocks of rows that can be read again."""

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
_MIN_BLOCK_ROWS = 2000  # in a block, for the columns are read one by one
_MAX_BLOCK_BYTES = 2**28  # in a block
_UNICODE = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be"
_WORKBOOK, _PARQUET = b"PK\x03\x04", b"PAR1"


def read_table(path: PathLike, how: ReadOptions, expected: Collection[str] = ()) -> Table:
    """All rows at once."""
    if not (source := TableReader(path, how, expected)).is_long:
        return source.head
    blocks, size = [], 0
    for block in source.blocks():
        blocks.append(block.cells)
        limits.check_bytes(source.name, size := size + block.cells.memory_usage().sum())
    return source.head.with_rows(pd.concat(blocks))._replace(counted_by="")


@final
class TableReader:
    """`expected` are columns that the caller will ask for. They help to find the header."""

    def __init__(self, path: PathLike, how: ReadOptions, expected: Collection[str] = ()) -> None:
        self.name = "standard input" if str(path) == "-" else str(path)
        self._how, self._expected, self._encoding = how, expected, how.encoding
        self._has_totals: bool | None = True  # until a whole pass has found none
        weakref.finalize(self, (files := ExitStack()).close)
        self._file = (
            Path(path) if Path(path).is_dir() else files.enter_context(_open_seekable(path))
        )
        with closing(self._tables()) as tables:
            head, last = next(tables)
        self.head, self.is_long = head._replace(counted_by="") if last else head, not last
        if last:
            files.close()  # for on Windows, an open file cannot be moved or removed

    def blocks(self) -> Iterator[Table]:
        """One pass. Passes share the file, so they cannot overlap."""
        if not self.is_long:
            return iter([self.head])
        return (table for table, _ in self._tables() if len(table.cells))

    def _tables(self) -> Generator[TableBlock]:
        parts = self._parts()
        self._has_totals = yield from without_totals(parts) if self._has_totals else parts

    def _parts(self) -> Generator[TableBlock]:
        try:
            file, start = self._unpacked()
            if isinstance(file, Path) or start.startswith(_PARQUET):
                self._how.warn_of_unused(self.name, "Parquet")
                for cells, last in parquet.read_blocks(
                    self.name, file, BLOCK_CELLS, _MIN_BLOCK_ROWS
                ):
                    table = Table(self.name, cells, self._how, is_file=True, counted_by="row")
                    yield table.with_rows(cells), last
            elif start.startswith(_WORKBOOK):
                from deepwarp.data.files import workbooks

                self._how.warn_of_unused(self.name, "a workbook")
                sheet, layout, cells = workbooks.open_workbook(
                    self.name, file, self._how, self._expected
                )
                yield from self._tidied(layout, iter([(cells, True)]), Dialect(sheet=sheet))
            else:
                self._how.warn_of_unused(self.name, "text")
                yield from self._of_text(file, start)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(
                f"{self.name} is a damaged gzip file ({error}). Copy it again."
            ) from None

    def _unpacked(self) -> tuple[IO[bytes] | Path, bytes]:
        """And its first bytes. A workbook or Parquet is read out of order, so all is unpacked."""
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

    def _of_text(self, file: IO[bytes], start: bytes) -> Iterator[TableBlock]:
        self._encoding = self._encoding or _detect_encoding(file, start, self._how.usual.encoding)
        lines = max(start.count(b"\n"), start.count(b"\r"), 1)
        size = min(max(BLOCK_BYTES, len(start) // lines * _MIN_BLOCK_ROWS), _MAX_BLOCK_BYTES)
        file.seek(0)
        with ExitStack() as stack:
            try:
                stack.callback((text := io.TextIOWrapper(file, self._encoding)).detach)
                layout, blocks = delimited.open_text(
                    self.name, text, size, self._how, self._expected
                )
                yield from self._tidied(layout, blocks, Dialect(self._encoding, layout.separator))
            except (UnicodeError, LookupError) as error:
                if isinstance(error, IndexError | KeyError):
                    raise
                raise limits.not_text_error(self.name, f" ({error})") from None

    def _tidied(
        self, layout: TableLayout, blocks: Iterator[Block], dialect: Dialect
    ) -> Iterator[TableBlock]:
        """The first block settles the columns and the decimal mark."""
        first, used = None, []
        for cells, last in blocks:
            cells = layout.data(cells, last=last)
            if first is None:
                if cells.empty and (layout.pasted is None or not layout.named):
                    raise ValueError(f"{self.name} has a header but no rows.")
                first = Table(self.name, cells, self._how, dialect, "", layout.named, is_file=True)
                first, used = first.with_rows(cells)._replace(counted_by="line"), layout.used(cells)
            elif {*layout.used(cells)} - {*used}:
                warn(
                    f"{self.name}: a column without a name was left out, as its first cells are "
                    "empty. Name it to have it read."
                )
            yield first._replace(cells=cells[used].set_axis(layout.labels(used), axis=1)), last


def _detect_encoding(file: IO[bytes], start: bytes, usual: str | None) -> str:
    """Unicode, or else the model's or Western European. Only bytes beyond ASCII can tell which."""
    import chardet  # which a fit to arrays need not wait for

    blocks = chain([start], iter(partial(file.read, BLOCK_BYTES), b""))
    sample = next(filterfalse(bytes.isascii, blocks), start)
    likely = [*_UNICODE.split(), usual if usual and "utf" not in usual.lower() else "cp1252"]
    found = chardet.detect(sample, max_bytes=BLOCK_BYTES, include_encodings=likely)["encoding"]
    return "utf-8" if found in (None, "ascii") else codecs.lookup(found).name


def _open_seekable(path: PathLike) -> IO[bytes]:
    """The file or, for a pipe, a copy."""
    if str(path) != "-" and Path(path).is_file():
        return Path(path).open("rb")
    copy = tempfile.SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb") as pipe:
        shutil.copyfileobj(pipe, copy)
    return copy
