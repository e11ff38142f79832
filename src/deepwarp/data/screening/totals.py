"""Rows that sum up a table or a group of its rows. They are known by their arithmetic."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Ints, spread
from deepwarp.cautions import warn
from deepwarp.data.cells.typed import CompoundCellError, as_text
from deepwarp.data.files.header import is_value, is_word
from deepwarp.data.files.tables import Table
from deepwarp.data.screening.aggregates import NEAR, SURE, chance_of, moments
from deepwarp.data.screening.subtotals import subtotals

Part = tuple[Table, bool]  # a block of rows, and whether it is the last

_MOST_ROWS = 8  # of totals at a table's end
_COLUMNS = 8  # of numbers, and of labels, that are looked at
_MOST_FRAMED = 20_000  # rows of a frame that is searched, which keeps the search brief
_PROBE = 24  # rows, which show whether a column holds numbers


def without_totals(parts: Iterable[Part]) -> Generator[Part, None, bool]:
    """It returns whether there were any. A long table's subtotals must start in its first block."""
    held, earlier, found, columns = list[pd.DataFrame](), np.zeros(1), False, dict[str, bool]()
    for number, (table, last) in enumerate(parts):
        table = table._replace(cells=pd.concat([*held, table.cells])) if held else table
        cells, numbers = _probed(table, columns := columns or dict(_valued(table.cells)))
        gone = _totals(cells, numbers, earlier if last else None, in_groups=found or not number)
        kept = ~np.isin(np.arange(len(cells)), gone)
        if len(gone):
            first, found = _described(table, cells, gone[0]), True
            warn(f"{table.source}: left out {len(gone)} row(s) as notes or totals, from {first}.")
        held = [] if last or not len(gone) else [table.cells.iloc[gone[-1] + 1 :]]
        kept[len(kept) - sum(map(len, held)) :] = False  # they wait for the rest of their group
        earlier = earlier + moments(numbers[kept])
        yield table._replace(cells=table.cells[kept]) if len(gone) else table, last
    return found


def warn_of_totals(table: Table, y: Floats) -> None:
    """A frame with its targets is learned from row for row, so its totals can only be named."""
    cells = table.cells.assign(**{f"\0{k}": column for k, column in enumerate(y.T)})
    if len(cells) > _MOST_FRAMED or all((columns := dict(_valued(cells))).values()):
        return
    cells, numbers = _probed(table._replace(cells=cells), columns)
    if len(rows := _totals(cells, numbers, np.zeros(1), in_groups=True)):
        first = _described(table, cells, rows[0])
        warn(f"{table.source}: {len(rows)} row(s) are totals of others, from {first}. Drop them.")


def _totals(
    cells: pd.DataFrame, numbers: Floats, earlier: Floats | None, *, in_groups: bool
) -> Ints:
    """Their positions. At a table's end, `earlier` are the moments of its rows before these."""
    rows = np.arange(len(cells))
    kept = rows[~subtotals(cells.iloc[:, :_COLUMNS], numbers)] if in_groups else rows
    count = 0 if earlier is None else _count_last(cells.iloc[kept], numbers[kept], earlier)
    return np.setdiff1d(rows, kept[: len(kept) - count], assume_unique=True)


def _probed(table: Table, columns: dict[str, bool]) -> tuple[pd.DataFrame, Floats]:
    valued = [name for name in columns if columns[name]]
    numbers = table.any_numbers([valued[j] for j in spread(len(valued), _COLUMNS)])
    return table.cells[list(columns)], numbers


def _described(table: Table, cells: pd.DataFrame, row: int) -> str:
    return f"{table.place(row)} ({', '.join(filter(None, as_text(cells.iloc[row])))[:40]!r})"


def _valued(cells: pd.DataFrame) -> Iterator[tuple[str, bool]]:
    """Whether they hold numbers: the first columns, where labels stand, and a sample of others."""
    width, some = cells.shape[1], cells.iloc[spread(len(cells), _PROBE)]
    for j in sorted({*range(width)[:_COLUMNS], *spread(width, 3 * _COLUMNS)}):
        with suppress(CompoundCellError):
            text = as_text(column := some.iloc[:, j]).tolist()
            is_valued = sum(map(is_value, text)) > sum(map(is_word, text))
            yield column.name, is_valued and column.dtype.kind != "M"


def _count_last(cells: pd.DataFrame, numbers: Floats, earlier: Floats) -> int:
    """How many of the last rows sum up the others."""
    chances = [SURE]
    for count in range(1, min(_MOST_ROWS, len(numbers) - 2) + 1):
        above, chance = numbers[:-count], 1.0
        for row in numbers[-count:]:
            if (chance := chance * chance_of(row, above, earlier + moments(above))) == np.inf:
                break
        if chance < 1:
            chance *= _chance_of_label(cells.iloc[-count - NEAR : len(cells) - count + 1])
        chances.append(chance)
    return int(np.argmin(chances))


def _chance_of_label(cells: pd.DataFrame) -> float:
    """That of the last row's new words and empty cells, given the rows above."""
    chance, rare = 1.0, max(1 / len(cells) ** 2, 1e-4)
    for *above, cell in (as_text(column).tolist() for _, column in cells.items()):
        if cell not in above and (not cell or is_word(cell)):
            among_names = cell and len(set(above)) > len(above) / 2
            own = 1e-4 if cell and is_value(above[0]) else rare**0.5 if among_names else rare
            chance = min(chance, own)
    return chance
