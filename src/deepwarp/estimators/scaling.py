"""Between the user's units and the model's."""

from typing import Any, NamedTuple

import numpy as np

from deepwarp.core.quadrature import Floats

_ROUNDING = 16 * np.finfo(np.float64).eps


class Scaling(NamedTuple):
    """(value - centre) / scale, by column."""

    centre: Any
    scale: Any

    @classmethod
    def of(cls, values: Floats, *, centred: bool = True, if_constant: float = 1.0) -> "Scaling":
        """To unit variance. A constant column is measured in `if_constant` times its size."""
        size = np.nanmax(np.abs(values), axis=0)
        size = np.where(size > 0, size, 1.0)
        unit = values / size  # the squares of 1e200 or 1e-200 would not fit a float
        mean = np.nanmean(unit, axis=0)
        mean = mean + np.nanmean(unit - mean, axis=0)  # takes out the rounding of a long sum
        spread = np.sqrt(np.nanmean(np.square(unit - mean), axis=0))
        scale = size * np.where(spread > _ROUNDING, spread, if_constant)
        return cls(np.asarray(size * mean * centred), np.asarray(scale))

    def apply(self, values: Any) -> Floats:
        with np.errstate(over="ignore"):
            return (values - self.centre) / self.scale

    def undo(self, values: Any) -> Floats:
        return values * self.scale + self.centre
