"""The effects of covariates on every column, told apart from the hidden structure.

Least squares alone also takes out whatever structure a batch has more of, by design or by chance.
The same group then lies elsewhere in each batch. So the leading principal components are shifted
until samples differ as little as they can from the most similar ones, of whatever batch.
"""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import randomized_svd

from deepwarp.arrays import Floats, Mask

_COMPONENTS, _MOST_ROWS = 10, 1000
_SHARES = np.geomspace(0.5, 0.1, 30)  # of the samples, which count as similar in each round
_FEWEST = 10
_RIDGE = 1e-3  # of a sample, for effects that the data leave open


def effects_of(values: Floats, design: Floats) -> Floats:
    """By column of the centred `design`, and of the table. NaN marks a gap."""
    seen, full = ~np.isnan(values), np.column_stack([np.ones(len(design)), design])
    centred = np.where(seen, values - np.nanmean(values, axis=0), 0)
    centred[:, np.nanmax(values, axis=0) == np.nanmin(values, axis=0)] = 0
    effects = _least_squares(full, centred, seen)
    left = seen * (centred - full @ effects)
    scale = np.sqrt(np.sum(left**2, axis=0) / seen.sum(axis=0))
    u, s, vt = randomized_svd(left / np.where(scale > 0, scale, 1), _COMPONENTS, random_state=0)
    rows = np.random.default_rng(0).permutation(len(u))[:_MOST_ROWS]
    return effects[1:] + _shift((u * s)[rows], design[rows]) @ vt * scale


def _least_squares(design: Floats, values: Floats, seen: Mask) -> Floats:
    ridge, pull = _RIDGE * np.eye(design.shape[1]), design.T @ values
    effects: Floats = np.asarray(np.linalg.solve(design.T @ design + ridge, pull), np.float64)
    for column in np.flatnonzero(~seen.all(axis=0)):
        rows = design[seen[:, column]]
        effects[:, column] = np.linalg.solve(rows.T @ rows + ridge, pull[:, column])
    return effects


def _shift(scores: Floats, design: Floats) -> Floats:
    """Least squares on the differences between neighbours, in ever smaller neighbourhoods."""
    shift, n_rows = np.zeros((design.shape[1], scores.shape[1])), len(scores)
    for share in _SHARES:
        distances = cdist(moved := scores - design @ shift, moved, "sqeuclidean")
        count = min(max(int(share * n_rows), _FEWEST), n_rows - 1)
        near = 1.0 * (distances <= np.partition(distances, count)[:, count, None])
        contrasts = design.T @ (np.diag((near + near.T).sum(axis=1)) - near - near.T)
        ridge = count * np.eye(len(shift))  # one sample's worth of trust in plain least squares
        shift = np.linalg.solve(contrasts @ design + ridge, contrasts @ scores)
    return shift
