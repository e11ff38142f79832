"""Random waves whose sum has a radial kernel's covariance (Rahimi and Recht 2007)."""

import numpy as np
from scipy import special

from deepwarp.arrays import Floats

_RAREST = 1e-9  # the share of the spectrum that lies beyond the fastest wave


def radial_waves(
    order: float | None, scale: Floats, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Frequencies, and the share of the variance in each, for a Matern `order` or else an RBF.

    `scale` is 1 / lengthscale by input. Between close rows only the fastest waves are left, so
    half of them come from the tail.
    """
    read, half = np.count_nonzero(scale), count // 2
    even, steep = (np.arange(half) + rng.uniform(1e-9, 1, (2, half))) / half
    tail = np.hstack([even, _RAREST**steep])
    density = half * (1 + (tail > _RAREST) / (tail * -np.log(_RAREST)))
    if order:
        squared = 2 * order * (1 / special.betaincinv(order, read / 2, tail) - 1)
    else:
        squared = special.chdtri(read, tail)
    direction = rng.standard_normal((len(tail), len(scale))) * (scale > 0)
    direction *= np.sqrt(squared / np.sum(direction**2, axis=1))[:, None]
    return direction * scale, 1 / density
