"""Whether a wide view has crowded out a narrow one, and the weights that then even them out.

The bound takes cells for independent, given the latents. A view with more signals than there are
dimensions is far from that, and gains more from one for its leftovers than a narrow view loses.
"""

from collections.abc import Sequence

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.models.collapsed.bound import Hierarchy
from deepwarp.models.collapsed.scores import centred_cells

_MOST_ROWS = 1000
_LEADING = 2  # principal components of each view, which a fit should explain
_LEAST = 5  # columns for each dimension, which a view counts for in any case
_HEAVY = 0.5  # a weight above this would change little


def fairer_weights(model: Hierarchy, views: Sequence[Floats]) -> Floats | None:
    """For each view's cells, unless every view has had its due or none counts for too much."""
    if len(views) == 1:
        return None
    n_dims = model.latents[0].mean.shape[1]
    tables = [centred_cells(view[~np.isnan(view).all(axis=1)][:_MOST_ROWS]) for view in views]
    spectra = [np.linalg.svdvals(table) ** 2 for table in tables]
    shares = np.array([_independent(s, t, n_dims) for s, t in zip(spectra, tables, strict=True)])
    weights = shares / shares.max()
    for mapping, spectrum, table, weight in zip(
        model.mappings[0], spectra, tables, weights, strict=True
    ):
        explained = 1 - np.mean(mapping.noise_variance)
        if weights.min() < _HEAVY * weight and explained < _plain_share(spectrum, *table.shape):
            return weights
    return None


def _plain_share(spectrum: Floats, n_rows: int, n_columns: int) -> float:
    """Of the variance, what the leading components hold beyond the most that noise would."""
    edge = (n_rows**-0.5 + n_columns**-0.5) ** 2
    excess = np.maximum(spectrum[:_LEADING] / max(spectrum.sum(), 1e-300) - edge, 0).sum()
    return float(excess) or -np.inf


def _independent(spectrum: Floats, table: Floats, n_dims: int) -> float:
    """The share of the columns that are so, by the eigenvalues that `n_dims` components leave.

    From n rows of d independent columns, their variance is n / d times their squared mean.
    """
    n_rows, n_columns, left = len(table) - 1 - n_dims, table.shape[1] - n_dims, spectrum[n_dims:]
    if min(n_rows, n_columns) < 2:
        return 1.0
    spread = float(n_rows * (left @ left) / max(left.sum() ** 2, 1e-300) - 1)
    return min(max(n_rows / max(spread, 1e-9), _LEAST * n_dims) / n_columns, 1.0)
