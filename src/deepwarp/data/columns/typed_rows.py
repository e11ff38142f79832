"""The fast path of `Encoding.read`, for rows whose cells need no parsing."""

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Frame
from deepwarp.data.columns.encoding import EncodedRows, Encoding
from deepwarp.data.columns.kinds import Boolean, Categorical, Column, Ignored, Numeric

_MAX_MIXED_ROWS = 64  # From this many rows on, pandas parses words faster than a loop does.


def read_typed(encoding: Encoding, rows: Frame, *, by_name: bool) -> EncodedRows | None:
    """Return None unless the rows have just the model's columns, with numbers or known levels."""
    if type(rows) is pd.DataFrame and by_name and tuple(rows.columns.tolist()) == encoding.names:
        if len(rows) > _MAX_MIXED_ROWS and not encoding.is_plain:
            return None
        cells = rows.to_numpy()
    elif type(rows) is np.ndarray and not by_name and encoding.is_plain:
        cells = rows
    else:
        return None
    if not cells.size or cells.shape[1:] != (len(encoding.names),):
        return None
    if cells.dtype.kind in "fiu" and encoding.is_plain:
        values: Floats = np.array(cells, np.float64, order="C")
    elif cells.dtype == object and len(cells) <= _MAX_MIXED_ROWS:
        numbers = [list(map(_number, encoding.columns, row)) for row in cells.tolist()]
        values = np.array(numbers)
    else:
        return None
    return None if np.isinf(values).any() else EncodedRows.of(values)


def _number(column: Column, cell: object) -> float:
    """Return infinity for a cell that has to be parsed."""
    if type(column) is Numeric and isinstance(cell, int | float) and not isinstance(cell, bool):
        return float(cell) if abs(cell) < 1e300 or cell != cell else np.inf
    if type(column) is Boolean and isinstance(cell, bool):
        return float(cell)
    if type(column) is Categorical and isinstance(cell, str) and cell in column.levels:
        return float(column.levels.index(cell))
    return 0.0 if isinstance(column, Ignored) else np.inf
