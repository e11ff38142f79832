"""Which rows enter each step. The batch has one shape whatever the number of rows."""

from functools import lru_cache
from typing import final

import numpy as np
from numpy.typing import NDArray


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

    def steps(self, start: int, count: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Rows and weights, each (count, size). A step's weights add up to the number of rows."""
        n, shape = self._n_rows, (count, self._size)
        if n <= self._size:
            rows = np.arange(self._size) % n
            return np.broadcast_to(rows, shape), np.broadcast_to(1 / np.bincount(rows)[rows], shape)
        first, last = start * self._size, (start + count) * self._size
        parts = [
            self._epoch(epoch)[max(first - epoch * n, 0) : last - epoch * n]
            for epoch in range(first // n, (last - 1) // n + 1)
        ]
        return np.concatenate(parts).reshape(shape), np.full(shape, n / self._size)
