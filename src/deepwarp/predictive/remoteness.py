"""Which rows lie far from all training rows, though each input may be within its range."""

import numpy as np

from deepwarp.arrays import Floats, Mask
from deepwarp.core.correlations import squared_distances
from deepwarp.runtime.backend import on_numpy

# A row is far at this multiple of the distance within which nine in ten of a sample's rows have two
# others. So it takes a real hole, and not the chance gaps of a random design.
_DISTANCE_FACTOR, _QUANTILE, _NEIGHBOUR = 2.0, 0.9, 2
_CELLS = 2**22  # distances at a time


@on_numpy()
def are_out_of_distribution(x: Floats, sample: Floats, others: Floats) -> Mask:
    """`sample` holds random training rows, and `others` any more. All have unit variance.

    The distance is Mahalanobis's, so a row that breaks a correlation of the inputs is far too.
    """
    sample = np.unique(sample, axis=0)
    n_rows, n_inputs = sample.shape
    if n_rows <= _NEIGHBOUR + 1 or not n_inputs:
        return np.zeros(len(x), bool)
    _, sizes, axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)
    ridge = n_inputs / n_rows  # Few rows understate the variance in the weakest directions.
    shrinking = 1 - np.sqrt(ridge / (ridge + sizes**2 / n_rows))

    def whitened(rows: Floats) -> Floats:
        return rows - (rows @ axes.T * shrinking) @ axes

    x, sample = whitened(x), whitened(sample)
    spacing = np.sqrt(np.sort(squared_distances(sample, sample), axis=1)[:, _NEIGHBOUR].clip(0))
    limit = _DISTANCE_FACTOR * np.quantile(spacing, _QUANTILE)
    remote = _nearest(x, sample) > limit
    if remote.any():
        remote[remote] = _nearest(x[remote], whitened(others)) > limit
    return remote


def _nearest(x: Floats, rows: Floats) -> Floats:
    pieces = np.array_split(x, len(x) * len(rows) // _CELLS + 1)
    least = (squared_distances(piece, rows).min(axis=1, initial=np.inf) for piece in pieces)
    return np.sqrt(np.concatenate([*least]).clip(0))
