"""The distribution of a count, whose rate is uncertain."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainc, logsumexp
from scipy.stats import nbinom

from deepwarp.arrays import Floats
from deepwarp.core.marginals.continuous import Marginals
from deepwarp.core.marginals.mixture import moments
from deepwarp.core.quadrature import gauss_hermite

_NODES, _NARROW = 5, 0.4  # each normal becomes so many, with this share of its variance
_STEPS = 64  # of the CRPS's sum
_LARGEST = 2.0**52


class Counted(NamedTuple):
    """`rate` is the distribution of the mean count, through its logarithm.

    It is cut into narrow pieces, each as good as a gamma distribution, under which the count is
    negative binomial. Bare nodes would give a comb wherever counts are large.
    """

    rate: Marginals
    dispersion: float

    def fresh(self) -> "Counted":
        return self

    def pooled(self, *how: Any) -> "Counted":
        return self._replace(rate=self.rate.pooled(*how))

    def cdf(self, y: Floats) -> Floats:
        return _cdf(*self._pieces(), y)

    def mass(self, y: Floats) -> Floats:
        return np.exp(self.logpdf(y))

    def logpdf(self, y: Floats) -> Floats:
        weight, size, chance = self._pieces()
        return logsumexp(nbinom.logpmf(y[:, None], size, chance) + np.log(weight), axis=1)

    def ppf(self, level: Floats) -> Floats:
        """By halving, from the range that Cantelli's inequality gives."""
        (mean, variance), (weight, size, chance) = self.moments(), self._pieces()
        odds = np.clip(level, 1e-300, 1 - 1e-15) / np.maximum(1 - level, 1e-15)
        low = np.maximum(np.floor(mean - 1.1 * np.sqrt(variance / odds)), 0) - 1
        high = np.minimum(np.ceil(mean + 1.1 * np.sqrt(variance * odds)), _LARGEST)
        low = np.minimum(low, high - 1)
        while len(rows := np.flatnonzero(high - low > 1)):
            middle = np.floor((low[rows] + high[rows]) / 2)
            enough = _cdf(weight, size[rows], chance[rows], middle) >= level[rows]
            high[rows[enough]], low[rows[~enough]] = middle[enough], middle[~enough]
        return np.where(level < 1, high, np.inf)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return draw_counts(self.rate.sample(count, rng), self.dispersion, rng)

    def crps(self, y: Floats) -> Floats:
        """The sum of (F(k) - [k >= y])^2 over k, in strides that lengthen away from the middle."""
        low, middle, high = (self.ppf(np.full(len(y), q)) for q in (1e-4, 0.5, 1 - 1e-4))
        inside, spread = np.clip(y, low, high + 1), np.maximum(middle - low, 8) / 2
        ends = (np.arcsinh((end - middle) / spread) for end in (low, high + 1))
        edges: Any = np.round(middle + spread * np.sinh(np.linspace(*ends, _STEPS)))  # type: ignore[call-overload]
        edges = np.sort(np.vstack([edges, inside]), axis=0)
        total, (weight, size, chance) = np.abs(y - inside), self._pieces()
        for start, length in zip(edges, np.diff(edges, axis=0), strict=False):
            rows = length > 0
            below = _cdf(
                weight, size[rows], chance[rows], (start + (length - 1) / 2)[rows], whole=False
            )
            total[rows] += length[rows] * (below - (start >= inside)[rows]) ** 2
        return total

    def moments(self) -> tuple[Floats, Floats]:
        mean, of_model = self._rate_moments()
        return mean, of_model + self.variance_parts()[1]

    def variance_parts(self) -> tuple[Floats, Floats]:
        mean, of_model = self._rate_moments()
        return of_model, mean + self.dispersion * (mean**2 + of_model)

    def _rate_moments(self) -> tuple[Floats, Floats]:
        weight, loc, scale, _ = self.rate.latent
        means = np.exp(loc + scale**2 / 2)
        mean, between = moments(means, weight)
        return mean, between + (means**2 * np.expm1(scale**2)) @ weight

    def _pieces(self) -> tuple[Floats, Floats, Floats]:
        """Weights, and the two parameters of each negative binomial."""
        (weight, loc, scale, _), (nodes, node_weights) = self.rate.latent, gauss_hermite(_NODES)
        narrow = _NARROW * scale[..., None] ** 2
        mean = np.exp(loc[..., None] + np.sqrt(1 - _NARROW) * scale[..., None] * nodes + narrow / 2)
        extra = np.maximum((1 + self.dispersion) * np.exp(narrow) - 1, 1e-8) * np.ones_like(mean)
        size, chance = (a.reshape(len(loc), -1) for a in (1 / extra, 1 / (1 + extra * mean)))
        return np.outer(weight, node_weights).ravel(), size, chance


def draw_counts(rate: Floats, dispersion: float, rng: np.random.Generator) -> Any:
    if dispersion:
        rate = rate * rng.gamma(1 / dispersion, dispersion, rate.shape)
    return 1.0 * rng.poisson(np.minimum(rate, _LARGEST))


def _cdf(weight: Floats, size: Floats, chance: Floats, y: Floats, *, whole: bool = True) -> Floats:
    count = np.clip(np.floor(y) if whole else y, 0, _LARGEST)[:, None]
    return np.where(y >= 0, np.minimum(betainc(size, count + 1, chance) @ weight, 1), 0.0)
