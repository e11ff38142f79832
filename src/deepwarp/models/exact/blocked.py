"""Closed forms for rows that are predicted from earlier rows, or across a hole around them."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from deepwarp.arrays import Floats, Ints
from deepwarp.models.exact.covariance import Covariance
from deepwarp.models.exact.solver import cholesky_of
from deepwarp.models.neighbours.blocks import kd_partition

# A forecast has at least this share of the times behind it, and reaches at most this share ahead.
_MIN_HISTORY, _MAX_LEAD = 1 / 3, 1 / 4
_N_LEADS = 4  # Each row is forecast from this many origins.
_HOLE_ROWS, _MIN_HOLES = (6, 24, 96), 4
_MIN_VARIANCE = 1e-12


class Blocked(NamedTuple):
    """The mean and variance of f at these rows, of which any may occur several times."""

    rows: Ints
    mean: Floats
    variance: Floats


def forecasts(
    covariance: Covariance, x: Floats, y: Floats, noise: Floats, times: Floats
) -> Blocked:
    """Predict each late row from rolling origins.

    With the rows in order of time, y = L z for the Cholesky factor L and independent innovations z.
    A forecast knows the innovations up to its origin, and the later ones make up its variance.
    """
    order = np.argsort(times, kind="stable")
    _, first, step = np.unique(times[order], return_index=True, return_inverse=True)
    root = np.tril(_cholesky(covariance, x[order], noise[order]))
    innovations = solve_triangular(root, y[order], lower=True, check_finite=False)
    # The golden ratio spreads the leads evenly, and never in step with a season.
    offsets = np.arange(len(y))[:, None] * (np.sqrt(5) - 1) / 2 % 1
    shares = (np.arange(_N_LEADS) + offsets) / _N_LEADS
    origins = step[:, None] - (shares * _MAX_LEAD * len(first)).astype(int)
    rows, lead = np.nonzero(origins >= max(_MIN_HISTORY * len(first), 1))
    n_known = first[origins[rows, lead]]
    mean = np.cumsum(root * innovations, axis=1)[rows, n_known - 1]
    variance = np.cumsum(root[:, ::-1] ** 2, axis=1)[rows, -1 - n_known] - noise[order[rows]]
    return Blocked(order[rows], mean, np.maximum(variance, _MIN_VARIANCE))


def holes(covariance: Covariance, x: Floats, y: Floats, noise: Floats, places: Floats) -> Blocked:
    """Predict each row without its cell of the map, for cells of several sizes."""
    precision = cho_solve(
        (_cholesky(covariance, x, noise), True), np.eye(len(y)), check_finite=False
    )
    alpha, parts = precision @ y, []
    distinct, site = np.unique(places, axis=0, return_inverse=True)  # A site's rows stay together.
    for count in {max(len(distinct) // size, _MIN_HOLES) for size in _HOLE_ROWS}:
        for cell in kd_partition(distinct, count):
            rows = np.flatnonzero(np.isin(site, cell))
            joint = np.linalg.inv(precision[np.ix_(rows, rows)])
            variance = np.maximum(np.diag(joint) - noise[rows], _MIN_VARIANCE)
            parts.append((rows, y[rows] - joint @ alpha[rows], variance))
    return Blocked(*map(np.concatenate, zip(*parts, strict=True)))


def _cholesky(covariance: Covariance, x: Floats, noise: Floats) -> Floats:
    return cholesky_of(covariance.upper_triangle(x), covariance.features(x), noise)
