"""Runs that fill the space, for a round without a model.

They are exchanged one at a time to lower a kernel discrepancy from the allowed runs as a whole
(Hickernell 1998). The kernel is a product over the inputs, so each input alone is evenly covered
too. A term for the levels' counts comes before all else.
"""

import numpy as np

from deepwarp.analysis.campaign.region import Region
from deepwarp.analysis.campaign.space import Space
from deepwarp.arrays import Floats, Ints

_POOL, _REFERENCE, _SWEEPS = 4096, 1024, 6
_EXCHANGES = 2000  # over all sweeps but the first
_FEW = 12  # values of an ordered input, which are then balanced as levels are
_BALANCE = 10.0
_TOGETHER = 3.0  # the sum of the inputs' weights; less favours each input's own coverage


def pool_size(n: int) -> int:
    return max(_POOL, 2 * n)


def space_filling(
    region: Region, pool: Floats, earlier: Floats, n: int, rng: np.random.Generator, *, fixed: bool
) -> tuple[Floats, Ints]:
    """The pool, which grows unless it is `fixed`, and which `n` of it best join the earlier runs."""
    space, reference, chosen = region.space, rng.permutation(pool)[:_REFERENCE], list[int]()
    for sweep in range(1 + min(_SWEEPS, _EXCHANGES // n)):
        if sweep and not fixed:
            more = region.near(rng.choice(pool[chosen], _POOL // 2), rng)
            more = more[~space.among(more, np.vstack([pool[:_POOL], pool[chosen], earlier]))]
            kept = np.union1d(np.arange(min(len(pool), _POOL)), chosen)
            pool, chosen = np.vstack([pool[kept], more]), list(np.searchsorted(kept, chosen))
        kernel = _Kernel(space, pool)
        due = (n + len(earlier)) * kernel.total(reference) / len(reference)
        cost = kernel.total(made := np.vstack([earlier, pool[chosen]])) - due
        cost += 1e-6 * rng.random(len(pool))
        crowd = kernel.shared_levels(made)
        for place in rng.permutation(n) if sweep else range(n):
            if sweep:
                cost -= kernel.total(leaving := pool[[chosen[place]]])
                crowd -= kernel.shared_levels(leaving)
            score = cost + _BALANCE * crowd
            score[chosen[:place] + chosen[place + 1 :]] = np.inf
            chosen[place : place + 1] = [pick := int(score.argmin())]
            cost += kernel.total(pool[[pick]])
            crowd += kernel.shared_levels(pool[[pick]])
    return pool, rng.permutation(chosen)


class _Kernel:
    """Between each run of a pool and some others."""

    def __init__(self, space: Space, pool: Floats) -> None:
        self._space, self._pool, self._u = space, pool, space.place(pool)
        sizes = np.array([axis.size for axis in space.axes.values()])
        self._weight = min(_TOGETHER / max(np.sum(sizes > 1), 1), 1)
        self._balanced = np.array(list(space.axes))[space.unordered | (sizes <= _FEW)]

    def total(self, others: Floats) -> Floats:
        total = np.zeros(len(self._pool))
        for start in range(0, len(others), 64):
            some = others[start : start + 64]
            k, u = np.ones((len(some), len(total))), self._space.place(some)
            for axis, j in enumerate(self._space.axes):
                if self._space.unordered[axis]:
                    k *= 1 - 0.3 * self._weight * (some[:, [j]] != self._pool[:, j])
                else:
                    k *= 1 - 0.7 * self._weight * np.minimum(np.abs(u[:, [axis]] - self._u[:, axis]), 1)
            total += k.sum(axis=0)
        return total

    def shared_levels(self, others: Floats) -> Floats:
        crowd = np.zeros(len(self._pool))
        for j in self._balanced:
            for level, count in zip(*np.unique(others[:, j], return_counts=True), strict=True):
                crowd += count * (self._pool[:, j] == level)
        return crowd
