"""The marginal predictive distributions of continuous targets and of counts."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import final

import numpy as np
import scipy
from scipy.special import betainc, erf, logsumexp, ndtr

from deepwarp.arrays import Floats
from deepwarp.core.flows.monotone import Increasing, apply
from deepwarp.core.marginals.base import MAX_PAIRWISE, Bounds, CompoundMarginals, Marginals, clip
from deepwarp.core.marginals.mixture import (
    Mixture,
    Noise,
    mixture_moments,
    moments,
    nan_to_infinite,
)
from deepwarp.core.quadrature import gauss_hermite

_NODES, _CLIPPED_NODES = 64, 12
_PIECES, _LIMIT = 97, 7.0  # These are `split_normal`'s count and range, in standard units.
_CRPS_PIECES, _CRPS_LIMIT = 45, 4.5  # The CRPS hardly depends on the far tails.
_BLOCK_SIZE = 2**16  # Nested quadrature evaluates this many points at a time.
_MAX_Z, _MAX_QUADRATURE_Z = 40.0, 8.5
_SECANT_STEPS, _SECANT_TOLERANCE = 12, 1e-7  # The tolerance is in warped units.
# A normal log rate is split into _COUNT_NODES normals, each with _WITHIN_SHARE of its variance.
_COUNT_NODES, _WITHIN_SHARE = 5, 0.4
_CLIPPED_COUNT_NODES = 20
_CRPS_TERMS = 64
_MAX_COUNT = 2.0**52
_MIN_DISPERSION = 1e-8  # With this dispersion, a count is Poisson to rounding.


@final
class ContinuousMarginals(CompoundMarginals):
    """The distribution of y = T^-1(G(f) + noise), where `latent` is G(f) and `warp` is T."""

    def __init__(
        self,
        latent: Mixture,
        noise: Noise | None,
        warp: Increasing | None = None,
        *,
        coarse: bool = False,
    ) -> None:
        super().__init__(latent, noise)
        self._warp = warp
        self._split = (_CRPS_PIECES, _CRPS_LIMIT) if coarse else (_PIECES, _LIMIT)

    def _like(self, latent: Mixture, noise: Noise | None) -> "ContinuousMarginals":
        return ContinuousMarginals(latent, noise, self._warp)

    def merge(self, others: Sequence["ContinuousMarginals"], weights: Floats) -> Marginals | None:
        plain = all(part._warp is None for part in [self, *others])
        return super().merge(others, weights) if plain else None

    def without_noise(self) -> "ContinuousMarginals":
        """The distribution of E[y | f], which has the same mean as y.

        Skewed or warped noise moves the mean, so f is shifted by the secant method to match it.
        That is exact without a warp and for a logarithm, and otherwise right to first order in the
        spread of f.
        """
        if self.noise is None or (self._warp is None and self.noise.mean is None):
            return ContinuousMarginals(self.latent, None, self._warp)
        target = self._warped(self.moments()[0])

        def shifted(shift: Floats) -> ContinuousMarginals:
            latent = self.latent._replace(loc=self.latent.loc + shift[:, None])
            return ContinuousMarginals(latent, None, self._warp)

        shift, slope = np.zeros(len(target)), np.ones(len(target))
        residual = target - self._warped(shifted(shift).moments()[0])
        for _ in range(_SECANT_STEPS):
            if not (active := np.isfinite(residual) & (np.abs(residual) > _SECANT_TOLERANCE)).any():
                break
            step = np.where(active, residual / slope, 0)
            shift, before = shift + step, residual
            residual = target - self._warped(shifted(shift).moments()[0])
            # An output flow with a bounded range can leave no slope, and no shift that matches.
            slope[active] = np.fmax((before - residual)[active] / step[active], 0.1)
        return shifted(shift)

    @cached_property
    def noisy(self) -> Mixture:
        return self.latent.plus_noise(self.noise, *self._split) if self.noise else self.latent

    def cdf(self, y: Floats) -> Floats:
        return self.noisy.cdf(self._warped(y))

    def at_least(self, y: Floats) -> Floats:
        return self.noisy.cdf(self._warped(y), side=-1)

    def logpdf(self, y: Floats) -> Floats:
        z = self._warped(y)
        log = self.noisy.logpdf(z)
        if self._warp is None:
            return log
        return log + np.where(np.isfinite(z), apply(self._warp, y, "log_derivative"), 0)

    def ppf(self, level: Floats) -> Floats:
        return self._unwarped(self.noisy.ppf(level))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return self._unwarped(self.latent.sample(count, rng, self.noise)).T

    def moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        if self._warp is None and bounds is None:
            mean, variance = self._latent_moments()
            offset = self.noise.means @ self.noise.weight if self.noise else 0
            return mean + offset, variance + self._noise_variance()
        if self._warp is None and bounds is not None and self.noisy.flow is None:
            means, variances = clipped_normals(self.noisy.loc, self.noisy.scale, bounds)
            return mixture_moments(means, variances, self.noisy.weight)
        if self.latent.flow is None and bounds is not None:
            return self._clipped_warped_moments(bounds)
        if not self.noise or self.latent.flow is None:
            values, weights = self.noisy.nodes(_NODES)
            return moments(clip(self._unwarped(values), bounds), weights)
        mean, epistemic, aleatoric = self._nested_quadrature(bounds, _NODES // 2, _NODES // 4)
        return mean, epistemic + aleatoric

    def variance_parts(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        if not self.noise:
            return (variance := self.moments(bounds)[1]), np.zeros_like(variance)
        if self._warp is not None and self.latent.flow is not None:
            return self._nested_quadrature(bounds, _NODES // 2, _NODES // 4)[1:]
        if self._warp is not None:  # The total is known, so a few nodes suffice to split it.
            _, epistemic, aleatoric = self._nested_quadrature(
                bounds, _CLIPPED_NODES, _CLIPPED_NODES
            )
            total, share = self.moments(bounds)[1], epistemic / (epistemic + aleatoric + 1e-300)
            return total * share, total * (1 - share)
        if bounds is None:
            return (variance := self._latent_moments()[1]), 0 * variance + self._noise_variance()
        (values, weights), total = self.latent.nodes(_CLIPPED_NODES), self.moments(bounds)[1]
        by_node = np.moveaxis(values.reshape(*self.latent.loc.shape, -1, 1), 2, 0)
        std, kinds = np.sqrt(self.noise.variance) + 1e-12, self.noise.weight
        given_f = np.stack(
            [clipped_normals(f, std, bounds)[0] @ kinds for f in by_node + self.noise.means],
            axis=2,
        )
        epistemic = moments(given_f.reshape(values.shape), weights)[1]
        return np.minimum(epistemic, total), np.maximum(total - epistemic, 0)

    def crps(self, y: Floats, bounds: Bounds | None = None) -> Floats:
        plain = bounds is None and self._warp is None and self.latent.flow is None
        if plain and len(self.noisy.weight) <= MAX_PAIRWISE:
            return _normal_mixture_crps(self.noisy, y)
        return Marginals.crps(
            ContinuousMarginals(self.latent, self.noise, self._warp, coarse=True), y, bounds
        )

    def _noise_variance(self) -> Floats | float:
        if self.noise is None:
            return 0.0
        within = np.sum(self.noise.variance @ self.noise.weight * self.latent.weight, axis=1)
        return moments(self.noise.means, self.noise.weight)[1] + within

    def _latent_moments(self) -> tuple[Floats, Floats]:
        latent = self.latent
        if latent.flow is not None:
            return moments(*latent.nodes(_NODES))
        return mixture_moments(latent.loc, latent.scale**2, latent.weight)

    def _clipped_warped_moments(self, bounds: Bounds) -> tuple[Floats, Floats]:
        """Quadrature with a point mass on each bound and Gauss-Legendre nodes between them."""
        loc, scale = self.noisy.loc[..., None], self.noisy.scale[..., None]
        low, high = (
            np.where(np.isinf(end), end, self._warped(end))[:, None, None] for end in bounds
        )
        a, b = (
            np.clip((end - loc) / scale, -_MAX_QUADRATURE_Z, _MAX_QUADRATURE_Z)
            for end in (low, high)
        )
        nodes, weights = np.polynomial.legendre.leggauss(_NODES // 2)
        u = (a + b) / 2 + (b - a) / 2 * nodes
        weights = weights * (b - a) / 2 * np.exp(-0.5 * u**2) / np.sqrt(2 * np.pi)
        weights = np.concatenate([ndtr(a), weights, ndtr(-b)], axis=2) * self.noisy.weight[:, None]
        y = clip(self._unwarped(loc + scale * np.concatenate([a, u, b], axis=2)), bounds)
        weights /= weights.sum(axis=(1, 2), keepdims=True)
        return moments(y.reshape(len(y), -1), weights.reshape(len(y), -1))

    def _nested_quadrature(
        self, bounds: Bounds | None, n_latent: int, n_noise: int
    ) -> tuple[Floats, Floats, Floats]:
        """The mean and both parts of the variance, by quadrature over f and over the noise."""
        values, weights = self.latent.nodes(n_latent)
        (nodes, node_weights), noise = gauss_hermite(n_noise), self._noise_at(slice(None))
        assert noise is not None
        node_weights, given_f = np.outer(noise.weight, node_weights).ravel(), []
        step = max(_BLOCK_SIZE // (values.shape[1] * len(node_weights)), 1)
        for rows in (slice(start, start + step) for start in range(0, len(values), step)):
            f, added = values[rows], np.sqrt(noise.variance[rows])[:, :, None, :, None] * nodes
            added += noise.means[:, None]
            y = self._unwarped(f.reshape(*added.shape[:2], -1, 1, 1) + added).reshape(*f.shape, -1)
            y = clip(y, bounds and (bounds[0][rows], bounds[1][rows]))
            given_f.append(moments(y, node_weights))
        means, variances = np.concatenate(given_f, axis=1)
        return *moments(means, weights), np.sum(weights * variances, axis=1)

    def _warped(self, y: Floats) -> Floats:
        if self._warp is None:
            return y
        z = apply(self._warp, y)
        return nan_to_infinite(z, y > self._unwarped(np.zeros(1))) if np.isnan(z).any() else z

    def _unwarped(self, z: Floats) -> Floats:
        return z if self._warp is None else apply(self._warp, z, "inverse")


def clipped_normals(loc: Floats, scale: Floats, bounds: Bounds) -> tuple[Floats, Floats]:
    """The mean and variance of each normal after clipping."""
    a, b = (np.clip((end - loc.T).T / scale, -_MAX_Z, _MAX_Z) for end in bounds)
    below, above = ndtr(a), ndtr(-b)
    at_a, at_b = (np.exp(-0.5 * u**2) / np.sqrt(2 * np.pi) for u in (a, b))
    mean = a * below + b * above + at_a - at_b
    square = a**2 * below + b**2 * above + (1 - below - above) + a * at_a - b * at_b
    return clip(loc + scale * mean, bounds), scale**2 * np.maximum(square - mean**2, 0)


def _normal_mixture_crps(mixture: Mixture, y: Floats) -> Floats:
    """E|Y - y| - E|Y - Y'| / 2 in closed form, a component at a time to bound the memory."""
    weight, loc, variance = mixture.weight, mixture.loc, mixture.scale**2
    total = np.sum(weight * _mean_absolute(loc - y[:, None], variance), axis=1)
    total -= 0.5 * np.sum(weight**2 * _mean_absolute(np.zeros_like(loc), 2 * variance), axis=1)
    for c in range(1, len(weight)):
        gaps = _mean_absolute(loc[:, :c] - loc[:, c, None], variance[:, :c] + variance[:, c, None])
        total -= weight[c] * np.sum(weight[:c] * gaps, axis=1)
    return total


def _mean_absolute(mean: Floats, variance: Floats) -> Floats:
    """E|X| for X ~ N(mean, variance)."""
    width = np.sqrt(2 * variance)
    u = np.clip(mean / width, -30, 30)
    return mean * erf(u) + width * np.exp(-u * u) / math.sqrt(math.pi)


@final
class CountMarginals(CompoundMarginals):
    """A count whose log rate follows `latent`. The variance of `noise` holds its dispersion.

    The rate is split into narrow log-normals. Each is matched by a gamma distribution, under which
    the count is negative binomial. Plain quadrature would give a comb-shaped mass function wherever
    counts are large.
    """

    @property
    def _dispersion(self) -> Floats:
        """The dispersion, of shape (cells, components)."""
        assert self.noise is not None
        return np.broadcast_to(self.noise.variance[..., 0], self.latent.loc.shape)

    def cdf(self, y: Floats) -> Floats:
        return _count_cdf(*self._negative_binomials(), y)

    def mass(self, y: Floats) -> Floats:
        return np.exp(self.logpdf(y))

    def logpdf(self, y: Floats) -> Floats:
        weight, size, p = self._negative_binomials()
        return logsumexp(scipy.stats.nbinom.logpmf(y[:, None], size, p) + np.log(weight), axis=1)

    def ppf(self, level: Floats) -> Floats:
        """Bisect, starting from the bracket that Cantelli's inequality gives."""
        (mean, variance), (weight, size, p) = self.moments(), self._negative_binomials()
        odds = np.clip(level, 1e-300, 1 - 1e-15) / np.maximum(1 - level, 1e-15)
        low = np.maximum(np.floor(mean - 1.1 * np.sqrt(variance / odds)), 0) - 1
        high = np.minimum(np.ceil(mean + 1.1 * np.sqrt(variance * odds)), _MAX_COUNT)
        low = np.minimum(low, high - 1)
        while len(rows := np.flatnonzero(high - low > 1)):
            middle = np.floor((low[rows] + high[rows]) / 2)
            enough = _count_cdf(weight, size[rows], p[rows], middle) >= level[rows]
            high[rows[enough]], low[rows[~enough]] = middle[enough], middle[~enough]
        return np.where(level < 1, high, np.inf)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        weight, loc, scale, _ = self.latent
        index = np.arange(len(loc)), rng.choice(len(weight), (count, len(loc)), p=weight)
        return draw_counts(
            np.exp(rng.normal(loc[index], scale[index])), self._dispersion[index], rng
        )

    def crps(self, y: Floats, bounds: Bounds | None = None) -> Floats:
        """The sum of (F(k) - [k >= y])^2 over k, in strides that grow away from the median."""
        low, middle, high = (self.ppf(np.full(len(y), q)) for q in (1e-4, 0.5, 1 - 1e-4))
        spread = np.maximum(middle - low, 8) / 2
        low, high = clip(low, bounds), clip(high + 1, bounds)
        inside, (start, end) = np.clip(y, low, high), np.arcsinh(([low, high] - middle) / spread)
        edges = np.round(middle + spread * np.sinh(np.linspace(start, end, _CRPS_TERMS)))
        edges = np.sort(np.vstack([edges, inside]), axis=0)
        total, (weight, size, p) = np.abs(y - inside), self._negative_binomials()
        for start, length in zip(edges, np.diff(edges, axis=0), strict=False):
            rows = length > 0
            below = _count_cdf(
                weight, size[rows], p[rows], (start + (length - 1) / 2)[rows], floor=False
            )
            total[rows] += length[rows] * (below - (start >= inside)[rows]) ** 2
        return total

    def moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        mean, epistemic, aleatoric = self._moments(bounds)
        return mean, epistemic + aleatoric

    def variance_parts(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        return self._moments(bounds)[1:]

    def _moments(self, bounds: Bounds | None) -> tuple[Floats, Floats, Floats]:
        """The mean, and the epistemic and aleatoric variance."""
        if bounds is not None:
            log_rates, weights = self.latent.nodes(_CLIPPED_COUNT_NODES)
            dispersion = np.maximum(self._dispersion, _MIN_DISPERSION).repeat(
                _CLIPPED_COUNT_NODES, axis=1
            )
            means, variances = _clipped_counts(np.exp(log_rates), 1 / dispersion, bounds)
            return *moments(means, weights), variances @ weights
        weight, loc, scale, _ = self.latent
        means = np.exp(loc + scale**2 / 2)
        (mean, between), within = moments(means, weight), means**2 * np.expm1(scale**2)
        aleatoric = mean + self._dispersion * (means**2 + within) @ weight
        return mean, between + within @ weight, aleatoric

    def _negative_binomials(self) -> tuple[Floats, Floats, Floats]:
        """The mixture's weights, and SciPy's parameters n and p of each component."""
        (weight, loc, scale, _), (nodes, node_weights) = self.latent, gauss_hermite(_COUNT_NODES)
        within = _WITHIN_SHARE * scale[..., None] ** 2
        mean = np.exp(
            loc[..., None] + np.sqrt(1 - _WITHIN_SHARE) * scale[..., None] * nodes + within / 2
        )
        dispersion = (1 + self._dispersion[..., None]) * np.exp(within) - 1
        dispersion = np.broadcast_to(np.maximum(dispersion, _MIN_DISPERSION), mean.shape)
        size, p = (a.reshape(len(loc), -1) for a in (1 / dispersion, 1 / (1 + dispersion * mean)))
        return np.outer(weight, node_weights).ravel(), size, p


def draw_counts(rate: Floats, dispersion: Floats, rng: np.random.Generator) -> Floats:
    if dispersion.any():
        rate = rate * rng.gamma(1 / dispersion, dispersion, rate.shape)
    return rng.poisson(np.minimum(rate, _MAX_COUNT)).astype(np.float64)


def _clipped_counts(mean: Floats, size: Floats, bounds: Bounds) -> tuple[Floats, Floats]:
    """The mean and variance of each negative binomial after clipping."""
    low, high = np.clip(bounds, 0, _MAX_COUNT)[..., None]

    def partial_moment(count: Floats, order: int) -> Floats:
        """The share of the factorial moment of this order that comes from at most `count`."""
        share = betainc(size + order, np.maximum(count - order + 1, 1), size / (size + mean))
        return np.where(count >= order, share, 0)

    below = partial_moment(low, 0)
    above = np.where(high < _MAX_COUNT, 1 - partial_moment(high - 1, 0), 0)
    first = mean * (partial_moment(high - 1, 1) - partial_moment(low, 1))
    second = (
        mean**2 * (1 + 1 / size) * (partial_moment(high - 1, 2) - partial_moment(low, 2)) + first
    )
    centre = low * below + first + high * above
    return centre, np.maximum(low**2 * below + second + high**2 * above - centre**2, 0)


def _count_cdf(weight: Floats, size: Floats, p: Floats, y: Floats, *, floor: bool = True) -> Floats:
    count = np.clip(np.floor(y) if floor else y, 0, _MAX_COUNT)[:, None]
    return np.where(y >= 0, np.minimum(betainc(size, count + 1, p) @ weight, 1), 0.0)
