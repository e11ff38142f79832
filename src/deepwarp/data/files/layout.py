"""From a file's rows to a table, without the comments, units and notes around its data."""

import re
import warnings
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

Row = tuple[int, list[str]]  # its line in the file, and its cells

_MAX_PROBED_COLUMNS = 200  # columns that are looked at, beside the last

Block = tuple[pd.DataFrame, bool]  # cells by line and position, and whether they are the last

_HEADER_SEARCH_ROWS = 100  # rows in which the header is looked for


def is_value(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and (is_number(cell.strip()) or is_date(cell.strip()))


def is_word(cell: str) -> bool:
    return cell.strip() not in NA_VALUES and cell.strip() not in NA_LOWERCASE and not is_value(cell)


def count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def expected_names(expected: Collection[str], width: int = 10**9) -> set[str]:
    """Without those that are positions."""
    return {normalise_name(n) for n in expected if not (n.isdecimal() and 0 < int(n) <= width + 1)}


def count_named(cells: Sequence[str], names: set[str]) -> int:
    return len(names & {*map(normalise_name, cells)}) if names else 0


def numeric_columns(rows: list[list[str]]) -> list[int]:
    """Those that hold more numbers and dates than words."""
    columns = list(zip_longest(*rows, fillvalue=""))
    probed = [j for j in range(len(columns)) if j < _MAX_PROBED_COLUMNS or j == len(columns) - 1]
    return [j for j in probed if sum(map(is_value, columns[j])) > sum(map(is_word, columns[j]))]


def _find_header(
    source: str, top: list[list[str]], header: bool | None, expected: Collection[str], spaced: bool
) -> tuple[int, bool]:
    """A header is known by the `expected` names, or else by having words above the values."""
    below = top[len(top) // 2 :]
    valued, usual = numeric_columns(below), float(np.median([*map(count_filled, below)]))
    width = Counter(map(len, below)).most_common(1)[0][0]
    words, values = (
        [sum(kind(cells[j]) for j in valued if j < len(cells)) for cells in top]
        for kind in (is_word, is_value)
    )
    # A title has few cells. One name may be absent from a header: that of the row names.
    full = [
        i for i, cells in enumerate(top) if count_filled(cells) >= max(usual - 1, min(usual, 2))
    ]
    data = [i for i in range(len(top)) if values[i] > words[i] and len(top[i]) == width]
    # A line such as "Exported:,2024-03-01" can pass for data, but not many such lines.
    last = min([*data[3:4], *(i for i in data if not any(map(is_word, top[i]))), len(top)])
    wordy = [i for i in full if i < last and words[i] > len(valued) / 2]
    names = expected_names(expected, width)
    hits = [count_named(cells, names) for cells in top]
    if header is not False and (max(hits) or wordy):

        def promise(i: int) -> tuple[int, ...]:
            is_wordy, is_wide = i in wordy, len(top[i]) >= width - 1
            fits = not spaced or len(top[i]) <= width  # spaces cut a title into many cells
            return hits[i], is_wordy, i in full, is_wide, fits, count_filled(top[i]) * is_wordy

        return max(range(len(top)), key=promise), True
    first = min([*full, *data], default=0)
    if header is None:
        by_position = bool(expected) and not names
        header = (bool(words[first]) or not valued) and not by_position
        header = header or _is_numeric_header(source, top[first:], valued, by_position)
    return first, header


def _is_numeric_header(
    source: str, rows: list[list[str]], valued: list[int], by_position: bool
) -> bool:
    """Whether a first row with numbers above the numbers is a header, as years would be."""
    first, *rest = rows
    if [cell for cell in first if cell] == [str(j) for j in range(count_filled(first))] != ["0"]:
        return len(first) > 2 or not rest or not all(cell.isdecimal() for cell in rest[0])
    texts = [j for j, cell in enumerate(first) if j not in valued and is_word(cell)]
    shapes = {(j, re.sub(r"\d+", "0", cells[j])) for cells in rest for j in texts if j < len(cells)}
    if any((j, re.sub(r"\d+", "0", first[j])) in shapes for j in texts):
        return False
    if _is_evenly_spaced(first) and not any(map(_is_evenly_spaced, rest[:3])):
        return True
    if texts and not by_position:
        warnings.warn(
            f"{source}: its first row was taken for the header, though it has numbers for names. "
            f"If it is data, {Remedy.NO_HEADER}.",
            stacklevel=1,
        )
    return bool(texts) and not by_position


def _is_evenly_spaced(cells: list[str]) -> bool:
    """Numbers in even steps, such as wavelengths."""
    steps = np.diff(pd.to_numeric(pd.Series(cells), errors="coerce").dropna())
    return len(steps) >= 3 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.05, atol=0)


class TableLayout(NamedTuple):
    """What a file's head settles for the rest."""

    source: str
    names: list[str]  # as written, for every cell of a row
    named: bool  # whether there is a header
    start: int  # the line of the first data
    valued: list[int]  # columns of numbers and dates
    separator: str  # empty for a workbook
    pasted: Collection[str] | None

    def fits(self, cells: list[str]) -> bool:
        """Whether these look like a row of data."""
        whole = len(cells) == len(self.names) > 1 + (not self.valued)
        return whole and not any(is_word(cells[j]) for j in self.valued)

    def framed(self, rows: list[Row]) -> pd.DataFrame:
        """Rows of any length. Those of text have None for the cells that they lack."""
        width, by_line = len(self.names), {}
        for line, cells in rows:
            if count_filled(cells) and not (self.separator and cells[0].startswith("#")):
                if count_filled(cells[width:]) and cells[-1].strip() not in (self.pasted or ()):
                    raise self._wrong_length(line, len(cells))
                by_line[line] = [*cells, *[None if self.separator else ""] * width][:width]
        grid = np.array(list(by_line.values()), object).reshape(len(by_line), width)
        return pd.DataFrame(grid, pd.Index(list(by_line), int), dtype=object)

    def data(self, cells: pd.DataFrame, *, last: bool) -> pd.DataFrame:
        """Without empty rows, comments, the header again, and notes at the end."""
        dropped = _rows_starting_with(cells, [""] * len(self.names))
        if self.separator == " ":
            dropped = np.union1d(dropped, cells.index[cells[0].str.startswith("#")])
        if any(map(is_word, self.names[:9])) and len(
            again := _rows_starting_with(cells, self.names[:9])
        ):
            self.leave_out(cells.loc[again], "the header again")
            dropped = np.union1d(dropped, again)
        cells = cells.drop(index=dropped) if len(dropped) else cells
        end = len(cells)
        while last and end > 1 and self._is_note(list(cells.iloc[end - 1].dropna())):
            end -= 1
        self.leave_out(cells.iloc[end:], "notes or totals")
        if not len(short := cells.index[:end][cells.iloc[:end, -1].isna()]):
            return cells.iloc[:end]
        if self.separator == " ":
            raise self._wrong_length(short[0], cells.loc[short[0]].count())
        warn(
            f"{self.source}: {len(short)} row(s) have fewer than {len(self.names)} cells, first on "
            f"line {short[0]}. Their last cells were taken as missing."
        )
        return cells.iloc[:end].fillna("")

    def used(self, cells: pd.DataFrame) -> list[int]:
        """The columns with a name or a cell. Without a header, those between them too."""
        used = [j for j, name in enumerate(self.names) if name or any(map(str.strip, cells[j]))]
        return used if self.named else list(range(used[0] * (not self.separator), used[-1] + 1))

    def labels(self, used: list[int]) -> list[str]:
        names = [self.names[j] if self.named else str(n + 1) for n, j in enumerate(used)]
        return unique_names(self.source, names)

    def leave_out(self, rows: pd.DataFrame, what: str) -> None:
        if len(rows):
            shown = ", ".join(filter(None, map(str.strip, rows.iloc[0].dropna())))[:40]
            warn(
                f"{self.source}: left out {len(rows)} row(s) as {what}, from line {rows.index[0]} "
                f"({shown!r})."
            )

    def _is_note(self, cells: list[str]) -> bool:
        """A lone remark, a row that spaces cannot align, or nothing but formulas with no value."""
        lead, text = next((j, cell.strip()) for j, cell in enumerate(cells) if cell.strip())
        is_short = len(cells) < len(self.names)
        if {cells[j] for j in self.valued if j < len(cells)} - {""} == {UNCALCULATED}:
            return True
        alone = count_filled(cells) == 1 < len(self.names) or (is_short and self.separator == " ")
        odd = is_short or lead in self.valued or " " in text
        return bool(self.valued) and alone and odd and is_word(text)

    def _wrong_length(self, line: int, count: int) -> ValueError:
        return ValueError(
            f"{self.source}, line {line} has {count} cells, but the table has {len(self.names)} "
            "columns. Name every column, quote cells that hold the separator, and write NA for a "
            f"gap. If the file was misread, {Remedy.LAYOUT}."
        )


def infer_layout(
    source: str, head: list[Row], how: ReadOptions, expected: Collection[str], separator: str = ""
) -> TableLayout:
    """A header that holds one of the `expected` names is known by that."""
    rows = [row for row in head if any(map(str.strip, row[1]))]
    if not (rows := _without_comments(rows, separator) if separator else rows):
        raise ValueError(f"{source} is empty. It needs rows of values, under a header or not.")
    top = [[cell.strip() for cell in cells] for _, cells in rows[:_HEADER_SEARCH_ROWS]]
    first, named = _find_header(source, top, how.header, expected, separator == " ")
    body, names = [cells for _, cells in rows[first + named :]], top[first]
    widths = Counter(len(cells) for cells in body if cells[-1].strip() not in (how.pasted or ()))
    usual = max(widths, key=widths.__getitem__ if separator else int, default=0)
    if not named:
        names = [""] * usual
    elif separator and usual == len(names) + 1 and _has_row_names(body):
        names = ["", *names]
    valued, count = [j for j in numeric_columns(body[:_HEADER_SEARCH_ROWS]) if j < len(names)], 0
    while count < min(len(body) - 1, 3) and _are_units(body[count], valued):
        count += 1
    lines = [line for line, _ in rows[first + named :]] + [head[-1][0] + 1]
    layout = TableLayout(source, names, named, lines[count], valued, separator, how.pasted)
    layout.leave_out(pd.DataFrame(body[:count], lines[:count]), "units")
    return layout


def unique_names(source: str, names: list[str]) -> list[str]:
    """Of several columns without a name, the later ones are named by position."""
    first = names.index("") if "" in names else None
    names = [name or ("" if j == first else f"column {j + 1}") for j, name in enumerate(names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{source} has two columns named {repeated[0]!r}. Rename or remove one.")
    return names


def _rows_starting_with(cells: pd.DataFrame, start: Sequence[str]) -> Ints:
    """The lines of those that start with these cells."""
    same = np.ones(len(cells), bool)
    for j, text in enumerate(start):
        if not same.any():
            break
        same[same] = cells[j][same].fillna("").str.strip() == text
    return cells.index[same].to_numpy()


def _without_comments(rows: list[Row], separator: str) -> list[Row]:
    """Lines that start with # go, unless they are as wide as the table. NumPy's header is such."""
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
    """R writes a name at the start of each row, and none above it."""
    firsts = [cells[0] for cells in body]
    counted = firsts == [str(i + 1) for i in range(len(body))]
    named = len(set(firsts)) == len(body) and all(map(is_word, firsts))
    return len(body) > 1 and (counted or named) and any(cells[-1].strip() for cells in body)


def _are_units(cells: list[str], valued: list[int]) -> bool:
    own = [cells[j] for j in valued if j < len(cells)]
    return not any(map(is_value, own)) and sum(map(is_word, own)) > max(len(valued) / 2, 1)
