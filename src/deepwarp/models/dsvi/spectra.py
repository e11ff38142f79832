"""Functions drawn from a kernel's prior, as sums of waves (Rahimi and Recht 2007)."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core import kernels
from deepwarp.core.spectrum import radial_waves

_HALF_ORDERS = {kernels.Matern12: 0.5, kernels.Matern32: 1.5, kernels.Matern52: 2.5}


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
    scale = np.sqrt(kernel.weights(n_inputs))  # type: ignore[attr-defined]
    frequency, share = radial_waves(_HALF_ORDERS.get(type(kernel)), scale, count, rng)  # type: ignore[arg-type]
    if isinstance(kernel, kernels.RationalQuadratic):
        alpha = kernel.alpha.value
        frequency *= np.sqrt(rng.gamma(alpha, 1 / alpha, (len(share), 1)))
    variance = float(kernel.variance.value)  # type: ignore[attr-defined]
    return Waves(frequency, variance * share, np.zeros(n_inputs))
