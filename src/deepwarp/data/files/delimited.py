"""Delimited text. The separator is inferred from the first lines, and Arrow splits the rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from deepwarp.data.files import limits
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.layout import (
    Block,
    Row,
    TableLayout,
    count_named,
    expected_names,
    infer_layout,
    is_value,
    is_word,
)

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
_NO_SEPARATOR = "\x1f"  # the separator of a single column
_HEAD_LINES = 200  # lines that are examined, not counting comments
_TEXT = pd.StringDtype("pyarrow")
_ALIGNED = re.compile(r"\S  +\S|^[\d.-][\d.eE+-]* [\d. eE+-]+$")  # a cell that is really several
# a comma that is no decimal mark
_OTHER_COMMA = re.compile(r"(?<!\d),|,(?!\d)|,.*[,.:/]|[A-Za-z:/].*,")


class _Split(NamedTuple):
    """The first lines of a file, split by one candidate separator."""

    rows: list[list[str]]
    width: int
    n_alike: float  # rows of the same width
    n_named: int  # the most expected names in one row


def open_text(
    source: str, file: IO[str], size: int, options: ReadOptions, expected: Collection[str]
) -> tuple[TableLayout, Iterator[Block]]:
    """Return the layout, and blocks of about `size` characters. The last may be twice as long."""
    first = 1 + sum(1 for _ in islice(file, options.skip))
    text, separator = _read_rows(source, file, size).lstrip("\ufeff"), options.separator
    if declared := re.match(r'"?sep=(.)"?[,;]*(?=\n)', text):  # Excel's convention
        text, separator = text[declared.end() :], separator or declared[1]
    lines = text.split("\n")
    plain = [n for n, line in enumerate(lines) if line.strip() and not line.startswith("#")]
    count = int(np.clip(np.sum(np.cumsum([len(lines[n]) for n in plain]) < 2**20), 8, _HEAD_LINES))
    head = "\n".join(lines[: plain[count] if len(plain) > count else None])
    sample = [lines[n] for n in plain[:count]] or lines
    separator = separator or _infer_separator(sample, options, expected)
    rows = list(_parse_rows(source, separator, head, first))
    layout = infer_layout(source, rows, options, expected, separator)

    def blocks(text: str, line: int) -> Iterator[Block]:
        while len(following := _read_rows(source, file, size)) >= size:
            yield _parse_block(text, line, layout), False
            text, line = following, line + text.count("\n")
        yield _parse_block(text + following, line, layout), True

    return layout, blocks("\n".join(lines[layout.start - first :]), layout.start)


def _read_rows(source: str, file: IO[str], size: int) -> str:
    """Read about `size` characters, up to the end of a row, which may span several lines."""
    parts = [file.read(size), file.readline(limits.MAX_LINE_LENGTH)]
    limits.check_line(source, parts[1])
    quotes, more = sum(part.count('"') for part in parts), 0
    while quotes % 2 and more < limits.MAX_CELL_LENGTH and (line := file.readline(size)):
        parts.append(line)
        quotes, more = quotes + line.count('"'), more + len(line)
    if "\0" in (text := "".join(parts)):
        raise limits.not_text_error(source)
    return text.rstrip("\x1a")


def _infer_separator(lines: list[str], options: ReadOptions, expected: Collection[str]) -> str:
    """Choose the separator that splits most lines alike.

    The training file's separator wins if it reveals more of the `expected` names.
    """
    fallback, names = options.fallback.separator or ",", expected_names(expected)
    splits = {mark: _split(lines, mark, names) for mark in (*SEPARATORS.values(), fallback)}
    # The first separator wins a tie. Spaces count for less, since they and commas also occur inside
    # cells.
    best = max(
        splits, key=lambda m: (splits[m].n_alike * (0.6 if m == " " else 1), splits[m].n_named)
    )
    best = " " if _prefers_spaces(best, splits[best], splits[" "]) else best
    if (split := splits[best := max(best, fallback, key=lambda m: splits[m].n_named)]).n_named:
        return best
    # Under a header of one cell, the character may be part of each value, as in "1,5" or "north
    # end".
    several = [line for line, cells in zip(lines, split.rows, strict=False) if len(cells) > 1]
    has_name = any(count_named([line.strip('" ')], names) for line in lines)
    if all(map(is_value, several)):
        may_have_header = options.header is not False and bool(names or not expected)
        headed = may_have_header and lines[0] not in several
        decimal = options.decimal or options.fallback.decimal
        commas = best == decimal == "," and options.fallback.separator != ","
        return _NO_SEPARATOR if (headed and options.decimal != ".") or has_name or commas else best
    ends = (cells[-1] for cells in split.rows if len(cells) > 1)
    return _NO_SEPARATOR if has_name and not any(map(is_value, ends)) else best


def _prefers_spaces(mark: str, split: _Split, spaces: _Split) -> bool:
    """Return whether spaces separate the cells, and `mark` is only a tab or a decimal comma."""
    if spaces.width == 1 or spaces.n_alike < split.n_alike:
        return False
    joins = sum(map(is_word, filter(_ALIGNED.search, chain(*split.rows)))) > len(split.rows) / 2
    if mark == "\t":
        return spaces.width > split.width and (joins or spaces.n_alike > split.n_alike)
    cells = chain(*(row for row in spaces.rows if len(row) == spaces.width))
    is_decimal = mark == "," and not any(map(_OTHER_COMMA.search, cells))
    return is_decimal and (joins or spaces.n_named > split.n_named)


def _split(lines: list[str], mark: str, names: set[str]) -> _Split:
    rows, (text, byte) = list[list[str]](), _normalise_separator("\n".join(lines), mark)
    with suppress(csv.Error):
        rows += csv.reader(io.StringIO(text), delimiter=byte)
    counts = Counter(map(len, rows))
    n_named = max((count_named(cells, names) for cells in rows if len(cells) > 1), default=0)
    if counts.pop(1, 0) > 0.5 * len(lines) + 1 or not counts:
        return _Split(rows, 1, 0.5 * (mark == ","), n_named)
    width, count = counts.most_common(1)[0]
    # A spreadsheet may leave out the empty cells at the end of a row.
    return _Split(rows, width, count + 0.5 * (counts.total() - count) * (mark != " "), n_named)


def _normalise_separator(text: str, separator: str) -> tuple[str, str]:
    """Return the text with a one-byte separator and no space before a quote, and that byte."""
    mark, spaced = separator if separator.isascii() else _NO_SEPARATOR, separator == " "
    if spaced:
        text = "\n".join(line.strip().replace("\t", " ") for line in text.split("\n"))
    elif mark == separator and ' "' not in text:
        return text, mark
    gap = re.escape(separator)
    parts = re.split(rf'(?<![^{gap}\n]){" *" * (not spaced)}("[^"]*(?:""[^"]*)*")', text)
    parts[::2] = [re.sub(gap + "+" * spaced, lambda _: mark, part) for part in parts[::2]]
    return "".join(parts), mark


def _parse_rows(source: str, separator: str, text: str, first: int) -> Iterator[Row]:
    """Parse a few lines, which may differ in their number of cells."""
    text, mark = _normalise_separator(text, separator)
    reader, line = csv.reader(io.StringIO(text), delimiter=mark), first
    try:
        for cells in reader:
            limits.check_columns(source, len(cells))
            yield line, cells
            line = first + reader.line_num
    except csv.Error:
        raise limits.long_cell_error(source, line) from None


def _parse_block(text: str, first: int, layout: TableLayout) -> pd.DataFrame:
    """Parse a block with Arrow, into a frame indexed by line number and column position."""
    source, places = layout.source, [str(j) for j in range(len(layout.names))]
    text, mark = _normalise_separator(text.removesuffix("\n"), layout.separator)
    ragged = dict[int, str]()

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number] = row.text
        return "skip"

    # An empty first row keeps Arrow from trimming the start of the text. The last row is a
    # sentinel, which an unclosed quotation mark would swallow.
    content = f"\n{text}\n\0{mark * (len(places) - 1)}\n".encode(errors="replace")
    table = pyarrow.csv.read_csv(
        io.BytesIO(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content), column_names=places),
        pyarrow.csv.ParseOptions(
            delimiter=mark,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
    )
    is_whole = ~np.isin(np.arange(1, len(table) + len(ragged) + 1), list(ragged))
    spans = np.ones(len(is_whole), int)
    if len(spans) < text.count("\n") + 3:
        spans[is_whole] += sum(pc.count_substring(c, "\n").to_numpy() for c in table.columns)
        spans[~is_whole] += np.array([row.count("\n") for row in ragged.values()], int)
    lines = first - 1 + np.cumsum(spans) - spans
    if not is_whole[-1] or table[0][-1].as_py() != "\0":
        raise limits.open_quote_error(source, lines[-1])
    written = text.split("\n") if spans.max() > 1 else []
    for line, span in zip(lines[spans > 1], spans[spans > 1], strict=True):
        # Two stray quotation marks would swallow the rows between them.
        parts = written[line - first : line - first + span]
        if sum(layout.fits(p.replace('"', "").split(mark)) for p in parts) > max(0.7 * span, 1):
            raise limits.open_quote_error(source, line)
    for sizes in (pc.utf8_length(c) for c in table.columns if c.nbytes > limits.MAX_CELL_LENGTH):
        if pc.max(sizes).as_py() > limits.MAX_CELL_LENGTH:
            raise limits.long_cell_error(source, lines[is_whole][np.argmax(sizes)])
    if len(places) > len(table):  # pandas is slow with many Arrow-backed columns.
        grid = np.column_stack([column.to_numpy() for column in table.columns])
        cells = pd.DataFrame(grid, dtype=object)
    else:
        cells = table.to_pandas(types_mapper={pa.string(): _TEXT}.get)
    cells = cells.set_axis(range(len(places)), axis=1).set_axis(lines[is_whole]).iloc[1:-1]
    if not ragged:
        return cells
    rows = chain(*map(partial(_parse_rows, source, mark), ragged.values(), lines[~is_whole]))
    return pd.concat([cells, layout.to_frame(list(rows)).astype(cells[0].dtype)]).sort_index()
