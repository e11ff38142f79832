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
_SETTLED = 1e-4  # a step, over the narrowest scale. The error after it is about its cube.
LogScale = tuple[Tensor, Tensor]  # the mean and variance of g, where exp(g) multiplies the noise


class Noise(NamedTuple):
    """In row n and component c, the noise is N(mean_k, variance_nck) with probability weight_k."""

    variance: Floats  # (rows, C, K); either of the first two axes may be 1
    weight: Floats
    mean: Floats | None = None  # unless all are 0

    @property
    def means(self) -> Floats:
        return np.zeros(len(self.weight)) if self.mean is None else self.mean

    @classmethod
    def normal(cls, variance: Floats) -> "Noise":
        """Of one variance, or one for each row."""
        return cls(np.reshape(variance, (-1, 1, 1)), np.ones(1))


class Mixture(NamedTuple):
    """Row n is G_nc(N(loc_nc, scale_nc^2)) with probability weight_c. Values come one a row."""

    weight: Floats
    loc: Floats
    scale: Floats
    flow: Increasing | None = None

    def cdf(self, value: Floats, side: int = 1) -> Floats:
        """With a `side` of -1, the probability of more than `value`."""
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
        """The root of the distribution function, on the probit scale where it is nearly a line."""
        z = ndtri(level)
        if self.flow is not None:
            return self.bracketed_ppf(z)
        quantile = self._halley_ppf(z)
        if (left := np.isnan(quantile)).any():
            quantile[left] = self.of_rows(left).bracketed_ppf(z[left])
        return quantile

    @np.errstate(all="ignore")
    def _halley_ppf(self, z: Floats) -> Floats:
        """From the normal of the same moments. It is NaN where a few steps do not settle it."""
        mean, spread = moments(self.loc, self.weight)
        value = mean + z * np.sqrt(spread + np.sum(self.weight * self.scale**2, axis=1))
        quantile, rows = np.full(len(z), np.nan), np.arange(len(z))
        loc, sharpness = self.loc, 1 / self.scale
        for _ in range(_HALLEY_STEPS):
            u = (value[:, None] - loc) * sharpness
            at = ndtri(np.einsum("nc,c->n", ndtr(u), self.weight))
            heights = np.exp(0.5 * (at[:, None] ** 2 - u * u)) * sharpness * self.weight
            slope = heights.sum(axis=1)
            bend = at * slope - np.einsum("nc,nc,nc->n", heights, u, sharpness) / slope
            newton = (z[rows] - at) / slope
            value = value + newton / np.clip(1 + 0.5 * newton * bend, 0.5, 2)
            going = ~(np.abs(newton) * sharpness.max(axis=1) < _SETTLED)
            quantile[rows[~going]] = value[~going]
            if not going.any():
                break
            if not going.all():
                rows, value, loc, sharpness = (a[going] for a in (rows, value, loc, sharpness))
        return quantile

    def bracketed_ppf(self, z: Floats) -> Floats:
        """The quantile at the level ndtr(z), by a search that always bounds."""
        # The mixture's quantile lies among those of its components.
        low = self._push(self.loc + self.scale * (z[:, None] - 0.01)).min(axis=1)
        high = self._push(self.loc + self.scale * (z[:, None] + 0.01)).max(axis=1)
        return quantile_between(lambda value, rows: self.of_rows(rows).cdf(value), low, high, z)

    def sample(self, count: int, rng: np.random.Generator, noise: Noise | None = None) -> Floats:
        """(rows, count) independent draws."""
        shape = (len(self.loc), count)
        index = np.arange(shape[0])[:, None], rng.choice(len(self.weight), shape, p=self.weight)
        values = self.of_rows(index)._push(
            self.loc[index] + self.scale[index] * rng.standard_normal(shape)
        )
        if noise is None:
            return values
        kinds = len(noise.weight)
        kind = rng.choice(kinds, shape, p=noise.weight) if kinds > 1 else 0
        variance = np.broadcast_to(noise.variance, (*self.loc.shape, kinds))[*index, kind]
        return values + noise.means[kind] + np.sqrt(variance) * rng.standard_normal(shape)

    def nodes(self, count: int) -> tuple[Floats, Floats]:
        """A quadrature rule for each row, with `count` nodes a component: values and weights."""
        nodes, weights = gauss_hermite(count)
        values = self._push(self.loc[..., None] + self.scale[..., None] * nodes)
        return values.reshape(len(values), -1), np.outer(self.weight, weights).ravel()

    def plus_noise(self, noise: Noise, pieces: int, reach: float) -> "Mixture":
        """The mixture of value + noise. Under a flow, each normal first becomes `pieces`."""
        mean, spread, weights = self.loc[..., None], self.scale[..., None] ** 2, np.ones(1)
        if self.flow is not None:
            centres, weights, std = split_normal(pieces, reach)
            nodes, node_weights = gauss_hermite(3)
            grid = centres[:, None] + std * nodes
            values = self._push(self.loc[..., None, None] + self.scale[..., None, None] * grid)
            mean, spread = moments(values, node_weights)
        scale = np.sqrt(spread[..., None] + noise.variance[:, :, None])
        loc = np.broadcast_to(mean[..., None] + noise.means, scale.shape).reshape(len(scale), -1)
        weight = np.einsum("c,p,k->cpk", self.weight, weights, noise.weight).ravel()
        return Mixture(weight, loc, scale.reshape(loc.shape))

    def of_rows(self, index: Index | tuple[Ints, Ints]) -> "Mixture":
        flow = None if self.flow is None else take(self.flow, index)
        return Mixture(self.weight, self.loc[index], self.scale[index], flow)

    def _push(self, f: Floats) -> Floats:
        return f if self.flow is None else apply(self.flow, f, axes=2)

    def _standardised(self, value: Floats) -> tuple[Floats, Floats]:
        """Where `value` lies under each component's normal: in standard units, and as f."""
        f = np.broadcast_to(value[:, None], self.loc.shape)
        if self.flow is not None:
            f = apply(self.flow, f, "inverse", axes=2)
            if np.isnan(f).any():
                f = nan_to_infinite(f, value[:, None] > self._push(self.loc))
        with np.errstate(over="ignore"):
            return (f - self.loc) / self.scale, f


def quantile_between(
    cdf: Callable[[Floats, Ints], Floats], low: Floats, high: Floats, z: Floats
) -> Floats:
    """The quantile at the level ndtr(z), where `cdf` takes values and the rows that they are of."""

    def miss(value: Floats, rows: Ints) -> Floats:
        return np.clip(ndtri(cdf(value, rows)), -40, 9) - z[rows]

    result = np.where(z < 0, low, high)
    rows = np.flatnonzero(np.isfinite(z) & (low < high))
    if rows.size:
        from scipy.optimize.elementwise import find_root  # which takes a while

        root = find_root(miss, (low[rows], high[rows]), args=(rows,), tolerances={"fatol": 1e-12}).x
        result[rows] = np.where(np.isnan(root), result[rows], root)  # beyond float64's reach
    return result


def moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean and variance over the last axis."""
    mean = np.sum(weights * values, axis=-1)
    return mean, np.sum(weights * (values - mean[..., None]) ** 2, axis=-1)


def nan_to_infinite(mapped: Floats, above: Mask) -> Floats:
    """A map gives NaN outside its domain. Such a value lies beyond one end of the line."""
    return np.where(np.isnan(mapped), np.where(above, np.inf, -np.inf), mapped)


class LatentMoments(NamedTuple):
    """The last GP as S equally likely normals for each cell, each (cells, S), and their flows.

    A cell is one output of one row. A row's outputs lie one after another.
    """

    mean: Floats
    variance: Floats
    flow: Increasing | None = None
    log_scale: LogScale = (0.0, 0.0)

    @classmethod
    def from_array(cls, table: Floats) -> "LatentMoments":
        mean, variance, of_scale, its_variance = np.moveaxis(table, 1, 0)
        return cls(mean, variance, None, (of_scale, its_variance))

    @classmethod
    def concatenate(
        cls, parts: Sequence["LatentMoments"], places: Sequence[Ints]
    ) -> "LatentMoments":
        """Each part holds the cells at its places."""
        table = np.concatenate([part.to_array() for part in parts])
        return cls.from_array(table[np.argsort(np.concatenate(places))])

    def to_array(self) -> Floats:
        """(cells, 4, S), if there is no flow."""
        return np.stack(np.broadcast_arrays(self.mean, self.variance, *self.log_scale), axis=1)

    def mixture(self) -> Mixture:
        count = self.mean.shape[1]
        return Mixture(np.full(count, 1 / count), self.mean, np.sqrt(self.variance), self.flow)
