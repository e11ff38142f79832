"""The distribution of y = T^-1(G(f) + noise) for a block of rows, in the model's units."""

import math
from functools import cached_property
from typing import Any, final

import numpy as np
from scipy.special import erf, roots_legendre

from deepwarp.arrays import Floats
from deepwarp.core.flows.base import Flow
from deepwarp.core.flows.host import apply, take
from deepwarp.core.marginals.mixture import Mixture, Noise, moments, off_the_end
from deepwarp.core.quadrature import gauss_hermite

_NODES = 64
_PIECES, _REACH = 97, 7.0  # how a normal is split under a flow, and how far out
_PAIRED = 128  # components, up to which the CRPS is summed over their pairs
_CRPS_NODES = 32
_CRPS_PIECES, _CRPS_REACH = 45, 4.5  # the CRPS hardly feels the far tails


@final
class Marginals:
    """`latent` is G(f), `noise` is added to it, and `warp` is T."""

    def __init__(
        self, latent: Mixture, noise: Noise | None, warp: Flow | None, *, coarse: bool = False
    ) -> None:
        self.latent, self.noise, self._warp = latent, noise, warp
        self._split = (_CRPS_PIECES, _CRPS_REACH) if coarse else (_PIECES, _REACH)

    def fresh(self) -> "Marginals":
        """The same without what it has worked out, which may be large."""
        return Marginals(self.latent, self.noise, self._warp)

    def of_rows(self, rows: slice) -> "Marginals":
        noise = self.noise and self.noise._replace(variance=self.noise.variance[rows])
        return Marginals(self.latent.of_rows(rows), noise, self._warp)

    def pooled(self, rows: Any, smoothing: Floats, n_rows: int) -> "Marginals":
        """For each row of `rows`, an even mixture of those that it lists, of the `n_rows` here.

        Each component takes its turn with a few of them. Since so few leave holes between them,
        all are widened by `smoothing` times the spread of their means.
        """
        weight, loc, scale, flow = self.latent
        outputs = len(loc) // n_rows
        rows = (outputs * rows[:, None] + np.arange(outputs)[:, None]).reshape(-1, rows.shape[1])
        turns = int(np.clip(_PAIRED // len(weight), 4, rows.shape[1]))
        slots = np.arange(len(weight) * turns)
        index = rows[:, slots % rows.shape[1]], slots // turns
        added = smoothing.repeat(outputs) * (loc @ weight)[rows].std(axis=1)
        flow = None if flow is None else take(flow, index)
        latent = Mixture(
            weight.repeat(turns) / turns, loc[index], np.hypot(scale[index], added[:, None]), flow
        )
        if (noise := self.noise) is not None:
            variance = np.broadcast_to(noise.variance, (*loc.shape, len(noise.weight)))
            noise = noise._replace(variance=variance[index])
        return Marginals(latent, noise, self._warp)

    @cached_property
    def noisy(self) -> Mixture:
        return self.latent.plus_noise(self.noise, *self._split) if self.noise else self.latent

    def cdf(self, y: Floats) -> Floats:
        return self.noisy.cdf(self._warped(y))

    def mass(self, y: Floats) -> Floats:
        """The probability of exactly `y`."""
        return np.zeros(len(y))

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

    def moments(self) -> tuple[Floats, Floats]:
        """The mean and variance of y."""
        latent = self.latent
        if self._warp is None:
            mean, variance = self._latent_moments()
            return mean, variance + self._noise_variance()
        if latent.flow is None or not self.noise:
            values, weights = self.noisy.nodes(_NODES)
            return moments(self._unwarped(values), weights)
        mean, of_model, of_noise = self._nested()
        return mean, of_model + of_noise

    def variance_parts(self) -> tuple[Floats, Floats]:
        """Var E[y | f] and E Var[y | f], which add up to the variance."""
        if self._warp is not None and self.noise:
            return self._nested()[1:]
        variance = self._latent_moments()[1] if self._warp is None else self.moments()[1]
        return variance, np.zeros_like(variance) + self._noise_variance()

    def crps(self, y: Floats) -> Floats:
        if self._warp is None and self.latent.flow is None and len(self.noisy.weight) <= _PAIRED:
            return _normal_mixture_crps(self.noisy, y)
        return Marginals(self.latent, self.noise, self._warp, coarse=True).integrated_crps(y)

    def integrated_crps(self, y: Floats, least: float = -np.inf, most: float = np.inf) -> Floats:
        """The integral of (F(t) - [t >= y])^2, with the nodes crowded around the middle."""
        levels = (1e-6, 0.25, 0.75, 1 - 1e-6)
        low, lower, upper, high = (self.ppf(np.full(len(y), q)) for q in levels)
        middle, spread = 0.5 * (lower + upper), np.maximum(upper - lower, 1e-12)
        low, high = np.clip([low, high], least, most)
        inside = np.clip(y, low, high)
        start, split, end = (np.arcsinh((t - middle) / spread) for t in (low, inside, high))
        total = np.abs(y - inside)
        for a, b, step in ((start, split, 0), (split, end, 1)):
            for node, weight in zip(*roots_legendre(_CRPS_NODES), strict=True):
                u = 0.5 * (a + b + (b - a) * node)
                height = (self.cdf(middle + spread * np.sinh(u)) - step) ** 2
                total = total + 0.5 * (b - a) * weight * height * spread * np.cosh(u)
        return total

    def _noise_variance(self) -> Any:
        if self.noise is None:
            return 0.0
        return np.sum(self.noise.variance @ self.noise.weight * self.latent.weight, axis=1)

    def _latent_moments(self) -> tuple[Floats, Floats]:
        latent = self.latent
        if latent.flow is not None:
            return moments(*latent.nodes(_NODES))
        mean, spread = moments(latent.loc, latent.weight)
        return mean, spread + np.sum(latent.weight * latent.scale**2, axis=1)

    def _nested(self) -> tuple[Floats, Floats, Floats]:
        """The mean and both parts of the variance, by quadrature over f and over the noise."""
        values, weights = self.latent.nodes(_NODES // 2)
        nodes, node_weights = gauss_hermite(_NODES // 4)
        assert self.noise is not None
        variance, kind_weights = self.noise
        variance = np.broadcast_to(variance, (*self.latent.loc.shape, len(kind_weights)))
        node_weights = np.outer(kind_weights, node_weights).ravel()
        given_f = []
        for row, own in zip(values, variance, strict=True):
            noise = np.sqrt(own)[:, None, :, None] * nodes
            y = self._unwarped(row.reshape(len(own), -1, 1, 1) + noise)
            given_f.append(moments(y.reshape(len(row), -1), node_weights))
        means, variances = np.swapaxes(given_f, 0, 1)
        return *moments(means, weights), np.sum(weights * variances, axis=1)

    def _warped(self, y: Floats) -> Floats:
        if self._warp is None:
            return y
        z = apply(self._warp, y)
        return off_the_end(z, y > self._unwarped(np.zeros(1))) if np.isnan(z).any() else z

    def _unwarped(self, z: Floats) -> Floats:
        return z if self._warp is None else apply(self._warp, z, "inverse")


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
