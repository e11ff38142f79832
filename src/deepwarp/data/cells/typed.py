"""Cells that already have a type. Their values never depend on how other cells are written."""

import datetime
import numbers
from decimal import Decimal
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from deepwarp.data.cells.numerals import format_number
from deepwarp.exceptions import Remedy

Cells = TypeVar("Cells", pd.DataFrame, pd.Series)

UNCALCULATED = "#UNCALCULATED"  # stands for a workbook's formula that has no stored value
_NUMERIC_KINDS = ("decimal", "floating", "integer", "mixed-integer-float")


class SheetNumber(str):
    """A workbook's number as text with a decimal point, so that headers and units can be found."""


class CompoundCellError(TypeError, ValueError):
    """A cell holds a list or the like.

    scikit-learn expects a TypeError for this, while all other bad input raises a ValueError.
    """


def to_numpy_backend(cells: Cells) -> Cells:
    """Convert Arrow-backed columns to the types that a Parquet file would give them."""
    if isinstance(cells, pd.Series):
        if not isinstance(cells.dtype, pd.ArrowDtype):
            return cells
        plain = pa.chunked_array(pa.array(cells)).to_pandas()
        return plain.set_axis(cells.index).rename(cells.name)
    if not any(isinstance(dtype, pd.ArrowDtype) for dtype in cells.dtypes):
        return cells
    columns = {j: to_numpy_backend(column).array for j, (_, column) in enumerate(cells.items())}
    return pd.DataFrame(columns, cells.index).set_axis(cells.columns, axis=1)


def is_text(cell: object) -> bool:
    return isinstance(cell, str) and not isinstance(cell, SheetNumber)


def as_numbers(cells: pd.Series) -> pd.Series | None:
    """Convert a column of only numbers, or of durations in seconds. Otherwise return None."""
    if types.is_timedelta64_dtype(cells):
        return cells.dt.total_seconds()
    real = types.is_numeric_dtype(cells) and not types.is_complex_dtype(cells)
    if not real and not (cells.dtype == object and types.infer_dtype(cells) in _NUMERIC_KINDS):
        return None
    return pd.Series(cells.to_numpy(np.float64, na_value=np.nan), cells.index, name=cells.name)


def as_dates(cells: pd.Series) -> pd.Series | None:
    """Convert a column of only dates. Otherwise return None."""
    if types.is_datetime64_any_dtype(cells):
        return cells
    if cells.dtype != object or types.infer_dtype(cells) not in ("date", "datetime"):
        return None
    utc = [np.datetime64("NaT") if pd.isna(cell) else _cell_utc(cell) for cell in cells]
    return pd.Series(np.array(utc, "datetime64[us]"), cells.index, name=cells.name)


def numbers_among(cells: pd.Series) -> pd.Series:
    """Return the cells of a mixed column that are numbers already, indexed by position."""
    if isinstance(cells.dtype, pd.StringDtype):
        return pd.Series(dtype=np.float64)
    return pd.Series(
        [_cell_number(cell) for cell in cells.astype(object)], dtype=np.float64
    ).dropna()


def as_text(cells: pd.Series) -> pd.Series:
    """Convert each cell to text, and a missing one to empty text."""
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.fillna("").astype("str").str.strip()
    cells = cells.astype(object)
    if types.infer_dtype(cells, skipna=True) != "string":
        cells = cells.map(lambda cell: _cell_text(cell, cells.name), na_action="ignore").astype(
            object
        )
    return cells.where(cells.notna(), "").astype("str").str.strip()


def _cell_utc(cell: datetime.date) -> np.datetime64:
    if isinstance(cell, datetime.datetime) and cell.tzinfo is not None:
        cell = cell.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(cell, "us")


def _cell_number(cell: object) -> float:
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, SheetNumber):
        return float(cell.removesuffix("%"))
    is_number = isinstance(cell, numbers.Real | Decimal) and not isinstance(cell, bool)
    return float(cell) if is_number else np.nan  # type: ignore[arg-type]


def _cell_text(cell: object, column: object) -> str:
    if isinstance(cell, dict | list | set | np.ndarray | complex):
        kind = "list" if isinstance(cell, np.ndarray) else type(cell).__name__
        raise CompoundCellError(
            f"Column {column!r} holds a {kind} in a cell, where the argument must be a string or a "
            f"real number, a date or a gap. To go on, {Remedy.DROP}."
        )
    if isinstance(cell, float | np.floating | datetime.timedelta):
        return format_number(_cell_number(cell))
    return str(cell)
