"""A file of any length, as blocks of rows that can be read again and again."""

import codecs
import gzip
import io
import json
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import IO, final

from deepwarp.data.files import parquet
from deepwarp.data.files.paths import PathLike
from deepwarp.data.files.reading import Reading, damaged_gzip, decoded, table_from
from deepwarp.data.files.tables import Table
from deepwarp.data.files.text_blocks import TEXT, text_blocks

BLOCK_BYTES, BLOCK_CELLS = 2**22, 2**19
_FEWEST_ROWS = 2000  # in a block, for the columns are read one by one
_MOST_BYTES = 2**28  # in a block


@final
class Source:
    """A short file is read once, as one block. `expected` are as in `read_table`."""

    def __init__(self, path: PathLike, how: Reading, expected: Collection[str] = ()) -> None:
        self.name = "standard input" if str(path) == "-" else str(path)
        self._how, self._expected, self._file = how, expected, _rewindable(path)
        self.usual_mark = "."  # the decimal mark, if no cell shows one
        weakref.finalize(self, self._file.close)
        with self._unpacked() as file:
            self._start = start = file.read(BLOCK_BYTES)
            self._is_parquet = start.startswith(b"PAR1")
            lines = max(start.count(b"\n"), start.count(b"\r"), 1)
            self._size = min(max(BLOCK_BYTES, len(start) // lines * _FEWEST_ROWS), _MOST_BYTES)
            if self._is_parquet:
                plain = file is self._file
                self.is_long = plain and parquet.is_long(self.name, self._file, 2 * BLOCK_CELLS)
            else:
                file.seek(2 * self._size)
                self.is_long = bool(file.read(1)) and not start.startswith(b"PK\x03\x04")

    @cached_property
    def head(self) -> Table:
        """The first block."""
        if self.is_long:
            return next(self.blocks()).with_likely_marks(self.usual_mark)
        self._file.seek(0)
        return table_from(self.name, self._file.read(), self._how, self._expected)

    def blocks(self) -> Iterator[Table]:
        """One pass. Passes share the file, so they cannot overlap."""
        if not self.is_long:
            yield self.head
            return
        (how := self._how).warn_of_unused(self.name, "Parquet" if self._is_parquet else "text")
        rules = how.missing, how.decimal, how.date_order
        if self._is_parquet:
            for cells in parquet.blocks(self.name, self._file, BLOCK_CELLS, _FEWEST_ROWS):
                yield Table(self.name, cells, *rules, is_file=True, counted_by="row")
            return
        encoding, errors = self._encoding
        with self._unpacked() as file:
            text = io.TextIOWrapper(file, encoding, errors, newline="")
            try:
                for cells, shape in text_blocks(self.name, text, self._size, how, self._expected):
                    self.usual_mark = "" if shape.separator == ";" else "."
                    table = Table(self.name, cells.astype(TEXT), *rules, is_file=True)
                    yield table._replace(has_header=shape.named, counted_by="line")
            finally:
                text.detach()  # or it would close the file

    @cached_property
    def _encoding(self) -> tuple[str, str]:
        """As for a whole file, one byte anywhere can show that it is not Unicode."""
        given = self._how.encoding
        name, piece = given or json.detect_encoding(self._start), b""
        try:
            "".encode(name)  # only an encoding of text can
            decoder = codecs.getincrementaldecoder(name)()
            with self._unpacked() as file:
                while piece := file.read(BLOCK_BYTES):
                    decoder.decode(piece)
            decoder.decode(b"", final=True)
        except (LookupError, UnicodeError) as error:
            if given is not None:
                raise ValueError(f"Cannot read {self.name}: {error}. Check its encoding.") from None
            decoded(self.name, piece, None)  # for its warning
            return "cp1252", "replace"
        return name, "strict"

    @contextmanager
    def _unpacked(self) -> Iterator[IO[bytes] | gzip.GzipFile]:
        self._file.seek(0)
        packed = self._file.read(2) == b"\x1f\x8b"
        self._file.seek(0)
        try:
            yield gzip.GzipFile(fileobj=self._file, mode="rb") if packed else self._file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise damaged_gzip(self.name, error) from None


def _rewindable(path: PathLike) -> IO[bytes]:
    """The file or, for a pipe, a copy."""
    if str(path) != "-" and Path(path).is_file():
        return Path(path).open("rb")
    copy = tempfile.SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb") as pipe:
        shutil.copyfileobj(pipe, copy)
    return copy
