"""Rows that sum up a table or a group of its rows. They are known by their arithmetic."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Ints, Mask, evenly_spaced
from deepwarp.data.cells.typed import CompoundCellError, as_text
from deepwarp.data.files.layout import is_value, is_word
from deepwarp.data.files.tables import Table
from deepwarp.exceptions import warn

_SIGNIFICANCE = 1e-5  # the chance, below which rows of data would not fit so well
_MISMATCH = 30.0  # what a cell that fits nothing multiplies that chance by
_N_PRECEDING = 2000  # rows above, which show what is usual
_STALE_TOLERANCE = 0.1  # how far off a sum may be that is far above every row
_DECIMALS = 10.0 ** np.arange(11)

_MAX_STACKED = 3  # rows that may sum up one group, such as by its sum, mean and deviation
_ROWS_PER_LABEL = 8  # rows of each label

TableBlock = tuple[Table, bool]  # a block of rows, and whether it is the last

_MAX_TRAILING = 8  # of totals at a table's end
_N_COLUMNS = 8  # of numbers, and of labels, that are looked at
_MAX_FRAME_ROWS = 20_000  # rows of a frame that is searched, which keeps the search brief
_N_PROBED = 24  # rows, which show whether a column holds numbers


def _moments(numbers: Floats) -> Floats:
    """Each column's count, sum and sum of squares. They add up over a long file's blocks."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.nansum([~np.isnan(numbers), numbers, numbers**2], axis=1)


def _p_value(row: Floats, above: Floats, sums: Floats, *, spreads: bool = True) -> float:
    """That a row of data comes this close to one statistic in most of its cells.

    Without `spreads`, only sums and means count.
    """
    own = [_cell_p_values(row[j], above[:, j], *sums[:, j]) for j in np.flatnonzero(row == row)]
    kinds = (
        k for k in np.transpose(own)[: None if spreads else 1] if np.mean(k == _MISMATCH) <= 0.5
    )
    return min((float(np.prod(kind)) for kind in kinds), default=np.inf)


def _cell_p_values(
    value: float, above: Floats, count: float, total: float, squares: float
) -> Floats:
    """That data come this close to a sum or mean, a median, a std, and an end or count."""
    if len(above := above[~np.isnan(above)]) < 2 or not squares + abs(value) < 1e200:
        return np.full(4, _MISMATCH)
    mean, low, high, rounding = (
        total / count,
        above.min(),
        above.max(),
        float(_rounding_error(value)),
    )
    std = np.sqrt(max(squares - total * mean, 0) / (count - 1))
    grain, distance = (
        _common_step(np.append(above[-_N_PRECEDING:], value)),
        max(abs(value - mean), std, 1e-99),
    )
    # Counts may well end on 0, a doubling series on its sum, and an experiment on its centre.
    usual = [0, 2 * high, *[low / 2 + high / 2] * (len(above) > 2)]
    ordinary = value in above or min(abs(value - np.array(usual))) <= rounding

    def near(*statistics: float, room: float = rounding) -> float:
        if min(abs(value - statistic) for statistic in statistics) > room:
            return _MISMATCH
        chance = min(max(2 * room, grain) / distance, 1) * max(std / distance, 0.01) ** 2
        return 1.0 if ordinary else chance

    # The rows may have been rounded after they were added.
    slack = rounding + np.sqrt(count) * _rounding_error(above[-20:]).min() * bool(np.any(above % 1))
    stale = _STALE_TOLERANCE * abs(total) * (abs(total) > 6 * max(high, -low))
    summed = min(near(total, room=slack), near(total, room=stale), near(mean))
    spread = near(std, std * np.sqrt(1 - 1 / count))
    return np.array([summed, near(np.median(above)), spread, max(near(low, high, count), 1)])


def _rounding_error(values: Floats | float) -> Floats:
    """Half of the last decimal place that each shows."""
    own = np.asarray(values)[..., None]
    whole = (np.rint(own * _DECIMALS) / _DECIMALS == own) | (_DECIMALS[-1] == _DECIMALS)
    return 0.5 / _DECIMALS[whole.argmax(axis=-1)] + 1e-12 * np.abs(values)


def _common_step(values: Floats) -> float:
    """The step that all are multiples of."""
    return float(np.gcd.reduce(np.round(values.clip(-1e9, 1e9) * 1e6).astype(np.int64))) / 1e6


def _find_subtotals(cells: pd.DataFrame, numbers: Floats) -> Mask:
    """Rows with a label in common, each of which sums up the rows since the one before or after."""
    labels, left = list(_label_codes(cells)), np.arange(len(cells))
    while numbers.size:  # once a level of subtotals has gone, the next shows
        ways = ((own, rows) for own in labels for rows in (left, left[::-1]))
        # A blank's reading can pass for a deviation, so those count only beside sums or means.
        spreads = len(left) < len(cells)
        proven = (
            rows[_significant_subtotals(own[rows], numbers[rows], spreads=spreads)]
            for own, rows in ways
        )
        if (found := next(filter(len, proven), None)) is None:
            break
        left = np.setdiff1d(left, found)
    return ~np.isin(np.arange(len(cells)), left)


def _label_codes(cells: pd.DataFrame) -> Iterator[Ints]:
    """For each column, codes of its cells' first words, and of their last. A value has -1."""
    for _, column in cells.items():
        is_typed = column.dtype.kind in "biufmM"
        text = as_text(column.isna().map({True: "", False: "0"}) if is_typed else column)
        text = text.mask(text.str.fullmatch(r"[-+\d.,:/eE%]*\d%?"))
        for rest in (r"\s.*", r".*\s")[: text.notna().any() + int(text.str.contains(" ").any())]:
            yield pd.factorize(text.str.replace(rest, "", regex=True))[0]


def _significant_subtotals(labels: Ints, numbers: Floats, *, spreads: bool) -> list[int]:
    """Those rows of the likeliest label that sum up their groups, if chance cannot explain it."""
    is_marked = labels == _likeliest_label(labels, numbers, spreads=spreads)
    marked = np.flatnonzero(is_marked).tolist()
    rows, chances, misses, outer = list[int](), set[float](), 0, 0
    for start, row in zip([0, *(row + 1 for row in marked)], marked, strict=False):
        groups = [numbers[first:row] for first in range(start, row)[:_MAX_STACKED]]
        if not groups:  # it may sum up several groups, or all
            groups, outer = [numbers[at:row][~is_marked[at:row]] for at in (outer, 0)], row
        chance = min(_p_value(numbers[row], g, _moments(g), spreads=spreads) for g in groups)
        if chance <= 1:
            rows, chances = [*rows, row], chances | {chance}  # a design repeats its coincidences
        elif start < row and np.all(np.isnan(numbers[row]) | (numbers[row] == numbers[row - 1])):
            rows.append(row)  # its group has one row
        elif (misses := misses + (start < row)) > len(rows) + 1:
            return []
    tried = 2 * (labels.max(initial=0) + 1) * _MISMATCH ** min(misses, 100)
    return rows if np.prod([*chances]) * tried < _SIGNIFICANCE else []


@np.errstate(all="ignore")
def _likeliest_label(labels: Ints, numbers: Floats, *, spreads: bool) -> int | None:
    """The label whose first rows come nearest to a statistic of their groups, if any is near."""
    rows = pd.Series(np.arange(len(labels)))[labels >= 0]
    rows = rows.groupby(labels[rows]).head(_ROWS_PER_LABEL)
    starts = rows.groupby(labels[rows]).shift(fill_value=-1).to_numpy() + 1
    values, scores = numbers[rows], np.zeros(len(rows))
    padded = np.pad(numbers, ((1, 0), (0, 0)))
    running = np.nancumsum([~np.isnan(padded), padded, padded**2], axis=1)
    for first in (np.minimum(starts + skipped, rows) for skipped in range(_MAX_STACKED)):
        count, total, squares = running[:, rows] - running[:, first]
        mean, room = total / count, 2 * _rounding_error(values)
        near = (abs(values - total) <= room * np.sqrt(count)) | (abs(values - mean) <= room)
        near |= spreads & (abs(values - np.sqrt((squares - total * mean) / (count - 1))) <= room)
        surprise = np.log1p(np.fmax(abs(values - mean), abs(values - numbers[rows - 1])) / room)
        scores = np.fmax(scores, np.where(near & (count > 1), surprise, 0).sum(axis=1))
    by_label = np.bincount(labels[rows], scores, 1)
    return int(by_label.argmax()) if by_label.max() > -np.log(_SIGNIFICANCE) / 3 else None


def without_totals(parts: Iterable[TableBlock]) -> Generator[TableBlock, None, bool]:
    """It returns whether there were any. A long table's subtotals must start in its first block."""
    held, earlier, found, columns = list[pd.DataFrame](), np.zeros(1), False, dict[str, bool]()
    for number, (table, last) in enumerate(parts):
        table = table._replace(cells=pd.concat([*held, table.cells])) if held else table
        cells, numbers = _probe(table, columns := columns or dict(_numeric_flags(table.cells)))
        gone = _find_totals(
            cells, numbers, earlier if last else None, in_groups=found or not number
        )
        kept = ~np.isin(np.arange(len(cells)), gone)
        if len(gone):
            first, found = _describe_row(table, cells, gone[0]), True
            warn(f"{table.source}: left out {len(gone)} row(s) as notes or totals, from {first}.")
        held = [] if last or not len(gone) else [table.cells.iloc[gone[-1] + 1 :]]
        kept[len(kept) - sum(map(len, held)) :] = False  # they wait for the rest of their group
        earlier = earlier + _moments(numbers[kept])
        yield table._replace(cells=table.cells[kept]) if len(gone) else table, last
    return found


def warn_of_totals(table: Table, y: Floats) -> None:
    """A frame with its targets is learned from row for row, so its totals can only be named."""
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
    """Their positions. At a table's end, `earlier` are the moments of its rows before these."""
    rows = np.arange(len(cells))
    kept = rows[~_find_subtotals(cells.iloc[:, :_N_COLUMNS], numbers)] if in_groups else rows
    count = (
        0 if earlier is None else _count_trailing_totals(cells.iloc[kept], numbers[kept], earlier)
    )
    return np.setdiff1d(rows, kept[: len(kept) - count], assume_unique=True)


def _probe(table: Table, columns: dict[str, bool]) -> tuple[pd.DataFrame, Floats]:
    valued = [name for name in columns if columns[name]]
    numbers = table.coerce_numbers([valued[j] for j in evenly_spaced(len(valued), _N_COLUMNS)])
    return table.cells[list(columns)], numbers


def _describe_row(table: Table, cells: pd.DataFrame, row: int) -> str:
    return f"{table.place(row)} ({', '.join(filter(None, as_text(cells.iloc[row])))[:40]!r})"


def _numeric_flags(cells: pd.DataFrame) -> Iterator[tuple[str, bool]]:
    """Whether they hold numbers: the first columns, where labels stand, and a sample of others."""
    width, some = cells.shape[1], cells.iloc[evenly_spaced(len(cells), _N_PROBED)]
    for j in sorted({*range(width)[:_N_COLUMNS], *evenly_spaced(width, 3 * _N_COLUMNS)}):
        with suppress(CompoundCellError):
            text = as_text(column := some.iloc[:, j]).tolist()
            is_valued = sum(map(is_value, text)) > sum(map(is_word, text))
            yield column.name, is_valued and column.dtype.kind != "M"


def _count_trailing_totals(cells: pd.DataFrame, numbers: Floats, earlier: Floats) -> int:
    """How many of the last rows sum up the others."""
    chances = [_SIGNIFICANCE]
    for count in range(1, min(_MAX_TRAILING, len(numbers) - 2) + 1):
        above, chance = numbers[:-count], 1.0
        for row in numbers[-count:]:
            if (chance := chance * _p_value(row, above, earlier + _moments(above))) == np.inf:
                break
        if chance < 1:
            chance *= _label_p_value(cells.iloc[-count - _N_PRECEDING : len(cells) - count + 1])
        chances.append(chance)
    return int(np.argmin(chances))


def _label_p_value(cells: pd.DataFrame) -> float:
    """That of the last row's new words and empty cells, given the rows above."""
    chance, rare = 1.0, max(1 / len(cells) ** 2, 1e-4)
    for *above, cell in (as_text(column).tolist() for _, column in cells.items()):
        if cell not in above and (not cell or is_word(cell)):
            among_names = cell and len(set(above)) > len(above) / 2
            own = 1e-4 if cell and is_value(above[0]) else rare**0.5 if among_names else rare
            chance = min(chance, own)
    return chance
