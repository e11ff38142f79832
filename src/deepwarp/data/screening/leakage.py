"""Inputs that give the target away."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.arrays import evenly_spaced
from deepwarp.exceptions import Remedy

_MAX_ROWS = 5000
_LEAK_CORRELATION = 0.99  # a correlation with the target


def leakage_warnings(x: pd.DataFrame, y: pd.Series) -> Iterator[str]:
    """A warning for each. Rows without a target do not count."""
    known = np.flatnonzero(y.notna())
    some = known[evenly_spaced(len(known), _MAX_ROWS)]
    if x.shape[1] > 1 and len(known) >= 20 and y.nunique() > 1:
        yield from _giveaways(x.iloc[some], y.iloc[some])


def _giveaways(x: pd.DataFrame, y: pd.Series) -> Iterator[str]:
    advice = f"If it is worked out from the target, or not known in advance, {Remedy.DROP}."
    giveaways = [
        str(name) for name, column in x.items() if _association(column, y) > _LEAK_CORRELATION
    ]
    for name in giveaways[:5]:
        yield f"{name!r} all but gives the target away, so the scores may flatter. {advice}"
    if not types.is_numeric_dtype(y):
        return
    numbers = x.select_dtypes("number").assign(**{"\0": y}).dropna()
    if giveaways or not 3 < numbers.shape[1] + 1 < len(numbers) / 2:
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
    """The correlation of the target with the column, with its ranks, or with its levels' means."""
    column, y = column[column.notna()], y[column.notna()]
    if len(y) < 20 or column.nunique() < 2 or y.nunique() < 2:
        return 0.0
    if not types.is_numeric_dtype(y):  # the share of the best constant guess's errors that go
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
    """Whether a few values were each run about as often. Bins of the target would not overlap."""
    counts = column.value_counts()
    if counts.median() < 4 or counts.std() > 0.3 * counts.mean():
        return False
    ends = y.groupby(column).agg(["min", "max"]).sort_values("min").to_numpy()
    return bool(np.mean(ends[1:, 0] < ends[:-1, 1]) > 0.2)
