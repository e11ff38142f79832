"""A long text file as blocks of cells. Arrow splits the plain ones, and our rules the rest."""

import io
from collections.abc import Collection, Iterator
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from deepwarp.data.files import delimited, layout
from deepwarp.data.files.limits import LONGEST_CELL, not_text
from deepwarp.data.files.reading import Reading

_LONGEST_LINE = 2**26  # characters


def text_blocks(
    source: str, file: IO[str], size: int, how: Reading, expected: Collection[str]
) -> Iterator[tuple[pd.DataFrame, layout.Shape]]:
    """The cells of about `size` characters at a time, by line."""
    pieces = _pieces(source, file, size)
    (text, last), line = next(pieces), 1
    while not last and line + (count := _count_lines(text)) <= how.skip + 1:
        (text, last), line = next(pieces), line + count
    if how.skip and not last:  # what is left of this piece may be too little to find the header in
        more, last = next(pieces)
        text += more
    rows, separator = delimited.split(source, text.lstrip("\ufeff"), how.separator, line)
    rows = [row for row in rows if row[0] > how.skip]
    cells, shape = layout.arranged(source, rows, how.header, expected, separator, last=last)
    yield cells, shape
    line += _count_lines(text)
    for text, last in pieces:
        count = _count_lines(text)
        plain = None if last else _plain(text, shape, range(line, line + count))
        if plain is None:
            rows = delimited.split(source, text, separator, line)[0]
            plain = layout.continued(source, rows, shape, last=last)
        line += count
        if len(plain):
            yield plain, shape


def _pieces(source: str, file: IO[str], size: int) -> Iterator[tuple[str, bool]]:
    """Whole lines, and whether they are the last. Those are many, since totals stand among them."""
    text = _piece(source, file, size)
    while len(following := _piece(source, file, size)) >= size:
        yield text, False
        text = following
    yield text + following, True


def _piece(source: str, file: IO[str], size: int) -> str:
    parts = [file.read(size), file.readline(_LONGEST_LINE)]
    if len(parts[1]) == _LONGEST_LINE:
        raise ValueError(
            f"{source} has a line of over {_LONGEST_LINE:,} characters. Check its line ends."
        )
    quotes, more = sum(part.count('"') for part in parts), 0
    while quotes % 2 and more < LONGEST_CELL and (line := file.readline(_LONGEST_LINE)):
        parts.append(line)  # a quoted cell may run over several lines
        quotes, more = quotes + line.count('"'), more + len(line)
    if "\0" in (text := "".join(parts)):
        raise not_text(source)
    return text


def _count_lines(text: str) -> int:
    returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + returns


def _plain(text: str, shape: layout.Shape, lines: range) -> pd.DataFrame | None:
    """None unless every line is one full row, which `layout.continued` would take as it is."""
    mark, places = shape.separator, [str(j) for j in range(len(shape.names))]
    if mark == " " or not mark.isascii() or ' "' in text or text.startswith("\ufeff"):
        return None
    try:
        table = csv.read_csv(
            io.BytesIO(text.encode()),
            csv.ReadOptions(use_threads=False, block_size=4 * len(text), column_names=places),
            csv.ParseOptions(delimiter=mark, newlines_in_values=True),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines) or text.count('"') % 2:
        return None
    blank, again = np.ones(len(table), bool), np.ones(len(table), bool)
    for j, (column, name) in enumerate(zip(table.columns, shape.names, strict=True)):
        if pc.max(pc.binary_length(column)).as_py() > LONGEST_CELL:
            return None
        if blank.any() or again.any() or j not in shape.used:
            bare = pc.utf8_trim_whitespace(column)
            blank &= (empty := pc.equal(bare, "").to_numpy())
            again &= pc.equal(bare, name).to_numpy()
            if j not in shape.used and not empty.all():
                return None
    if blank.any() or again.any() or pc.any(pc.starts_with(table[0], "#")).as_py():
        return None
    cells = table.select(shape.used).to_pandas(types_mapper={pa.string(): TEXT}.get)
    return cells.set_axis(shape.labels, axis=1).set_axis(np.asarray(lines))


TEXT = pd.StringDtype("pyarrow")
