"""Whatever holds the user's rows, as a table with names or as an array of numbers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from deepwarp.arrays import Floats
from deepwarp.data.checks import NUMBERS, refuse_values
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.files.layout import unique
from deepwarp.data.files.tables import Table
from deepwarp.data.files.typed import without_arrow


def sentinels(given: Any) -> tuple[Any, ...]:
    """The argument `missing_values`."""
    listed = isinstance(given, Iterable) and not isinstance(given, str)
    marks = () if given is None else tuple(given) if listed else (given,)
    if not all(isinstance(mark, str | int | float | np.number) for mark in marks):
        raise ValueError(
            f"missing_values must list numbers or text, such as [-999]; got {given!r}."
        )
    return marks


def without_sentinels(values: Floats, marks: tuple[Any, ...]) -> Floats:
    numbers = pd.to_numeric(list(map(str, marks)), errors="coerce")
    return np.where(np.isin(values, numbers), np.nan, values) if marks else values


def as_pandas(rows: Any) -> Any:
    """A frame or column of Polars or Arrow as a plain one of pandas. All else stays as it is."""
    rows = rows.to_pandas() if hasattr(rows, "to_pandas") else rows
    return without_arrow(rows) if isinstance(rows, pd.DataFrame | pd.Series) else rows


def has_names(rows: Any) -> bool:
    return isinstance(rows, pd.DataFrame) and all(isinstance(c, str) for c in rows.columns)


def table_of(frame: pd.DataFrame, source: str, marks: tuple[Any, ...]) -> Table:
    names = list(frame.columns) if has_names(frame) else [f"x{j}" for j in range(frame.shape[1])]
    if len(set(names)) < len(names):
        unique(source, names)
    return Table(source, frame.set_axis(names, axis=1), marks).with_likely_marks()


def taken(estimator: Any, rows: Any, known: Encoding | None = None) -> Table | Floats:
    """Rows to fit to or, with the encoding `known`, to predict for."""
    marks = sentinels(estimator.missing_values)
    if isinstance(rows, Table):
        if known is None:
            validate_data(estimator, rows.cells, skip_check_array=True)
        return rows._replace(missing=rows.missing + marks)
    rows = as_pandas(rows)
    if isinstance(rows, list | tuple | np.ndarray) and np.asarray(rows).dtype.kind in "OU":
        rows = pd.DataFrame(np.asarray(rows, object)) if np.ndim(rows) == 2 else rows
    by_name = has_names(rows) and (
        known is None
        or hasattr(estimator, "feature_names_in_")
        or {known.names[j] for j in known.used} <= {*rows.columns}  # as `suggest` names them
    )
    if isinstance(rows, pd.DataFrame) and not rows.empty:
        if known is None or not by_name:
            validate_data(estimator, rows, reset=known is None, skip_check_array=True)
        if known is not None and not by_name:
            rows = rows.set_axis(known.names, axis=1)
        return table_of(rows, "X", marks)
    values = validate_data(estimator, rows, reset=known is None, **NUMBERS)
    refuse_values(values, "X", None, gaps=True)
    if known is None or known.is_plain:
        return without_sentinels(values, marks)
    return table_of(pd.DataFrame(values, columns=known.names), "X", marks)
