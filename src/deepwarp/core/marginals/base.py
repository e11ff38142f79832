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
from deepwarp.core.marginals.mixture import (
    Mixture,
    Noise,
    mixture_moments,
    moments,
    quantile_between,
)
from deepwarp.core.parameters import tree_structure
from deepwarp.runtime.trees import tree_map

Bounds = tuple[Floats, Floats]  # the lower and upper bound of each cell

MAX_PAIRWISE = 128  # Up to this many components, the CRPS is a closed-form sum over their pairs.
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread most evenly over the unit interval.
_CRPS_NODES = 32
Columns = Sequence[Sequence[int]]


class Marginals(ABC):
    """The predictive distribution of each cell, in NumPy and in the model's units.

    The methods take one value for each cell. Given `bounds`, they describe y clipped to those.
    """

    @abstractmethod
    def cdf(self, y: Floats) -> Floats: ...

    @abstractmethod
    def logpdf(self, y: Floats) -> Floats: ...

    @abstractmethod
    def ppf(self, level: Floats) -> Floats: ...

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Independent draws, of shape (count, cells)."""

    @abstractmethod
    def moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        """The mean and variance of y."""

    @abstractmethod
    def variance_parts(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        """The epistemic Var E[y | f] and the aleatoric E Var[y | f], which sum to Var y."""

    @abstractmethod
    def output(self, index: int, count: int) -> "Marginals":
        """The marginals of one output, where each row has `count` outputs."""

    @abstractmethod
    def pool_rows(self, rows: Ints, smoothing: Floats, n_rows: int) -> "Marginals":
        """Return marginals whose row i is the equal mixture of the rows `rows[i]` of these.

        These have `n_rows` rows. `smoothing[i]` is a relative kernel density bandwidth.
        """

    def merge(self, others: Sequence[Self], weights: Floats) -> "Marginals | None":
        """The mixture with `others` as one object of this class, or None if there is none."""
        return None

    def without_cache(self) -> "Marginals":
        """A copy without cached intermediate results, which may be large."""
        return self

    def mass(self, y: Floats) -> Floats:
        """The probability of exactly `y`."""
        return np.zeros(len(y))

    def at_least(self, y: Floats) -> Floats:
        """The probability of `y` or more."""
        return np.maximum(1 - self.cdf(y), 0) + self.mass(y)

    def crps(self, y: Floats, bounds: Bounds | None = None) -> Floats:
        """The integral of (F(t) - [t >= y])^2, by quadrature that is densest near the median."""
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
                integrand = (self.cdf(middle + spread * np.sinh(u)) - step) ** 2
                total = total + 0.5 * (b - a) * weight * integrand * spread * np.cosh(u)
        return total


class CompoundMarginals(Marginals):
    """An observation whose location follows `latent`, with a `noise` for each component."""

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
        """Give each component only a sample of the rows, to limit the size of the mixture.

        That leaves gaps in the density. As in a kernel density estimate, each component is
        therefore widened by `smoothing` times the standard deviation of the rows' means.
        """
        weight, loc, scale, flow = self.latent
        outputs = len(loc) // n_rows
        rows = (outputs * rows[:, None] + np.arange(outputs)[:, None]).reshape(-1, rows.shape[1])
        n_repeats = int(np.clip(MAX_PAIRWISE // len(weight), 4, rows.shape[1]))
        index, locations = systematic_sample(self.latent, rows, n_repeats)
        bandwidth = smoothing.repeat(outputs) * (loc @ weight)[rows].std(axis=1)
        flow = None if flow is None else take(flow, index)
        latent = Mixture(
            weight.repeat(n_repeats) / n_repeats,
            locations,
            np.hypot(scale[index], bandwidth[:, None]),
            flow,
        )
        return self._like(latent, self._noise_at(index))

    def merge(self, others: Sequence[Self], weights: Floats) -> Marginals | None:
        parts = [self, *others]
        latents, noises = [p.latent for p in parts], [p._noise_at(slice(None)) for p in parts]
        flows, kinds = [latent.flow for latent in latents], {n and len(n.weight) for n in noises}
        if len(kinds) > 1 or (any(flows) and len(set(map(tree_structure, flows))) > 1):
            return None
        if any(noise and noise.mean is not None for noise in noises):
            return None
        merged = Mixture(
            np.hstack([w * latent.weight for w, latent in zip(weights, latents, strict=True)]),
            np.hstack([latent.loc for latent in latents]),
            np.hstack([latent.scale for latent in latents]),
            flows[0] and tree_map(lambda *leaves: np.hstack(leaves), *flows),
        )
        variances = [noise.variance for noise in noises if noise]
        return self._like(merged, self.noise and Noise(np.hstack(variances), self.noise.weight))

    def _noise_at(self, index: Index | tuple[Ints, Ints]) -> Noise | None:
        if self.noise is None:
            return None
        shape = (*self.latent.loc.shape, len(self.noise.weight))
        return self.noise._replace(variance=np.broadcast_to(self.noise.variance, shape)[index])


def systematic_sample(latent: Mixture, rows: Ints, count: int) -> tuple[tuple[Ints, Ints], Floats]:
    """For each component, take a systematic sample of `count` from each `rows[i]`, sorted by mean.

    Return the sample's index, and its locations, shifted to match the mean of all of `rows[i]`.
    """
    weight, loc = latent.weight, latent.loc
    rows = np.take_along_axis(rows, np.argsort((loc @ weight)[rows], kind="stable"), axis=1)
    offsets = (0.5 + _GOLDEN * np.arange(len(weight))[:, None]) % 1
    ranks = ((np.arange(count) + offsets) * rows.shape[1] / count).astype(int)
    index = rows[:, ranks.ravel()], np.arange(len(weight)).repeat(count)
    shift = loc[rows].mean(axis=1) - loc[index].reshape(len(rows), -1, count).mean(axis=2)
    return index, loc[index] + shift.repeat(count, axis=1)


def resample(rows: Ints, weights: Floats) -> Ints:
    """Systematic resampling within each line of `rows`."""
    cumulative = np.cumsum(weights, axis=1) / weights.sum(axis=1, keepdims=True)
    levels = (np.arange(rows.shape[1]) + 0.5) / rows.shape[1]
    return np.take_along_axis(rows, np.sum(cumulative[:, None] < levels[:, None], axis=2), axis=1)


def clip(values: Floats, bounds: Bounds | None) -> Floats:
    """Clip `values`, whose first axis runs over the cells."""
    return values if bounds is None else np.clip(values.T, *bounds).T


def mix(parts: Sequence[Marginals], weights: Floats) -> Marginals:
    """The weighted mixture, merged into the parts' own class if possible, which is faster."""
    first, *others = parts
    return (first.merge(others, weights) or MixtureMarginals(parts, weights)) if others else first


@final
class MixtureMarginals(Marginals):
    """A mixture of continuous distributions, such as those of models with different warps."""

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
        return np.minimum(self._stack(lambda part: part.cdf(y)) @ self._weights, 1)

    def at_least(self, y: Floats) -> Floats:
        return self._stack(lambda part: part.at_least(y)) @ self._weights

    def logpdf(self, y: Floats) -> Floats:
        return logsumexp(self._stack(lambda part: part.logpdf(y)) + np.log(self._weights), axis=1)

    def ppf(self, level: Floats) -> Floats:
        quantiles = self._stack(lambda part: part.ppf(level))
        low, high, values = quantiles.min(axis=1), quantiles.max(axis=1), quantiles[:, 0].copy()

        def cdf(value: Floats, cells: Ints) -> Floats:
            values[cells] = value
            return self.cdf(values)[cells]

        return quantile_between(cdf, low, high, ndtri(level))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = self._stack(lambda part: part.sample(count, rng))
        chosen = rng.choice(len(self._parts), (*draws.shape[:-1], 1), p=self._weights)
        return np.take_along_axis(draws, chosen, axis=-1)[..., 0]

    def moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        means, variances = self._stack(lambda part: part.moments(bounds))
        return mixture_moments(means, variances, self._weights)

    def variance_parts(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        epistemic, aleatoric = self._stack(lambda part: part.variance_parts(bounds)) @ self._weights
        between = moments(self._stack(lambda part: part.moments(bounds)[0]), self._weights)[1]
        return epistemic + between, aleatoric

    def _stack(self, query: Callable[[Marginals], Floats | tuple[Floats, Floats]]) -> Floats:
        """Stack the parts' results along a new last axis."""
        return np.stack([query(part) for part in self._parts], axis=-1)


def cells_of(columns: Columns, n_cells: int) -> list[Ints]:
    """For each group of outputs, the positions of its cells among all cells."""
    table = np.arange(n_cells).reshape(-1, sum(map(len, columns)))
    return [table[:, list(group)].ravel() for group in columns]


@final
class MultiOutputMarginals(Marginals):
    """Outputs of different kinds. Each of `parts` holds those at its `columns`."""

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
        by_part = zip(*(merged._parts for merged in [self, *others]), strict=True)
        return MultiOutputMarginals(
            [mix(same_output, weights) for same_output in by_part], self._columns, self._n_rows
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
        return self._gather(lambda part, cells: part.crps(y[cells], _bounds_at(bounds, cells)))

    def moments(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        mean, variance = self._gather(lambda part, cells: part.moments(_bounds_at(bounds, cells)))
        return mean, variance

    def variance_parts(self, bounds: Bounds | None = None) -> tuple[Floats, Floats]:
        epistemic, aleatoric = self._gather(
            lambda part, cells: part.variance_parts(_bounds_at(bounds, cells))
        )
        return epistemic, aleatoric

    def _gather(self, query: Callable[[Marginals, Ints], Floats | tuple[Floats, Floats]]) -> Floats:
        answers = list(map(query, self._parts, self._cells))
        return np.concatenate(answers, axis=-1)[..., np.argsort(np.concatenate(self._cells))]


def _bounds_at(bounds: Bounds | None, cells: Ints) -> Bounds | None:
    if bounds is None or np.isinf(np.array(bounds)[:, cells]).all():
        return None
    return bounds[0][cells], bounds[1][cells]


@final
class ClippedMarginals:
    """`base` clipped to `bounds`, so that the mass beyond a bound lies on it.

    `unit` is the size of one model unit in the user's units. Like the bounds, it is given by cell.
    """

    def __init__(self, base: Marginals, bounds: Bounds, unit: Floats) -> None:
        self._base, self._ends, self._unit = base, bounds, unit

    def without_cache(self) -> "ClippedMarginals":
        return ClippedMarginals(self._base.without_cache(), self._ends, self._unit)

    def cdf(self, y: Floats) -> Floats:
        low, high = self._ends
        return np.where(y < low, 0.0, np.where(y >= high, 1.0, self._base.cdf(y)))

    def mass(self, y: Floats) -> Floats:
        (low, high), base = self._ends, self._base
        cases = [y == low, y == high, (low < y) & (y < high)]
        return np.select(cases, [base.cdf(y), base.at_least(y), base.mass(y)])

    def logpdf(self, y: Floats) -> Floats:
        """On a bound this is a log probability, so `unit` cancels the later change of units."""
        low, high = self._ends
        on_bound = np.log(np.maximum(self.mass(y), 1e-300) * self._unit)
        inside = np.where((low < y) & (y < high), self._base.logpdf(y), -np.inf)
        return np.where((y == low) | (y == high), on_bound, inside)

    def ppf(self, level: Floats) -> Floats:
        return np.clip(self._base.ppf(level), *self._ends)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return np.clip(self._base.sample(count, rng), *self._ends)

    def crps(self, y: Floats) -> Floats:
        return self._base.crps(y, self._ends)

    def moments(self) -> tuple[Floats, Floats]:
        return self._base.moments(self._ends)

    def variance_parts(self) -> tuple[Floats, Floats]:
        return self._base.variance_parts(self._ends)
