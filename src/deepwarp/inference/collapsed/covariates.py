"""The effects of covariates on every column, separated from the latent structure.

Least squares alone also removes whatever structure a batch has more of, by design or by chance, so
that one group lies in a different place in each batch. The leading principal components are
therefore shifted until samples differ least from their nearest neighbours, of whatever batch.
"""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import randomized_svd

from deepwarp.arrays import Floats, Mask

_COMPONENTS, _MAX_ROWS = 10, 1000
_NEIGHBOUR_SHARES = np.geomspace(0.5, 0.1, 30)  # the share of samples that are neighbours, by round
_MIN_NEIGHBOURS = 10
_RIDGE = 1e-3  # This penalty, in samples, settles effects that the data do not identify.


def covariate_effects(values: Floats, design: Floats) -> Floats:
    """The coefficients, of shape (columns of the centred `design`, columns of `values`)."""
    seen, full = ~np.isnan(values), np.column_stack([np.ones(len(design)), design])
    centred = np.where(seen, values - np.nanmean(values, axis=0), 0)
    centred[:, np.nanmax(values, axis=0) == np.nanmin(values, axis=0)] = 0
    effects = _least_squares(full, centred, seen)
    residuals = seen * (centred - full @ effects)
    scale = np.sqrt(np.sum(residuals**2, axis=0) / seen.sum(axis=0))
    u, s, vt = randomized_svd(
        residuals / np.where(scale > 0, scale, 1), _COMPONENTS, random_state=0
    )
    rows = np.random.default_rng(0).permutation(len(u))[:_MAX_ROWS]
    return effects[1:] + _shift((u * s)[rows], design[rows]) @ vt * scale


def _least_squares(design: Floats, values: Floats, seen: Mask) -> Floats:
    ridge, xty = _RIDGE * np.eye(design.shape[1]), design.T @ values
    effects: Floats = np.asarray(np.linalg.solve(design.T @ design + ridge, xty), np.float64)
    for column in np.flatnonzero(~seen.all(axis=0)):
        rows = design[seen[:, column]]
        effects[:, column] = np.linalg.solve(rows.T @ rows + ridge, xty[:, column])
    return effects


def _shift(scores: Floats, design: Floats) -> Floats:
    """Least squares on the differences between neighbours, in ever smaller neighbourhoods."""
    shift, n_rows = np.zeros((design.shape[1], scores.shape[1])), len(scores)
    for share in _NEIGHBOUR_SHARES:
        distances = cdist(corrected := scores - design @ shift, corrected, "sqeuclidean")
        count = min(max(int(share * n_rows), _MIN_NEIGHBOURS), n_rows - 1)
        near = 1.0 * (distances <= np.partition(distances, count)[:, count, None])
        contrasts = design.T @ (np.diag((near + near.T).sum(axis=1)) - near - near.T)
        # Shrink toward plain least squares, by one sample's worth.
        ridge = count * np.eye(len(shift))
        shift = np.linalg.solve(contrasts @ design + ridge, contrasts @ scores)
    return shift
