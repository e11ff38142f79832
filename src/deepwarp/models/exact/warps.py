"""A power warp of the target, chosen by the evidence."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.conditional import whitened
from deepwarp.core.flows.monotone import box_cox, box_cox_inverse, box_cox_log_derivative

_LOG = 1e-6  # as a power
_POWERS = (-0.5, _LOG, 0.25, 0.5, 0.75)
_OFFSETS = (0.05, 0.15, 0.4, 1.0, 2.5, 6.0)  # of the distance from the end to the median
_LEAST_SIZE = 0.1  # of the spread; below it, the many values near 0 would decide alone
_BEYOND = 0.25  # of the warped targets' range, over which it keeps bending


class PowerWarp(NamedTuple):
    """The Box-Cox map of y - origin from `low` to `high`, and straight beyond them.

    So it takes any target, and no mean or variance can run away far from the data.
    """

    origin: float
    power: float
    offset: float
    low: float
    high: float

    @property
    def title(self) -> str:
        name = "log" if self.power == _LOG else f"power {self.power:g}"
        return f"{name}, from above" if self.high <= self.origin else name

    def __call__(self, y: Floats) -> Floats:
        inside = np.clip(y, self.low, self.high)
        bent = box_cox(inside - self.origin, self.power, self.offset)
        return bent + (y - inside) * np.exp(self.log_derivative(inside))

    def inverse(self, z: Floats) -> Floats:
        ends = np.array([self.low, self.high])
        inside, slopes = np.clip(z, *self(ends)), np.exp(-self.log_derivative(ends))
        y = self.origin + box_cox_inverse(inside, self.power, self.offset)
        return y + (z - inside) * np.where(z < inside, *slopes)

    def log_derivative(self, y: Floats) -> Floats:
        inside = np.clip(y, self.low, self.high)
        return box_cox_log_derivative(inside - self.origin, self.power, self.offset)


def likeliest(
    y: Floats, weight: Floats, zero: float, root: Floats, some: Ints
) -> tuple[PowerWarp | None, float]:
    """With its lead in nats over no warp, if `some` rows' covariance is a multiple of this one."""
    warps, y, weight = list(_candidates(y, zero)), y[some], weight[some]
    z = np.column_stack([y, *(warp(y) for warp in warps)])
    slopes = np.array([0, *(weight @ warp.log_derivative(y) for warp in warps)])
    squares = np.sum(whitened(root, z - z.mean(axis=0)) ** 2, axis=0)
    heights = np.nan_to_num(slopes - 0.5 * weight.sum() * np.log(squares), nan=-np.inf)
    best = int(np.argmax(heights))
    return (warps[best - 1] if best else None), float(heights[best] - heights[0])


def log_beyond(origin: float, offset: float, y: Floats) -> PowerWarp:
    """The logarithm of the distance from an `origin` that all targets lie to one side of."""
    farthest = origin + (1 + _BEYOND) * (y - origin)[np.argmax(np.abs(y - origin))]
    return PowerWarp(origin, _LOG, float(offset), *sorted([origin, float(farthest)]))


def _candidates(y: Floats, zero: float) -> Iterator[PowerWarp]:
    """Those that draw in the upper tail, the lower one, and both. `zero` is the user's 0."""
    distinct = np.unique(y)
    least, middle, most = distinct[0], float(np.median(distinct)), distinct[-1]
    margin = _BEYOND * (most - least)
    if least > zero:
        room = least - zero
        for power in _POWERS:
            yield PowerWarp(
                least - 0.75 * room, power, 0.25 * room, least - 0.75 * room, most + margin
            )
    for offset in _OFFSETS:
        room = offset * (middle - least) / 2
        for power in (_LOG, 0.5):
            yield PowerWarp(least - room, power, room, least - room, most + margin)
        room = offset * (most - middle) / 2
        yield PowerWarp(most + room, _LOG, room, least - margin, most + room)
    if least < zero < most:
        for size in np.quantile(np.abs(distinct - zero), [0.25, 0.5]):
            yield PowerWarp(
                zero, _LOG, max(size, _LEAST_SIZE * distinct.std()), least - margin, most + margin
            )


@dataclass(frozen=True)
class Log:
    """From a count's rate to the units of its GP."""

    def __call__(self, y: Floats) -> Floats:
        return np.log(y)

    def inverse(self, z: Floats) -> Floats:
        return np.exp(z)

    def log_derivative(self, y: Floats) -> Floats:
        return -np.log(y)
