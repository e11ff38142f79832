"""Whatever holds the user's rows, as a table with names or as an array of numbers."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Frame
from deepwarp.data.cells.typed import without_arrow
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.layout import unique
from deepwarp.data.files.tables import Table

Marks = tuple[str, ...]  # what stands for a gap


def sentinels(given: object) -> Marks:
    """The argument `missing_values`."""
    if given is None:
        return ()
    marks = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(mark, str | int | float | np.number) for mark in marks):
        raise ValueError(
            f"missing_values must list numbers or text, such as [-999]; got {given!r}."
        )
    return tuple(map(str, marks))


def without_sentinels(values: Floats, marks: Marks) -> Floats:
    numbers = pd.to_numeric(list(marks), errors="coerce")
    return np.where(np.isin(values, numbers), np.nan, values) if marks else values


def as_pandas(rows: Frame) -> Frame:
    """A frame or column of Polars or Arrow as a plain one of pandas. All else stays as it is."""
    rows = rows.to_pandas() if hasattr(rows, "to_pandas") else rows
    return without_arrow(rows) if isinstance(rows, pd.DataFrame | pd.Series) else rows


def has_names(rows: object) -> bool:
    return isinstance(rows, pd.DataFrame) and all(isinstance(c, str) for c in rows.columns)


def table_of(frame: pd.DataFrame, source: str, marks: Marks) -> Table:
    names = list(frame.columns) if has_names(frame) else [f"x{j}" for j in range(frame.shape[1])]
    if len(set(names)) < len(names):
        unique(source, names)
    cells = frame.set_axis(names, axis=1)
    return Table(source, cells, ReadOptions(marks)).with_rows(cells)
