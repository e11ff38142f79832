"""Targets that are no normal readings: on a bound, of a class, or counts.

Each is an observation of z = f + noise. Expectation propagation (Minka 2001) puts a normal reading
of z in its place, which leaves the same mean and variance. A class is a z above or below 0, and a
count is Poisson with the log rate z.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import softmax

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.quadrature import gauss_hermite
from deepwarp.models.exact.censoring import above_zero
from deepwarp.models.exact.evidence import Marginal, Rows

Solver = TypeVar("Solver", bound=Marginal)

_DAMPING, _VAGUEST = 0.7, 1e6
_CONVERGED, _MOST_SWEEPS = 0.05, 12  # the first is in nats
_NODES, _MODE_STEPS = 12, 8


class Beyond(NamedTuple):
    """Rows with a `side` of -1 or 1 lie below or above their `bound`."""

    bound: Floats
    side: Floats

    @property
    def where(self) -> Mask:
        return self.side != 0

    def some(self, index: Ints) -> "Beyond":
        return Beyond(self.bound[index], self.side[index])

    def started(self, rows: Rows) -> Rows:
        return rows._replace(y=self.bound + 0.5 * self.side, added=np.where(self.where, 0.3, 0))

    def tilted(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        lead, narrowed = above_zero(self.side * (mean - self.bound), variance)
        return self.bound + self.side * lead, narrowed


class Counts(NamedTuple):
    """Of the log rate centre + scale z."""

    counts: Floats
    centre: float
    scale: float

    @property
    def where(self) -> Mask:
        return np.ones(len(self.counts), bool)

    def some(self, index: Ints) -> "Counts":
        return self._replace(counts=self.counts[index])

    def started(self, rows: Rows) -> Rows:
        rate = self.counts + min(np.exp(self.centre), 0.5)
        y = (np.log(rate) - self.centre) / self.scale
        return rows._replace(y=y, added=1 / (rate * self.scale**2))

    def tilted(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """By quadrature around the mode, to which Newton's steps fall from above."""
        counts, (nodes, weights) = self.counts, gauss_hermite(_NODES)
        mean, variance = self.centre + self.scale * mean, self.scale**2 * variance
        mode = np.log(counts + 1 + np.maximum(mean, 0) / variance)
        mode = np.minimum(mode, np.maximum(mean, np.log(counts + 1e-300)))
        for _ in range(_MODE_STEPS):
            curvature = np.exp(mode) + 1 / variance
            mode += (counts - np.exp(mode) - (mode - mean) / variance) / curvature
        z = mode + nodes[:, None] / np.sqrt(curvature)
        log = counts * (z - mode) - np.exp(z) - 0.5 * (z - mean) ** 2 / variance
        shares = softmax(log + (0.5 * nodes**2 + np.log(weights))[:, None], axis=0)
        middle = np.sum(shares * z, axis=0)
        spread = np.sum(shares * (z - middle) ** 2, axis=0)
        return (middle - self.centre) / self.scale, spread / self.scale**2


def swept(observed: Beyond | Counts, evidence: Marginal) -> Rows:
    """The rows after one damped sweep, in which all are matched at once."""
    rows, where = evidence.rows, observed.where
    mean, variance = evidence.left_out()
    variance = variance + rows.noise(evidence.kernel)
    tilted, narrowed = observed.tilted(mean, variance)
    matched = np.maximum(1 / narrowed - 1 / variance, 1 / _VAGUEST)
    before = 1 / np.where(where, rows.added, 1)
    precision = before + _DAMPING * (matched - before)
    shift = _DAMPING * (matched * tilted + (tilted - mean) / variance)
    shift += (1 - _DAMPING) * before * rows.y
    return rows._replace(
        y=np.where(where, shift / precision, rows.y),
        added=np.where(where, 1 / precision, rows.added),
    )


def converged(observed: Beyond | Counts, evidence: Solver) -> Solver:
    """The evidence at the fixed point of expectation propagation, under the same kernel."""
    for _ in range(_MOST_SWEEPS):
        before, evidence = evidence, evidence.of_rows(swept(observed, evidence))
        if has_converged(before, evidence):
            break
    return evidence


def has_converged(before: Marginal, after: Marginal) -> bool:
    """Whether a sweep has moved the posterior mean by a negligible KL divergence.

    The rows are judged jointly, since small changes of many weak sites add up to a large one.
    """
    old, new = (own.rows.y - own.noise * own.alpha for own in (before, after))
    shift = new - old
    return bool(0.5 * shift @ (after.alpha - before.alpha + shift / after.noise) < _CONVERGED)
