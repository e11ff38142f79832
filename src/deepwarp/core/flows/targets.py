"""The map from a target to the units of a GP."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.flows.monotone import Increasing, apply


class Standardised(NamedTuple):
    """(warp(y) - centre) / scale."""

    warp: Increasing | None
    centre: float
    scale: float

    @classmethod
    def of(cls, warp: Increasing | None, y: Floats, weight: Floats) -> "Standardised":
        z = y if warp is None else apply(warp, y)
        centre = float(np.average(z, weights=weight))
        scale = float(np.sqrt(np.average((z - centre) ** 2, weights=weight)))
        return cls(warp, centre, scale if scale > 1e-9 else 1.0)

    def __call__(self, y: Tensor) -> Tensor:
        return ((y if self.warp is None else apply(self.warp, y)) - self.centre) / self.scale

    def inverse(self, z: Tensor) -> Tensor:
        warped = self.centre + self.scale * z
        return warped if self.warp is None else apply(self.warp, warped, "inverse")
