"""What `bounds` says of one input: how its column is read, and the values that it may take."""

import numbers
from collections.abc import Iterable, Set
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.space.axes import Axis, Choice, Range
from deepwarp.arrays import Floats
from deepwarp.data.cells.parser import NA_VALUES
from deepwarp.data.columns.kinds import Boolean, Categorical, Datetime, Numeric
from deepwarp.data.files.layout import is_value
from deepwarp.data.files.tables import Table
from deepwarp.data.validation import as_table

Input = Numeric | Boolean | Datetime | Categorical

_MOST_DESCRIPTORS = 6  # of one category; any more give way to so many principal components
_WEEK = 7


class Described(NamedTuple):
    """Levels, and a table with a row of numbers for each."""

    table: Table
    levels: object = None  # otherwise, all that it has

    def names(self, name: str) -> pd.Series:
        """From the column that is called as the input is, or else the first."""
        own = name if name in self.table.columns else self.table.columns[0]
        return self.table.column(own, "text", NA_VALUES)

    def numbers(self, name: str, column: Categorical) -> Floats:
        """(levels, descriptors), standardised."""
        names, table = self.names(name), self.table
        level = column.read(Table("", names.to_frame(name)), name)[0]
        counts = np.bincount(level[~np.isnan(level)].astype(int), minlength=len(column.levels))
        if (counts != 1).any():
            k = np.argmax(counts != 1)
            raise ValueError(
                f"{table.source} has {counts[k]} rows for the level {column.levels[k]!r} of "
                f"{name!r}. Give it one."
            )
        kept = [n for n in table.columns if n not in (names.name, "") and not table.holds_text(n)]
        rows = np.argsort(level)[: len(counts)]
        x = pd.DataFrame({n: table.column(n, "number").iloc[rows] for n in kept})
        x = ((x - x.mean()) / x.std()).loc[:, x.nunique() > 1].fillna(0).to_numpy()
        if not x.size:
            raise ValueError(
                f"{table.source} has no column of numbers that differ between the levels of "
                f"{name!r}. Add one, or just list the levels."
            )
        if x.shape[1] <= _MOST_DESCRIPTORS:
            return x
        return np.linalg.svd(x, full_matrices=False)[0][:, : min(_MOST_DESCRIPTORS, len(x) - 1)]


def described(name: str, spec: object) -> Described | None:
    """A data frame's levels are its index, unless a column has the input's name."""
    if isinstance(spec, pd.DataFrame):
        plain = name in spec or (isinstance(spec.index, pd.RangeIndex) and spec.index.name is None)
        frame = (spec if plain else spec.rename_axis(name).reset_index()).rename(columns=str)
        return Described(as_table(frame, f"The table of descriptors for {name!r}", ()))
    return spec if isinstance(spec, Described) else None


def column_for(name: str, spec: object) -> Input:
    """Words are levels, and so is any text in a list."""
    cells = _cells(name, spec)
    if described(name, spec) or (isinstance(spec, list) and all(isinstance(c, str) for c in cells)):
        return Categorical(())
    if all(isinstance(cell, bool | np.bool_) for cell in cells):
        return Boolean()
    ends = cells[:2] if isinstance(spec, tuple | list) else cells
    table = _table(name, ends)
    if any(isinstance(cell, str) and cell.strip() and not is_value(cell) for cell in ends):
        return Categorical(())
    return Datetime(()) if table.column(name).dtype.kind == "M" else Numeric()


def widened(name: str, column: Input, spec: object) -> Input:
    """With any levels that are new to it."""
    return column.with_untried(_cells(name, spec)) if isinstance(column, Categorical) else column


def axis_for(name: str, column: Input, spec: object) -> Axis:
    cells, levels = _cells(name, spec), isinstance(column, Categorical | Boolean)
    if levels or isinstance(spec, Set) or _is_one(spec):
        return Choice(np.unique(_read(name, column, cells)), ordered=not levels)
    words = {cell for cell in cells[2:] if cell in ("log", "int")}
    more = [cell for cell in cells[2:] if cell not in words]
    if len(cells) < 2 or any(_table(name, [cell]).holds_text(name) for cell in more):
        raise _malformed(name, spec)
    if more and not words and (len(more) > 1 or not isinstance(spec, tuple)):
        if (np.diff(values := _read(name, column, cells)) <= 0).any() and len(cells) == 3:
            raise ValueError(
                f"The bounds of {name!r}, {spec!r}, could be three values or a range with a step. "
                "List values in rising order, or give the range as (low, high, step)."
            )
        return Choice(np.unique(values))
    if len(more) + ("int" in words) > 1:
        raise _malformed(name, spec)
    low, high = _read(name, column, cells[:2])
    if (step := _read(name, Numeric(), more)[0] if more else 0.0) <= 0 and more:
        raise ValueError(f"The step of {name!r} must lie above 0; got {spec!r}.")
    return _range(name, spec, column, Range(low, high, "log" in words, step), whole="int" in words)


def _range(name: str, spec: object, column: Input, given: Range, *, whole: bool) -> Range:
    low, high, log, step = given
    if isinstance(column, Datetime):
        whole = not (step or low % 1 or high % 1) and high - low >= _WEEK
    axis = Range(np.ceil(low), np.floor(high), log, 1.0) if whole else given
    if not low < high or axis.low > axis.high:
        raise ValueError(
            f"The bounds of {name!r} are {'reversed' if low > high else 'empty'}: {spec!r}. Give "
            "(low, high) with room between them, or one value to hold it there."
        )
    if log and low <= 0:
        raise ValueError(f"The bounds of {name!r} must lie above 0 for a log scale; got {spec!r}.")
    if step and axis.size < 2:
        raise ValueError(
            f"The step of {name!r} must fit into its range; got {spec!r}. For just "
            "these values, give a set."
        )
    return axis


def _is_one(spec: object) -> bool:
    return isinstance(spec, str | numbers.Real) or not hasattr(spec, "__len__")


def _cells(name: str, spec: object) -> list[object]:
    if own := described(name, spec):
        return list(own.names(name).dropna()) if own.levels is None else _cells(name, own.levels)
    cells = list(spec) if isinstance(spec, Iterable) and not _is_one(spec) else [spec]
    if not cells or isinstance(spec, dict):
        raise _malformed(name, spec)
    return sorted(cells, key=str) if isinstance(spec, Set) else cells


def _table(name: str, cells: list[object]) -> Table:
    return as_table(pd.DataFrame({name: cells}), "bounds", ())


def _read(name: str, column: Input, cells: list[object]) -> Floats:
    values = column.read(_table(name, cells), name)[0]
    if np.isnan(values).any():
        cell = cells[np.isnan(values).argmax()]
        reason = "that marks a gap" if isinstance(column, Categorical) else f"it is {column}"
        raise ValueError(f"{name!r} cannot be {cell!r}: {reason}. Give another value.")
    return values


def _malformed(name: str, spec: object) -> ValueError:
    return ValueError(
        f"The bounds of {name!r} must be one value, some levels, a set of numbers, or (low, high) "
        f"with 'log', 'int' or a step after them; got {spec!r}."
    )
