"""Detection of inputs that leak the target."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.arrays import evenly_spaced
from deepwarp.exceptions import Remedy

_MAX_ROWS = 5000
_LEAK_CORRELATION = 0.99  # An input that is more correlated with the target than this is reported.


def leakage_warnings(x: pd.DataFrame, y: pd.Series) -> Iterator[str]:
    """Yield a warning for each input, or weighted sum of inputs, that determines the target."""
    known = np.flatnonzero(y.notna())
    if x.shape[1] < 2 or len(known) < 20 or y.nunique() < 2:
        return
    rows = known[evenly_spaced(len(known), _MAX_ROWS)]
    x, y = x.iloc[rows], y.iloc[rows]
    advice = f"If it is worked out from the target, or not known in advance, {Remedy.DROP}."
    leaks = [str(name) for name, column in x.items() if _association(column, y) > _LEAK_CORRELATION]
    for name in leaks[:5]:
        yield f"{name!r} all but gives the target away, so the scores may flatter. {advice}"
    if not types.is_numeric_dtype(y):
        return
    numbers = x.select_dtypes("number").assign(**{"\0": y}).dropna()
    if leaks or not 3 < numbers.shape[1] + 1 < len(numbers) / 2:
        return
    scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy()
    weights = np.linalg.lstsq(scaled[:, :-1], scaled[:, -1])[0]
    parts = list(numbers.columns[:-1][np.abs(weights) > 0.01])
    if parts and np.std(scaled[:, :-1] @ weights - scaled[:, -1]) < 1e-3:
        yield (
            f"The target is a weighted sum of {', '.join(map(repr, parts[:8]))}, which give it "
            f"away. If one of them is not known in advance, {Remedy.DROP}."
        )


def _association(column: pd.Series, y: pd.Series) -> float:
    """Return the target's correlation with the column, its ranks, or its levels' means."""
    column, y = column[column.notna()], y[column.notna()]
    if len(y) < 20 or column.nunique() < 2 or y.nunique() < 2:
        return 0.0
    if not types.is_numeric_dtype(y):  # For classes, this is Goodman and Kruskal's lambda.
        if column.nunique() > len(y) / 5:
            return 0.0
        wrong = len(y) - pd.crosstab(column, y).max(axis=1).sum()
        return float(1 - wrong / (len(y) - y.value_counts().max()))
    if isinstance(column.dtype, pd.CategoricalDtype):
        groups = y.groupby(column, observed=True)
        others = (groups.transform("sum") - y) / (groups.transform("size") - 1)
        return float(np.nan_to_num(others.fillna(y.mean()).corr(y)))
    if _is_designed(column, y):
        return 0.0
    linear = abs(column.corr(y)) if types.is_numeric_dtype(column) else 0.0
    return max(linear, abs(column.rank().corr(y.rank())))


def _is_designed(column: pd.Series, y: pd.Series) -> bool:
    """Return whether the column is a balanced design factor, and not a binning of the target.

    A factor's values each occur about as often, and the targets at different values overlap.
    """
    counts = column.value_counts()
    if counts.median() < 4 or counts.std() > 0.3 * counts.mean():
        return False
    ends = y.groupby(column).agg(["min", "max"]).sort_values("min").to_numpy()
    return bool(np.mean(ends[1:, 0] < ends[:-1, 1]) > 0.2)
