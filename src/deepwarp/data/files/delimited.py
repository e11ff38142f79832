"""Text with a separator between its cells, as rows of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from deepwarp.data.files.limits import LONGEST_CELL, check_columns, long_cell

if TYPE_CHECKING:
    from _csv import Reader

Row = tuple[int, list[str]]  # its line in the file, and its cells

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
_SAMPLE = 200  # lines


def split(source: str, text: str, separator: str | None, first: int = 1) -> tuple[list[Row], str]:
    """The rows, and the separator that was used. The text starts on line `first` of its file."""
    text = text.rstrip("\x1a")
    declared = re.match(r'"?sep=(.)"?[,;]*(?=[\r\n])', text)  # Excel's convention
    if declared and first == 1:
        text, separator = text[declared.end() :], separator or declared[1]
    lines = list(io.StringIO(text, newline=""))
    if separator is None:
        head = list(islice((line for line in lines if line.strip()), _SAMPLE))
        # The first wins a tie: commas and spaces also stand inside cells.
        separator = max(SEPARATORS.values(), key=lambda mark: _agreeing(head, mark))
    return list(_rows(source, lines, separator, first)), separator


def _reader(lines: list[str], separator: str) -> "Reader":
    if separator == " ":
        lines = [line.strip().replace("\t", " ") + "\n" for line in lines]
    padded = separator == " " or any(f'{separator} "' in line or '  "' in line for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded)


def _agreeing(lines: list[str], separator: str) -> float:
    """How many lines this separator cuts into the same number of cells."""
    counts = Counter[int]()
    with suppress(csv.Error):
        counts.update(len(cells) for cells in _reader(lines, separator))
    if not counts or counts[1] > 0.5 * len(lines) + 1 or set(counts) == {1}:
        return 0.5 * (separator == ",")  # one column
    width = max(counts.keys() - {1}, key=lambda width: counts[width])
    if separator == " ":  # any other mark that runs through the lines is likelier
        return 0.6 * counts[width]
    # A spreadsheet may leave out the empty cells at the end of a row.
    return counts[width] + 0.5 * sum(n for other, n in counts.items() if other not in (1, width))


def _rows(source: str, lines: list[str], separator: str, first: int) -> Iterator[Row]:
    reader, line = _reader([*lines, "\n", "\0"], separator), first
    try:
        for cells in reader:
            if cells == ["\0"]:  # the end, which an open quotation mark would swallow
                return
            check_columns(source, len(cells))
            if reader.line_num > len(lines) + 1:
                break
            if reader.line_num + first - 1 > line:
                _check_quotes(source, line, cells, separator)
            if max(map(len, cells), default=0) > LONGEST_CELL:
                raise long_cell(source, line)
            yield line, cells
            line = reader.line_num + first
    except csv.Error:
        raise long_cell(source, line) from None
    raise _open_quote(source, line)


def _check_quotes(source: str, line: int, cells: list[str], separator: str) -> None:
    """Two stray quotation marks would swallow the rows between them."""
    for cell in cells:
        inner = cell.splitlines()[1:-1]
        if inner and all(part.count(separator) == len(cells) - 1 > 1 for part in inner):
            raise _open_quote(source, line)


def _open_quote(source: str, line: int) -> ValueError:
    return ValueError(
        f"{source}, line {line}: a quotation mark opens a cell and is not closed. Remove or "
        "close it."
    )
