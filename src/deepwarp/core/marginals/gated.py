"""A target that comes from one of two distributions, with a probability that varies by row."""

from collections.abc import Callable
from typing import final

import numpy as np
from scipy.special import ndtri

from deepwarp.arrays import Floats, Ints
from deepwarp.core.marginals.base import Ends, Marginals, resampled
from deepwarp.core.marginals.mixture import quantile_between


@final
class GatedMixture(Marginals):
    """It is `extreme` with some `chance`, whose own variance is `doubt`, and otherwise `usual`."""

    def __init__(self, usual: Marginals, extreme: Marginals, chance: Floats, doubt: Floats) -> None:
        self._usual, self._extreme, self._chance, self._doubt = usual, extreme, chance, doubt

    def fresh(self) -> "GatedMixture":
        return GatedMixture(self._usual.fresh(), self._extreme.fresh(), self._chance, self._doubt)

    def output(self, index: int, count: int) -> "GatedMixture":
        return self

    def pooled(self, rows: Ints, smoothing: Floats, n_rows: int) -> "GatedMixture":
        chances = self._chance[rows]
        usual = self._usual.pooled(resampled(rows, 1 - chances), smoothing, n_rows)
        extreme = self._extreme.pooled(resampled(rows, chances), smoothing, n_rows)
        doubt = self._doubt[rows].mean(axis=1) + chances.var(axis=1)
        return GatedMixture(usual, extreme, chances.mean(axis=1), doubt)

    def cdf(self, y: Floats) -> Floats:
        return np.minimum(self._mixed(lambda part: part.cdf(y)), 1)

    def at_least(self, y: Floats) -> Floats:
        return self._mixed(lambda part: part.at_least(y))

    def logpdf(self, y: Floats) -> Floats:
        usual = np.log1p(-self._chance) + self._usual.logpdf(y)
        return np.logaddexp(usual, np.log(self._chance) + self._extreme.logpdf(y))

    def ppf(self, level: Floats) -> Floats:
        """The search is on the scale of arcsinh, since the parts lie orders of magnitude apart."""
        ends = np.arcsinh([self._usual.ppf(level), self._extreme.ppf(level)])
        tried = ends[0].copy()

        def cdf(value: Floats, cells: Ints) -> Floats:
            tried[cells] = value
            return self.cdf(np.sinh(tried))[cells]

        return np.sinh(quantile_between(cdf, ends.min(axis=0), ends.max(axis=0), ndtri(level)))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        usual, extreme = self._usual.sample(count, rng), self._extreme.sample(count, rng)
        return np.where(rng.random(usual.shape) < self._chance, extreme, usual)

    def moments(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        mean, variance = self._usual.moments(ends)
        far, far_variance = self._extreme.moments(ends)
        gap, p = far - mean, self._chance
        return mean + p * gap, (1 - p) * (variance + p * gap**2) + p * far_variance

    def variance_parts(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        gap, p = self._extreme.moments(ends)[0] - self._usual.moments(ends)[0], self._chance
        of_model = self._doubt * gap**2
        for part, share in (self._usual, 1 - p), (self._extreme, p):
            of_model = of_model + (share**2 + self._doubt) * part.variance_parts(ends)[0]
        total = self.moments(ends)[1]
        return np.minimum(of_model, total), np.maximum(total - of_model, 0)

    def _mixed(self, question: Callable[[Marginals], Floats]) -> Floats:
        return (1 - self._chance) * question(self._usual) + self._chance * question(self._extreme)
