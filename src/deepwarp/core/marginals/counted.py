"""The distribution of a count, whose rate is uncertain."""

from typing import final

import numpy as np
from scipy.special import betainc, logsumexp
from scipy.stats import nbinom

from deepwarp.arrays import Floats
from deepwarp.core.marginals.base import Ends, OfMixture, clipped
from deepwarp.core.marginals.mixture import moments
from deepwarp.core.quadrature import gauss_hermite

_NODES, _NARROW = 5, 0.4  # each normal becomes so many, with this share of its variance
_CLIPPED_NODES = 20
_STEPS = 64  # of the CRPS's sum
_LARGEST = 2.0**52
_POISSON = 1e-8  # a dispersion that is as good as none


@final
class Counted(OfMixture):
    """`latent` is the logarithm of the mean count, and the variance of `noise` is the dispersion.

    The mean is cut into narrow pieces, each as good as a gamma distribution, under which the count
    is negative binomial. Bare nodes would give a comb wherever counts are large.
    """

    @property
    def _dispersion(self) -> Floats:
        """(cells, components)."""
        assert self.noise is not None
        return np.broadcast_to(self.noise.variance[..., 0], self.latent.loc.shape)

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
        weight, loc, scale, _ = self.latent
        index = np.arange(len(loc)), rng.choice(len(weight), (count, len(loc)), p=weight)
        return draw_counts(
            np.exp(rng.normal(loc[index], scale[index])), self._dispersion[index], rng
        )

    def crps(self, y: Floats, ends: Ends | None = None) -> Floats:
        """The sum of (F(k) - [k >= y])^2 over k, in strides that lengthen away from the middle."""
        low, middle, high = (self.ppf(np.full(len(y), q)) for q in (1e-4, 0.5, 1 - 1e-4))
        spread = np.maximum(middle - low, 8) / 2
        low = clipped(low, ends)
        high = clipped(high + 1, ends)
        inside, (start, end) = np.clip(y, low, high), np.arcsinh(([low, high] - middle) / spread)
        edges = np.round(middle + spread * np.sinh(np.linspace(start, end, _STEPS)))
        edges = np.sort(np.vstack([edges, inside]), axis=0)
        total, (weight, size, chance) = np.abs(y - inside), self._pieces()
        for start, length in zip(edges, np.diff(edges, axis=0), strict=False):
            rows = length > 0
            below = _cdf(
                weight, size[rows], chance[rows], (start + (length - 1) / 2)[rows], whole=False
            )
            total[rows] += length[rows] * (below - (start >= inside)[rows]) ** 2
        return total

    def moments(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        mean, of_model, of_noise = self._moments(ends)
        return mean, of_model + of_noise

    def variance_parts(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        return self._moments(ends)[1:]

    def _moments(self, ends: Ends | None) -> tuple[Floats, Floats, Floats]:
        """The mean, and both parts of the variance."""
        if ends is not None:
            log_rates, weights = self.latent.nodes(_CLIPPED_NODES)
            dispersion = np.maximum(self._dispersion, _POISSON).repeat(_CLIPPED_NODES, axis=1)
            means, variances = _clipped_counts(np.exp(log_rates), 1 / dispersion, ends)
            return *moments(means, weights), variances @ weights
        weight, loc, scale, _ = self.latent
        means = np.exp(loc + scale**2 / 2)
        (mean, between), within = moments(means, weight), means**2 * np.expm1(scale**2)
        return (
            mean,
            between + within @ weight,
            mean + self._dispersion * (means**2 + within) @ weight,
        )

    def _pieces(self) -> tuple[Floats, Floats, Floats]:
        """Weights, and the two parameters of each negative binomial."""
        (weight, loc, scale, _), (nodes, node_weights) = self.latent, gauss_hermite(_NODES)
        narrow = _NARROW * scale[..., None] ** 2
        mean = np.exp(loc[..., None] + np.sqrt(1 - _NARROW) * scale[..., None] * nodes + narrow / 2)
        extra = (1 + self._dispersion[..., None]) * np.exp(narrow) - 1
        extra = np.broadcast_to(np.maximum(extra, _POISSON), mean.shape)
        size, chance = (a.reshape(len(loc), -1) for a in (1 / extra, 1 / (1 + extra * mean)))
        return np.outer(weight, node_weights).ravel(), size, chance


def draw_counts(rate: Floats, dispersion: Floats, rng: np.random.Generator) -> Floats:
    if dispersion.any():
        rate = rate * rng.gamma(1 / dispersion, dispersion, rate.shape)
    return rng.poisson(np.minimum(rate, _LARGEST)).astype(np.float64)


def _clipped_counts(mean: Floats, size: Floats, ends: Ends) -> tuple[Floats, Floats]:
    """The mean and variance of each negative binomial, once clipped."""
    low, high = np.clip(ends, 0, _LARGEST)[..., None]

    def upto(count: Floats, order: int) -> Floats:
        """The share of the factorial moment of this order that comes from at most `count`."""
        share = betainc(size + order, np.maximum(count - order + 1, 1), size / (size + mean))
        return np.where(count >= order, share, 0)

    below, above = upto(low, 0), np.where(high < _LARGEST, 1 - upto(high - 1, 0), 0)
    first = mean * (upto(high - 1, 1) - upto(low, 1))
    second = mean**2 * (1 + 1 / size) * (upto(high - 1, 2) - upto(low, 2)) + first
    centre = low * below + first + high * above
    return centre, np.maximum(low**2 * below + second + high**2 * above - centre**2, 0)


def _cdf(weight: Floats, size: Floats, chance: Floats, y: Floats, *, whole: bool = True) -> Floats:
    count = np.clip(np.floor(y) if whole else y, 0, _LARGEST)[:, None]
    return np.where(y >= 0, np.minimum(betainc(size, count + 1, chance) @ weight, 1), 0.0)
