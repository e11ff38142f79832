"""The distribution of y = T^-1(G(f) + noise)."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import final

import numpy as np
from scipy.special import erf, ndtr

from deepwarp.arrays import Floats
from deepwarp.core.flows.host import Increasing, apply
from deepwarp.core.marginals.base import PAIRED, Ends, Marginals, OfMixture, clipped
from deepwarp.core.marginals.mixture import Mixture, Noise, moments, off_the_end
from deepwarp.core.quadrature import gauss_hermite

_NODES, _CLIPPED_NODES = 64, 12
_PIECES, _REACH = 97, 7.0  # how a normal is split under a flow, and how far out
_CRPS_PIECES, _CRPS_REACH = 45, 4.5  # the CRPS hardly feels the far tails
_CELLS = 2**16  # of a nested quadrature, at a time
_FAR, _WHOLE = 40.0, 8.5  # standard deviations
_SECANT_STEPS, _MATCHED = 12, 1e-7  # the second is in warped units


@final
class Continuous(OfMixture):
    """`latent` is G(f), `noise` is added to it, and `warp` is T."""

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
        self._split = (_CRPS_PIECES, _CRPS_REACH) if coarse else (_PIECES, _REACH)

    def _like(self, latent: Mixture, noise: Noise | None) -> "Continuous":
        return Continuous(latent, noise, self._warp)

    def blended(self, others: Sequence["Continuous"], weights: Floats) -> Marginals | None:
        plain = all(part._warp is None for part in [self, *others])
        return super().blended(others, weights) if plain else None

    def without_noise(self) -> "Continuous":
        """The distribution of E[y | f], which has the same mean.

        Noise moves the mean if it is skewed or warped. A shift of f stands for that: it is exact
        without a warp and for a logarithm, and otherwise right to first order in the spread of f.
        """
        if self.noise is None or (self._warp is None and self.noise.mean is None):
            return Continuous(self.latent, None, self._warp)
        wanted = self._warped(self.moments()[0])

        def shifted(shift: Floats) -> Continuous:
            latent = self.latent._replace(loc=self.latent.loc + shift[:, None])
            return Continuous(latent, None, self._warp)

        shift, slope = np.zeros(len(wanted)), np.ones(len(wanted))
        miss = wanted - self._warped(shifted(shift).moments()[0])
        for _ in range(_SECANT_STEPS):
            if not (going := np.isfinite(miss) & (np.abs(miss) > _MATCHED)).any():
                break
            step = np.where(going, miss / slope, 0)
            shift, before = shift + step, miss
            miss = wanted - self._warped(shifted(shift).moments()[0])
            # An output flow with a bounded range can leave no slope, and no shift that matches.
            slope[going] = np.fmax((before - miss)[going] / step[going], 0.1)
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

    def moments(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        if self._warp is None and ends is None:
            mean, variance = self._latent_moments()
            offset = self.noise.means @ self.noise.weight if self.noise else 0
            return mean + offset, variance + self._noise_variance()
        if self._warp is None and ends is not None and self.noisy.flow is None:
            means, variances = _clipped_normals(self.noisy.loc, self.noisy.scale, ends)
            mean, between = moments(means, self.noisy.weight)
            return mean, between + variances @ self.noisy.weight
        if self.latent.flow is None and ends is not None:
            return self._between(ends)
        if not self.noise or self.latent.flow is None:
            values, weights = self.noisy.nodes(_NODES)
            return moments(clipped(self._unwarped(values), ends), weights)
        mean, of_model, of_noise = self._nested(ends, _NODES // 2, _NODES // 4)
        return mean, of_model + of_noise

    def variance_parts(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        if not self.noise:
            return (variance := self.moments(ends)[1]), np.zeros_like(variance)
        if self._warp is not None and self.latent.flow is not None:
            return self._nested(ends, _NODES // 2, _NODES // 4)[1:]
        if self._warp is not None:  # the total is known, so few nodes do to split it
            _, of_model, of_noise = self._nested(ends, _CLIPPED_NODES, _CLIPPED_NODES)
            total, share = self.moments(ends)[1], of_model / (of_model + of_noise + 1e-300)
            return total * share, total * (1 - share)
        if ends is None:
            return (variance := self._latent_moments()[1]), 0 * variance + self._noise_variance()
        (values, weights), total = self.latent.nodes(_CLIPPED_NODES), self.moments(ends)[1]
        by_node = np.moveaxis(values.reshape(*self.latent.loc.shape, -1, 1), 2, 0)
        std, kinds = np.sqrt(self.noise.variance) + 1e-12, self.noise.weight
        given_f = np.stack(
            [_clipped_normals(f, std, ends)[0] @ kinds for f in by_node + self.noise.means], axis=2
        )
        of_model = moments(given_f.reshape(values.shape), weights)[1]
        return np.minimum(of_model, total), np.maximum(total - of_model, 0)

    def crps(self, y: Floats, ends: Ends | None = None) -> Floats:
        plain = ends is None and self._warp is None and self.latent.flow is None
        if plain and len(self.noisy.weight) <= PAIRED:
            return _normal_mixture_crps(self.noisy, y)
        return Marginals.crps(Continuous(self.latent, self.noise, self._warp, coarse=True), y, ends)

    def _noise_variance(self) -> Floats | float:
        if self.noise is None:
            return 0.0
        between = moments(self.noise.means, self.noise.weight)[1]
        return between + np.sum(
            self.noise.variance @ self.noise.weight * self.latent.weight, axis=1
        )

    def _latent_moments(self) -> tuple[Floats, Floats]:
        latent = self.latent
        if latent.flow is not None:
            return moments(*latent.nodes(_NODES))
        mean, spread = moments(latent.loc, latent.weight)
        return mean, spread + np.sum(latent.weight * latent.scale**2, axis=1)

    def _between(self, ends: Ends) -> tuple[Floats, Floats]:
        """The moments of warped normals: a mass on each end, and Gauss-Legendre nodes between."""
        loc, scale = self.noisy.loc[..., None], self.noisy.scale[..., None]
        low, high = (np.where(np.isinf(end), end, self._warped(end))[:, None, None] for end in ends)
        a, b = (np.clip((end - loc) / scale, -_WHOLE, _WHOLE) for end in (low, high))
        nodes, weights = np.polynomial.legendre.leggauss(_NODES // 2)
        u = (a + b) / 2 + (b - a) / 2 * nodes
        weights = weights * (b - a) / 2 * np.exp(-0.5 * u**2) / np.sqrt(2 * np.pi)
        weights = np.concatenate([ndtr(a), weights, ndtr(-b)], axis=2) * self.noisy.weight[:, None]
        y = clipped(self._unwarped(loc + scale * np.concatenate([a, u, b], axis=2)), ends)
        weights /= weights.sum(axis=(1, 2), keepdims=True)
        return moments(y.reshape(len(y), -1), weights.reshape(len(y), -1))

    def _nested(self, ends: Ends | None, of_f: int, of_noise: int) -> tuple[Floats, Floats, Floats]:
        """The mean and both parts of the variance, by quadrature over f and over the noise."""
        values, weights = self.latent.nodes(of_f)
        (nodes, node_weights), noise = gauss_hermite(of_noise), self._noise_at(slice(None))
        assert noise is not None
        node_weights, given_f = np.outer(noise.weight, node_weights).ravel(), []
        step = max(_CELLS // (values.shape[1] * len(node_weights)), 1)
        for rows in (slice(start, start + step) for start in range(0, len(values), step)):
            f, added = values[rows], np.sqrt(noise.variance[rows])[:, :, None, :, None] * nodes
            added += noise.means[:, None]
            y = self._unwarped(f.reshape(*added.shape[:2], -1, 1, 1) + added).reshape(*f.shape, -1)
            given_f.append(
                moments(clipped(y, ends and (ends[0][rows], ends[1][rows])), node_weights)
            )
        means, variances = np.concatenate(given_f, axis=1)
        return *moments(means, weights), np.sum(weights * variances, axis=1)

    def _warped(self, y: Floats) -> Floats:
        if self._warp is None:
            return y
        z = apply(self._warp, y)
        return off_the_end(z, y > self._unwarped(np.zeros(1))) if np.isnan(z).any() else z

    def _unwarped(self, z: Floats) -> Floats:
        return z if self._warp is None else apply(self._warp, z, "inverse")


def _clipped_normals(loc: Floats, scale: Floats, ends: Ends) -> tuple[Floats, Floats]:
    """The mean and variance of each normal, once clipped."""
    a, b = (np.clip((end - loc.T).T / scale, -_FAR, _FAR) for end in ends)
    below, above = ndtr(a), ndtr(-b)
    at_a, at_b = (np.exp(-0.5 * u**2) / np.sqrt(2 * np.pi) for u in (a, b))
    mean = a * below + b * above + at_a - at_b
    square = a**2 * below + b**2 * above + (1 - below - above) + a * at_a - b * at_b
    return clipped(loc + scale * mean, ends), scale**2 * np.maximum(square - mean**2, 0)


def _normal_mixture_crps(mixture: Mixture, y: Floats) -> Floats:
    """E|Y - y| - E|Y - Y'| / 2 in closed form, a component at a time to bound the memory."""
    weight, loc, variance = mixture.weight, mixture.loc, mixture.scale**2
    total = np.sum(weight * _mean_size(loc - y[:, None], variance), axis=1)
    total -= 0.5 * np.sum(weight**2 * _mean_size(np.zeros_like(loc), 2 * variance), axis=1)
    for c in range(1, len(weight)):
        gaps = _mean_size(loc[:, :c] - loc[:, c, None], variance[:, :c] + variance[:, c, None])
        total -= weight[c] * np.sum(weight[:c] * gaps, axis=1)
    return total


def _mean_size(mean: Floats, variance: Floats) -> Floats:
    """E|X| for X ~ N(mean, variance)."""
    width = np.sqrt(2 * variance)
    u = np.clip(mean / width, -30, 30)
    return mean * erf(u) + width * np.exp(-u * u) / math.sqrt(math.pi)
