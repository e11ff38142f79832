"""The inputs that a user may choose, as a map from the unit cube."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats
from deepwarp.data.columns.kinds import Boolean, Categorical, Dated
from deepwarp.data.files.tables import Table
from deepwarp.data.frames import table_of


class Range(NamedTuple):
    low: float
    high: float
    log: bool = False
    whole: bool = False

    def at(self, u: Floats) -> Floats:
        low, high = self._ends()
        values = low + u * (high - low)
        values = np.exp(values) if self.log else values
        return np.clip(np.round(values) if self.whole else values, self.low, self.high)

    def place(self, values: Floats) -> Floats:
        low, high = self._ends()
        values = np.log(np.maximum(values, 1e-300)) if self.log else values
        return (values - low) / ((high - low) or 1.0)

    def _ends(self) -> Any:
        ends = np.array([self.low - 0.5 * self.whole, self.high + 0.5 * self.whole])
        return np.log(ends) if self.log else ends


class Choice(NamedTuple):
    values: Floats

    def at(self, u: Floats) -> Floats:
        return self.values[np.minimum((u * len(self.values)).astype(int), len(self.values) - 1)]

    def place(self, values: Floats) -> Floats:
        """A value that is no choice lies beside the nearest, so that it is not taken for it."""
        gaps = np.abs(values[:, None] - self.values)
        return (gaps.argmin(axis=1) + 0.5 + 0.01 * (gaps.min(axis=1) > 0)) / len(self.values)


class Space(NamedTuple):
    """Values are laid out as the model's encoding reads them."""

    encoding: Any
    axes: dict[int, Range | Choice]  # by column

    def at(self, u: Floats) -> Floats:
        values = np.zeros((len(u), len(self.encoding.names)))
        for own, (j, axis) in zip(u.T, self.axes.items(), strict=True):
            values[:, j] = axis.at(own)
        return values

    def place(self, values: Floats) -> Floats:
        places = [axis.place(values[:, j]) for j, axis in self.axes.items()]
        return np.nan_to_num(np.column_stack(places), nan=0.5)

    def frame(self, values: Floats) -> pd.DataFrame:
        cells = {}
        for j, axis in self.axes.items():
            column, own = self.encoding.columns[j], values[:, j]
            if isinstance(column, Categorical):
                cells[j] = np.array(column.levels, dtype=object)[own.astype(int)]
            elif isinstance(axis, Range) and axis.whole:
                cells[j] = own.astype(np.int64)
            else:
                cells[j] = column.cells(own[:, None])
        return pd.DataFrame({self.encoding.names[j]: own for j, own in cells.items()})


def space_of(model: Any, bounds: Any) -> Space:
    """An input without `bounds` keeps its training range, or all its levels."""
    encoding, given = model._encoding, dict[int, Any]()
    names = Table("The model", pd.DataFrame(columns=[encoding.names[j] for j in encoding.used]))
    if isinstance(bounds, Mapping):
        for key, spec in bounds.items():
            name = f"x{key}" if key not in range(len(encoding.names)) else encoding.names[key]
            given[encoding.names.index(names.find(key if isinstance(key, str) else name))] = spec
    elif bounds is not None:
        if not isinstance(bounds, Sequence | np.ndarray) or len(bounds) != len(encoding.names):
            raise ValueError(
                f"bounds must be a dict by input, or list a (low, high) for each of the "
                f"{len(encoding.names)} inputs; got {bounds!r}."
            )
        given = dict(enumerate(bounds))
    if encoding.gaps is None and len(given) < len(encoding.used):
        raise ValueError("This model's file has no training ranges. Give bounds for every input.")
    return Space(encoding, {j: _axis(encoding, j, given.get(j)) for j in encoding.used})


def _axis(encoding: Any, j: int, spec: Any) -> Range | Choice:
    name, column = encoding.names[j], encoding.columns[j]
    levels = isinstance(column, Categorical | Boolean)
    if spec is None:
        if levels:
            return Choice(np.arange(len(column.levels) if isinstance(column, Categorical) else 2.0))
        return Range(encoding.low[j], encoding.high[j])
    levels = levels or isinstance(spec, set)
    one = isinstance(spec, str | numbers.Real) or not hasattr(spec, "__len__")
    cells = [spec] if one else list(spec)
    options = [] if levels or one else cells[2:]
    if not cells or (not (levels or one) and len(cells) < 2) or {*options} - {"log", "int"}:
        raise ValueError(
            f"The bounds of {name!r} must be one value, some of its levels, or (low, high) with "
            f"'log', 'int' or both after them; got {spec!r}."
        )
    cells = cells if levels or one else cells[:2]
    values = column.read(table_of(pd.DataFrame({name: cells}), "bounds", ()), name)[0]
    if np.isnan(values).any():
        raise ValueError(
            f"{name!r} cannot be {cells[np.isnan(values).argmax()]!r}: it is {column}."
        )
    if levels or one:
        return Choice(np.unique(values))
    (low, high), log, whole = (
        values,
        "log" in options,
        "int" in options and not isinstance(column, Dated),
    )
    ends = (np.ceil(low), np.floor(high)) if whole else (low, high)
    if not low < high or ends[0] > ends[1]:
        raise ValueError(
            f"The bounds of {name!r} are {'reversed' if low > high else 'empty'}: {spec!r}. Give "
            "(low, high) with room between them, or one value to hold it there."
        )
    if log and low <= 0:
        raise ValueError(f"The bounds of {name!r} must lie above 0 for a log scale; got {spec!r}.")
    return Range(ends[0], ends[1], log, whole)


def one_output(model: Any, values: Floats, output: Any) -> Floats:
    """Of values with the shape (rows, outputs, ...), those of one output, by name or position."""
    if not np.ndim(model._posterior.y_scaling.scale):
        return values
    names = list(model.target_name_ or ())
    if output not in (*names, *range(values.shape[1])):
        raise ValueError(
            f"The model has {values.shape[1]} outputs. Say which one is meant: one of "
            f"{names or [*range(values.shape[1])]}; got {output!r}."
        )
    return values[:, names.index(output) if isinstance(output, str) else output]


def check_regressor(model: Any) -> None:
    if not hasattr(model, "sample_functions"):
        raise ValueError(f"This needs a DeepGPRegressor, not a {type(model).__name__}.")
