"""Weights that keep a wide view from crowding a narrow one out of the latent space.

The bound treats cells as independent given the latents. A view with more signals than there are
dimensions is far from that, and gains more from a dimension than a narrow view loses.
"""

from collections.abc import Sequence

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.models.collapsed.bound import Hierarchy
from deepwarp.models.collapsed.initialise import centre_columns

_MAX_ROWS = 1000
_LEADING_COMPONENTS = 2  # A fit should explain this many principal components of each view.
_MIN_COLUMNS_PER_DIM = 5  # A view always counts for this many columns per dimension.
_MAX_USEFUL_WEIGHT = 0.5  # A larger weight would change little.


def view_weights(model: Hierarchy, views: Sequence[Floats]) -> Floats | None:
    """A weight for each view's cells, or None unless a wide view has left another unexplained."""
    if len(views) == 1:
        return None
    n_dims = model.latents[0].mean.shape[1]
    tables = [centre_columns(view[~np.isnan(view).all(axis=1)][:_MAX_ROWS]) for view in views]
    spectra = [np.linalg.svdvals(table) ** 2 for table in tables]
    shares = np.array(
        [_independent_share(s, t, n_dims) for s, t in zip(spectra, tables, strict=True)]
    )
    weights = shares / shares.max()
    for mapping, spectrum, table, weight in zip(
        model.mappings[0], spectra, tables, weights, strict=True
    ):
        explained = 1 - np.mean(mapping.noise_variance)
        if weights.min() < _MAX_USEFUL_WEIGHT * weight and explained < _signal_share(
            spectrum, *table.shape
        ):
            return weights
    return None


def _signal_share(spectrum: Floats, n_rows: int, n_columns: int) -> float:
    """The share of variance in the leading components, above the Marchenko-Pastur edge."""
    edge = (n_rows**-0.5 + n_columns**-0.5) ** 2
    excess = np.maximum(
        spectrum[:_LEADING_COMPONENTS] / max(spectrum.sum(), 1e-300) - edge, 0
    ).sum()
    return float(excess) or -np.inf


def _independent_share(spectrum: Floats, table: Floats, n_dims: int) -> float:
    """The effective share of independent columns, from the eigenvalues after the first `n_dims`.

    For n rows of d independent columns, their variance is n / d times their squared mean.
    """
    n_rows, n_columns, tail = len(table) - 1 - n_dims, table.shape[1] - n_dims, spectrum[n_dims:]
    if min(n_rows, n_columns) < 2:
        return 1.0
    dispersion = float(n_rows * (tail @ tail) / max(tail.sum() ** 2, 1e-300) - 1)
    return min(max(n_rows / max(dispersion, 1e-9), _MIN_COLUMNS_PER_DIM * n_dims) / n_columns, 1.0)
