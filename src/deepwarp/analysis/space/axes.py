"""Each input's allowed values, as a map from the unit interval, and their parsing from `bounds`."""

import numbers
from collections.abc import Iterable, Set
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Mask
from deepwarp.data.cells.parser import NA_VALUES
from deepwarp.data.columns.kinds import Boolean, Categorical, Datetime, Numeric
from deepwarp.data.files.layout import is_value
from deepwarp.data.files.tables import Table
from deepwarp.data.validation import as_table

_TOLERANCE = 1e-9
Input = Numeric | Boolean | Datetime | Categorical

_MAX_DESCRIPTORS = 6  # A category with more is reduced to this many principal components.
_WEEK = 7  # A range of whole dates that spans this many days is searched by whole days.


class Range(NamedTuple):
    low: float
    high: float
    log: bool = False
    step: float = 0.0  # counted from `low`

    @property
    def ordered(self) -> bool:
        return True

    @property
    def size(self) -> float:
        """The number of allowed values."""
        span = self.high - self.low
        return np.floor(span / self.step + _TOLERANCE) + 1 if self.step else np.inf if span else 1

    @property
    def values(self) -> Floats:
        return drop_rounding_error(self.low + self.step * np.arange(self.size))

    @property
    def is_whole(self) -> bool:
        return self.step > 0 and self.step % 1 == self.low % 1 == 0

    def from_unit(self, u: Floats) -> Floats:
        low, high = self._ends()
        values = low + u * (high - low)
        values = np.clip(np.exp(values) if self.log else values, self.low, self.high)
        return self.rounded(values, 0) if self.step else values

    def to_unit(self, values: Floats) -> Floats:
        low, high = self._ends()
        values = np.log(np.maximum(values, 1e-300)) if self.log else values
        return (values - low) / ((high - low) or 1.0)

    def contains(self, values: Floats) -> Mask:
        tolerance = _TOLERANCE * max(abs(self.low), abs(self.high))
        return (values >= self.low - tolerance) & (values <= self.high + tolerance)

    def rounded(self, values: Floats, digits: int) -> Floats:
        """Round to the nearest step or, without steps, to `digits` digits of the range's width."""
        values, span = np.clip(values, self.low, self.high), self.high - self.low
        if self.step:
            steps = np.minimum(np.round((values - self.low) / self.step), self.size - 1)
            return drop_rounding_error(self.low + self.step * steps, self.step)
        if not span:
            return values
        size = np.minimum(span, 10 * values) if self.log else span
        unit = 10 ** (np.floor(np.log10(size) + _TOLERANCE) - digits)
        least, most = np.ceil(self.low / unit - _TOLERANCE), np.floor(self.high / unit + _TOLERANCE)
        tidy = drop_rounding_error(unit * np.clip(np.round(values / unit), least, most))
        return np.clip(tidy, self.low, self.high)

    def _ends(self) -> Floats:
        """The range is padded by half a step, so that its ends are as likely as other steps."""
        last = self.low + self.step * (self.size - 1) if self.step else self.high
        low, high = self.low - self.step / 2, last + self.step / 2
        return np.log([max(low, self.low / 2), high]) if self.log else np.array([low, high])


class Choice(NamedTuple):
    """A finite set of numbers, sorted. It is not `ordered` if they are a category's codes."""

    values: Floats
    ordered: bool = True

    @property
    def size(self) -> float:
        return len(self.values)

    @property
    def low(self) -> float:
        return self.values[0]

    @property
    def high(self) -> float:
        return self.values[-1]

    @property
    def is_whole(self) -> bool:
        return not (self.values % 1).any() and bool(np.abs(self.values).max() < 2**53)

    def from_unit(self, u: Floats) -> Floats:
        return self.values[np.minimum((u * len(self.values)).astype(int), len(self.values) - 1)]

    def to_unit(self, values: Floats) -> Floats:
        return np.interp(values, self.values, (np.arange(self.size) + 0.5) / self.size)

    def contains(self, values: Floats) -> Mask:
        return np.isclose(values, self.rounded(values, 0), rtol=_TOLERANCE, atol=0)

    def rounded(self, values: Floats, digits: int) -> Floats:
        return self.values[np.searchsorted((self.values[1:] + self.values[:-1]) / 2, values)]


Axis = Range | Choice


def drop_rounding_error(values: Floats, least: float = 1e-280) -> Floats:
    """Round to 13 digits of the value, or of `least` if that is larger: 0.1 + 0.2 gives 0.3."""
    places = 12 - np.floor(np.log10(np.maximum(np.abs(values), least)))
    up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
    return np.round(values * up / down) * down / up + 0.0


class DescriptorTable(NamedTuple):
    """A category's levels, each with a row of numeric descriptors."""

    table: Table
    levels: object = None  # None stands for all levels in the table.

    def names(self, name: str) -> pd.Series:
        """The levels, from the column with the input's name or else from the first column."""
        own = name if name in self.table.columns else self.table.columns[0]
        return self.table.column(own, "text", NA_VALUES)

    def numbers(self, name: str, column: Categorical) -> Floats:
        """The standardised descriptors, of shape (levels, descriptors)."""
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
        if x.shape[1] <= _MAX_DESCRIPTORS:
            return x
        return np.linalg.svd(x, full_matrices=False)[0][:, : min(_MAX_DESCRIPTORS, len(x) - 1)]


def as_descriptors(name: str, spec: object) -> DescriptorTable | None:
    """A data frame's levels are its index, unless a column has the input's name."""
    if isinstance(spec, pd.DataFrame):
        plain = name in spec or (isinstance(spec.index, pd.RangeIndex) and spec.index.name is None)
        frame = (spec if plain else spec.rename_axis(name).reset_index()).rename(columns=str)
        return DescriptorTable(as_table(frame, f"The table of descriptors for {name!r}", ()))
    return spec if isinstance(spec, DescriptorTable) else None


def column_for(name: str, spec: object) -> Input:
    """The kind of column that these bounds imply. Words are levels, as is any text in a list."""
    cells = _cells(name, spec)
    if as_descriptors(name, spec) or (
        isinstance(spec, list) and all(isinstance(c, str) for c in cells)
    ):
        return Categorical(())
    if all(isinstance(cell, bool | np.bool_) for cell in cells):
        return Boolean()
    ends = cells[:2] if isinstance(spec, tuple | list) else cells
    table = _table(name, ends)
    if any(isinstance(cell, str) and cell.strip() and not is_value(cell) for cell in ends):
        return Categorical(())
    return Datetime(()) if table.column(name).dtype.kind == "M" else Numeric()


def with_new_levels(name: str, column: Input, spec: object) -> Input:
    return column.with_untried(_cells(name, spec)) if isinstance(column, Categorical) else column


def axis_for(name: str, column: Input, spec: object) -> Axis:
    """The values that one entry of `bounds` allows."""
    cells, levels = _cells(name, spec), isinstance(column, Categorical | Boolean)
    if levels or isinstance(spec, Set) or _is_scalar(spec):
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
            f"The step of {name!r} must fit into its range; got {spec!r}. For just these values, "
            "give a set."
        )
    return axis


def _is_scalar(spec: object) -> bool:
    return isinstance(spec, str | numbers.Real) or not hasattr(spec, "__len__")


def _cells(name: str, spec: object) -> list[object]:
    if own := as_descriptors(name, spec):
        return list(own.names(name).dropna()) if own.levels is None else _cells(name, own.levels)
    cells = list(spec) if isinstance(spec, Iterable) and not _is_scalar(spec) else [spec]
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
