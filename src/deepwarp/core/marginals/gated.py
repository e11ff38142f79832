"""Two-part distributions, in which a gate gives each row its own probability of either part."""

from collections.abc import Callable
from typing import final

import numpy as np
from scipy.special import ndtri

from deepwarp.arrays import Floats, Ints
from deepwarp.core.marginals.base import Bounds, Marginals, resample
from deepwarp.core.marginals.mixture import moments, quantile_between


@final
class GatedMixture(Marginals):
    """It is `extreme` with some `chance`, whose own variance is `doubt`, and otherwise `usual`."""

    def __init__(self, usual: Marginals, extreme: Marginals, chance: Floats, doubt: Floats) -> None:
        self._usual, self._extreme, self._chance, self._doubt = usual, extreme, chance, doubt

    def without_cache(self) -> "GatedMixture":
        return GatedMixture(
            self._usual.without_cache(), self._extreme.without_cache(), self._chance, self._doubt
        )

    def output(self, index: int, count: int) -> "GatedMixture":
        return self

    def pool_rows(self, rows: Ints, smoothing: Floats, n_rows: int) -> "GatedMixture":
        chances = self._chance[rows]
        usual = self._usual.pool_rows(resample(rows, 1 - chances), smoothing, n_rows)
        extreme = self._extreme.pool_rows(resample(rows, chances), smoothing, n_rows)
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
        bounds = np.arcsinh([self._usual.ppf(level), self._extreme.ppf(level)])
        tried = bounds[0].copy()

        def cdf(value: Floats, cells: Ints) -> Floats:
            tried[cells] = value
            return self.cdf(np.sinh(tried))[cells]

        return np.sinh(quantile_between(cdf, bounds.min(axis=0), bounds.max(axis=0), ndtri(level)))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        usual, extreme = self._usual.sample(count, rng), self._extreme.sample(count, rng)
        return np.where(rng.random(usual.shape) < self._chance, extreme, usual)

    def moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        mean, variance = self._usual.moments(bounds)
        far, far_variance = self._extreme.moments(bounds)
        gap, p = far - mean, self._chance
        return mean + p * gap, (1 - p) * (variance + p * gap**2) + p * far_variance

    def variance_parts(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        gap, p = self._extreme.moments(bounds)[0] - self._usual.moments(bounds)[0], self._chance
        of_model = self._doubt * gap**2
        for part, share in (self._usual, 1 - p), (self._extreme, p):
            of_model = of_model + (share**2 + self._doubt) * part.variance_parts(bounds)[0]
        total = self.moments(bounds)[1]
        return np.minimum(of_model, total), np.maximum(total - of_model, 0)

    def _mixed(self, question: Callable[[Marginals], Floats]) -> Floats:
        return (1 - self._chance) * question(self._usual) + self._chance * question(self._extreme)


@final
class HurdleMarginals(Marginals):
    """It is `value` with some `chance`, whose own variance is `doubt`, and otherwise `rest`.

    `side` is -1 or 1 for the lower or the upper end. A draw of the rest that lies beyond `value`
    stays there with the probability `leak`, and is otherwise clip to it.
    """

    def __init__(
        self, rest: Marginals, value: float, side: int, leak: float, chance: Floats, doubt: Floats
    ) -> None:
        self._rest, self._value, self._side, self._leak = rest, value, side, leak
        self._chance, self._doubt = chance, doubt
        # These are the factors on the rest's probabilities below the value and above it.
        self._below, self._above = ((1 - chance) * (leak if side == s else 1) for s in (-1, 1))

    def _like(self, rest: Marginals, chance: Floats, doubt: Floats) -> "HurdleMarginals":
        return HurdleMarginals(rest, self._value, self._side, self._leak, chance, doubt)

    def without_cache(self) -> "HurdleMarginals":
        return self._like(self._rest.without_cache(), self._chance, self._doubt)

    def output(self, index: int, count: int) -> "HurdleMarginals":
        return self

    def pool_rows(self, rows: Ints, smoothing: Floats, n_rows: int) -> "HurdleMarginals":
        chances = self._chance[rows]
        rest = self._rest.pool_rows(resample(rows, 1 - chances), smoothing, n_rows)
        doubt = self._doubt[rows].mean(axis=1) + chances.var(axis=1)
        return self._like(rest, chances.mean(axis=1), doubt)

    def cdf(self, y: Floats) -> Floats:
        p = self._rest.cdf(y)
        return np.where(y < self._value, self._below * p, 1 - self._above * (1 - p))

    def at_least(self, y: Floats) -> Floats:
        p = self._rest.at_least(y)
        return np.where(y > self._value, self._above * p, 1 - self._below * (1 - p))

    def mass(self, y: Floats) -> Floats:
        under, over = self._off_the_value()
        return np.where(y == self._value, 1 - under - over, self._factor(y) * self._rest.mass(y))

    @np.errstate(divide="ignore")
    def logpdf(self, y: Floats) -> Floats:
        """At the value, it is the log of a probability."""
        elsewhere = np.log(self._factor(y)) + self._rest.logpdf(y)
        return np.where(y == self._value, np.log(self.mass(y)), elsewhere)

    @np.errstate(divide="ignore", invalid="ignore")
    def ppf(self, level: Floats) -> Floats:
        under, over = self._off_the_value()
        cases = [level < under, 1 - level < over]
        inner = np.select(cases, [level / self._below, 1 - (1 - level) / self._above], 0.5)
        return np.where(cases[0] | cases[1], self._rest.ppf(inner), self._value)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = self._rest.sample(count, rng)
        return np.where(rng.random(draws.shape) < self._factor(draws), draws, self._value)

    def moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        (mean, variance), p = self.rest_moments(bounds), self._chance
        return self._mixed(self._value, mean), (1 - p) * (variance + p * (mean - self._value) ** 2)

    def variance_parts(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        (mean, variance), p = self.rest_moments(bounds), self._chance
        within = self._clipped_and_free(lambda e: self._rest.variance_parts(e)[0], bounds)
        gap, within = mean - self._value, within @ [1 - self._leak, self._leak]
        total = (1 - p) * (variance + p * gap**2)
        of_model = ((1 - p) ** 2 + self._doubt) * within + self._doubt * gap**2
        return np.minimum(of_model, total), np.maximum(total - of_model, 0)

    def rest_moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        """Those of the rest, once it is clip."""
        weights = np.array([1 - self._leak, self._leak])
        means, variances = self._clipped_and_free(self._rest.moments, bounds)
        mean, between = moments(means, weights)
        return mean, between + variances @ weights

    def crps(self, y: Floats, bounds: Bounds | None = None) -> Floats:
        """A mixture's is its parts' mean, less the squared distance between their cdfs."""
        value, weights = np.full(len(y), self._value), np.array([1 - self._leak, self._leak])
        at_y, at_value = (
            self._clipped_and_free(lambda e, at=at: self._rest.crps(at, e), bounds)  # type: ignore[misc]
            for at in (y, value)
        )
        overlap = weights.prod() * (at_value[:, 1] - at_value[:, 0])
        alone = self._mixed(np.abs(y - value), at_y @ weights - overlap)
        return alone - self._chance * (1 - self._chance) * (at_value @ weights - overlap)

    def _clipped_and_free(
        self,
        question: Callable[[Bounds | None], Floats | tuple[Floats, Floats]],
        bounds: Bounds | None,
    ) -> Floats:
        """The answers for the rest that is clip and that which is not, along a new last axis."""
        low, high = bounds or np.outer([-np.inf, np.inf], np.ones(len(self._chance)))
        value = np.full(len(low), self._value)
        clip = question((low, value) if self._side > 0 else (value, high))
        return np.stack([clip, question(bounds) if self._leak else clip], axis=-1)

    def _off_the_value(self) -> tuple[Floats, Floats]:
        """The probabilities of less and of more."""
        value = np.full(len(self._chance), self._value)
        return self._below * self._rest.cdf(value), self._above * self._rest.at_least(value)

    def _factor(self, y: Floats) -> Floats:
        return np.where(y < self._value, self._below, self._above)

    def _mixed(self, of_pile: Floats | float, of_rest: Floats) -> Floats:
        return self._chance * of_pile + (1 - self._chance) * of_rest
