"""BFGS on many small problems at once. No problem's answer depends on the others."""

from collections.abc import Callable

import numpy as np

from deepwarp.arrays import Floats

_EVALUATIONS = 300
_GAIN = 1e-7  # a problem is solved once its next step promises less
_SHORTEST = 1e-4
_LONGEST = 8.0  # in step sizes, along any coordinate


def maximise_each(
    objective: Callable[[Floats], tuple[Floats, Floats]], start: Floats, sizes: Floats
) -> tuple[Floats, Floats]:
    """The best point and value of each row. `sizes` estimates 1 / sqrt(curvature)."""
    point = start.copy()
    value, gradient = objective(point)
    gradient = gradient * sizes
    inverse = np.tile(np.eye(start.shape[1]), (len(start), 1, 1))
    rate, going = np.ones(len(start)), np.ones(len(start), bool)
    for _ in range(_EVALUATIONS):
        step = (inverse @ gradient[..., None])[..., 0]
        going &= (np.sum(step * gradient, axis=1) > _GAIN) & (rate > _SHORTEST)
        if not going.any():
            break
        step *= (going * rate / np.maximum(np.abs(step).max(axis=1) / _LONGEST, 1))[:, None]
        new_value, new_gradient = objective(point + sizes * step)
        new_gradient = new_gradient * sizes
        better = going & (new_value > value + 1e-4 * np.sum(step * gradient, axis=1))
        change = gradient - new_gradient
        curved = better & (np.sum(step * change, axis=1) > 1e-12)
        inverse[curved] = _updated(inverse[curved], step[curved], change[curved])
        inverse[better & ~curved] *= 2  # the slope has not eased, so look farther
        point[better] += (sizes * step)[better]
        value = np.where(better, new_value, value)
        gradient = np.where(better[:, None], new_gradient, gradient)
        rate = np.where(better, np.minimum(3 * rate, 1), 0.3 * rate)
    return point, value


def _updated(inverse: Floats, s: Floats, y: Floats) -> Floats:
    rho = 1 / np.sum(s * y, axis=1, keepdims=True)
    hy = (inverse @ y[..., None])[..., 0]
    half = rho * (0.5 * (1 + rho * np.sum(y * hy, axis=1, keepdims=True)) * s - hy)
    return inverse + np.stack([s, half], axis=2) @ np.stack([half, s], axis=1)
