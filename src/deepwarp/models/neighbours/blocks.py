"""Close rows in blocks, each with the earlier rows that it is conditioned on (Guinness 2018).

All points are in lengthscales, so an input that does not matter keeps no rows apart.
"""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.correlations import squared_distances

_OWN, _GIVEN = 96, 96  # the most rows in a block, and its neighbours
_SHORTLIST = 12  # times the neighbours, that lie nearest to a block's centre
_PATCH = 64  # rows


class Block(NamedTuple):
    rows: Ints  # its neighbours, and then its own
    n_given: int

    @property
    def own(self) -> Ints:
        return self.rows[self.n_given :]


def cells(points: Floats, count: int) -> list[Ints]:
    """So many groups of one size, each cut from a larger one across its widest input."""

    def split(rows: Ints, count: int) -> list[Ints]:
        if count == 1:
            return [rows]
        own, cut = points[rows], len(rows) * (count // 2) // count
        order = rows[np.argsort(own[:, own.var(axis=0).argmax()], kind="stable")]
        return split(order[:cut], count // 2) + split(order[cut:], count - count // 2)

    return split(np.random.default_rng(0).permutation(len(points)), min(count, len(points)))


def blocks(points: Floats, n_given: int = _GIVEN) -> list[Block]:
    groups = _shuffled(cells(points, -(-len(points) // _OWN)))
    order, found, start = np.concatenate(groups), [], 0
    points = points[order]
    sizes = np.sum(points**2, axis=1)
    for own in groups:
        given, block = np.arange(start), points[start : start + len(own)]
        if start > _SHORTLIST * n_given:
            given = _least(
                sizes[:start] - 2 * points[:start] @ block.mean(axis=0), _SHORTLIST * n_given
            )
        if start > n_given:
            given = given[_least(squared_distances(block, points[given]).min(axis=0), n_given)]
        found.append(Block(np.concatenate([order[given], own]), len(given)))
        start += len(own)
    return found


def patches(points: Floats, n_rows: int) -> Ints:
    """About so many rows from all over, which lie as close together as the whole table's do."""
    if len(points) <= n_rows:
        return np.arange(len(points))
    groups = cells(points, len(points) // _PATCH)
    chosen = np.linspace(0, len(groups) - 1, n_rows // _PATCH).round().astype(int)
    return np.sort(np.concatenate([groups[k] for k in chosen]))


def centres(points: Floats, count: int) -> Floats:
    return np.unique([points[rows].mean(axis=0) for rows in cells(points, count)], axis=0)


def _shuffled(groups: list[Ints]) -> list[Ints]:
    return [groups[k] for k in np.random.default_rng(0).permutation(len(groups))]


def _least(values: Floats, count: int) -> Ints:
    return np.argpartition(values, count - 1)[:count]
