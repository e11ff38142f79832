"""From a file's rows to a table, without the comments, units and notes around its data."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.arrays import Ints
from deepwarp.cautions import warn
from deepwarp.data.cells.typed import UNCALCULATED
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.header import Row, filled, first_row, is_value, is_word, valued_columns
from deepwarp.data.files.remedies import Remedy

Block = tuple[pd.DataFrame, bool]  # cells by line and position, and whether they are the last

_TOP = 100  # rows in which the header is looked for


class Layout(NamedTuple):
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
            if filled(cells) and not (self.separator and cells[0].startswith("#")):
                if filled(cells[width:]) and cells[-1].strip() not in (self.pasted or ()):
                    raise self._wrong_length(line, len(cells))
                by_line[line] = [*cells, *[None if self.separator else ""] * width][:width]
        grid = np.array(list(by_line.values()), object).reshape(len(by_line), width)
        return pd.DataFrame(grid, pd.Index(list(by_line), int), dtype=object)

    def data(self, cells: pd.DataFrame, *, last: bool) -> pd.DataFrame:
        """Without empty rows, comments, the header again, and notes at the end."""
        dropped = _rows_like(cells, [""] * len(self.names))
        if self.separator == " ":
            dropped = np.union1d(dropped, cells.index[cells[0].str.startswith("#")])
        if any(map(is_word, self.names[:9])) and len(again := _rows_like(cells, self.names[:9])):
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
        return unique(self.source, names)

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
        alone = filled(cells) == 1 < len(self.names) or (is_short and self.separator == " ")
        odd = is_short or lead in self.valued or " " in text
        return bool(self.valued) and alone and odd and is_word(text)

    def _wrong_length(self, line: int, count: int) -> ValueError:
        return ValueError(
            f"{self.source}, line {line} has {count} cells, but the table has {len(self.names)} "
            "columns. Name every column, quote cells that hold the separator, and write NA for a "
            f"gap. If the file was misread, {Remedy.LAYOUT}."
        )


def layout_of(
    source: str, head: list[Row], how: ReadOptions, expected: Collection[str], separator: str = ""
) -> Layout:
    """A header that holds one of the `expected` names is known by that."""
    rows = [row for row in head if any(map(str.strip, row[1]))]
    if not (rows := _without_comments(rows, separator) if separator else rows):
        raise ValueError(f"{source} is empty. It needs rows of values, under a header or not.")
    top = [[cell.strip() for cell in cells] for _, cells in rows[:_TOP]]
    first, named = first_row(source, top, how.header, expected, separator == " ")
    body, names = [cells for _, cells in rows[first + named :]], top[first]
    widths = Counter(len(cells) for cells in body if cells[-1].strip() not in (how.pasted or ()))
    usual = max(widths, key=widths.__getitem__ if separator else int, default=0)
    if not named:
        names = [""] * usual
    elif separator and usual == len(names) + 1 and _has_row_names(body):
        names = ["", *names]
    valued, count = [j for j in valued_columns(body[:_TOP]) if j < len(names)], 0
    while count < min(len(body) - 1, 3) and _are_units(body[count], valued):
        count += 1
    lines = [line for line, _ in rows[first + named :]] + [head[-1][0] + 1]
    layout = Layout(source, names, named, lines[count], valued, separator, how.pasted)
    layout.leave_out(pd.DataFrame(body[:count], lines[:count]), "units")
    return layout


def unique(source: str, names: list[str]) -> list[str]:
    """Of several columns without a name, the later ones are named by position."""
    first = names.index("") if "" in names else None
    names = [name or ("" if j == first else f"column {j + 1}") for j, name in enumerate(names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{source} has two columns named {repeated[0]!r}. Rename or remove one.")
    return names


def _rows_like(cells: pd.DataFrame, start: Sequence[str]) -> Ints:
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
