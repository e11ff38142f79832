"""BFGS on many small problems at once. No problem's answer depends on the others."""

from collections.abc import Callable

import numpy as np

from deepwarp.arrays import Floats, Ints

_MAX_EVALUATIONS = 300
_TOLERANCE = 1e-7  # A problem is solved once its next step promises less.
_MIN_RATE = 1e-4
_MAX_STEP = 8.0  # in step sizes, along any coordinate


def maximise_each(
    objective: Callable[[Floats, Ints], tuple[Floats, Floats]], start: Floats, sizes: Floats
) -> tuple[Floats, Floats]:
    """The best point and value of each row. `sizes` estimates 1 / sqrt(curvature).

    The `objective` gets some points, and the index of each point's problem.
    """
    point, active = start.copy(), np.arange(len(start))
    value, gradient = objective(point, active)
    gradient, rate = gradient * sizes, np.ones(len(start))
    inverse = np.tile(np.eye(start.shape[1]), (len(start), 1, 1))
    for _ in range(_MAX_EVALUATIONS):
        step = (inverse @ gradient[..., None])[..., 0]
        unsolved = (np.sum(step * gradient, axis=1) > _TOLERANCE) & (rate > _MIN_RATE)
        active, step, gradient, rate, inverse = (
            a[unsolved] for a in (active, step, gradient, rate, inverse)
        )
        if not len(active):
            break
        step *= (rate / np.maximum(np.abs(step).max(axis=1) / _MAX_STEP, 1))[:, None]
        new_point = point[active] + sizes[active] * step
        new_value, new_gradient = objective(new_point, active)
        new_gradient = new_gradient * sizes[active]
        better = new_value > value[active] + 1e-4 * np.sum(step * gradient, axis=1)
        change = gradient - new_gradient
        curved = better & (np.sum(step * change, axis=1) > 1e-12)
        inverse[curved] = _bfgs_update(inverse[curved], step[curved], change[curved])
        inverse[better & ~curved] *= 2  # The slope has not eased, so look farther.
        point[active[better]], value[active[better]] = new_point[better], new_value[better]
        gradient = np.where(better[:, None], new_gradient, gradient)
        rate = np.where(better, np.minimum(3 * rate, 1), 0.3 * rate)
    return point, value


def _bfgs_update(inverse: Floats, s: Floats, y: Floats) -> Floats:
    rho = 1 / np.sum(s * y, axis=1, keepdims=True)
    hy = (inverse @ y[..., None])[..., 0]
    half = rho * (0.5 * (1 + rho * np.sum(y * hy, axis=1, keepdims=True)) * s - hy)
    return inverse + np.stack([s, half], axis=2) @ np.stack([half, s], axis=1)
