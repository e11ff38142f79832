"""Detection of totals and subtotals by their arithmetic, whatever they are labelled.

A row is tested against the sum, mean, median and standard deviation of other rows. Its p-value
estimates the chance that a row of data would come as close.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Ints, Mask, evenly_spaced
from deepwarp.data.cells.typed import CompoundCellError, as_text
from deepwarp.data.files.layout import is_value, is_word
from deepwarp.data.files.tables import Table
from deepwarp.exceptions import warn

_SIGNIFICANCE = 1e-5  # Rows whose p-value lies below this are taken for totals.
_MISMATCH = 30.0  # A cell that matches no statistic multiplies the p-value by this.
_N_PRECEDING = 2000  # rows above a candidate that show what is usual
_STALE_TOLERANCE = 0.1  # A sum far above every row may be out of date by this share.
_DECIMALS = 10.0 ** np.arange(11)

_MAX_STACKED = 3  # summary rows of one group, such as its sum, mean and deviation
_ROWS_PER_LABEL = 8  # rows of each label that are screened

TableBlock = tuple[Table, bool]  # a block of rows, and whether it is the last

_MAX_TRAILING = 8  # rows of totals at a table's end
_N_COLUMNS = 8  # columns of numbers, and of labels, that are examined
_MAX_FRAME_ROWS = 20_000  # Longer frames are not searched, which keeps the search brief.
_N_PROBED = 24  # rows that decide whether a column holds numbers


def _moments(numbers: Floats) -> Floats:
    """Return each column's count, sum and sum of squares, which add up over a file's blocks."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.nansum([~np.isnan(numbers), numbers, numbers**2], axis=1)


def _p_value(row: Floats, above: Floats, sums: Floats, *, spreads: bool = True) -> float:
    """Return the chance that a row of data comes this close to one statistic in most cells.

    Without `spreads`, only sums and means are tested.
    """
    own = [_cell_p_values(row[j], above[:, j], *sums[:, j]) for j in np.flatnonzero(row == row)]
    kinds = (
        k for k in np.transpose(own)[: None if spreads else 1] if np.mean(k == _MISMATCH) <= 0.5
    )
    return min((float(np.prod(kind)) for kind in kinds), default=np.inf)


def _cell_p_values(
    value: float, above: Floats, count: float, total: float, squares: float
) -> Floats:
    """Return p-values for a sum or mean, a median, a deviation, and an extreme or count."""
    if len(above := above[~np.isnan(above)]) < 2 or not squares + abs(value) < 1e200:
        return np.full(4, _MISMATCH)
    mean, low, high = total / count, above.min(), above.max()
    rounding = float(_rounding_error(value))
    std = np.sqrt(max(squares - total * mean, 0) / (count - 1))
    step = _common_step(np.append(above[-_N_PRECEDING:], value))
    distance = max(abs(value - mean), std, 1e-99)
    # Counts may well end on 0, a doubling series on its sum, and an experiment on its centre.
    usual = [0, 2 * high, *[low / 2 + high / 2] * (len(above) > 2)]
    ordinary = value in above or min(abs(value - np.array(usual))) <= rounding

    def near(*statistics: float, tolerance: float = rounding) -> float:
        if min(abs(value - statistic) for statistic in statistics) > tolerance:
            return _MISMATCH
        p = min(max(2 * tolerance, step) / distance, 1) * max(std / distance, 0.01) ** 2
        return 1.0 if ordinary else p

    # The rows may have been rounded after they were added.
    slack = rounding + np.sqrt(count) * _rounding_error(above[-20:]).min() * bool(np.any(above % 1))
    stale = _STALE_TOLERANCE * abs(total) * (abs(total) > 6 * max(high, -low))
    summed = min(near(total, tolerance=slack), near(total, tolerance=stale), near(mean))
    spread = near(std, std * np.sqrt(1 - 1 / count))
    return np.array([summed, near(np.median(above)), spread, max(near(low, high, count), 1)])


def _rounding_error(values: Floats | float) -> Floats:
    """Return half of the last decimal place that each value shows."""
    own = np.asarray(values)[..., None]
    whole = (np.rint(own * _DECIMALS) / _DECIMALS == own) | (_DECIMALS[-1] == _DECIMALS)
    return 0.5 / _DECIMALS[whole.argmax(axis=-1)] + 1e-12 * np.abs(values)


def _common_step(values: Floats) -> float:
    """Return the largest step that all values are multiples of."""
    return float(np.gcd.reduce(np.round(values.clip(-1e9, 1e9) * 1e6).astype(np.int64))) / 1e6


def _find_subtotals(cells: pd.DataFrame, numbers: Floats) -> Mask:
    """Mark the rows that share a label and each summarise the group above or below them."""
    labels, left = list(_label_codes(cells)), np.arange(len(cells))
    while numbers.size:  # Removing one level of subtotals reveals the next.
        ways = ((own, rows) for own in labels for rows in (left, left[::-1]))
        # A blank measurement can pass for a standard deviation, so those are tested only once sums
        # or means have been found.
        spreads = len(left) < len(cells)
        candidates = (
            rows[_significant_subtotals(own[rows], numbers[rows], spreads=spreads)]
            for own, rows in ways
        )
        if (found := next(filter(len, candidates), None)) is None:
            break
        left = np.setdiff1d(left, found)
    return ~np.isin(np.arange(len(cells)), left)


def _label_codes(cells: pd.DataFrame) -> Iterator[Ints]:
    """Yield codes of each column's first words, and of its last. A number or date has -1."""
    for _, column in cells.items():
        is_typed = column.dtype.kind in "biufmM"
        text = as_text(column.isna().map({True: "", False: "0"}) if is_typed else column)
        text = text.mask(text.str.fullmatch(r"[-+\d.,:/eE%]*\d%?"))
        for rest in (r"\s.*", r".*\s")[: text.notna().any() + int(text.str.contains(" ").any())]:
            yield pd.factorize(text.str.replace(rest, "", regex=True))[0]


def _significant_subtotals(labels: Ints, numbers: Floats, *, spreads: bool) -> list[int]:
    """Return the subtotals under the likeliest label, unless chance could explain them."""
    is_marked = labels == _likeliest_label(labels, numbers, spreads=spreads)
    marked = np.flatnonzero(is_marked).tolist()
    rows, p_values, misses, outer = list[int](), set[float](), 0, 0
    for start, row in zip([0, *(row + 1 for row in marked)], marked, strict=False):
        groups = [numbers[first:row] for first in range(start, row)[:_MAX_STACKED]]
        if not groups:  # The row may summarise several groups, or all.
            groups, outer = [numbers[at:row][~is_marked[at:row]] for at in (outer, 0)], row
        p = min(_p_value(numbers[row], g, _moments(g), spreads=spreads) for g in groups)
        if p <= 1:
            # A design repeats its coincidences, so equal p-values count once.
            rows, p_values = [*rows, row], p_values | {p}
        elif start < row and np.all(np.isnan(numbers[row]) | (numbers[row] == numbers[row - 1])):
            rows.append(row)  # Its group has a single row.
        elif (misses := misses + (start < row)) > len(rows) + 1:
            return []
    n_tests = 2 * (labels.max(initial=0) + 1) * _MISMATCH ** min(misses, 100)
    return rows if np.prod([*p_values]) * n_tests < _SIGNIFICANCE else []


@np.errstate(all="ignore")
def _likeliest_label(labels: Ints, numbers: Floats, *, spreads: bool) -> int | None:
    """Return the label whose first rows come nearest to a statistic of their groups, if any."""
    rows = pd.Series(np.arange(len(labels)))[labels >= 0]
    rows = rows.groupby(labels[rows]).head(_ROWS_PER_LABEL)
    starts = rows.groupby(labels[rows]).shift(fill_value=-1).to_numpy() + 1
    values, scores = numbers[rows], np.zeros(len(rows))
    padded = np.pad(numbers, ((1, 0), (0, 0)))
    running = np.nancumsum([~np.isnan(padded), padded, padded**2], axis=1)
    for first in (np.minimum(starts + skipped, rows) for skipped in range(_MAX_STACKED)):
        count, total, squares = running[:, rows] - running[:, first]
        mean, tolerance = total / count, 2 * _rounding_error(values)
        near = abs(values - total) <= tolerance * np.sqrt(count)
        near |= abs(values - mean) <= tolerance
        near |= spreads & (
            abs(values - np.sqrt((squares - total * mean) / (count - 1))) <= tolerance
        )
        surprise = np.log1p(
            np.fmax(abs(values - mean), abs(values - numbers[rows - 1])) / tolerance
        )
        scores = np.fmax(scores, np.where(near & (count > 1), surprise, 0).sum(axis=1))
    by_label = np.bincount(labels[rows], scores, 1)
    return int(by_label.argmax()) if by_label.max() > -np.log(_SIGNIFICANCE) / 3 else None


def without_totals(blocks: Iterable[TableBlock]) -> Generator[TableBlock, None, bool]:
    """Yield the blocks without their totals, and return whether there were any.

    The subtotals of a long table are found only if they start in its first block.
    """
    held, earlier, found, columns = list[pd.DataFrame](), np.zeros(1), False, dict[str, bool]()
    for number, (table, last) in enumerate(blocks):
        table = table._replace(cells=pd.concat([*held, table.cells])) if held else table
        cells, numbers = _probe(table, columns := columns or dict(_numeric_flags(table.cells)))
        totals = _find_totals(
            cells, numbers, earlier if last else None, in_groups=found or not number
        )
        kept = ~np.isin(np.arange(len(cells)), totals)
        if len(totals):
            first, found = _describe_row(table, cells, totals[0]), True
            warn(f"{table.source}: left out {len(totals)} row(s) as notes or totals, from {first}.")
        held = [] if last or not len(totals) else [table.cells.iloc[totals[-1] + 1 :]]
        # These rows wait for the rest of their group.
        kept[len(kept) - sum(map(len, held)) :] = False
        earlier = earlier + _moments(numbers[kept])
        yield table._replace(cells=table.cells[kept]) if len(totals) else table, last
    return found


def warn_of_totals(table: Table, y: Floats) -> None:
    """Warn of totals in a data frame. They stay, since each row must keep its place."""
    cells = table.cells.assign(**{f"\0{k}": column for k, column in enumerate(y.T)})
    if len(cells) > _MAX_FRAME_ROWS or all((columns := dict(_numeric_flags(cells))).values()):
        return
    cells, numbers = _probe(table._replace(cells=cells), columns)
    if len(rows := _find_totals(cells, numbers, np.zeros(1), in_groups=True)):
        first = _describe_row(table, cells, rows[0])
        warn(f"{table.source}: {len(rows)} row(s) are totals of others, from {first}. Drop them.")


def _find_totals(
    cells: pd.DataFrame, numbers: Floats, earlier: Floats | None, *, in_groups: bool
) -> Ints:
    """Return the positions of totals.

    In the last block, `earlier` holds the moments of the rows of all earlier blocks.
    """
    rows = np.arange(len(cells))
    kept = rows[~_find_subtotals(cells.iloc[:, :_N_COLUMNS], numbers)] if in_groups else rows
    if earlier is not None:
        kept = kept[: len(kept) - _count_trailing_totals(cells.iloc[kept], numbers[kept], earlier)]
    return np.setdiff1d(rows, kept, assume_unique=True)


def _probe(table: Table, columns: dict[str, bool]) -> tuple[pd.DataFrame, Floats]:
    numeric = [name for name in columns if columns[name]]
    numbers = table.coerce_numbers([numeric[j] for j in evenly_spaced(len(numeric), _N_COLUMNS)])
    return table.cells[list(columns)], numbers


def _describe_row(table: Table, cells: pd.DataFrame, row: int) -> str:
    return f"{table.locate(row)} ({', '.join(filter(None, as_text(cells.iloc[row])))[:40]!r})"


def _numeric_flags(cells: pd.DataFrame) -> Iterator[tuple[str, bool]]:
    """Yield whether columns hold numbers, for the first few, which hold labels, and a sample."""
    width, some = cells.shape[1], cells.iloc[evenly_spaced(len(cells), _N_PROBED)]
    for j in sorted({*range(width)[:_N_COLUMNS], *evenly_spaced(width, 3 * _N_COLUMNS)}):
        with suppress(CompoundCellError):
            text = as_text(column := some.iloc[:, j]).tolist()
            is_numeric = sum(map(is_value, text)) > sum(map(is_word, text))
            yield column.name, is_numeric and column.dtype.kind != "M"


def _count_trailing_totals(cells: pd.DataFrame, numbers: Floats, earlier: Floats) -> int:
    """Return how many of the last rows summarise the others."""
    p_values = [_SIGNIFICANCE]
    for count in range(1, min(_MAX_TRAILING, len(numbers) - 2) + 1):
        above, p = numbers[:-count], 1.0
        for row in numbers[-count:]:
            if (p := p * _p_value(row, above, earlier + _moments(above))) == np.inf:
                break
        if p < 1:
            p *= _label_p_value(cells.iloc[-count - _N_PRECEDING : len(cells) - count + 1])
        p_values.append(p)
    return int(np.argmin(p_values))


def _label_p_value(cells: pd.DataFrame) -> float:
    """Return the chance of the last row's new words and empty cells, given the rows above."""
    p, rare = 1.0, max(1 / len(cells) ** 2, 1e-4)
    for *above, cell in (as_text(column).tolist() for _, column in cells.items()):
        if cell not in above and (not cell or is_word(cell)):
            among_names = cell and len(set(above)) > len(above) / 2
            own = 1e-4 if cell and is_value(above[0]) else rare**0.5 if among_names else rare
            p = min(p, own)
    return p
