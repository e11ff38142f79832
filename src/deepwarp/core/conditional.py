"""The GP conditional on noisy observations."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from deepwarp.arrays import Floats, Tensor

MIN_VARIANCE = 1e-12
_BLOCK, _MIN_PIVOT = 128, 1e-3


def whitened(root: Tensor, values: Tensor) -> Tensor:
    """Return L^-1 values, on NumPy or under JAX."""
    if isinstance(root, np.ndarray) and isinstance(values, np.ndarray):
        return scipy.linalg.solve_triangular(root, values, lower=True, check_finite=False)
    from jax.scipy.linalg import solve_triangular

    return solve_triangular(root, values, lower=True)


def whitening(root: Floats) -> Callable[[Floats], Floats]:
    """Return the map from rows v to the rows L^-1 v, by block forward substitution.

    Matrix products are twice as fast as LAPACK's triangular solve, and let other threads run.
    """
    diagonal = np.diag(root)
    if diagonal.min() < _MIN_PIVOT * diagonal.max():  # An inverse would lose a noise-free variance.
        return lambda values: whitened(root, values.T).T
    steps = []
    for start in range(0, len(root), _BLOCK):
        rows = slice(start, start + _BLOCK)
        inverse = scipy.linalg.lapack.dtrtri(root[rows, rows], lower=True)[0]
        steps.append((rows, np.ascontiguousarray(root[rows, :start].T), np.tril(inverse).T.copy()))

    def apply(values: Floats) -> Floats:
        solved = np.empty(values.shape)
        for rows, earlier, inverse in steps:
            solved[:, rows] = (values[:, rows] - solved[:, : rows.start] @ earlier) @ inverse
        return solved

    return apply


def conditional(root: Tensor, y: Tensor, cross: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and variance of f at new rows, given observations y of covariance L L^T.

    `cross` is their covariance with f, as (observations, rows), and `prior` is the variance of f.
    """
    xp = cross.__array_namespace__()
    a = whitened(root, xp.column_stack([cross, y]))
    return a[:, -1] @ a[:, :-1], xp.maximum(prior - xp.sum(a[:, :-1] ** 2, axis=0), MIN_VARIANCE)


def leave_one_out(
    precision: Floats, alpha: Floats, y: Floats, noise: Floats, share: Floats
) -> tuple[Floats, Floats]:
    """Return the leave-one-out mean and variance of f (Rasmussen and Williams 2006, eq. 5.12).

    With Ky = K + diag(noise), `precision` is diag(Ky^-1) and `alpha` is Ky^-1 y. Only the fraction
    `share` of a row's noise precision is removed, so 1 gives the usual formulas.
    """
    variance, noise = np.maximum(1 / precision - noise, MIN_VARIANCE), noise + 1e-300
    # The mean is a weighted average of y and the full leave-one-out mean, which has this weight.
    others = noise / (noise + (1 - share) * variance)
    return y - others * alpha / precision, others * variance
