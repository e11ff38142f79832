"""Exchanges that make a first plate both spread out and good for fitting a polynomial.

A plate is judged by the mean distance from the region to its nearest run, and by the mean
prediction variance (I-optimality) of a linear and of a quadratic model, as far as it has the runs
for those. Runs are exchanged (Fedorov 1972) until it beats nearly all random plates on each.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from deepwarp.analysis.space.inputs import Space
from deepwarp.arrays import Floats, Ints

_MAX_RUNS, _MAX_TERMS = 200, 120  # A larger plate beats random ones as it is.
_N_RANDOM, _SWEEPS = 200, 4
_GOAL = 0.02  # A plate should be as good as this quantile of the random ones, by every criterion.
_RIDGE = 1e-4


def improved(
    space: Space,
    pool: Floats,
    chosen: Ints,
    earlier: Floats,
    reference: Floats,
    kinds: Ints,
    rng: np.random.Generator,
) -> Ints:
    """Return new positions in the pool. A run gives way only to one of its own kind."""
    if (n_runs := len(chosen) + len(earlier)) > _MAX_RUNS or len(pool) <= len(chosen):
        return chosen
    points, fixed = np.vstack([pool, earlier]), len(pool) + np.arange(len(earlier))
    distances, chosen = space.distances(points, reference).astype(np.float32), chosen.copy()
    models = [f for f in _orthonormal_terms(space, points, reference) if f.shape[1] <= n_runs]

    def criteria(runs: Ints, added: Ints) -> Floats:
        """Return the log of each criterion, for these runs with each of the `added` in turn."""
        nearest = distances[runs].min(axis=0, initial=np.inf)
        found = [np.minimum(distances[added], nearest).mean(axis=1) + 1e-12]
        for f in models:  # This is Sherman and Morrison's update of the trace of an inverse.
            inverse = np.linalg.inv(f[runs].T @ f[runs] + _RIDGE * np.eye(f.shape[1]))
            solved = f[added] @ inverse
            found.append(
                np.trace(inverse) - np.sum(solved**2, 1) / (1 + np.sum(solved * f[added], 1))
            )
        return np.log(found)

    uniform = np.flatnonzero(space.isin(pool, reference))
    plates = (
        np.append(fixed, rng.choice(uniform if len(uniform) else len(pool), len(chosen)))
        for _ in range(_N_RANDOM)
    )
    random = np.hstack([criteria(runs[:-1], runs[-1:]) for runs in plates])
    goal, median = np.quantile(random, [_GOAL, 0.5], axis=1, keepdims=True)

    def shortfall(runs: Ints, added: Ints) -> Floats:
        return np.sum(
            np.maximum((criteria(runs, added) - goal) / (median - goal + 1e-9), 0) ** 2, axis=0
        )

    for place in np.tile(rng.permutation(len(chosen)), _SWEEPS):
        others = np.append(fixed, np.delete(chosen, place))
        if not (now := shortfall(others, chosen[[place]])[0]):
            break
        rivals = np.setdiff1d(np.flatnonzero(kinds == kinds[chosen[place]]), chosen)
        if len(rivals) and (each := shortfall(others, rivals)).min() < now:
            # Of equally good runs the nearest is taken, which keeps the cover of single inputs.
            steps = space.distances(pool[rivals], pool[chosen[[place]]])[:, 0]
            chosen[place] = rivals[np.lexsort((steps, each))[0]]
    return chosen


def _orthonormal_terms(space: Space, points: Floats, reference: Floats) -> Iterator[Floats]:
    """Yield each model's terms at the points. A mixture's are collinear, so fewer remain."""
    both = np.vstack([reference, points])
    u, columns = (
        space.to_unit(both)[:, ~space.unordered] - 0.5,
        np.array(list(space.axes))[space.unordered],
    )
    linear = np.hstack(
        [np.ones((len(u), 1)), u, *(both[:, [j]] == space.axes[j].values for j in columns)]
    )
    pairs = list(combinations_with_replacement(range(u.shape[1]), 2))
    for products in ([], pairs) if pairs else ([],):
        if linear.shape[1] + len(products) <= _MAX_TERMS:
            terms = np.column_stack([linear, *(u[:, a] * u[:, b] for a, b in products)])
            _, sizes, axes = np.linalg.svd(terms[: len(reference)] / np.sqrt(len(reference)), False)
            kept = sizes > 1e-6 * sizes[0]
            yield terms[len(reference) :] @ axes[kept].T / sizes[kept]
