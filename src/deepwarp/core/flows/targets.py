"""Maps from a target to the units of an exact GP."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.flows.monotone import (
    Increasing,
    apply,
    box_cox,
    box_cox_log_derivative,
)

LOG = 1e-6  # This Box-Cox power stands for 0, at which the map is the logarithm.


class Standardised(NamedTuple):
    """(warp(y) - centre) / scale."""

    warp: Increasing | None
    centre: float
    scale: float

    def __call__(self, y: Tensor) -> Tensor:
        return (warped(self.warp, y) - self.centre) / self.scale

    def inverse(self, z: Tensor) -> Tensor:
        return warped(self.warp, self.centre + self.scale * z, "inverse")


class PowerWarp(NamedTuple):
    """The Box-Cox map of y - origin from `low` to `high`, continued linearly beyond them.

    The linear tails accept any target, and stop the predictive moments from exploding.
    """

    origin: float
    power: float
    offset: float
    low: float
    high: float
    floor: float | None = None  # If given, the lower tail is logarithmic, and y stays above this.

    @property
    def title(self) -> str:
        name = "log" if self.power == LOG else f"power {self.power:g}"
        return f"{name}, from above" if self.high <= self.origin else name

    def __call__(self, y: Floats) -> Floats:
        inside = np.clip(y, self.low, self.high)
        beyond, curved = y - inside, box_cox(inside - self.origin, self.power, self.offset)
        if self.floor is not None:
            room = self.low - self.floor
            beyond = np.where(
                beyond < 0, room * np.log(np.maximum(y - self.floor, 0) / room), beyond
            )
        return curved + beyond * np.exp(self.log_derivative(inside))

    def inverse(self, z: Floats) -> Floats:
        ends, slopes = _ends_of(self)
        inside = np.clip(z, *ends)
        # This is `box_cox_inverse` with fewer passes, since quadrature calls it on large arrays.
        grown = np.log1p(np.abs(inside) * (self.power / self.offset**self.power)) / self.power
        y = self.origin + np.copysign(self.offset * np.expm1(grown), inside)
        if not np.any(beyond := z - inside):
            return y
        y, below = y + slopes[1] * np.maximum(beyond, 0), slopes[0] * np.minimum(beyond, 0)
        if self.floor is None:
            return y + below
        room = self.low - self.floor
        return np.where(below < 0, self.floor + room * np.exp(below / room), y)

    def log_derivative(self, y: Floats) -> Floats:
        inside = np.clip(y, self.low, self.high)
        log = box_cox_log_derivative(inside - self.origin, self.power, self.offset)
        if self.floor is None:
            return log
        return log - np.log(np.clip((y - self.floor) / (self.low - self.floor), 1e-300, 1))


@lru_cache(maxsize=64)
def _ends_of(warp: PowerWarp) -> tuple[Floats, Floats]:
    """Return the warped ends of the curved part, and the inverse's slopes there."""
    ends = np.array([warp.low, warp.high])
    return warp(ends), np.exp(-warp.log_derivative(ends))


class CutPoints(NamedTuple):
    """The piecewise linear map that takes k + 1/2, between two ordered classes, to values[k]."""

    values: tuple[float, ...]

    @classmethod
    def of(cls, values: Floats) -> "CutPoints":
        return cls(tuple(values.tolist()))

    @property
    def title(self) -> str:
        return "cut points"

    @property
    def _edges(self) -> Floats:
        return np.arange(0.5, len(self.values), dtype=np.float64)

    def __call__(self, y: Floats) -> Floats:
        return _extended(y, self._edges, np.array(self.values))

    def inverse(self, z: Floats) -> Floats:
        return _extended(z, np.array(self.values), self._edges)

    def log_derivative(self, y: Floats) -> Floats:
        slopes = np.concatenate([[1.0], np.diff(self.values), [1.0]])
        return np.log(slopes[np.searchsorted(self._edges, y)])


def _extended(x: Floats, knots: Floats, values: Floats) -> Floats:
    """Interpolate linearly, and go on with the slope 1."""
    return np.interp(x, knots, values) + x - np.clip(x, knots[0], knots[-1])


@dataclass(frozen=True)
class Log:
    """The link of counts, from their rate to the units of the GP."""

    def __call__(self, y: Floats) -> Floats:
        return np.log(y)

    def inverse(self, z: Floats) -> Floats:
        return np.exp(z)

    def log_derivative(self, y: Floats) -> Floats:
        return -np.log(y)


def warped(warp: Increasing | None, values: Floats, method: str = "__call__") -> Floats:
    """Apply a warp or its inverse, where None is the identity."""
    return values if warp is None else apply(warp, values, method)
