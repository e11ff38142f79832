"""Detection of the columns that give each row's time and its place."""

from collections.abc import Mapping, Sequence

import pandas as pd

from deepwarp.data.columns.kinds import Column, Datetime, Numeric
from deepwarp.data.columns.names import named_coordinates, names_a_birth, names_a_calendar_time

_MIN_VALUES = 8  # Fewer times or places are the levels of a design.


def find_time(
    columns: Mapping[str, Column], cells: pd.DataFrame, keys: Sequence[str]
) -> str | None:
    """Return the only date, or a year that has one row for each series.

    A series is named by the columns `keys`. Of several dates, the rows are sorted by the time.
    """
    varied = [name for name in columns if cells[name].nunique() >= _MIN_VALUES]
    dates = [n for n in varied if isinstance(columns[n], Datetime) and not names_a_birth(n)]
    if len(dates) > 1:
        return next((name for name in dates if cells[name].dropna().is_monotonic_increasing), None)
    years = (n for n in varied if type(columns[n]) is Numeric and names_a_calendar_time(n))
    return next(iter([*dates, *(n for n in years if not cells.duplicated([n, *keys]).any())]), None)


def find_coordinates(columns: Mapping[str, Column], cells: pd.DataFrame) -> tuple[str, ...]:
    """Return two columns of numbers whose names say that they give a place, east first."""
    pair = named_coordinates([name for name in columns if type(columns[name]) is Numeric])
    if pair and pair[0].lower().removesuffix("x") + "z" in map(str.lower, columns):
        return ()  # With x and y, it gives a size, a force or a point in a volume.
    is_survey = pair and len(cells[list(pair)].drop_duplicates()) >= _MIN_VALUES
    return pair if is_survey and cells[list(pair)].nunique().min() > 2 else ()
