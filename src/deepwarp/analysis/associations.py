"""Which latent dimension goes with which of the samples' labels."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import f as f_distribution

from deepwarp.arrays import Floats
from deepwarp.data.samples.adjustment import Covariate
from deepwarp.predictive.latent.layers import LatentLayer, unplaced

NOTABLE = 0.25
_SIGNIFICANCE = 0.01


def associations(layer: LatentLayer, labels: Mapping[str, ArrayLike]) -> pd.DataFrame:
    """The adjusted R^2 of each active dimension on each label, or 0 unless significant at 1%."""
    table, placed = pd.DataFrame(0.0, range(layer.n_active), list(labels)), ~unplaced(layer)
    for name, given in labels.items():
        values = pd.Series(np.asarray(given))
        for dim in table.index:
            rows = placed[:, dim] & values.notna().to_numpy()
            table.loc[dim, name] = _adjusted_r2(layer.mean[rows, dim], values[rows].infer_objects())
    return table


def _adjusted_r2(x: Floats, label: pd.Series) -> float:
    if label.nunique() < 2:
        return 0.0
    if label.dtype.kind == "f":
        design = Covariate.of(label).columns(label)
        weights, _, count, _ = np.linalg.lstsq(design, x - x.mean(), rcond=1e-9)
        fitted = x.mean() + design @ weights
    else:  # Group means need no design matrix, and there may be as many levels as rows.
        fitted = pd.Series(x).groupby(label.to_numpy()).transform("mean").to_numpy()
        count = label.nunique() - 1
    if (dof := len(x) - 1 - count) < 1 or not x.var():
        return 0.0
    unexplained = max(np.mean((x - fitted) ** 2) / x.var(), 1e-12)
    p_value = f_distribution.sf((1 - unexplained) / count / (unexplained / dof), count, dof)
    return float(1 - unexplained * (len(x) - 1) / dof) if p_value < _SIGNIFICANCE else 0.0
