"""Rows that each sum up a group of rows, below the group or above it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.data.cells.typed import as_text
from deepwarp.data.screening.aggregates import MISFIT, SURE, chance_of, moments, rounding_of

_STACKED = 3  # rows that may sum up one group, such as by its sum, mean and deviation
_SCREENED = 8  # rows of each label


def subtotals(cells: pd.DataFrame, numbers: Floats) -> Mask:
    """Rows with a label in common, each of which sums up the rows since the one before or after."""
    labels, left = list(_labels(cells)), np.arange(len(cells))
    while numbers.size:  # once a level of subtotals has gone, the next shows
        ways = ((own, rows) for own in labels for rows in (left, left[::-1]))
        # A blank's reading can pass for a deviation, so those count only beside sums or means.
        spreads = len(left) < len(cells)
        proven = (rows[_proven(own[rows], numbers[rows], spreads=spreads)] for own, rows in ways)
        if (found := next(filter(len, proven), None)) is None:
            break
        left = np.setdiff1d(left, found)
    return ~np.isin(np.arange(len(cells)), left)


def _labels(cells: pd.DataFrame) -> Iterator[Ints]:
    """For each column, codes of its cells' first words, and of their last. A value has -1."""
    for _, column in cells.items():
        is_typed = column.dtype.kind in "biufmM"
        text = as_text(column.isna().map({True: "", False: "0"}) if is_typed else column)
        text = text.mask(text.str.fullmatch(r"[-+\d.,:/eE%]*\d%?"))
        for rest in (r"\s.*", r".*\s")[: text.notna().any() + int(text.str.contains(" ").any())]:
            yield pd.factorize(text.str.replace(rest, "", regex=True))[0]


def _proven(labels: Ints, numbers: Floats, *, spreads: bool) -> list[int]:
    """Those rows of the likeliest label that sum up their groups, if chance cannot explain it."""
    is_marked = labels == _likeliest(labels, numbers, spreads=spreads)
    marked = np.flatnonzero(is_marked).tolist()
    rows, chances, misses, outer = list[int](), set[float](), 0, 0
    for start, row in zip([0, *(row + 1 for row in marked)], marked, strict=False):
        groups = [numbers[first:row] for first in range(start, row)[:_STACKED]]
        if not groups:  # it may sum up several groups, or all
            groups, outer = [numbers[at:row][~is_marked[at:row]] for at in (outer, 0)], row
        chance = min(chance_of(numbers[row], g, moments(g), spreads=spreads) for g in groups)
        if chance <= 1:
            rows, chances = [*rows, row], chances | {chance}  # a design repeats its coincidences
        elif start < row and np.all(np.isnan(numbers[row]) | (numbers[row] == numbers[row - 1])):
            rows.append(row)  # its group has one row
        elif (misses := misses + (start < row)) > len(rows) + 1:
            return []
    tried = 2 * (labels.max(initial=0) + 1) * MISFIT ** min(misses, 100)
    return rows if np.prod([*chances]) * tried < SURE else []


@np.errstate(all="ignore")
def _likeliest(labels: Ints, numbers: Floats, *, spreads: bool) -> int | None:
    """The label whose first rows come nearest to a statistic of their groups, if any is near."""
    rows = pd.Series(np.arange(len(labels)))[labels >= 0]
    rows = rows.groupby(labels[rows]).head(_SCREENED)
    starts = rows.groupby(labels[rows]).shift(fill_value=-1).to_numpy() + 1
    values, scores = numbers[rows], np.zeros(len(rows))
    padded = np.pad(numbers, ((1, 0), (0, 0)))
    running = np.nancumsum([~np.isnan(padded), padded, padded**2], axis=1)
    for first in (np.minimum(starts + skipped, rows) for skipped in range(_STACKED)):
        count, total, squares = running[:, rows] - running[:, first]
        mean, room = total / count, 2 * rounding_of(values)
        near = (abs(values - total) <= room * np.sqrt(count)) | (abs(values - mean) <= room)
        near |= spreads & (abs(values - np.sqrt((squares - total * mean) / (count - 1))) <= room)
        surprise = np.log1p(np.fmax(abs(values - mean), abs(values - numbers[rows - 1])) / room)
        scores = np.fmax(scores, np.where(near & (count > 1), surprise, 0).sum(axis=1))
    by_label = np.bincount(labels[rows], scores, 1)
    return int(by_label.argmax()) if by_label.max() > -np.log(SURE) / 3 else None
