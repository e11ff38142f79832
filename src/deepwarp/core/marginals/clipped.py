"""A target with bounds: whatever would lie beyond one lies on it."""

from typing import final

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.marginals.base import Ends, Marginals


@final
class Clipped:
    """`free` between its `ends`, in the model's units, of which one is `unit`. All are by cell."""

    def __init__(self, free: Marginals, ends: Ends, unit: Floats) -> None:
        self._free, self._ends, self._unit = free, ends, unit

    def fresh(self) -> "Clipped":
        return Clipped(self._free.fresh(), self._ends, self._unit)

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
