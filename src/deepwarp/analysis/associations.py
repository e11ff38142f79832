"""Which latent dimension goes with which of the samples' labels."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import f as fisher

from deepwarp.arrays import Floats
from deepwarp.data.samples.adjustment import Covariate
from deepwarp.predictive.latent.layers import LatentLayer, unplaced

NOTABLE = 0.25
_LEVEL = 0.01


def associations(layer: LatentLayer, labels: Mapping[str, ArrayLike]) -> pd.DataFrame:
    """Active dimensions by labels: the share of a dimension's variance that the label tells.

    It is the adjusted R^2, and 0 unless it is significant at 1%.
    """
    table, placed = pd.DataFrame(0.0, range(layer.n_active), list(labels)), ~unplaced(layer)
    for name, given in labels.items():
        values = pd.Series(np.asarray(given))
        for dim in table.index:
            rows = placed[:, dim] & values.notna().to_numpy()
            table.loc[dim, name] = _told(layer.mean[rows, dim], values[rows].infer_objects())
    return table


def _told(x: Floats, label: pd.Series) -> float:
    if label.nunique() < 2:
        return 0.0
    if label.dtype.kind == "f":
        design = Covariate.of(label).columns(label)
        weights, _, count, _ = np.linalg.lstsq(design, x - x.mean(), rcond=1e-9)
        fitted = x.mean() + design @ weights
    else:  # there may be as many levels as rows
        fitted = pd.Series(x).groupby(label.to_numpy()).transform("mean").to_numpy()
        count = label.nunique() - 1
    if (spare := len(x) - 1 - count) < 1 or not x.var():
        return 0.0
    left = max(np.mean((x - fitted) ** 2) / x.var(), 1e-12)
    chance = fisher.sf((1 - left) / count / (left / spare), count, spare)
    return float(1 - left * (len(x) - 1) / spare) if chance < _LEVEL else 0.0
