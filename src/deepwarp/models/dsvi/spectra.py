"""Functions drawn from a kernel's prior, as sums of waves (Rahimi and Recht 2007)."""

from typing import NamedTuple

import numpy as np
from scipy import special

from deepwarp.arrays import Floats
from deepwarp.core import kernels

_HALF_ORDERS = {kernels.Matern12: 0.5, kernels.Matern32: 1.5, kernels.Matern52: 2.5}
_RAREST = 1e-9  # the share of the spectrum that lies beyond the fastest wave


class Waves(NamedTuple):
    """k(a, b) = E sum_f power_f cos(frequency_f . (a - b)) + sum_d slope_d a_d b_d."""

    frequency: Floats  # (F, D)
    power: Floats  # (F,)
    slope: Floats  # (D,)


def waves(kernel: kernels.Kernel, n_inputs: int, count: int, rng: np.random.Generator) -> Waves:
    flat = np.zeros(n_inputs)
    if isinstance(kernel, kernels.Sum | kernels.Product):
        left, right = (waves(part, n_inputs, count, rng) for part in (kernel.left, kernel.right))
        if isinstance(kernel, kernels.Sum):
            frequency = np.vstack([left.frequency, right.frequency])
            return Waves(frequency, np.hstack([left.power, right.power]), left.slope + right.slope)
        if not (left.slope.any() or right.slope.any()):
            partners = rng.choice(
                len(right.power), len(left.power), p=right.power / right.power.sum()
            )
            return Waves(
                left.frequency + right.frequency[partners], left.power * right.power.sum(), flat
            )
    elif isinstance(kernel, kernels.Bias):
        return Waves(np.zeros((1, n_inputs)), np.reshape(kernel.variance.value, 1), flat)
    elif isinstance(kernel, kernels.Linear):
        slope = np.asarray(kernel.variance.value * kernel.weights(n_inputs))
        return Waves(np.zeros((0, n_inputs)), np.zeros(0), slope)
    elif isinstance(kernel, kernels.Periodic):
        weights = np.asarray(kernel.weights(n_inputs))
        base = np.zeros(n_inputs)
        base[list(kernel.columns or range(n_inputs))] = 2 * np.pi / np.asarray(kernel.period.value)
        up, down = rng.poisson(weights / 2, (2, count, n_inputs))  # Skellam harmonics
        return Waves(base * (up - down), np.full(count, kernel.variance.value / count), flat)
    elif (
        isinstance(kernel, kernels.RBF | kernels.RationalQuadratic) or type(kernel) in _HALF_ORDERS
    ):
        return _radial(kernel, n_inputs, count, rng)
    raise ValueError(
        f"Cannot draw whole functions under a {type(kernel).__name__} kernel, whose spectrum is "
        "not known. Fit with a built-in kernel other than 'white' or a product with 'linear', or "
        "draw each row on its own with predict_dist(X).rvs()."
    )


def _radial(kernel: kernels.Kernel, n_inputs: int, count: int, rng: np.random.Generator) -> Waves:
    """Between close rows only the fastest waves are left, so half of them come from the tail."""
    scale = np.sqrt(kernel.weights(n_inputs))  # type: ignore[attr-defined]
    read, half = np.count_nonzero(scale), count // 2
    even, steep = (np.arange(half) + rng.uniform(1e-9, 1, (2, half))) / half
    tail = np.hstack([even, _RAREST**steep])
    density = half * (1 + (tail > _RAREST) / (tail * -np.log(_RAREST)))
    if order := _HALF_ORDERS.get(type(kernel)):  # type: ignore[arg-type]
        squared = 2 * order * (1 / special.betaincinv(order, read / 2, tail) - 1)
    else:
        squared = special.chdtri(read, tail)
    if isinstance(kernel, kernels.RationalQuadratic):
        squared *= rng.gamma(kernel.alpha.value, 1 / kernel.alpha.value, len(tail))
    direction = rng.standard_normal((len(tail), n_inputs)) * (scale > 0)
    direction *= np.sqrt(squared / np.sum(direction**2, axis=1))[:, None]
    variance = float(kernel.variance.value)  # type: ignore[attr-defined]
    return Waves(direction * scale, variance / density, np.zeros(n_inputs))
