"""Some training rows, with all that is known of each."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Index, Ints, Tensor
from deepwarp.core.intervals import Intervals
from deepwarp.data.scaling import Scaling


class Observations(NamedTuple):
    x: Floats  # (rows, features)
    y: Floats  # (rows, outputs); a target that was not measured is NaN.
    weight: Floats | None = None  # A row of weight w counts as w rows.
    side: Floats | None = None  # It is -1 or 1 where the truth lies below or above y, and else 0.
    std: Floats | None = None  # This is a known noise, or NaN for an output that learns its noise.
    row_index: Ints | None = None  # This is the position in the user's table, if that is in memory.
    # The truth lies within this distance of y, as a latent value does of its ordered class.
    rounding: Floats | None = None

    @property
    def weights(self) -> Floats:
        return np.ones(len(self.y)) if self.weight is None else self.weight

    @property
    def sides(self) -> Floats:
        return np.zeros_like(self.y) if self.side is None else self.side

    @property
    def intervals(self) -> Intervals:
        """The targets of the first output."""
        lower, upper = Intervals.censored(self.y[:, 0], self.sides[:, 0])
        margin = 0.0 if self.rounding is None else self.rounding
        return Intervals(lower - margin, upper + margin)

    @property
    def stds(self) -> Floats:
        return np.full_like(self.y, np.nan) if self.std is None else self.std

    @property
    def total(self) -> float:
        """The sum of the weights."""
        return float(self.weights.sum())

    @property
    def n_uncensored(self) -> Floats:
        """The total weight of each output's uncensored targets, whose density has a Jacobian."""
        return self.weights @ (~np.isnan(self.y) & (self.sides == 0) & (self.rounding is None))

    def rows(self, index: Index) -> "Observations":
        arrays: list[Tensor] = [None if a is None else a[index] for a in self]
        return Observations(*arrays)

    def output(self, index: int) -> "Observations":
        """Return the rows in which this output was measured, without the other outputs."""
        y, side, std = (a[:, [index]] for a in (self.y, self.sides, self.stds))
        alone = Observations(
            self.x, y, self.weight, side if side.any() else None, std, self.row_index
        )
        return alone._replace(std=None if np.isnan(std).any() else std).rows(~np.isnan(y[:, 0]))

    def weighted(self, factor: Floats | float) -> "Observations":
        return self._replace(weight=self.weights * factor)

    def in_units(self, y_scaling: Scaling) -> "Observations":
        std = None if self.std is None else self.std / y_scaling.scale
        return self._replace(y=y_scaling.apply(self.y), std=std)
