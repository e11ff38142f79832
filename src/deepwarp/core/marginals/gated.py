"""Two-part distributions, in which a gate gives each row its own probability of either part."""

from collections.abc import Callable
from typing import final

import numpy as np
from scipy.special import ndtri

from deepwarp.arrays import Floats, Ints
from deepwarp.core.marginals.base import Bounds, Marginals, resample
from deepwarp.core.marginals.mixture import mixture_moments, quantile_between


@final
class GatedMixture(Marginals):
    """The target follows `extreme` with probability `gate`, and otherwise `usual`.

    `gate_variance` is the posterior variance of that probability.
    """

    def __init__(
        self, usual: Marginals, extreme: Marginals, gate: Floats, gate_variance: Floats
    ) -> None:
        self._usual = usual
        self._extreme = extreme
        self._gate = gate
        self._gate_variance = gate_variance

    def without_cache(self) -> "GatedMixture":
        return GatedMixture(
            self._usual.without_cache(),
            self._extreme.without_cache(),
            self._gate,
            self._gate_variance,
        )

    def output(self, index: int, count: int) -> "GatedMixture":
        return self

    def pool_rows(self, rows: Ints, smoothing: Floats, n_rows: int) -> "GatedMixture":
        gates = self._gate[rows]
        usual = self._usual.pool_rows(resample(rows, 1 - gates), smoothing, n_rows)
        extreme = self._extreme.pool_rows(resample(rows, gates), smoothing, n_rows)
        gate_variance = self._gate_variance[rows].mean(axis=1) + gates.var(axis=1)
        return GatedMixture(usual, extreme, gates.mean(axis=1), gate_variance)

    def cdf(self, y: Floats) -> Floats:
        return np.minimum(self._mixed(lambda part: part.cdf(y)), 1)

    def at_least(self, y: Floats) -> Floats:
        return self._mixed(lambda part: part.at_least(y))

    def logpdf(self, y: Floats) -> Floats:
        usual = np.log1p(-self._gate) + self._usual.logpdf(y)
        return np.logaddexp(usual, np.log(self._gate) + self._extreme.logpdf(y))

    def ppf(self, level: Floats) -> Floats:
        """Search on the arcsinh scale, since the parts lie orders of magnitude apart."""
        bracket = np.arcsinh([self._usual.ppf(level), self._extreme.ppf(level)])
        values = bracket[0].copy()

        def cdf(value: Floats, cells: Ints) -> Floats:
            values[cells] = value
            return self.cdf(np.sinh(values))[cells]

        return np.sinh(
            quantile_between(cdf, bracket.min(axis=0), bracket.max(axis=0), ndtri(level))
        )

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        usual, extreme = self._usual.sample(count, rng), self._extreme.sample(count, rng)
        return np.where(rng.random(usual.shape) < self._gate, extreme, usual)

    def moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        mean, variance = self._usual.moments(bounds)
        extreme_mean, extreme_variance = self._extreme.moments(bounds)
        gap, p = extreme_mean - mean, self._gate
        return mean + p * gap, (1 - p) * (variance + p * gap**2) + p * extreme_variance

    def variance_parts(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        gap, p = self._extreme.moments(bounds)[0] - self._usual.moments(bounds)[0], self._gate
        epistemic = self._gate_variance * gap**2
        for part, share in (self._usual, 1 - p), (self._extreme, p):
            epistemic = (
                epistemic + (share**2 + self._gate_variance) * part.variance_parts(bounds)[0]
            )
        total = self.moments(bounds)[1]
        return np.minimum(epistemic, total), np.maximum(total - epistemic, 0)

    def _mixed(self, query: Callable[[Marginals], Floats]) -> Floats:
        return (1 - self._gate) * query(self._usual) + self._gate * query(self._extreme)


@final
class HurdleMarginals(Marginals):
    """The target is exactly `value` with probability `gate`, and otherwise follows `rest`.

    `gate_variance` is the posterior variance of that probability. `side` is -1 if the point mass is
    at the lower end of the range, and 1 at the upper. A draw of `rest` beyond `value` is kept with
    probability `leak`, and is otherwise clipped to `value`.
    """

    def __init__(
        self,
        rest: Marginals,
        value: float,
        side: int,
        leak: float,
        gate: Floats,
        gate_variance: Floats,
    ) -> None:
        self._rest, self._value, self._side, self._leak = rest, value, side, leak
        self._gate, self._gate_variance = gate, gate_variance
        # These factors scale the probabilities that `rest` has below and above the value.
        self._below, self._above = ((1 - gate) * (leak if side == s else 1) for s in (-1, 1))

    def _like(self, rest: Marginals, gate: Floats, gate_variance: Floats) -> "HurdleMarginals":
        return HurdleMarginals(rest, self._value, self._side, self._leak, gate, gate_variance)

    def without_cache(self) -> "HurdleMarginals":
        return self._like(self._rest.without_cache(), self._gate, self._gate_variance)

    def output(self, index: int, count: int) -> "HurdleMarginals":
        return self

    def pool_rows(self, rows: Ints, smoothing: Floats, n_rows: int) -> "HurdleMarginals":
        gates = self._gate[rows]
        rest = self._rest.pool_rows(resample(rows, 1 - gates), smoothing, n_rows)
        gate_variance = self._gate_variance[rows].mean(axis=1) + gates.var(axis=1)
        return self._like(rest, gates.mean(axis=1), gate_variance)

    def cdf(self, y: Floats) -> Floats:
        p = self._rest.cdf(y)
        return np.where(y < self._value, self._below * p, 1 - self._above * (1 - p))

    def at_least(self, y: Floats) -> Floats:
        p = self._rest.at_least(y)
        return np.where(y > self._value, self._above * p, 1 - self._below * (1 - p))

    def mass(self, y: Floats) -> Floats:
        under, over = self._tail_probabilities()
        return np.where(y == self._value, 1 - under - over, self._factor(y) * self._rest.mass(y))

    @np.errstate(divide="ignore")
    def logpdf(self, y: Floats) -> Floats:
        """At the point mass, this is a log probability."""
        elsewhere = np.log(self._factor(y)) + self._rest.logpdf(y)
        return np.where(y == self._value, np.log(self.mass(y)), elsewhere)

    @np.errstate(divide="ignore", invalid="ignore")
    def ppf(self, level: Floats) -> Floats:
        under, over = self._tail_probabilities()
        cases = [level < under, 1 - level < over]
        inner = np.select(cases, [level / self._below, 1 - (1 - level) / self._above], 0.5)
        return np.where(cases[0] | cases[1], self._rest.ppf(inner), self._value)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = self._rest.sample(count, rng)
        return np.where(rng.random(draws.shape) < self._factor(draws), draws, self._value)

    def moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        (mean, variance), p = self._rest_moments(bounds), self._gate
        return self._mixed(self._value, mean), (1 - p) * (variance + p * (mean - self._value) ** 2)

    def variance_parts(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        (mean, variance), p = self._rest_moments(bounds), self._gate
        within = self._clipped_and_unclipped(lambda e: self._rest.variance_parts(e)[0], bounds)
        gap, within = mean - self._value, within @ [1 - self._leak, self._leak]
        total = (1 - p) * (variance + p * gap**2)
        epistemic = ((1 - p) ** 2 + self._gate_variance) * within + self._gate_variance * gap**2
        return np.minimum(epistemic, total), np.maximum(total - epistemic, 0)

    def _rest_moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        """The mean and variance of `rest` after clipping at the point mass."""
        means, variances = self._clipped_and_unclipped(self._rest.moments, bounds)
        return mixture_moments(means, variances, np.array([1 - self._leak, self._leak]))

    def crps(self, y: Floats, bounds: Bounds | None = None) -> Floats:
        """CRPS(w F + (1 - w) G) = w CRPS(F) + (1 - w) CRPS(G) - w (1 - w) int (F - G)^2."""
        value, weights = np.full(len(y), self._value), np.array([1 - self._leak, self._leak])
        at_y, at_value = (
            self._clipped_and_unclipped(lambda e, at=at: self._rest.crps(at, e), bounds)  # type: ignore[misc]
            for at in (y, value)
        )
        overlap = weights.prod() * (at_value[:, 1] - at_value[:, 0])
        mean_crps = self._mixed(np.abs(y - value), at_y @ weights - overlap)
        return mean_crps - self._gate * (1 - self._gate) * (at_value @ weights - overlap)

    def _clipped_and_unclipped(
        self,
        query: Callable[[Bounds | None], Floats | tuple[Floats, Floats]],
        bounds: Bounds | None,
    ) -> Floats:
        """Query `rest` with and without clipping at the point mass, along a new last axis."""
        low, high = bounds or np.outer([-np.inf, np.inf], np.ones(len(self._gate)))
        value = np.full(len(low), self._value)
        clipped = query((low, value) if self._side > 0 else (value, high))
        return np.stack([clipped, query(bounds) if self._leak else clipped], axis=-1)

    def _tail_probabilities(self) -> tuple[Floats, Floats]:
        """The probabilities of a target below the point mass and above it."""
        value = np.full(len(self._gate), self._value)
        return self._below * self._rest.cdf(value), self._above * self._rest.at_least(value)

    def _factor(self, y: Floats) -> Floats:
        return np.where(y < self._value, self._below, self._above)

    def _mixed(self, of_mass: Floats | float, of_rest: Floats) -> Floats:
        return self._gate * of_mass + (1 - self._gate) * of_rest
