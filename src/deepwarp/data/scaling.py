"""Standardisation between the user's units and the model's."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats, Mask

# Rounding errors can make a constant vary by this share of its size.
_ROUNDING, _ROUNDING_32 = 5e-13, 2 * float(np.finfo(np.float32).eps)
_MIN_GUESS = 1e-6


class Scaling(NamedTuple):
    """The map (value - centre) / scale, by column."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, values: Floats, *, centred: bool = True, if_constant: ArrayLike = 1.0) -> "Scaling":
        """Scale to unit variance. A constant column's scale is `if_constant` times its size."""
        size = np.nanmax(np.abs(values), axis=0)
        size = np.where(size > 0, size, 1.0)
        unit = values / size  # The squares of 1e200 or 1e-200 would not fit a float.
        mean = np.nanmean(unit, axis=0)
        mean = mean + np.nanmean(unit - mean, axis=0)  # A second pass corrects the rounding.
        spread = np.sqrt(np.nanmean(np.square(unit - mean), axis=0))
        scale = size * np.where(is_constant(values), if_constant, spread)
        return cls(np.asarray(size * mean * centred), np.asarray(scale))

    @classmethod
    def of_target(cls, y: Floats, *, centred: bool = True) -> "Scaling":
        return cls.of(y, centred=centred, if_constant=_guessed_share(y) if centred else 1.0)

    @classmethod
    def none(cls, shape: tuple[int, ...] = ()) -> "Scaling":
        return cls(np.zeros(shape), np.ones(shape))

    def then(self, second: "Scaling") -> "Scaling":
        """Compose this scaling with one that is applied after it."""
        both = self.undo(second.centre), self.scale * second.scale
        return Scaling(*(np.reshape(a, np.shape(self.scale)) for a in both))

    def apply(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return (values - self.centre) / self.scale

    def undo(self, values: Floats) -> Floats:
        return values * self.scale + self.centre


def guessed_spread(y: Floats) -> Floats:
    """Return a guessed standard deviation for each constant target, and 0 for the others."""
    return Scaling.of_target(y).scale * is_constant(y)


def _guessed_share(y: Floats) -> Floats:
    """Guess a constant target's relative spread: a half for one row, and less as more agree."""
    return np.maximum(0.5 * np.sum(~np.isnan(y), axis=0) ** -2.0, _MIN_GUESS)


def is_constant(values: Floats) -> Mask:
    """Return whether each column's values differ by no more than their rounding."""
    ends = np.array([np.fmax.reduce(values), np.fmin.reduce(values)])
    rounding = np.abs(ends) * np.where(_is_float32(ends), _ROUNDING_32, _ROUNDING)
    return ends[0] - rounding[0] <= ends[1] + rounding[1]


def round_to_float32(values: Floats) -> Floats:
    """Round the values that float32 can hold, and leave the others."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32).astype(np.float64)
    return np.where(np.isfinite(rounded), rounded, values)


def _is_float32(values: Floats) -> Mask:
    """Return whether each value seems to come from float32. Multiples of 0.25 prove nothing."""
    return (round_to_float32(values) == values) & (values % 0.25 != 0)
