"""Space-filling designs, for a round without a model.

A design minimises a kernel discrepancy from the whole feasible region (Hickernell 1998).
First whole runs are exchanged, to cover each input and balance its levels. Then runs swap the
values of one input, which keeps all that, to cover the inputs together. Last, `optimality` checks
the plate against random ones.
"""

import numpy as np

from deepwarp.analysis.space.inputs import Space
from deepwarp.analysis.space.optimality import improved
from deepwarp.analysis.space.region import FeasibleRegion
from deepwarp.arrays import Floats, Ints
from deepwarp.data.dataset import group_ids

_POOL, _PERTURBED, _REFERENCE, _SWEEPS = 2048, 1024, 512, 4
_EXCHANGE_BUDGET = 2000  # runs that are exchanged, over all sweeps after the first
_SWAP_BUDGET = 2e7  # kernel entries that are computed, over all swaps
_MAX_BALANCED = 12  # An ordered input with no more values is balanced as a category is.
_BALANCE = 10.0
_SLOPE, _OTHER_LEVEL = 0.7, 0.3  # by how much the kernel falls across a range, and between levels
_SWAPS_TRIED = 16  # The best feasible swap among this many is made.


def pool_size(n: int) -> int:
    return max(_POOL, 2 * n)


def choose_from_candidates(
    space: Space, pool: Floats, earlier: Floats, n: int, rng: np.random.Generator
) -> Ints:
    """The positions of the `n` candidates that best augment the earlier runs."""
    kernel_mean, chosen = _kernel_sums(space, pool, rng.permutation(pool)[:_REFERENCE]), list[int]()
    for _ in range(1 + min(_SWEEPS, _EXCHANGE_BUDGET // n)):
        chosen = _exchange(
            space, pool, kernel_mean / min(len(pool), _REFERENCE), earlier, chosen, n, rng
        )
    reference = rng.permutation(pool)[:_REFERENCE]
    return rng.permutation(
        improved(space, pool, np.array(chosen), earlier, reference, _kinds(space, pool), rng)
    )


def choose_from_region(
    region: FeasibleRegion, pool: Floats, earlier: Floats, n: int, rng: np.random.Generator
) -> Floats:
    """The `n` runs that best augment the earlier ones. The search starts from a sampled `pool`."""
    space, reference = region.space, pool[:_REFERENCE]
    kernel_mean = _kernel_sums(space, pool, reference) / len(reference)
    chosen = _exchange(space, pool, kernel_mean, earlier, [], n, rng)
    for _ in range(min(_SWEEPS, _EXCHANGE_BUDGET // n)):
        more = region.perturb(rng.choice(pool[chosen], _PERTURBED), rng)
        more = more[~space.isin(more, np.vstack([pool, earlier]))]
        pool = np.vstack([pool, more])
        kernel_mean = np.append(kernel_mean, _kernel_sums(space, more, reference) / len(reference))
        chosen = _exchange(space, pool, kernel_mean, earlier, chosen, n, rng)
    runs = _swap_coordinates(region, pool[chosen], earlier, reference)
    pool = np.vstack([runs, pool[~space.isin(pool, runs)]])
    return rng.permutation(
        pool[improved(space, pool, np.arange(n), earlier, reference, _kinds(space, pool), rng)]
    )


def _balanced_columns(space: Space) -> Ints:
    sizes = np.array([axis.size for axis in space.axes.values()])
    return np.array(list(space.axes))[space.unordered | (sizes <= _MAX_BALANCED)]


def _is_even(values: Floats) -> bool:
    counts = np.unique(values, return_counts=True)[1]
    return bool(counts.max() <= 2 * counts.min())


def _kinds(space: Space, pool: Floats) -> Ints:
    """Number the runs by their categories, whose balance no exchange may upset."""
    columns = np.array(list(space.axes))[space.unordered]
    has_range = len(_balanced_columns(space)) < len(space.axes)
    return group_ids(
        np.zeros(len(pool)), pool[:, _balanced_columns(space) if has_range else columns]
    )


def _exchange(
    space: Space,
    pool: Floats,
    kernel_mean: Floats,
    earlier: Floats,
    chosen: list[int],
    n: int,
    rng: np.random.Generator,
) -> list[int]:
    """One sweep: replace each chosen run by the pool's best, and add runs until there are `n`."""
    few, exists = _balanced_columns(space), ~space.absent(pool)
    # Constraints make some values rarer than others, and a balance would then favour the rare.
    balanced = [j for j in few if not space.axes[j].ordered or _is_even(pool[:, j])]

    def repulsion(runs: Floats) -> Floats:
        present = np.where(space.absent(runs), np.nan, runs)
        same_level = (
            exists[:, j] & (pool[:, j] == level) for j in balanced for level in present[:, j]
        )
        return _kernel_sums(space, pool, runs) + _BALANCE * sum(same_level)

    cost = repulsion(np.vstack([earlier, pool[chosen]])) - (n + len(earlier)) * kernel_mean
    cost += 1e-6 * rng.random(len(pool))
    chosen = list(rng.permutation(chosen))
    for place in range(n):
        if place < len(chosen):
            cost -= repulsion(pool[[chosen[place]]])
        score = cost.copy()
        score[chosen[:place] + chosen[place + 1 :]] = np.inf
        chosen[place : place + 1] = [pick := int(score.argmin())]
        cost += repulsion(pool[[pick]])
    return chosen


def _swap_coordinates(
    region: FeasibleRegion, runs: Floats, earlier: Floats, reference: Floats
) -> Floats:
    space, n, columns = region.space, len(runs), list(region.space.axes)
    others = np.vstack([runs, earlier, reference])
    runs, weight = others[:n], np.ones(len(others))
    weight[-len(reference) :] = -(n + len(earlier)) / len(reference)
    count = int(_SWAP_BUDGET / n / len(others)) * (len(columns) > 1)
    if count < n:
        return runs
    k, idle = _kernel(space, runs, others, 1.0), 0
    for j in np.resize(columns, count):
        own = _factor(space, j, runs, others, 1.0)
        rest = k / own
        swapped = (rest * weight) @ own.T  # each run's cost, with each other run's value
        change = swapped + swapped.T - np.add.outer(*[np.diag(swapped)] * 2)
        change -= 2 * ((own + rest - k)[:, :n] - 1)  # The pair's own kernel does not change.
        best = np.argsort(change, axis=None)[: 2 * _SWAPS_TRIED]
        pairs = np.column_stack(np.unravel_index(best[change.flat[best] < -1e-9], (n, n)))
        new = runs[pairs.ravel()]
        new[:, j] = runs[pairs[:, ::-1].ravel(), j]
        allowed = (
            region.contains(new)
            & (space.canonical(new) == new).all(axis=1)
            & ~space.isin(new, others[: n + len(earlier)])
        )
        if len(pair := pairs[allowed.reshape(-1, 2).all(axis=1)][:1].ravel()):
            runs[pair, j], idle = runs[pair[::-1], j], 0
            k = rest * _factor(space, j, runs, others, 1.0)
        elif (idle := idle + 1) == len(columns):
            break
    return runs


def _kernel_sums(space: Space, pool: Floats, others: Floats) -> Floats:
    """Each pool point's kernel sum over `others`. The kernel is flat, hence nearly additive."""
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
    a, b = (np.nan_to_num(axis.to_unit(rows[:, j]), nan=0.5).clip(0, 1) for rows in (runs, others))
    return 1 - steepness * _SLOPE * np.abs(a[:, None] - b)
