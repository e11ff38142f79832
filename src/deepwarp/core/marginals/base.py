"""What every distribution of a block of cells answers. A cell is one output of one row."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.special import roots_legendre

from deepwarp.arrays import Floats, Index, Ints
from deepwarp.core.flows.host import take
from deepwarp.core.marginals.mixture import Mixture, Noise
from deepwarp.core.trees import mapped, structure

Ends = tuple[Floats, Floats]  # by cell, the least and the most that a value is clipped to

PAIRED = 128  # components, up to which the CRPS is summed over their pairs
_CRPS_NODES = 32


class Marginals(ABC):
    """Values come one a cell. Where there are `ends`, the answer is that of the clipped value."""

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
    def moments(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        """The mean and variance of y."""

    @abstractmethod
    def variance_parts(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        """Var E[y | f] and E Var[y | f], which add up to the variance."""

    @abstractmethod
    def output(self, index: int, count: int) -> "Marginals":
        """Those of one output, if a row has `count`."""

    @abstractmethod
    def pooled(self, rows: Ints, smoothing: Floats, n_rows: int) -> "Marginals":
        """For each row of `rows`, an even mixture of those that it lists, of the `n_rows` here."""

    def blended(self, others: Sequence[Self], weights: Floats) -> "Marginals | None":
        """Its mixture with others of its kind as one of that kind, if there is such a one."""
        return None

    def fresh(self) -> "Marginals":
        """The same without what it has worked out, which may be large."""
        return self

    def mass(self, y: Floats) -> Floats:
        """The probability of exactly `y`."""
        return np.zeros(len(y))

    def at_least(self, y: Floats) -> Floats:
        """The probability of `y` or more."""
        return np.maximum(1 - self.cdf(y), 0) + self.mass(y)

    def crps(self, y: Floats, ends: Ends | None = None) -> Floats:
        """The integral of (F(t) - [t >= y])^2, with the nodes crowded around the middle."""
        levels = (1e-6, 0.25, 0.75, 1 - 1e-6)
        low, lower, upper, high = (self.ppf(np.full(len(y), q)) for q in levels)
        middle, spread = 0.5 * (lower + upper), np.maximum(upper - lower, 1e-12)
        low, high = clipped(low, ends), clipped(high, ends)
        inside = np.clip(y, low, high)
        start, split, end = (np.arcsinh((t - middle) / spread) for t in (low, inside, high))
        total = np.abs(y - inside)
        for a, b, step in ((start, split, 0), (split, end, 1)):
            for node, weight in zip(*roots_legendre(_CRPS_NODES), strict=True):
                u = 0.5 * (a + b + (b - a) * node)
                height = (self.cdf(middle + spread * np.sinh(u)) - step) ** 2
                total = total + 0.5 * (b - a) * weight * height * spread * np.cosh(u)
        return total


class OfMixture(Marginals):
    """Those of an observation of `latent`, where `noise` has an entry for each component."""

    def __init__(self, latent: Mixture, noise: Noise | None) -> None:
        self.latent, self.noise = latent, noise

    def _like(self, latent: Mixture, noise: Noise | None) -> Self:
        return type(self)(latent, noise)

    def fresh(self) -> Self:
        return self._like(self.latent, self.noise)

    def output(self, index: int, count: int) -> Self:
        cells = slice(index, None, count)
        return self._like(self.latent.of_rows(cells), self._noise_at(cells))

    def pooled(self, rows: Ints, smoothing: Floats, n_rows: int) -> Self:
        """Each component takes its turn with a few of the rows.

        Since so few leave holes between them, all are widened by `smoothing` times the spread of
        their means.
        """
        weight, loc, scale, flow = self.latent
        outputs = len(loc) // n_rows
        rows = (outputs * rows[:, None] + np.arange(outputs)[:, None]).reshape(-1, rows.shape[1])
        turns = int(np.clip(PAIRED // len(weight), 4, rows.shape[1]))
        slots = np.arange(len(weight) * turns)
        index = rows[:, slots % rows.shape[1]], slots // turns
        added = smoothing.repeat(outputs) * (loc @ weight)[rows].std(axis=1)
        flow = None if flow is None else take(flow, index)
        latent = Mixture(
            weight.repeat(turns) / turns, loc[index], np.hypot(scale[index], added[:, None]), flow
        )
        return self._like(latent, self._noise_at(index))

    def blended(self, others: Sequence[Self], weights: Floats) -> Marginals | None:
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


def resampled(rows: Ints, weights: Floats) -> Ints:
    """Each line of `rows` again, with every entry about as often as its weight calls for."""
    cumulative = np.cumsum(weights, axis=1) / weights.sum(axis=1, keepdims=True)
    levels = (np.arange(rows.shape[1]) + 0.5) / rows.shape[1]
    return np.take_along_axis(rows, np.sum(cumulative[:, None] < levels[:, None], axis=2), axis=1)


def clipped(values: Floats, ends: Ends | None) -> Floats:
    """`values` have the cells on their first axis."""
    return values if ends is None else np.clip(values.T, *ends).T
