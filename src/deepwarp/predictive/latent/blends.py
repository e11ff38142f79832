"""Weights for several guesses at a view's cells, and error bars that would have held."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.stats import norm

from deepwarp.arrays import Floats, Ints

_RESAMPLES = 50
_LEVEL = 0.95
_LEAST_LEVEL = 0.9  # of the mean square, where a few large errors are all that there is
_TRUST = 6.0  # cells of a column, from which its own errors count as much as its view's


class Misses(NamedTuple):
    """An entry for each cell that was hidden."""

    errors: Floats  # (cells, guesses)
    variance: Floats  # as the latent model has it
    samples: Ints
    columns: Ints


class Blend(NamedTuple):
    weights: Floats  # of each guess
    stretch: Floats  # of each column's variance

    @classmethod
    def of(cls, parts: Sequence[Misses], n_columns: int) -> "Blend":
        errors, variance, samples, columns = map(np.concatenate, zip(*parts, strict=True))
        weights = _stacked(errors, samples)
        squares = (errors @ weights) ** 2 / variance
        total = np.bincount(columns, squares, n_columns) + _TRUST * (squares.mean() + 1e-12)
        count = np.bincount(columns, minlength=n_columns) + _TRUST
        # Each cell is judged by the stretch that its column would have had without it.
        surprise = squares * (count - 1)[columns] / (total[columns] - squares)
        level = np.quantile(surprise, _LEVEL, method="weibull") / norm.ppf(0.5 + _LEVEL / 2) ** 2
        return cls(weights, max(level, _LEAST_LEVEL) * total / count)


def _stacked(errors: Floats, samples: Ints) -> Floats:
    """The mixture with the least squared error, averaged over reweightings of the samples."""
    products = np.array([[np.bincount(samples, a * b) for a in errors.T] for b in errors.T])
    count, found = len(products), []
    for shares in np.random.default_rng(0).exponential(size=(_RESAMPLES, products.shape[2])):
        gram = products @ shares
        root = np.linalg.cholesky(gram / (np.trace(gram) + 1e-300) + 1e-9 * np.eye(count))
        weights = nnls(root.T, np.linalg.solve(root, np.ones(count)))[0]
        found.append(weights / weights.sum())
    return np.mean(found, axis=0)
