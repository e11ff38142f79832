"""From a file's rows to a table, without the comments, units and totals around its data."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepwarp.data.files.delimited import Row
from deepwarp.data.files.header import filled, first_row, is_value, is_word, valued_columns
from deepwarp.data.files.remedies import Remedy

_TOP = 100  # rows in which the header is looked for
_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt)\W*", re.I)
_STATISTIC = re.compile(r"(mean|average|avg|median|sd|std|stdev)\W*", re.I)


class Shape(NamedTuple):
    """What a file's first rows settle for the rest."""

    names: list[str]  # as written, for every cell of a row
    used: list[int]
    labels: list[str]  # of the used
    named: bool  # whether there is a header
    separator: str


def arranged(
    source: str,
    rows: list[Row],
    header: bool | None,
    expected: Collection[str],
    separator: str,
    *,
    last: bool = True,
    pasted: Collection[str] | None = None,
) -> tuple[pd.DataFrame, Shape]:
    """The cells of a file's first rows, which may also be its `last`, by line and name.

    A header that holds one of the `expected` names is known by that. A table into which rows get
    `pasted` may have none yet, and a row that ends in one of these words is cut to the header.
    """
    rows = [row for row in rows if any(map(str.strip, row[1]))]
    if separator:
        rows = _without_comments(rows, separator)
    if not rows:
        raise ValueError(f"{source} is empty. It needs rows of values, under a header or not.")
    top = [[cell.strip() for cell in cells] for _, cells in rows[:_TOP]]
    start, named = first_row(source, top, header, expected)
    body, width = rows[start + named :], len(rows[start][1])
    if pasted is not None and named:
        body = [(n, row[:width] if row[-1].strip() in pasted else row) for n, row in body]
    usual = Counter(len(cells) for _, cells in body).most_common(1)[0][0] if body else 0
    names = [name.strip() for name in rows[start][1]] if named else [""] * usual
    if not named and not separator:
        names = [""] * max(len(cells) for _, cells in body)
    elif separator and usual == len(names) + 1 and _has_row_names(body):
        names.insert(0, "")
    body = _data(source, body, names, first=True, last=last)
    if not body and (pasted is None or not named):
        raise ValueError(f"{source} has a header but no rows.")
    grid = _grid(source, body, len(names), separator)
    used = [j for j, name in enumerate(names) if name or any(map(str.strip, grid[:, j]))]
    if not named:  # an empty column between others keeps its position
        used = list(range(used[0] * (not separator), used[-1] + 1))
    labels = [names[j] if named else str(place + 1) for place, j in enumerate(used)]
    shape = Shape(names, used, unique(source, labels), named, separator)
    return _frame(grid, body, shape), shape


def continued(source: str, rows: list[Row], shape: Shape, *, last: bool) -> pd.DataFrame:
    """The cells of later rows."""
    width = len(shape.names)

    def is_comment(cells: list[str]) -> bool:
        return cells[0].startswith("#") and (len(cells) != width or shape.separator == " ")

    body = [row for row in rows if any(map(str.strip, row[1])) and not is_comment(row[1])]
    body = _data(source, body, shape.names, first=False, last=last)
    grid = _grid(source, body, width, shape.separator)
    if any(map(str.strip, np.delete(grid, shape.used, axis=1).ravel())):
        warnings.warn(
            f"{source}: a column without a name was left out, as its first cells are empty. Name "
            "it to have it read.",
            stacklevel=1,
        )
    return _frame(grid, body, shape)


def _grid(source: str, body: list[Row], width: int, separator: str) -> NDArray[np.object_]:
    _check_lengths(source, body, width, separator)
    padded = [(cells + [""] * width)[:width] for _, cells in body]
    return np.array(padded, dtype=object).reshape(len(body), width)


def _frame(grid: NDArray[np.object_], body: list[Row], shape: Shape) -> pd.DataFrame:
    return pd.DataFrame(grid[:, shape.used], [line for line, _ in body], shape.labels, dtype=object)


def unique(source: str, names: list[str]) -> list[str]:
    """Of several columns without a name, the later ones are named by position."""
    first = names.index("") if "" in names else None
    names = [name or ("" if j == first else f"column {j + 1}") for j, name in enumerate(names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{source} has two columns named {repeated[0]!r}. Rename or remove one.")
    return names


def _without_comments(rows: list[Row], separator: str) -> list[Row]:
    """Lines that start with # go, unless they are as wide as the table. NumPy's header is such."""
    plain = Counter(len(cells) for _, cells in rows if not cells[0].startswith("#"))
    if not plain or plain.total() == len(rows):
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


def _has_row_names(body: list[Row]) -> bool:
    """R writes a name at the start of each row, and none above it."""
    firsts = [cells[0] for _, cells in body]
    counted = firsts == [str(i + 1) for i in range(len(body))]
    named = len(set(firsts)) == len(body) and all(map(is_word, firsts))
    return len(body) > 1 and (counted or named) and any(cells[-1].strip() for _, cells in body)


def _data(source: str, body: list[Row], names: list[str], *, first: bool, last: bool) -> list[Row]:
    """Without units under the header, the header again, and totals or notes at the end."""
    valued = valued_columns([cells for _, cells in body[:_TOP]])

    def values(cells: list[str]) -> list[bool]:
        return [is_value(cells[j].strip()) for j in valued if j < len(cells)]

    def is_units(cells: list[str]) -> bool:
        words = sum(is_word(cells[j].strip()) for j in valued if j < len(cells))
        return not any(values(cells)) and words > max(len(valued) / 2, 1)

    def is_note(cells: list[str]) -> bool:
        cells = [cell.strip() for cell in cells]
        lead = next(j for j, cell in enumerate(cells) if cell)
        if _TOTAL.fullmatch(cells[lead]) or _STATISTIC.fullmatch(cells[lead]):
            column = [row[lead].strip() for _, row in body if lead < len(row)]
            # Among categories, "average" is one of them.
            distinct = len({*column}) == len(body) > 9
            sure = _TOTAL.fullmatch(cells[lead]) or lead in valued or distinct
            return bool(sure) and column.count(cells[lead]) == 1
        ragged = len(cells) < len(names) or lead in valued or " " in cells[lead]
        alone = filled(cells) == 1 < len(names) and is_word(cells[lead])
        return bool(valued) and ragged and alone

    start, end = 0, len(body)
    while first and start < min(end - 1, 3) and is_units(body[start][1]):
        start += 1
    while last and end - start > 1 and is_note(body[end - 1][1]):
        end -= 1
    again = [row for row in body[start:end] if [c.strip() for c in row[1][:9]] == names[:9]]
    again = [row for row in again if any(map(is_word, names[:9]))]
    dropped = {"units": body[:start], "the header again": again, "notes or totals": body[end:]}
    for what, left in dropped.items():
        if left:
            shown = ", ".join(cell.strip() for cell in left[0][1] if cell.strip())[:40]
            warnings.warn(
                f"{source}: left out {len(left)} row(s) as {what}, from line {left[0][0]} "
                f"({shown!r}).",
                stacklevel=1,
            )
    repeats = {line for line, _ in again}
    return [row for row in body[start:end] if row[0] not in repeats]


def _check_lengths(source: str, body: list[Row], width: int, separator: str) -> None:
    short = [row for row in body if len(row[1]) < width] if separator else []
    long = [row for row in body if len(row[1]) > width and filled(row[1][width:])]
    if wrong := long or (short if separator == " " else []):
        raise ValueError(
            f"{source}, line {wrong[0][0]} has {len(wrong[0][1])} cells, but the table has {width} "
            "columns. Name every column, quote cells that hold the separator, and write NA for a "
            f"gap. If the file was misread, {Remedy.LAYOUT}."
        )
    if short:
        warnings.warn(
            f"{source}: {len(short)} row(s) have fewer than {width} cells, first on line "
            f"{short[0][0]}. Their last cells were taken as missing.",
            stacklevel=1,
        )
