"""The interface of marginal predictive distributions, and the generic ways to combine them.

A cell is one output of one row. The outputs of a row are adjacent.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self, final

import numpy as np
from scipy.special import logsumexp, ndtri, roots_legendre

from deepwarp.arrays import Floats, Index, Ints
from deepwarp.core.flows.monotone import take
from deepwarp.core.marginals.mixture import Mixture, Noise, moments, quantile_between
from deepwarp.core.trees import mapped, structure

Bounds = tuple[Floats, Floats]  # by cell, the least and the most that a value is clip to

MAX_PAIRWISE = 128  # components, up to which the CRPS is summed over their pairs
_CRPS_NODES = 32
Columns = Sequence[Sequence[int]]


class Marginals(ABC):
    """Values come one a cell. Where there are `bounds`, the answer is that of the clip value."""

    @abstractmethod
    def cdf(self, y: Floats) -> Floats: ...

    @abstractmethod
    def logpdf(self, y: Floats) -> Floats: ...

    @abstractmethod
    def ppf(self, level: Floats) -> Floats: ...

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, cells)."""

    @abstractmethod
    def moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        """The mean and variance of y."""

    @abstractmethod
    def variance_parts(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        """Var E[y | f] and E Var[y | f], which add up to the variance."""

    @abstractmethod
    def output(self, index: int, count: int) -> "Marginals":
        """Those of one output, if a row has `count`."""

    @abstractmethod
    def pool_rows(self, rows: Ints, smoothing: Floats, n_rows: int) -> "Marginals":
        """For each row of `rows`, an even mixture of those that it lists, of the `n_rows` here."""

    def merge(self, others: Sequence[Self], weights: Floats) -> "Marginals | None":
        """Its mixture with others of its kind as one of that kind, if there is such a one."""
        return None

    def without_cache(self) -> "Marginals":
        """The same without what it has worked out, which may be large."""
        return self

    def mass(self, y: Floats) -> Floats:
        """The probability of exactly `y`."""
        return np.zeros(len(y))

    def at_least(self, y: Floats) -> Floats:
        """The probability of `y` or more."""
        return np.maximum(1 - self.cdf(y), 0) + self.mass(y)

    def crps(self, y: Floats, bounds: Bounds | None = None) -> Floats:
        """The integral of (F(t) - [t >= y])^2, with the nodes crowded around the middle."""
        levels = (1e-6, 0.25, 0.75, 1 - 1e-6)
        low, lower, upper, high = (self.ppf(np.full(len(y), q)) for q in levels)
        middle, spread = 0.5 * (lower + upper), np.maximum(upper - lower, 1e-12)
        low, high = clip(low, bounds), clip(high, bounds)
        inside = np.clip(y, low, high)
        start, split, end = (np.arcsinh((t - middle) / spread) for t in (low, inside, high))
        total = np.abs(y - inside)
        for a, b, step in ((start, split, 0), (split, end, 1)):
            for node, weight in zip(*roots_legendre(_CRPS_NODES), strict=True):
                u = 0.5 * (a + b + (b - a) * node)
                height = (self.cdf(middle + spread * np.sinh(u)) - step) ** 2
                total = total + 0.5 * (b - a) * weight * height * spread * np.cosh(u)
        return total


class CompoundMarginals(Marginals):
    """Those of an observation of `latent`, where `noise` has an entry for each component."""

    def __init__(self, latent: Mixture, noise: Noise | None) -> None:
        self.latent, self.noise = latent, noise

    def _like(self, latent: Mixture, noise: Noise | None) -> Self:
        return type(self)(latent, noise)

    def without_cache(self) -> Self:
        return self._like(self.latent, self.noise)

    def output(self, index: int, count: int) -> Self:
        cells = slice(index, None, count)
        return self._like(self.latent.of_rows(cells), self._noise_at(cells))

    def pool_rows(self, rows: Ints, smoothing: Floats, n_rows: int) -> Self:
        """Each component takes its turn with a few of the rows.

        Since so few leave holes between them, all are widened by `smoothing` times the spread of
        their means.
        """
        weight, loc, scale, flow = self.latent
        outputs = len(loc) // n_rows
        rows = (outputs * rows[:, None] + np.arange(outputs)[:, None]).reshape(-1, rows.shape[1])
        turns = int(np.clip(MAX_PAIRWISE // len(weight), 4, rows.shape[1]))
        slots = np.arange(len(weight) * turns)
        index = rows[:, slots % rows.shape[1]], slots // turns
        added = smoothing.repeat(outputs) * (loc @ weight)[rows].std(axis=1)
        flow = None if flow is None else take(flow, index)
        latent = Mixture(
            weight.repeat(turns) / turns, loc[index], np.hypot(scale[index], added[:, None]), flow
        )
        return self._like(latent, self._noise_at(index))

    def merge(self, others: Sequence[Self], weights: Floats) -> Marginals | None:
        parts = [self, *others]
        latents, noises = [p.latent for p in parts], [p._noise_at(slice(None)) for p in parts]
        flows, kinds = [latent.flow for latent in latents], {n and len(n.weight) for n in noises}
        if len(kinds) > 1 or (any(flows) and len(set(map(structure, flows))) > 1):
            return None
        if any(noise and noise.mean is not None for noise in noises):
            return None
        joined = Mixture(
            np.hstack([w * latent.weight for w, latent in zip(weights, latents, strict=True)]),
            np.hstack([latent.loc for latent in latents]),
            np.hstack([latent.scale for latent in latents]),
            flows[0] and mapped(lambda *leaves: np.hstack(leaves), *flows),
        )
        variances = [noise.variance for noise in noises if noise]
        return self._like(joined, self.noise and Noise(np.hstack(variances), self.noise.weight))

    def _noise_at(self, index: Index | tuple[Ints, Ints]) -> Noise | None:
        if self.noise is None:
            return None
        shape = (*self.latent.loc.shape, len(self.noise.weight))
        return self.noise._replace(variance=np.broadcast_to(self.noise.variance, shape)[index])


def resample(rows: Ints, weights: Floats) -> Ints:
    """Each line of `rows` again, with every entry about as often as its weight calls for."""
    cumulative = np.cumsum(weights, axis=1) / weights.sum(axis=1, keepdims=True)
    levels = (np.arange(rows.shape[1]) + 0.5) / rows.shape[1]
    return np.take_along_axis(rows, np.sum(cumulative[:, None] < levels[:, None], axis=2), axis=1)


def clip(values: Floats, bounds: Bounds | None) -> Floats:
    """`values` have the cells on their first axis."""
    return values if bounds is None else np.clip(values.T, *bounds).T


def mix(parts: Sequence[Marginals], weights: Floats) -> Marginals:
    """As one of their own kind where that can be, which is faster."""
    first, *others = parts
    return (first.merge(others, weights) or MixtureMarginals(parts, weights)) if others else first


@final
class MixtureMarginals(Marginals):
    """Of continuous distributions, such as those of models with a warp each."""

    def __init__(self, parts: Sequence[Marginals], weights: Floats) -> None:
        self._parts, self._weights = parts, weights

    def without_cache(self) -> "MixtureMarginals":
        return MixtureMarginals([part.without_cache() for part in self._parts], self._weights)

    def output(self, index: int, count: int) -> "MixtureMarginals":
        return MixtureMarginals([part.output(index, count) for part in self._parts], self._weights)

    def pool_rows(self, rows: Ints, smoothing: Floats, n_rows: int) -> "MixtureMarginals":
        return MixtureMarginals(
            [part.pool_rows(rows, smoothing, n_rows) for part in self._parts], self._weights
        )

    def cdf(self, y: Floats) -> Floats:
        return np.minimum(self._each(lambda part: part.cdf(y)) @ self._weights, 1)

    def at_least(self, y: Floats) -> Floats:
        return self._each(lambda part: part.at_least(y)) @ self._weights

    def logpdf(self, y: Floats) -> Floats:
        return logsumexp(self._each(lambda part: part.logpdf(y)) + np.log(self._weights), axis=1)

    def ppf(self, level: Floats) -> Floats:
        quantiles = self._each(lambda part: part.ppf(level))
        low, high, tried = quantiles.min(axis=1), quantiles.max(axis=1), quantiles[:, 0].copy()

        def cdf(value: Floats, cells: Ints) -> Floats:
            tried[cells] = value
            return self.cdf(tried)[cells]

        return quantile_between(cdf, low, high, ndtri(level))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = self._each(lambda part: part.sample(count, rng))
        chosen = rng.choice(len(self._parts), (*draws.shape[:-1], 1), p=self._weights)
        return np.take_along_axis(draws, chosen, axis=-1)[..., 0]

    def moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        means, variances = self._each(lambda part: part.moments(bounds))
        mean, between = moments(means, self._weights)
        return mean, between + variances @ self._weights

    def variance_parts(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        of_model, of_noise = self._each(lambda part: part.variance_parts(bounds)) @ self._weights
        between = moments(self._each(lambda part: part.moments(bounds)[0]), self._weights)[1]
        return of_model + between, of_noise

    def _each(self, question: Callable[[Marginals], Floats | tuple[Floats, Floats]]) -> Floats:
        """The parts' answers, along a new last axis."""
        return np.stack([question(part) for part in self._parts], axis=-1)


def cells_of(columns: Columns, n_cells: int) -> list[Ints]:
    """For each group of outputs, where its cells lie among those of all outputs."""
    table = np.arange(n_cells).reshape(-1, sum(map(len, columns)))
    return [table[:, list(group)].ravel() for group in columns]


@final
class MultiOutputMarginals(Marginals):
    """Each of `parts` holds the outputs at its `columns`, for all `n_rows`."""

    def __init__(self, parts: Sequence[Marginals], columns: Columns, n_rows: int) -> None:
        self._parts, self._columns, self._n_rows = parts, columns, n_rows
        self._cells = cells_of(columns, n_rows * sum(map(len, columns)))

    def without_cache(self) -> "MultiOutputMarginals":
        return MultiOutputMarginals(
            [part.without_cache() for part in self._parts], self._columns, self._n_rows
        )

    def output(self, index: int, count: int) -> Marginals:
        pairs = zip(self._parts, self._columns, strict=True)
        return next(part.output(at.index(index), len(at)) for part, at in pairs if index in at)

    def pool_rows(self, rows: Ints, smoothing: Floats, n_rows: int) -> "MultiOutputMarginals":
        parts = [part.pool_rows(rows, smoothing, n_rows) for part in self._parts]
        return MultiOutputMarginals(parts, self._columns, len(rows))

    def merge(
        self, others: Sequence["MultiOutputMarginals"], weights: Floats
    ) -> "MultiOutputMarginals":
        by_part = zip(*(joined._parts for joined in [self, *others]), strict=True)
        return MultiOutputMarginals(
            [mix(alike, weights) for alike in by_part], self._columns, self._n_rows
        )

    def cdf(self, y: Floats) -> Floats:
        return self._gather(lambda part, cells: part.cdf(y[cells]))

    def at_least(self, y: Floats) -> Floats:
        return self._gather(lambda part, cells: part.at_least(y[cells]))

    def mass(self, y: Floats) -> Floats:
        return self._gather(lambda part, cells: part.mass(y[cells]))

    def logpdf(self, y: Floats) -> Floats:
        return self._gather(lambda part, cells: part.logpdf(y[cells]))

    def ppf(self, level: Floats) -> Floats:
        return self._gather(lambda part, cells: part.ppf(level[cells]))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return self._gather(lambda part, _: part.sample(count, rng))

    def crps(self, y: Floats, bounds: Bounds | None = None) -> Floats:
        return self._gather(lambda part, cells: part.crps(y[cells], _at(bounds, cells)))

    def moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        mean, variance = self._gather(lambda part, cells: part.moments(_at(bounds, cells)))
        return mean, variance

    def variance_parts(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        of_model, of_noise = self._gather(
            lambda part, cells: part.variance_parts(_at(bounds, cells))
        )
        return of_model, of_noise

    def _gather(
        self, question: Callable[[Marginals, Ints], Floats | tuple[Floats, Floats]]
    ) -> Floats:
        answers = list(map(question, self._parts, self._cells))
        return np.concatenate(answers, axis=-1)[..., np.argsort(np.concatenate(self._cells))]


def _at(bounds: Bounds | None, cells: Ints) -> Bounds | None:
    if bounds is None or np.isinf(np.array(bounds)[:, cells]).all():
        return None
    return bounds[0][cells], bounds[1][cells]


@final
class ClippedMarginals:
    """`free` clipped to `bounds`. `unit` is the size of one model unit. All are given by cell."""

    def __init__(self, free: Marginals, bounds: Bounds, unit: Floats) -> None:
        self._free, self._ends, self._unit = free, bounds, unit

    def without_cache(self) -> "ClippedMarginals":
        return ClippedMarginals(self._free.without_cache(), self._ends, self._unit)

    def cdf(self, y: Floats) -> Floats:
        low, high = self._ends
        return np.where(y < low, 0.0, np.where(y >= high, 1.0, self._free.cdf(y)))

    def mass(self, y: Floats) -> Floats:
        (low, high), free = self._ends, self._free
        cases = [y == low, y == high, (low < y) & (y < high)]
        return np.select(cases, [free.cdf(y), free.at_least(y), free.mass(y)])

    def logpdf(self, y: Floats) -> Floats:
        """On a bound it is the log of a probability, which no change of units may alter."""
        low, high = self._ends
        edge = np.log(np.maximum(self.mass(y), 1e-300) * self._unit)
        inside = np.where((low < y) & (y < high), self._free.logpdf(y), -np.inf)
        return np.where((y == low) | (y == high), edge, inside)

    def ppf(self, level: Floats) -> Floats:
        return np.clip(self._free.ppf(level), *self._ends)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return np.clip(self._free.sample(count, rng), *self._ends)

    def crps(self, y: Floats) -> Floats:
        return self._free.crps(y, self._ends)

    def moments(self) -> tuple[Floats, Floats]:
        return self._free.moments(self._ends)

    def variance_parts(self) -> tuple[Floats, Floats]:
        return self._free.variance_parts(self._ends)
