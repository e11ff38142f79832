"""Gaussian mixtures, one for each row, whose components may each pass through a flow."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri

from deepwarp.arrays import Floats, Index, Ints, Mask, Tensor
from deepwarp.core.flows.monotone import Increasing, apply, take
from deepwarp.core.quadrature import gauss_hermite, split_normal

_HALLEY_STEPS = 6
# Halley's method stops at this step, in units of the narrowest component. The error is then about
# its cube.
_HALLEY_TOLERANCE = 1e-4
# These are the mean and variance of g, where exp(g) multiplies the noise variance.
LogScale = tuple[Tensor, Tensor]


class Noise(NamedTuple):
    """In row n and component c, the noise is N(mean_k, variance_nck) with probability weight_k."""

    variance: Floats  # (rows, C, K); either of the first two axes may be 1
    weight: Floats
    mean: Floats | None = None  # None means that all are 0.

    @property
    def means(self) -> Floats:
        return np.zeros(len(self.weight)) if self.mean is None else self.mean

    @classmethod
    def normal(cls, variance: Floats) -> "Noise":
        """Gaussian noise with one variance, or with one for each row."""
        return cls(np.reshape(variance, (-1, 1, 1)), np.ones(1))


class Mixture(NamedTuple):
    """Row n is G_nc(N(loc_nc, scale_nc^2)) with probability weight_c.

    The methods take one value for each row.
    """

    weight: Floats
    loc: Floats
    scale: Floats
    flow: Increasing | None = None

    def cdf(self, value: Floats, side: int = 1) -> Floats:
        """The distribution function or, if `side` is -1, the survival function."""
        u = self._standardised(value)[0]
        return np.minimum(np.sum(self.weight * ndtr(u if side > 0 else -u), axis=1), 1)

    def logpdf(self, value: Floats) -> Floats:
        u, f = self._standardised(value)
        with np.errstate(over="ignore"):
            log = -0.5 * u**2 - np.log(self.scale) - 0.5 * math.log(2 * math.pi)
        if self.flow is not None:
            inside = np.isfinite(f)
            slope = apply(self.flow, np.where(inside, f, self.loc), "log_derivative", axes=2)
            log = log - slope
        return logsumexp(log + np.log(self.weight), axis=1)

    def ppf(self, level: Floats) -> Floats:
        """Invert the distribution function on the probit scale, where it is nearly linear."""
        z = ndtri(level)
        if self.flow is not None:
            return self.bracketed_ppf(z)
        quantile = self._halley_ppf(z)
        if (failed := np.isnan(quantile)).any():
            quantile[failed] = self.of_rows(failed).bracketed_ppf(z[failed])
        return quantile

    @np.errstate(all="ignore")
    def _halley_ppf(self, z: Floats) -> Floats:
        """Halley's method from the moment-matched normal. It gives NaN unless it converges."""
        mean, variance = mixture_moments(self.loc, self.scale**2, self.weight)
        value = mean + z * np.sqrt(variance)
        quantile, rows = np.full(len(z), np.nan), np.arange(len(z))
        loc, inv_scale = self.loc, 1 / self.scale
        for _ in range(_HALLEY_STEPS):
            u = (value[:, None] - loc) * inv_scale
            at = ndtri(np.einsum("nc,c->n", ndtr(u), self.weight))
            densities = np.exp(0.5 * (at[:, None] ** 2 - u * u)) * inv_scale * self.weight
            slope = densities.sum(axis=1)
            curvature = at * slope - np.einsum("nc,nc,nc->n", densities, u, inv_scale) / slope
            newton = (z[rows] - at) / slope
            value = value + newton / np.clip(1 + 0.5 * newton * curvature, 0.5, 2)
            active = ~(np.abs(newton) * inv_scale.max(axis=1) < _HALLEY_TOLERANCE)
            quantile[rows[~active]] = value[~active]
            if not active.any():
                break
            if not active.all():
                rows, value, loc, inv_scale = (a[active] for a in (rows, value, loc, inv_scale))
        return quantile

    def bracketed_ppf(self, z: Floats) -> Floats:
        """The quantile at the level ndtr(z), by a bracketing search that always converges."""
        # The mixture's quantile lies among those of its components.
        low = self._transform(self.loc + self.scale * (z[:, None] - 0.01)).min(axis=1)
        high = self._transform(self.loc + self.scale * (z[:, None] + 0.01)).max(axis=1)
        return quantile_between(lambda value, rows: self.of_rows(rows).cdf(value), low, high, z)

    def sample(self, count: int, rng: np.random.Generator, noise: Noise | None = None) -> Floats:
        """(rows, count) independent draws."""
        shape = (len(self.loc), count)
        index = np.arange(shape[0])[:, None], rng.choice(len(self.weight), shape, p=self.weight)
        values = self.of_rows(index)._transform(
            self.loc[index] + self.scale[index] * rng.standard_normal(shape)
        )
        if noise is None:
            return values
        kinds = len(noise.weight)
        kind = rng.choice(kinds, shape, p=noise.weight) if kinds > 1 else 0
        variance = np.broadcast_to(noise.variance, (*self.loc.shape, kinds))[*index, kind]
        return values + noise.means[kind] + np.sqrt(variance) * rng.standard_normal(shape)

    def nodes(self, count: int) -> tuple[Floats, Floats]:
        """Gauss-Hermite values and weights for each row, with `count` nodes per component."""
        nodes, weights = gauss_hermite(count)
        values = self._transform(self.loc[..., None] + self.scale[..., None] * nodes)
        return values.reshape(len(values), -1), np.outer(self.weight, weights).ravel()

    def plus_noise(self, noise: Noise, pieces: int, limit: float) -> "Mixture":
        """Convolve with the noise. Under a flow, each normal is first split into `pieces`."""
        mean, variance, weights = self.loc[..., None], self.scale[..., None] ** 2, np.ones(1)
        if self.flow is not None:
            centres, weights, std = split_normal(pieces, limit)
            nodes, node_weights = gauss_hermite(3)
            grid = centres[:, None] + std * nodes
            values = self._transform(self.loc[..., None, None] + self.scale[..., None, None] * grid)
            mean, variance = moments(values, node_weights)
        scale = np.sqrt(variance[..., None] + noise.variance[:, :, None])
        loc = np.broadcast_to(mean[..., None] + noise.means, scale.shape).reshape(len(scale), -1)
        weight = np.einsum("c,p,k->cpk", self.weight, weights, noise.weight).ravel()
        return Mixture(weight, loc, scale.reshape(loc.shape))

    def of_rows(self, index: Index | tuple[Ints, Ints]) -> "Mixture":
        flow = None if self.flow is None else take(self.flow, index)
        return Mixture(self.weight, self.loc[index], self.scale[index], flow)

    def _transform(self, f: Floats) -> Floats:
        return f if self.flow is None else apply(self.flow, f, axes=2)

    def _standardised(self, value: Floats) -> tuple[Floats, Floats]:
        """The z-score of `value` under each component, and its preimage f under the flow."""
        f = np.broadcast_to(value[:, None], self.loc.shape)
        if self.flow is not None:
            f = apply(self.flow, f, "inverse", axes=2)
            if np.isnan(f).any():
                f = nan_to_infinite(f, value[:, None] > self._transform(self.loc))
        with np.errstate(over="ignore"):
            return (f - self.loc) / self.scale, f


def quantile_between(
    cdf: Callable[[Floats, Ints], Floats], low: Floats, high: Floats, z: Floats
) -> Floats:
    """The quantile at the level ndtr(z), within a bracket. `cdf` takes values and their rows."""

    def residual(value: Floats, rows: Ints) -> Floats:
        return np.clip(ndtri(cdf(value, rows)), -40, 9) - z[rows]

    result = np.where(z < 0, low, high)
    rows = np.flatnonzero(np.isfinite(z) & (low < high))
    if rows.size:
        from scipy.optimize.elementwise import find_root  # It is slow to import.

        root = find_root(
            residual, (low[rows], high[rows]), args=(rows,), tolerances={"fatol": 1e-12}
        ).x
        result[rows] = np.where(np.isnan(root), result[rows], root)  # NaN means an overflow.
    return result


def moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean and variance over the last axis."""
    mean = np.sum(weights * values, axis=-1)
    return mean, np.sum(weights * (values - mean[..., None]) ** 2, axis=-1)


def mixture_moments(means: Floats, variances: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of a mixture whose components lie along the last axis."""
    mean, between = moments(means, weights)
    return mean, between + np.sum(weights * variances, axis=-1)


def nan_to_infinite(mapped: Floats, above: Mask) -> Floats:
    """A flow gives NaN outside its domain. Such a value maps to plus or minus infinity."""
    return np.where(np.isnan(mapped), np.where(above, np.inf, -np.inf), mapped)


class LatentMoments(NamedTuple):
    """The last GP of a model before any likelihood: S equally likely normals for each cell.

    The arrays are (cells, S). A cell is one output of one row, and a row's outputs are adjacent.
    """

    mean: Floats
    variance: Floats
    flow: Increasing | None = None
    log_scale: LogScale = (0.0, 0.0)
    # If there is any, this is the mean and the variance of a normal term that is added to f.
    offset: tuple[Floats, ...] = ()

    @classmethod
    def of_rows(cls, mean: Floats, variance: Floats, factor: Floats) -> "LatentMoments":
        """One normal for each row, whose noise variance is multiplied by a known factor."""
        return cls(mean[:, None], variance[:, None], None, (np.log(factor)[:, None], 0.0))

    @classmethod
    def from_array(cls, table: Floats) -> "LatentMoments":
        mean, variance, scale_mean, scale_variance, *offset = np.moveaxis(table, 1, 0)
        return cls(mean, variance, None, (scale_mean, scale_variance), tuple(offset))

    @classmethod
    def concatenate(
        cls, parts: Sequence["LatentMoments"], places: Sequence[Ints]
    ) -> "LatentMoments":
        """Merge parts, each of which holds the cells at its `places`."""
        table = np.concatenate([part.to_array() for part in parts])
        return cls.from_array(table[np.argsort(np.concatenate(places))])

    def rows(self, index: Ints) -> "LatentMoments":
        return self.from_array(self.to_array()[index])

    def to_array(self) -> Floats:
        """Stack into (cells, 4, S), or (cells, 6, S) with an offset. Any flow is dropped."""
        parts = self.mean, self.variance, *self.log_scale, *self.offset
        return np.stack(np.broadcast_arrays(*parts), axis=1)

    def mixture(self) -> Mixture:
        count = self.mean.shape[1]
        return Mixture(np.full(count, 1 / count), self.mean, np.sqrt(self.variance), self.flow)
