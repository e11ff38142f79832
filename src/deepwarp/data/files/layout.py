"""Finding the header and the data among a file's titles, comments, units and notes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.arguments import normalise_name
from deepwarp.arrays import Ints
from deepwarp.data.cells.dates import is_date
from deepwarp.data.cells.numerals import is_number
from deepwarp.data.cells.parser import NA_LOWERCASE, NA_VALUES
from deepwarp.data.cells.typed import UNCALCULATED
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.exceptions import Remedy, warn

Row = tuple[int, list[str]]  # a line number and its cells

_MAX_PROBED_COLUMNS = 200  # columns that are examined, besides the last

Block = tuple[pd.DataFrame, bool]  # cells by line and position, and whether the block is the last

_HEADER_SEARCH_ROWS = 100  # rows in which the header is looked for


def is_value(cell: str) -> bool:
    """Return whether the cell is a number or a date."""
    return any(map(str.isdigit, cell)) and (is_number(cell.strip()) or is_date(cell.strip()))


def is_word(cell: str) -> bool:
    """Return whether the cell is text, and neither a value nor missing."""
    return cell.strip() not in NA_VALUES and cell.strip() not in NA_LOWERCASE and not is_value(cell)


def count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def expected_names(expected: Collection[str], width: int = 10**9) -> set[str]:
    """Normalise the expected column names, and drop those that are positions."""
    return {normalise_name(n) for n in expected if not (n.isdecimal() and 0 < int(n) <= width + 1)}


def count_named(cells: Sequence[str], names: set[str]) -> int:
    return len(names & {*map(normalise_name, cells)}) if names else 0


def numeric_columns(rows: list[list[str]]) -> list[int]:
    """Return the columns that hold more numbers and dates than words."""
    columns = list(zip_longest(*rows, fillvalue=""))
    probed = [j for j in range(len(columns)) if j < _MAX_PROBED_COLUMNS or j == len(columns) - 1]
    return [j for j in probed if sum(map(is_value, columns[j])) > sum(map(is_word, columns[j]))]


def _find_header(
    source: str, top: list[list[str]], header: bool | None, expected: Collection[str], spaced: bool
) -> tuple[int, bool]:
    """Return the table's first row, and whether it is a header.

    A header is recognised by the `expected` names, or else by having words above values.
    """
    below = top[len(top) // 2 :]
    numeric, typical = numeric_columns(below), float(np.median([*map(count_filled, below)]))
    width = Counter(map(len, below)).most_common(1)[0][0]
    words, values = (
        [sum(kind(cells[j]) for j in numeric if j < len(cells)) for cells in top]
        for kind in (is_word, is_value)
    )
    # A title has few cells. A header may lack one name, that of the row labels.
    full = [
        i for i, cells in enumerate(top) if count_filled(cells) >= max(typical - 1, min(typical, 2))
    ]
    data_rows = [i for i in range(len(top)) if values[i] > words[i] and len(top[i]) == width]
    # A line such as "Exported:,2024-03-01" can pass for data, but not many such lines.
    last = min(
        [*data_rows[3:4], *(i for i in data_rows if not any(map(is_word, top[i]))), len(top)]
    )
    textual = [i for i in full if i < last and words[i] > len(numeric) / 2]
    names = expected_names(expected, width)
    hits = [count_named(cells, names) for cells in top]
    if header is not False and (max(hits) or textual):

        def header_score(i: int) -> tuple[int, ...]:
            is_textual, is_wide = i in textual, len(top[i]) >= width - 1
            fits = not spaced or len(top[i]) <= width  # Spaces split a title into many cells.
            return hits[i], is_textual, i in full, is_wide, fits, count_filled(top[i]) * is_textual

        return max(range(len(top)), key=header_score), True
    first = min([*full, *data_rows], default=0)
    if header is None:
        by_position = bool(expected) and not names
        header = (bool(words[first]) or not numeric) and not by_position
        header = header or _is_numeric_header(source, top[first:], numeric, by_position)
    return first, header


def _is_numeric_header(
    source: str, rows: list[list[str]], numeric: list[int], by_position: bool
) -> bool:
    """Return whether a first row of numbers is a header, as years or wavelengths would be."""
    first, *rest = rows
    if [cell for cell in first if cell] == [str(j) for j in range(count_filled(first))] != ["0"]:
        return len(first) > 2 or not rest or not all(cell.isdecimal() for cell in rest[0])
    texts = [j for j, cell in enumerate(first) if j not in numeric and is_word(cell)]
    shapes = {(j, re.sub(r"\d+", "0", cells[j])) for cells in rest for j in texts if j < len(cells)}
    if any((j, re.sub(r"\d+", "0", first[j])) in shapes for j in texts):
        return False
    if _is_evenly_spaced(first) and not any(map(_is_evenly_spaced, rest[:3])):
        return True
    if texts and not by_position:
        warn(
            f"{source}: its first row was taken for the header, though it has numbers for names. "
            f"If it is data, {Remedy.NO_HEADER}."
        )
    return bool(texts) and not by_position


def _is_evenly_spaced(cells: list[str]) -> bool:
    steps = np.diff(pd.to_numeric(pd.Series(cells), errors="coerce").dropna())
    return len(steps) >= 3 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.05, atol=0)


class TableLayout(NamedTuple):
    """The structure that a file's first rows show, which applies to all its blocks."""

    source: str
    names: list[str]  # as written, for every cell of a row
    has_header: bool
    start: int  # the line of the first data
    numeric: list[int]  # positions of the columns of numbers and dates
    separator: str  # empty for a workbook
    trailing_labels: Collection[str] | None

    def fits(self, cells: list[str]) -> bool:
        """Return whether the cells look like a row of data."""
        whole = len(cells) == len(self.names) > 1 + (not self.numeric)
        return whole and not any(is_word(cells[j]) for j in self.numeric)

    def to_frame(self, rows: list[Row]) -> pd.DataFrame:
        """Pad or cut rows to the table's width. In a text file, absent cells become None."""
        width, by_line = len(self.names), {}
        for line, cells in rows:
            if count_filled(cells) and not (self.separator and cells[0].startswith("#")):
                if count_filled(cells[width:]) and cells[-1].strip() not in (
                    self.trailing_labels or ()
                ):
                    raise self._wrong_length(line, len(cells))
                by_line[line] = [*cells, *[None if self.separator else ""] * width][:width]
        grid = np.array(list(by_line.values()), object).reshape(len(by_line), width)
        return pd.DataFrame(grid, pd.Index(list(by_line), int), dtype=object)

    def data_rows(self, cells: pd.DataFrame, *, last: bool) -> pd.DataFrame:
        """Drop empty rows, comments, repeats of the header, and notes at the end of the file."""
        dropped = _rows_starting_with(cells, [""] * len(self.names))
        if self.separator == " ":
            dropped = np.union1d(dropped, cells.index[cells[0].str.startswith("#")])
        if any(map(is_word, self.names[:9])) and len(
            again := _rows_starting_with(cells, self.names[:9])
        ):
            self.warn_left_out(cells.loc[again], "the header again")
            dropped = np.union1d(dropped, again)
        cells = cells.drop(index=dropped) if len(dropped) else cells
        end = len(cells)
        while last and end > 1 and self._is_note(list(cells.iloc[end - 1].dropna())):
            end -= 1
        self.warn_left_out(cells.iloc[end:], "notes or totals")
        if not len(short := cells.index[:end][cells.iloc[:end, -1].isna()]):
            return cells.iloc[:end]
        if self.separator == " ":
            raise self._wrong_length(short[0], cells.loc[short[0]].count())
        warn(
            f"{self.source}: {len(short)} row(s) have fewer than {len(self.names)} cells, first on "
            f"line {short[0]}. Their last cells were taken as missing."
        )
        return cells.iloc[:end].fillna("")

    def used_columns(self, cells: pd.DataFrame) -> list[int]:
        """Return the columns with a name or a cell and, without a header, those between them."""
        used = [j for j, name in enumerate(self.names) if name or any(map(str.strip, cells[j]))]
        return (
            used if self.has_header else list(range(used[0] * (not self.separator), used[-1] + 1))
        )

    def labels(self, used: list[int]) -> list[str]:
        names = [self.names[j] if self.has_header else str(n + 1) for n, j in enumerate(used)]
        return unique_names(self.source, names)

    def warn_left_out(self, rows: pd.DataFrame, what: str) -> None:
        if len(rows):
            shown = ", ".join(filter(None, map(str.strip, rows.iloc[0].dropna())))[:40]
            warn(
                f"{self.source}: left out {len(rows)} row(s) as {what}, from line {rows.index[0]} "
                f"({shown!r})."
            )

    def _is_note(self, cells: list[str]) -> bool:
        """Recognise a lone remark, a row that spaces cannot align, or uncalculated formulas."""
        lead, text = next((j, cell.strip()) for j, cell in enumerate(cells) if cell.strip())
        is_short = len(cells) < len(self.names)
        if {cells[j] for j in self.numeric if j < len(cells)} - {""} == {UNCALCULATED}:
            return True
        alone = count_filled(cells) == 1 < len(self.names) or (is_short and self.separator == " ")
        odd = is_short or lead in self.numeric or " " in text
        return bool(self.numeric) and alone and odd and is_word(text)

    def _wrong_length(self, line: int, count: int) -> ValueError:
        return ValueError(
            f"{self.source}, line {line} has {count} cells, but the table has {len(self.names)} "
            "columns. Name every column, quote cells that hold the separator, and write NA for a "
            f"gap. If the file was misread, {Remedy.LAYOUT}."
        )


def infer_layout(
    source: str,
    head: list[Row],
    options: ReadOptions,
    expected: Collection[str],
    separator: str = "",
) -> TableLayout:
    """Infer the layout from the first rows. The `expected` names help to find the header."""
    rows = [row for row in head if any(map(str.strip, row[1]))]
    if not (rows := _without_comments(rows, separator) if separator else rows):
        raise ValueError(f"{source} is empty. It needs rows of values, under a header or not.")
    top = [[cell.strip() for cell in cells] for _, cells in rows[:_HEADER_SEARCH_ROWS]]
    first, has_header = _find_header(source, top, options.header, expected, separator == " ")
    body, names = [cells for _, cells in rows[first + has_header :]], top[first]
    widths = Counter(
        len(cells) for cells in body if cells[-1].strip() not in (options.trailing_labels or ())
    )
    typical = max(widths, key=widths.__getitem__ if separator else int, default=0)
    if not has_header:
        names = [""] * typical
    elif separator and typical == len(names) + 1 and _has_row_names(body):
        names = ["", *names]
    numeric, count = [j for j in numeric_columns(body[:_HEADER_SEARCH_ROWS]) if j < len(names)], 0
    while count < min(len(body) - 1, 3) and _are_units(body[count], numeric):
        count += 1
    lines = [line for line, _ in rows[first + has_header :]] + [head[-1][0] + 1]
    layout = TableLayout(
        source, names, has_header, lines[count], numeric, separator, options.trailing_labels
    )
    layout.warn_left_out(pd.DataFrame(body[:count], lines[:count]), "units")
    return layout


def unique_names(source: str, names: list[str]) -> list[str]:
    """Refuse repeated names. Unnamed columns after the first are named by position."""
    first = names.index("") if "" in names else None
    names = [name or ("" if j == first else f"column {j + 1}") for j, name in enumerate(names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{source} has two columns named {repeated[0]!r}. Rename or remove one.")
    return names


def _rows_starting_with(cells: pd.DataFrame, start: Sequence[str]) -> Ints:
    """Return the line numbers of the rows that start with these cells."""
    same = np.ones(len(cells), bool)
    for j, text in enumerate(start):
        if not same.any():
            break
        same[same] = cells[j][same].fillna("").str.strip() == text
    return cells.index[same].to_numpy()


def _without_comments(rows: list[Row], separator: str) -> list[Row]:
    """Drop lines that start with #, unless they are as wide as the table, as NumPy's header is."""
    plain = Counter(len(cells) for _, cells in rows if not cells[0].startswith("#"))
    if not plain:
        return rows
    width, kept = plain.most_common(1)[0][0], list[Row]()
    for (line, cells), (_, below) in pairwise([*rows, (0, [""])]):
        if cells[0].startswith("#") and (len(cells) != width or separator == " " or not kept):
            if kept or below[0].startswith("#") or not any(map(is_value, below)):
                continue
            if cells[0] == "#" and separator == " ":
                cells = cells[1:]
            if len(cells) != width:
                continue
        kept.append((line, cells))
    return kept


def _has_row_names(body: list[list[str]]) -> bool:
    """Recognise R's row names, which start each row and have no name in the header."""
    firsts = [cells[0] for cells in body]
    counted = firsts == [str(i + 1) for i in range(len(body))]
    named = len(set(firsts)) == len(body) and all(map(is_word, firsts))
    return len(body) > 1 and (counted or named) and any(cells[-1].strip() for cells in body)


def _are_units(cells: list[str], numeric: list[int]) -> bool:
    own = [cells[j] for j in numeric if j < len(cells)]
    return not any(map(is_value, own)) and sum(map(is_word, own)) > max(len(numeric) / 2, 1)
