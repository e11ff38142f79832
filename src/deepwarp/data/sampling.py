"""A fair sample of a long table's rows, from one pass."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, final

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, spread
from deepwarp.data.columns.kinds import MOST_LEVELS
from deepwarp.data.columns.survey import as_categories
from deepwarp.data.files.sources import Source
from deepwarp.data.files.tables import Table

MOST_ROWS, FEWEST_ROWS, _CELLS = 100_000, 10_000, 2**21
_WITNESSES = 2000
MOST_CLASSES = 1000  # a target with more is no class


def sample_size(n_columns: int) -> int:
    return int(np.clip(_CELLS // n_columns, FEWEST_ROWS, MOST_ROWS))


@final
class Reservoir:
    """The rows with the lowest random keys, and the first of each level that those would lack.

    Which they are does not depend on how the table is cut into blocks.
    """

    def __init__(self, size: int, levelled: Mapping[Hashable, int]) -> None:
        """`levelled` names columns, each with the most levels that are worth finding."""
        self._size, self._rng, self._bar = size, np.random.default_rng(0), 1.0
        self._keys, self._rows = list[Floats](), list[pd.DataFrame]()
        self._most = levelled
        self._levels = {column: set[object]() for column in levelled}
        self._firsts = {column: list[pd.DataFrame]() for column in levelled}
        self.count = 0

    def add(self, rows: pd.DataFrame) -> None:
        """The index must rise from block to block."""
        keys, self.count = self._rng.random(len(rows)), self.count + len(rows)
        self._keys.append(keys[keys <= self._bar])
        self._rows.append(rows[keys <= self._bar])
        if sum(map(len, self._keys)) > 1.25 * self._size or len(self._keys) > 100:
            self._trim()
        for column in list(self._firsts):
            firsts, levels = rows[~rows[column].duplicated()], self._levels[column]
            new = firsts[~firsts[column].isin(levels)]
            if len(new) + len(levels) > self._most[column]:
                del self._firsts[column]
            elif len(new):
                levels.update(new[column])
                self._firsts[column].append(new)

    def rows(self) -> pd.DataFrame:
        """In their order."""
        self._trim()
        (rows,) = self._rows
        for column, blocks in self._firsts.items():
            if blocks:
                firsts = pd.concat(blocks)
                rows = pd.concat([rows, firsts[~firsts[column].isin(rows[column])]])
        return rows.sort_index()

    def _trim(self) -> None:
        keys, rows = np.concatenate(self._keys), pd.concat(self._rows)
        if len(keys) > self._size:
            self._bar = np.partition(keys, self._size - 1)[self._size - 1]
        self._keys, self._rows = [keys[keys <= self._bar]], [rows[keys <= self._bar]]


class Sample(NamedTuple):
    source: Source
    table: Table  # a short file whole; of a long one, rows that have a target
    n_rows: int  # in the file
    n_usable: int  # of them, those that `table` was drawn from
    n_dashes: int = 0  # of those, with a target such as "-", which is a class but not a number

    @property
    def is_partial(self) -> bool:
        return self.n_usable > len(self.table.cells)

    def count(self, y: np.ndarray | pd.Series) -> int:
        """How many of the file's rows have a target, given those that `table` has."""
        if not self.is_partial:
            return len(y)
        return self.n_usable - self.n_dashes * (np.asarray(y).dtype.kind in "fi")

    def blocks(self) -> Iterator[Table]:
        """All rows. The sample settles what a block alone cannot, such as the order of dates."""
        if not self.source.is_long:
            yield self.table
            return
        witnesses = self.table.cells.iloc[spread(len(self.table.cells), _WITNESSES)]
        for block in self.source.blocks():
            yield block._replace(marks=self.table.marks, witnesses=witnesses)


def sampled(
    source: Source,
    targets: Sequence[str] = (),
    categories: Sequence[str] = (),
    declared: Sequence[str] = (),
) -> Sample:
    """To learn the `targets` from or, without any, just to see how cells are written.

    It has every class of a single target, and every level of the `categories`. `declared`
    are the columns that the user has called categorical.
    """
    head = source.head
    if not source.is_long:
        return Sample(source, head, len(head.cells), len(head.cells))
    levelled = dict[Hashable, int]((name, MOST_LEVELS) for name in categories)
    levelled |= {name: MOST_CLASSES for name in targets if len(targets) == 1}
    reservoir = Reservoir(sample_size(len(head.columns)) if targets else _WITNESSES, levelled)
    n_rows, n_dashes = 0, 0
    for block in source.blocks():
        block, n_rows = block._replace(marks=head.marks), n_rows + len(block.cells)
        if targets:
            labelled = as_categories(block, [name for name in targets if name in declared])
            block = block._replace(cells=block.cells[labelled.has_any(targets)])
            n_dashes += int(np.sum(~block.has_any(targets, as_numbers=True)))
        reservoir.add(block.cells)
    if targets and not reservoir.count:
        raise ValueError(f"{source.name} has no value of {targets[0]!r}. Name another target.")
    cells = reservoir.rows()
    # Blocks with different categories join as plain text.
    dtypes = dict.fromkeys(head.cells.select_dtypes("category"), "category")
    return Sample(source, head.with_rows(cells.astype(dtypes)), n_rows, reservoir.count, n_dashes)
