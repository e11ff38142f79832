"""Which of a file's first rows starts the table, and whether that row is a header."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd

from deepwarp.data.cells.dates import is_date
from deepwarp.data.cells.gaps import LOWERED, USUAL
from deepwarp.data.cells.numerals import is_number
from deepwarp.data.files.remedies import Remedy
from deepwarp.names import folded

Row = tuple[int, list[str]]  # its line in the file, and its cells

_WIDEST = 200  # columns that are looked at, beside the last


def is_value(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and (is_number(cell.strip()) or is_date(cell.strip()))


def is_word(cell: str) -> bool:
    return cell.strip() not in USUAL and cell.strip() not in LOWERED and not is_value(cell)


def filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def names_among(expected: Collection[str], width: int = 10**9) -> set[str]:
    """Without those that are positions."""
    return {folded(n) for n in expected if not (n.isdecimal() and 0 < int(n) <= width + 1)}


def count_named(cells: Sequence[str], names: set[str]) -> int:
    return len(names & {*map(folded, cells)}) if names else 0


def valued_columns(rows: list[list[str]]) -> list[int]:
    """Those that hold more numbers and dates than words."""
    columns = list(zip_longest(*rows, fillvalue=""))
    probed = [j for j in range(len(columns)) if j < _WIDEST or j == len(columns) - 1]
    return [j for j in probed if sum(map(is_value, columns[j])) > sum(map(is_word, columns[j]))]


def first_row(
    source: str, top: list[list[str]], header: bool | None, expected: Collection[str], spaced: bool
) -> tuple[int, bool]:
    """A header is known by the `expected` names, or else by having words above the values."""
    below = top[len(top) // 2 :]
    valued, usual = valued_columns(below), float(np.median([*map(filled, below)]))
    width = Counter(map(len, below)).most_common(1)[0][0]
    words, values = (
        [sum(kind(cells[j]) for j in valued if j < len(cells)) for cells in top]
        for kind in (is_word, is_value)
    )
    # A title has few cells. One name may be absent from a header: that of the row names.
    full = [i for i, cells in enumerate(top) if filled(cells) >= max(usual - 1, min(usual, 2))]
    data = [i for i in range(len(top)) if values[i] > words[i] and len(top[i]) == width]
    # A line such as "Exported:,2024-03-01" can pass for data, but not many such lines.
    last = min([*data[3:4], *(i for i in data if not any(map(is_word, top[i]))), len(top)])
    wordy = [i for i in full if i < last and words[i] > len(valued) / 2]
    names = names_among(expected, width)
    hits = [count_named(cells, names) for cells in top]
    if header is not False and (max(hits) or wordy):

        def promise(i: int) -> tuple[int, ...]:
            is_wordy, is_wide = i in wordy, len(top[i]) >= width - 1
            fits = not spaced or len(top[i]) <= width  # spaces cut a title into many cells
            return hits[i], is_wordy, i in full, is_wide, fits, filled(top[i]) * is_wordy

        return max(range(len(top)), key=promise), True
    first = min([*full, *data], default=0)
    if header is None:
        by_position = bool(expected) and not names
        header = (bool(words[first]) or not valued) and not by_position
        header = header or _names_numbers(source, top[first:], valued, by_position)
    return first, header


def _names_numbers(
    source: str, rows: list[list[str]], valued: list[int], by_position: bool
) -> bool:
    """Whether a first row with numbers above the numbers is a header, as years would be."""
    first, *rest = rows
    if [cell for cell in first if cell] == [str(j) for j in range(filled(first))] != ["0"]:
        return len(first) > 2 or not rest or not all(cell.isdecimal() for cell in rest[0])
    texts = [j for j, cell in enumerate(first) if j not in valued and is_word(cell)]
    shapes = {(j, re.sub(r"\d+", "0", cells[j])) for cells in rest for j in texts if j < len(cells)}
    if any((j, re.sub(r"\d+", "0", first[j])) in shapes for j in texts):
        return False
    if _is_scale(first) and not any(map(_is_scale, rest[:3])):
        return True
    if texts and not by_position:
        warnings.warn(
            f"{source}: its first row was taken for the header, though it has numbers for names. "
            f"If it is data, {Remedy.NO_HEADER}.",
            stacklevel=1,
        )
    return bool(texts) and not by_position


def _is_scale(cells: list[str]) -> bool:
    """Numbers in even steps, such as wavelengths."""
    steps = np.diff(pd.to_numeric(pd.Series(cells), errors="coerce").dropna())
    return len(steps) >= 3 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.05, atol=0)
