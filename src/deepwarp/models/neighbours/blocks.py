"""Nearest neighbours, and blocks of close rows with the earlier rows that each is conditioned on.

All points are in lengthscales. Conditioning by blocks follows Guinness (2018).
"""

from typing import NamedTuple, final

import numpy as np
import scipy

from deepwarp.arrays import Floats, Ints
from deepwarp.core.correlations import squared_distances

_BLOCK_ROWS, _BLOCK_NEIGHBOURS = 96, 96
_SHORTLIST = 12  # A block's neighbours are chosen among this multiple of rows near its centre.
_PATCH_ROWS, _N_SCALES = 64, 3
_TREE_DIMENSIONS, _TREE_INPUTS = 7.0, 48  # A k-d tree pays up to these effective and total sizes.
_DISTANCES = 2**20  # This many are held at a time.


class Block(NamedTuple):
    rows: Ints  # Its neighbours come first, and then its own rows.
    n_neighbours: int

    @property
    def own(self) -> Ints:
        return self.rows[self.n_neighbours :]


@final
class NearestNeighbours:
    def __init__(self, points: Floats) -> None:
        narrow = points.shape[1] <= _TREE_INPUTS and _dimension(points) <= _TREE_DIMENSIONS
        self._points, self._tree = points, scipy.spatial.KDTree(points, 32) if narrow else None

    def __call__(self, queries: Floats, count: int) -> tuple[Floats, Ints]:
        """Return each query's distances to `count` points, the nearest first, and their indices."""
        if self._tree is not None:
            return self._tree.query(queries, range(1, count + 1))
        size = max(_DISTANCES // len(self._points), 32)
        pieces = (queries[start : start + size] for start in range(0, len(queries), size))
        distances, indices = zip(
            *(self._brute_force(piece, count) for piece in pieces), strict=True
        )
        return np.vstack(distances), np.vstack(indices)

    def of_own_points(self, count: int) -> Ints:
        """Return the neighbours of each of the points, without the point itself."""
        indices = self(self._points, count + 1)[1]
        order = np.argsort(indices == np.arange(len(indices))[:, None], axis=1, kind="stable")
        return np.take_along_axis(indices, order[:, :count], axis=1)

    def _brute_force(self, queries: Floats, count: int) -> tuple[Floats, Ints]:
        r2 = squared_distances(queries, self._points)
        indices = np.argpartition(r2, count - 1, axis=1)[:, :count]
        order = np.argsort(r2 := np.take_along_axis(r2, indices, axis=1), axis=1)
        r2, indices = (np.take_along_axis(a, order, axis=1) for a in (r2, indices))
        return np.sqrt(np.maximum(r2, 0)), indices


def kd_partition(points: Floats, count: int) -> list[Ints]:
    """Split the rows into cells of equal size, by cutting each across its widest input."""

    def split(rows: Ints, count: int) -> list[Ints]:
        if count == 1:
            return [rows]
        cell, cut = points[rows], len(rows) * (count // 2) // count
        order = rows[np.argsort(cell[:, cell.var(axis=0).argmax()], kind="stable")]
        return split(order[:cut], count // 2) + split(order[cut:], count - count // 2)

    return split(np.random.default_rng(0).permutation(len(points)), min(count, len(points)))


def blocks(points: Floats, n_neighbours: int = _BLOCK_NEIGHBOURS) -> list[Block]:
    """Return cells in a random order, each with its nearest rows among the cells before it."""
    groups = kd_partition(points, -(-len(points) // _BLOCK_ROWS))
    groups = [groups[k] for k in np.random.default_rng(0).permutation(len(groups))]
    order, found, start = np.concatenate(groups), [], 0
    points = points[order]
    norms = np.sum(points**2, axis=1)
    for own in groups:
        given, block = np.arange(start), points[start : start + len(own)]
        if start > _SHORTLIST * n_neighbours:
            to_centre = norms[:start] - 2 * points[:start] @ block.mean(axis=0)
            given = _smallest(to_centre, _SHORTLIST * n_neighbours)
        if start > n_neighbours:
            given = given[
                _smallest(squared_distances(block, points[given]).min(axis=0), n_neighbours)
            ]
        found.append(Block(np.concatenate([order[given], own]), len(given)))
        start += len(own)
    return found


def cluster_sample(points: Floats, n_rows: int) -> Ints:
    """Return about `n_rows` rows, in clusters. Unlike a random sample, they keep their density."""
    if len(points) <= n_rows:
        return np.arange(len(points))
    groups = kd_partition(points, len(points) // _PATCH_ROWS)
    chosen = np.linspace(0, len(groups) - 1, n_rows // _PATCH_ROWS).round().astype(int)
    return np.sort(np.concatenate([groups[k] for k in chosen]))


def multiscale_sample(points: Floats, n_rows: int) -> Ints:
    """Return clusters from ever sparser random samples, which show f at every scale."""
    order, parts = np.random.default_rng(0).permutation(len(points)), []
    sizes = np.geomspace(len(points), min(n_rows // _N_SCALES, len(points)), _N_SCALES)
    for rows in (order[: round(size)] for size in sizes):
        parts.append(rows[cluster_sample(points[rows], n_rows // _N_SCALES)])
    return np.unique(np.concatenate(parts)) if len(points) > n_rows else np.arange(len(points))


def _smallest(values: Floats, count: int) -> Ints:
    return np.argpartition(values, count - 1)[:count]


def _dimension(points: Floats) -> float:
    """Return the participation ratio of the principal variances, an effective dimension."""
    variances = np.linalg.eigvalsh(np.atleast_2d(np.cov(points.T, bias=True)))
    return float(variances.sum() ** 2 / max(np.sum(variances**2), 1e-300))
