"""Detection of the columns that hold the ids of subjects, batches or other groups of rows."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import stats

from deepwarp.arrays import Floats, Ints
from deepwarp.data.columns.names import names_a_time, names_a_unit, says_id
from deepwarp.data.files.tables import Table

MAX_GROUP_COLUMNS = 3
# A column needs this many values if its name says id, if it names a unit, and if it does neither.
_MIN_IDS, _MIN_UNITS, _MIN_UNNAMED = 3, 5, 10
# A study measures its units about equally often, whereas a count such as of children is skewed.
# These bound the coefficient of variation of the groups' sizes, with a telling name and without.
_UNEVEN, _EVEN = 0.8, 0.35
_CODE = re.compile(r"[^\W\d]{1,10}[ _.#-]?\d+")  # such as M01 or pig_7
_MIN_F, _SIGNIFICANCE_LEVEL = 5.0, 1e-4
_MIN_VON_NEUMANN = 0.5  # This ratio is 1 for independent values, and near 0 along a smooth curve.
_MAX_COLUMNS, _MAX_DUMMIES = 64, 12


def find_groups(table: Table, names: Sequence[str], y: Floats) -> tuple[str, ...]:
    """Return the columns of ids among `names`, the one with the fewest groups first."""
    cells = table.cells[list(names)]
    cells = cells if table.row_mask is None else cells[table.row_mask]
    if len(names) > _MAX_COLUMNS:
        names = [name for name in names if says_id(name) or names_a_unit(name)]
    found = {name: n for name in names if (n := _count_groups(table, cells, name, y))}
    return tuple(sorted(found, key=found.__getitem__)[:MAX_GROUP_COLUMNS])


def _count_groups(table: Table, cells: pd.DataFrame, name: str, y: Floats) -> int:
    """Return the number of groups that this column names, or 0 if it holds no ids."""
    codes, labels = pd.factorize(cells[name], sort=False)
    if len(labels) < _MIN_IDS or codes.min() < 0 or names_a_time(name):
        return 0
    sizes = np.bincount(codes)
    if np.mean(sizes[codes] > 1) < 0.5 or types.is_datetime64_any_dtype(labels):
        return 0
    numbers = pd.to_numeric(pd.Series(np.asarray(labels, object)), errors="coerce").to_numpy(float)
    if np.any(numbers[~np.isnan(numbers)] % 1) or table.column(name, "text").isna().any():
        return 0
    unevenness = sizes.std() / sizes.mean()
    if says_id(name):
        is_id = True
    elif np.isnan(numbers).all():
        is_coded = unevenness < _UNEVEN and all(_CODE.fullmatch(str(a).strip()) for a in labels)
        is_id = len(labels) >= (_MIN_UNITS if names_a_unit(name) else _MIN_UNNAMED) and (
            names_a_unit(name) or is_coded
        )
    elif names_a_unit(name):
        is_id = len(labels) >= _MIN_UNITS and unevenness < _UNEVEN
    else:
        is_id = len(labels) >= _MIN_UNNAMED and unevenness < _EVEN
        order = np.argsort(np.argsort(numbers))[codes]
        is_id = is_id and _has_unordered_effects(order, cells.drop(columns=name), y)
    return len(labels) * is_id


def _has_unordered_effects(level: Ints, others: pd.DataFrame, y: Floats) -> bool:
    """Whether the levels differ in their targets, with no likeness between neighbouring levels."""
    if np.isnan(y).any():
        return False
    design, ranks = _design_matrix(others), stats.rankdata(y)
    errors = ranks - design @ np.linalg.lstsq(design, ranks)[0]
    sizes = np.bincount(level)
    means, df = np.bincount(level, errors) / sizes, len(y) - len(sizes) - design.shape[1]
    within = np.sum((errors - means[level]) ** 2)
    if df <= 0 or not within > 1e-9 * len(y):
        return False
    f = sizes @ means**2 / (len(sizes) - 1) / (within / df)
    differ = f > _MIN_F and stats.f.sf(f, len(sizes) - 1, df) < _SIGNIFICANCE_LEVEL
    return bool(differ and np.mean(np.diff(means) ** 2) / 2 > _MIN_VON_NEUMANN * means.var(ddof=1))


def _design_matrix(cells: pd.DataFrame) -> Floats:
    """Return a constant, dummies for each column of few values, and a parabola in other numbers."""
    parts = [np.ones((len(cells), 1))]
    for _, column in cells.items():
        if column.nunique() <= _MAX_DUMMIES:
            parts.append(pd.factorize(column)[0][:, None] == np.arange(1, column.nunique()))
        else:
            ranks = pd.to_numeric(column.astype(object), errors="coerce").rank(pct=True)
            parts.append(ranks.fillna(0.5).to_numpy()[:, None] ** [1, 2])
    return np.hstack(parts)
