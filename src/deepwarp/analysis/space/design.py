"""Runs that fill the space, for a round without a model.

They are chosen to lower a kernel discrepancy from the allowed runs as a whole (Hickernell 1998).
First whole runs are exchanged, to cover each input and balance its levels. Then runs swap the
values of one input, which keeps all that, to cover the inputs together.
"""

import numpy as np

from deepwarp.analysis.space.inputs import Space
from deepwarp.analysis.space.region import Region
from deepwarp.arrays import Floats, Ints

_POOL, _NEAR, _REFERENCE, _SWEEPS = 2048, 1024, 512, 4
_EXCHANGES, _SWAPPED = 2000, 2e7  # runs, over all later sweeps; and cells, over all swaps
_FEW = 12  # values of an ordered input, which are then balanced as levels are
_BALANCE = 10.0
_SLOPE, _OTHER_LEVEL = 0.7, 0.3  # by how much the kernel falls across a range, and between levels
_TRIED = 16  # swaps, of which the best that is allowed is made


def pool_size(n: int) -> int:
    return max(_POOL, 2 * n)


def among_candidates(
    space: Space, pool: Floats, earlier: Floats, n: int, rng: np.random.Generator
) -> Ints:
    """The `n` of them that best join the earlier runs."""
    due, chosen = _total(space, pool, rng.permutation(pool)[:_REFERENCE]), list[int]()
    for _ in range(1 + min(_SWEEPS, _EXCHANGES // n)):
        chosen = _swept(space, pool, due / min(len(pool), _REFERENCE), earlier, chosen, n, rng)
    return rng.permutation(chosen)


def anywhere(
    region: Region, pool: Floats, earlier: Floats, n: int, rng: np.random.Generator
) -> Floats:
    """The same, starting from a pool that is spread over the region."""
    space, reference = region.space, pool[:_REFERENCE]
    due = _total(space, pool, reference) / len(reference)
    chosen = _swept(space, pool, due, earlier, [], n, rng)
    for _ in range(min(_SWEEPS, _EXCHANGES // n)):
        more = region.near(rng.choice(pool[chosen], _NEAR), rng)
        more = more[~space.among(more, np.vstack([pool, earlier]))]
        pool = np.vstack([pool, more])
        due = np.append(due, _total(space, more, reference) / len(reference))
        chosen = _swept(space, pool, due, earlier, chosen, n, rng)
    return rng.permutation(_swapped(region, pool[chosen], earlier, reference))


def _swept(
    space: Space,
    pool: Floats,
    due: Floats,
    earlier: Floats,
    chosen: list[int],
    n: int,
    rng: np.random.Generator,
) -> list[int]:
    """Each of the `chosen` in turn gives way to the pool's best, and any that lack are added."""
    sizes = np.array([axis.size for axis in space.axes.values()])
    balanced = np.array(list(space.axes))[space.unordered | (sizes <= _FEW)]

    def crowding(runs: Floats) -> Floats:
        alike = (pool[:, j] == level for j in balanced for level in runs[:, j])
        return _total(space, pool, runs) + _BALANCE * sum(alike)

    cost = crowding(np.vstack([earlier, pool[chosen]])) - (n + len(earlier)) * due
    cost += 1e-6 * rng.random(len(pool))
    chosen = list(rng.permutation(chosen))
    for place in range(n):
        if place < len(chosen):
            cost -= crowding(pool[[chosen[place]]])
        score = cost.copy()
        score[chosen[:place] + chosen[place + 1 :]] = np.inf
        chosen[place : place + 1] = [pick := int(score.argmin())]
        cost += crowding(pool[[pick]])
    return chosen


def _swapped(region: Region, runs: Floats, earlier: Floats, reference: Floats) -> Floats:
    space, n, columns = region.space, len(runs), list(region.space.axes)
    others = np.vstack([runs, earlier, reference])
    runs, weight = others[:n], np.ones(len(others))
    weight[-len(reference) :] = -(n + len(earlier)) / len(reference)
    count = int(_SWAPPED / n / len(others)) * (len(columns) > 1)
    if count < n:
        return runs
    k, idle = _kernel(space, runs, others, 1.0), 0
    for j in np.resize(columns, count):
        own = _factor(space, j, runs, others, 1.0)
        rest = k / own
        taken = (rest * weight) @ own.T  # of each run, with the value of each other
        change = taken + taken.T - np.add.outer(*[np.diag(taken)] * 2)
        change -= 2 * ((own + rest - k)[:, :n] - 1)  # the pair's own kernel does not change
        best = np.argsort(change, axis=None)[: 2 * _TRIED]
        pairs = np.column_stack(np.unravel_index(best[change.flat[best] < -1e-9], (n, n)))
        new = runs[pairs.ravel()]
        new[:, j] = runs[pairs[:, ::-1].ravel(), j]
        allowed = region.holds(new) & ~space.among(new, others[: n + len(earlier)])
        if len(pair := pairs[allowed.reshape(-1, 2).all(axis=1)][:1].ravel()):
            runs[pair, j], idle = runs[pair[::-1], j], 0
            k = rest * _factor(space, j, runs, others, 1.0)
        elif (idle := idle + 1) == len(columns):
            break
    return runs


def _total(space: Space, pool: Floats, others: Floats) -> Floats:
    """Under a kernel so flat that each input counts mostly alone."""
    pieces = np.array_split(others, len(others) // 32 + 1)
    return np.sum(
        [_kernel(space, o, pool, 1 / len(space.axes)).sum(axis=0) for o in pieces], axis=0
    )


def _kernel(space: Space, runs: Floats, others: Floats, steepness: float) -> Floats:
    k = np.ones((len(runs), len(others)))
    for j in space.axes:
        k *= _factor(space, j, runs, others, steepness)
    return k


def _factor(space: Space, j: int, runs: Floats, others: Floats, steepness: float) -> Floats:
    if not (axis := space.axes[j]).ordered:
        return 1 - steepness * _OTHER_LEVEL * (runs[:, [j]] != others[:, j])
    a, b = (np.nan_to_num(axis.place(rows[:, j]), nan=0.5).clip(0, 1) for rows in (runs, others))
    return 1 - steepness * _SLOPE * np.abs(a[:, None] - b)
