"""The one reader: from a file of any supported kind, or standard input, to a table."""

import gzip
import io
import json
import re
import sys
import warnings
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from deepwarp.data.files import delimited, layout, parquet
from deepwarp.data.files.limits import MOST_BYTES, check_bytes, not_text
from deepwarp.data.files.paths import PathLike
from deepwarp.data.files.remedies import Remedy
from deepwarp.data.files.tables import Table, folded
from deepwarp.unused import warn_of_unused

_NO_USE = {
    "text": ["sheet"],
    "a workbook": ["separator", "encoding"],
    "Parquet": ["separator", "encoding", "sheet", "skip"],
    "AnnData": ["separator", "encoding", "sheet", "skip"],
}


class Reading(NamedTuple):
    """What the user has said about a file. None leaves it to the reader."""

    missing: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header: bool | None = None
    skip: int = 0
    encoding: str | None = None
    sheet: str | None = None
    pasted: tuple[str, ...] | None = None  # of a table of runs, as `layout.arranged` takes it

    def warn_of_unused(self, source: str, kind: str) -> None:
        for name in _NO_USE[kind]:
            if getattr(self, name):
                warn_of_unused(f"--{name}", f"{source} is {kind}")


def read_table(path: PathLike, how: Reading, expected: Collection[str] = ()) -> Table:
    """`expected` are columns that the caller will ask for. They help to find the header."""
    source = "standard input" if str(path) == "-" else str(path)
    content = sys.stdin.buffer.read() if str(path) == "-" else Path(path).read_bytes()
    return table_from(source, content, how, expected)


def table_from(source: str, content: bytes, how: Reading, expected: Collection[str]) -> Table:
    if content.startswith(b"\x1f\x8b"):
        content = _unpacked(source, content)
    named, separator = True, ""
    if content.startswith(b"PAR1"):
        how.warn_of_unused(source, "Parquet")
        cells = parquet.whole(source, content)
    else:
        if content.startswith(b"PK\x03\x04"):
            how.warn_of_unused(source, "a workbook")
            rows = _sheet(source, content, how.sheet, expected)
        else:
            how.warn_of_unused(source, "text")
            text = decoded(source, content, how.encoding)
            rows, separator = delimited.split(source, text, how.separator)
        rows = [row for row in rows if row[0] > how.skip]
        cells, shape = layout.arranged(
            source, rows, how.header, expected, separator, pasted=how.pasted
        )
        named = shape.named
    table = Table(source, cells, how.missing, how.decimal, how.date_order, "", named, is_file=True)
    # Semicolons are the sign of a language that writes a thousand as 1.000.
    return table.with_likely_marks("" if separator == ";" else ".")


def _unpacked(source: str, content: bytes) -> bytes:
    pieces, size = [], 0
    try:
        with gzip.open(io.BytesIO(content)) as file:
            while piece := file.read(2**24):
                pieces.append(piece)
                if (size := size + len(piece)) > MOST_BYTES:
                    break
    except (OSError, EOFError, zlib.error) as error:
        raise damaged_gzip(source, error) from None
    check_bytes(source, size)
    return b"".join(pieces)


def damaged_gzip(source: str, error: Exception) -> ValueError:
    return ValueError(f"{source} is a damaged gzip file ({error}). Copy it again.")


def decoded(source: str, content: bytes, encoding: str | None) -> str:
    try:
        text = content.decode(encoding or json.detect_encoding(content))  # any kind of Unicode
    except (LookupError, UnicodeError) as error:
        if encoding is not None:
            raise ValueError(f"Cannot read {source}: {error}. Check its encoding.") from None
        text = content.decode("cp1252", "replace")
        if "\0" not in text and (odd := re.search(r"[^\0-\x7f]{4,20}|\ufffd", text)):
            warnings.warn(
                f"{source} was read as Western European text, and has {odd[0]!r}. If that is "
                f"garbled, {Remedy.ENCODING}, such as cp1251 or shift_jis.",
                stacklevel=1,
            )
    if "\0" in text:
        raise not_text(source)
    return text.lstrip("\ufeff")


def _sheet(
    source: str, content: bytes, name: str | None, expected: Collection[str]
) -> list[delimited.Row]:
    from deepwarp.data.files.workbooks import sheets

    book = sheets(source, content)
    if name is not None:
        if not (same := [rows for title, rows in book.items() if folded(title) == folded(name)]):
            raise ValueError(f"{source} has no sheet {name!r} with cells. It has: {list(book)}.")
        return same[0]
    wanted = set(map(folded, expected))

    def promise(title: str) -> tuple[int, bool]:
        top = book[title][:50]
        hits = max(len(wanted & set(map(folded, cells))) for _, cells in top)
        return hits, sum(len(cells) > 1 for _, cells in top) > 2

    name = max(book, key=promise, default="")
    if len(book) > 1:
        warnings.warn(
            f"{source} has the sheets {list(book)}, and {name!r} was read. For another, "
            f"{Remedy.SHEET}.",
            stacklevel=1,
        )
    return book.get(name, [])
