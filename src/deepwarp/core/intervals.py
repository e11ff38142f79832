"""Targets as intervals: an exact value is a point, and a censored value or a class a half-line."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, log_ndtr

from deepwarp.arrays import Floats, Index, Mask

_FARTHEST = 30.0  # Beyond this many standard deviations, the moments would lose all their digits.


class Intervals(NamedTuple):
    """Each target lies from `lower` to `upper`, of which at most one is infinite."""

    lower: Floats
    upper: Floats

    @classmethod
    def censored(cls, y: Floats, side: Floats) -> "Intervals":
        """A `side` of -1 or 1 says that the truth lies below or above y, and 0 that it is y."""
        return cls(np.where(side < 0, -np.inf, y), np.where(side > 0, np.inf, y))

    @property
    def is_point(self) -> Mask:
        return self.lower == self.upper

    def rows(self, index: Index) -> "Intervals":
        return Intervals(self.lower[index], self.upper[index])

    def truncated_moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Return the mean and variance of each N(mean, variance), truncated to its interval."""
        std = np.sqrt(variance)
        # Each interval is reflected until its finite end, or the one nearer the mean, is the lower.
        sign = np.where(self.upper - mean < mean - self.lower, -1, 1)
        end, width = np.where(sign > 0, self.lower, self.upper), (self.upper - self.lower) / std
        a = np.minimum(sign * (end - mean) / std, _FARTHEST)
        b = a + np.clip(width, 1e-4, np.abs(a) + 4 * _FARTHEST)
        tail_ratio = np.exp(log_ndtr(-b) - log_ndtr(-a))
        # These are phi(a) / Z and phi(b) / Z, where Z = Phi(b) - Phi(a).
        at_a, at_b = _hazard(a) / (1 - tail_ratio), tail_ratio * _hazard(b) / (1 - tail_ratio)
        shift = at_a - at_b
        variance_ratio = 1 - shift * (shift - a) - (b - a) * at_b
        has_width = ~self.is_point
        return end + has_width * sign * std * (shift - a), has_width * variance_ratio * variance


def _hazard(z: Floats) -> Floats:
    """Return the standard normal's density over its upper tail probability."""
    return math.sqrt(2 / math.pi) / erfcx(np.maximum(z, -_FARTHEST) / math.sqrt(2))
