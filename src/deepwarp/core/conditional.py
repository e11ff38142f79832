"""The GP conditional on noisy readings."""

import numpy as np
import scipy.linalg

from deepwarp.arrays import Floats, Tensor

_LEAST_VARIANCE = 1e-12


def whitened(root: Tensor, values: Tensor) -> Tensor:
    """L^-1 values, in NumPy or in JAX."""
    if isinstance(root, np.ndarray) and isinstance(values, np.ndarray):
        return scipy.linalg.solve_triangular(root, values, lower=True, check_finite=False)
    from jax.scipy.linalg import solve_triangular

    return solve_triangular(root, values, lower=True)


def conditioned(root: Tensor, y: Tensor, cross: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of f at new rows, given readings `y` of covariance L L^T.

    `cross` is their (readings, rows) covariance with f, and `prior` its variance.
    """
    xp = cross.__array_namespace__()
    a = whitened(root, xp.column_stack([cross, y]))
    return a[:, -1] @ a[:, :-1], xp.maximum(prior - xp.sum(a[:, :-1] ** 2, axis=0), _LEAST_VARIANCE)


def left_out(root: Floats, y: Floats, noise: Floats, share: Floats) -> tuple[Floats, Floats]:
    """The same at each reading, without this `share` of that reading."""
    inverse = whitened(root, np.eye(len(y)))
    return cavities(np.sum(inverse**2, axis=0), inverse @ y @ inverse, y, noise, share)


def cavities(
    precision: Floats, alpha: Floats, y: Floats, noise: Floats, share: Floats
) -> tuple[Floats, Floats]:
    """`left_out` from the diagonal of K^-1 and from K^-1 y (Rasmussen and Williams 2006, 5.12)."""
    variance, noise = np.maximum(1 / precision - noise, _LEAST_VARIANCE), noise + 1e-300
    trust = noise / (noise + (1 - share) * variance)  # in the others, against the rest of its own
    return y - trust * alpha / precision, trust * variance
