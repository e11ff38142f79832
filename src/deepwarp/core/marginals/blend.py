"""A weighted mixture of several models' distributions."""

from collections.abc import Callable, Sequence
from typing import final

import numpy as np
from scipy.special import logsumexp, ndtri

from deepwarp.arrays import Floats, Ints
from deepwarp.core.marginals.base import Ends, Marginals
from deepwarp.core.marginals.mixture import moments, quantile_between


def blend(parts: Sequence[Marginals], weights: Floats) -> Marginals:
    """As one of their own kind where that can be, which is faster."""
    first, *others = parts
    return (first.blended(others, weights) or Blend(parts, weights)) if others else first


@final
class Blend(Marginals):
    """Of continuous distributions, such as those of models with a warp each."""

    def __init__(self, parts: Sequence[Marginals], weights: Floats) -> None:
        self._parts, self._weights = parts, weights

    def fresh(self) -> "Blend":
        return Blend([part.fresh() for part in self._parts], self._weights)

    def output(self, index: int, count: int) -> "Blend":
        return Blend([part.output(index, count) for part in self._parts], self._weights)

    def pooled(self, rows: Ints, smoothing: Floats, n_rows: int) -> "Blend":
        return Blend([part.pooled(rows, smoothing, n_rows) for part in self._parts], self._weights)

    def cdf(self, y: Floats) -> Floats:
        return np.minimum(self._each(lambda part: part.cdf(y)) @ self._weights, 1)

    def at_least(self, y: Floats) -> Floats:
        return self._each(lambda part: part.at_least(y)) @ self._weights

    def logpdf(self, y: Floats) -> Floats:
        return logsumexp(self._each(lambda part: part.logpdf(y)) + np.log(self._weights), axis=1)

    def ppf(self, level: Floats) -> Floats:
        quantiles = self._each(lambda part: part.ppf(level))
        low, high, tried = quantiles.min(axis=1), quantiles.max(axis=1), quantiles[:, 0].copy()

        def cdf(value: Floats, cells: Ints) -> Floats:
            tried[cells] = value
            return self.cdf(tried)[cells]

        return quantile_between(cdf, low, high, ndtri(level))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = self._each(lambda part: part.sample(count, rng))
        chosen = rng.choice(len(self._parts), (*draws.shape[:-1], 1), p=self._weights)
        return np.take_along_axis(draws, chosen, axis=-1)[..., 0]

    def moments(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        means, variances = self._each(lambda part: part.moments(ends))
        mean, between = moments(means, self._weights)
        return mean, between + variances @ self._weights

    def variance_parts(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        of_model, of_noise = self._each(lambda part: part.variance_parts(ends)) @ self._weights
        between = moments(self._each(lambda part: part.moments(ends)[0]), self._weights)[1]
        return of_model + between, of_noise

    def _each(self, question: Callable[[Marginals], Floats | tuple[Floats, Floats]]) -> Floats:
        """The parts' answers, along a new last axis."""
        return np.stack([question(part) for part in self._parts], axis=-1)
