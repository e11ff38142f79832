"""The inputs that a user may choose, as a map from the unit cube."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Boolean, Categorical, Dated, Ignored
from deepwarp.data.files.tables import Table
from deepwarp.data.frames import table_of
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.estimators.supervised import Supervised, fitted_of, target_names
from deepwarp.predictive.fitted import Fitted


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

    def _ends(self) -> Floats:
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

    encoding: Encoding
    axes: dict[int, Range | Choice]  # by column

    def at(self, u: Floats) -> Floats:
        values = np.zeros((len(u), len(self.encoding.names)))
        for along, (j, axis) in zip(u.T, self.axes.items(), strict=True):
            values[:, j] = axis.at(along)
        return values

    def place(self, values: Floats) -> Floats:
        places = [axis.place(values[:, j]) for j, axis in self.axes.items()]
        return np.nan_to_num(np.column_stack(places), nan=0.5)

    def frame(self, values: Floats) -> pd.DataFrame:
        cells = {}
        for j, axis in self.axes.items():
            column, along = self.encoding.columns[j], values[:, j]
            assert not isinstance(column, Ignored)
            if isinstance(column, Categorical):
                cells[j] = np.array(column.levels, dtype=object)[along.astype(int)]
            elif isinstance(axis, Range) and axis.whole:
                cells[j] = along.astype(np.int64)
            else:
                cells[j] = column.cells(along[:, None])
        return pd.DataFrame({self.encoding.names[j]: column for j, column in cells.items()})


def space_of(encoding: Encoding, bounds: object) -> Space:
    """An input without `bounds` keeps its training range, or all its levels."""
    given = dict[int, object]()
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


def _axis(encoding: Encoding, j: int, spec: object) -> Range | Choice:
    name, column = encoding.names[j], encoding.columns[j]
    assert not isinstance(column, Ignored)
    levels = isinstance(column, Categorical | Boolean)
    if spec is None:
        if levels:
            return Choice(np.arange(len(column.levels) if isinstance(column, Categorical) else 2.0))
        return Range(encoding.low[j], encoding.high[j])
    levels = levels or isinstance(spec, set)
    one = isinstance(spec, str | numbers.Real) or not hasattr(spec, "__len__")
    cells = list(spec) if isinstance(spec, Iterable) and not one else [spec]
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
    low, high = values
    log = "log" in options
    whole = "int" in options and not isinstance(column, Dated)
    ends = (np.ceil(low), np.floor(high)) if whole else (low, high)
    if not low < high or ends[0] > ends[1]:
        raise ValueError(
            f"The bounds of {name!r} are {'reversed' if low > high else 'empty'}: {spec!r}. Give "
            "(low, high) with room between them, or one value to hold it there."
        )
    if log and low <= 0:
        raise ValueError(f"The bounds of {name!r} must lie above 0 for a log scale; got {spec!r}.")
    return Range(ends[0], ends[1], log, whole)


def one_output(model: Supervised, values: Floats, output: object) -> Floats:
    """Of values with the shape (rows, outputs, ...), those of one output, by name or position."""
    if not np.ndim(fitted_of(model).units.y.scale):
        return values
    names, count = target_names(model), values.shape[1]
    known = {name: k for k, name in enumerate(names)} | {k: k for k in range(count)}
    for key, position in known.items():
        if key == output:
            return values[:, position]
    raise ValueError(
        f"The model has {count} outputs. Say which one is meant: one of "
        f"{names or [*range(count)]}; got {output!r}."
    )


def fitted_regressor(model: Supervised) -> Fitted:
    if not isinstance(model, DeepGPRegressor):
        raise ValueError(f"This needs a DeepGPRegressor, not a {type(model).__name__}.")
    return fitted_of(model)
