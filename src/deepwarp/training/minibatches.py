"""Which rows enter each step. The batch has one shape whatever the number of rows."""

from collections.abc import Callable
from functools import lru_cache
from typing import Protocol, TypeVar, final

import numpy as np

from deepwarp.arrays import Floats, Ints

Rows = TypeVar("Rows", Ints, Floats)  # positions, or the rows themselves

_BLOCK_NUMBERS = 2**11
_WINDOW = 2**11  # blocks that are in memory together, and whose rows are mixed


@final
class Minibatches:
    """Shuffled epochs laid end to end. A step's rows depend only on the seed and its number.

    With fewer rows than places, rows repeat and share their weight: the batch is then the whole
    table exactly, and the repeats are extra Monte Carlo samples.
    """

    def __init__(self, n_rows: int, size: int, seed: int) -> None:
        self._n_rows, self._size = n_rows, size
        self._epoch = lru_cache(maxsize=1)(
            lambda epoch: np.random.default_rng([seed, 0, epoch]).permutation(n_rows)
        )

    def steps(self, start: int, count: int) -> tuple[Ints, Floats]:
        """Rows and weights, each (count, size). A step's weights add up to the number of rows."""
        n, shape = self._n_rows, (count, self._size)
        if n <= self._size:
            rows = np.arange(self._size) % n
            return np.broadcast_to(rows, shape), np.broadcast_to(1 / np.bincount(rows)[rows], shape)
        rows = _chain_epochs(self._epoch_part, n, start * self._size, (start + count) * self._size)
        return rows.reshape(shape), np.full(shape, n / self._size)

    def _epoch_part(self, epoch: int, first: int, last: int) -> Ints:
        return self._epoch(epoch)[first:last]


class Sliced(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Floats: ...


@final
class ShuffledBlocks:
    """Minibatches of a table that is only read in slices, and has more rows than a batch.

    An epoch takes short blocks in random order, many at a time, and shuffles the rows of those. A
    window of that many is a fair sample even if the table is sorted.
    """

    def __init__(self, table: Sliced, size: int, seed: int) -> None:
        self._table, self._size, self._seed = table, size, seed
        self._length = max(_BLOCK_NUMBERS // table[0:1].size, 1)
        self._plan, self._window = lru_cache(1)(self._make_plan), lru_cache(1)(self._read)

    def steps(self, start: int, count: int) -> tuple[Floats, Floats]:
        """The rows themselves, (count, size, columns), and their weights."""
        n, shape = len(self._table), (count, self._size)
        rows = _chain_epochs(self._epoch_part, n, start * self._size, (start + count) * self._size)
        return rows.reshape(*shape, -1), np.full(shape, n / self._size)

    def _epoch_part(self, epoch: int, first: int, last: int) -> Floats:
        edges = self._plan(epoch)[1]
        touched = np.flatnonzero((edges[:-1] < last) & (edges[1:] > first))
        return np.concatenate(
            [self._window(epoch, w)[max(first - edges[w], 0) : last - edges[w]] for w in touched]
        )

    def _make_plan(self, epoch: int) -> tuple[list[Ints], Ints]:
        """Each window's blocks, by their first rows, and where in the epoch the windows start."""
        n, rng = len(self._table), np.random.default_rng([self._seed, 0, epoch])
        starts = rng.permutation(np.arange(0, n, self._length))
        windows = np.array_split(starts, -(-len(starts) // _WINDOW))
        return windows, np.cumsum([0, *(np.minimum(n - w, self._length).sum() for w in windows)])

    def _read(self, epoch: int, number: int) -> Floats:
        starts = np.sort(self._plan(epoch)[0][number])
        rows = np.concatenate([self._table[start : start + self._length] for start in starts])
        return rows[np.random.default_rng([self._seed, 6, epoch, number]).permutation(len(rows))]


def _chain_epochs(
    part: Callable[[int, int, int], Rows], n_rows: int, first: int, last: int
) -> Rows:
    """Positions `first` to `last` of chained epochs, given `part(epoch, first, last)` of one."""
    epochs = range(first // n_rows, (last - 1) // n_rows + 1)
    return np.concatenate([part(e, max(first - e * n_rows, 0), last - e * n_rows) for e in epochs])
