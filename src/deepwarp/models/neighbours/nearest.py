"""The points that lie nearest to others."""

from typing import final

import numpy as np
from scipy.spatial import KDTree

from deepwarp.arrays import Floats, Ints
from deepwarp.core.correlations import squared_distances

_FEW_DIMENSIONS, _WIDEST = 7.0, 48  # that count, and in all, up to which a tree pays
_CELLS = 2**20  # distances at a time


def _dimensions(points: Floats) -> float:
    """How many directions they spread over, if a short one counts for less."""
    variances = np.linalg.eigvalsh(np.atleast_2d(np.cov(points.T, bias=True)))
    return float(variances.sum() ** 2 / max(np.sum(variances**2), 1e-300))


@final
class Nearest:
    def __init__(self, points: Floats) -> None:
        narrow = points.shape[1] <= _WIDEST and _dimensions(points) <= _FEW_DIMENSIONS
        self._points, self._tree = points, KDTree(points, 32) if narrow else None

    def __call__(self, queries: Floats, count: int) -> tuple[Floats, Ints]:
        """For each query, the distances and the places of so many points, the nearest first."""
        if self._tree is not None:
            return self._tree.query(queries, range(1, count + 1))
        size = max(_CELLS // len(self._points), 32)
        each = [
            self._compared(queries[at : at + size], count) for at in range(0, len(queries), size)
        ]
        return np.vstack([far for far, _ in each]), np.vstack([places for _, places in each])

    def others(self, rows: Ints, count: int) -> Ints:
        """The same places for some of the points themselves, each without its own."""
        places = self(self._points[rows], count + 1)[1]
        order = np.argsort(places == rows[:, None], axis=1, kind="stable")
        return np.take_along_axis(places, order[:, :count], axis=1)

    def _compared(self, queries: Floats, count: int) -> tuple[Floats, Ints]:
        r2 = squared_distances(queries, self._points)
        places = np.argpartition(r2, count - 1, axis=1)[:, :count]
        order = np.argsort(r2 := np.take_along_axis(r2, places, axis=1), axis=1)
        r2, places = (np.take_along_axis(a, order, axis=1) for a in (r2, places))
        return np.sqrt(np.maximum(r2, 0)), places
