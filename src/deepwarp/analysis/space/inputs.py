"""The search space: the inputs that a user may choose, as a map from the unit cube."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from deepwarp.analysis.space.axes import (
    Axis,
    Choice,
    Input,
    Range,
    as_descriptors,
    axis_for,
    with_new_levels,
)
from deepwarp.analysis.space.conditions import Condition
from deepwarp.arrays import Floats, Mask
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Boolean, Categorical, Ignored, Numeric
from deepwarp.data.files.tables import Table
from deepwarp.exceptions import Remedy, warn

_MAX_COMPARED_LEVELS = 200


class Space(NamedTuple):
    """A run is a row of `values`, laid out as the encoding reads it, with levels as codes."""

    encoding: Encoding
    axes: dict[int, Axis]  # by column
    bounded: frozenset[int]  # the columns whose axis the user gave
    descriptors: dict[int, Floats]  # by column: (levels, descriptors)
    conditional: Mapping[
        int, Condition
    ] = {}  # These columns exist only where their condition holds.

    @property
    def inputs(self) -> dict[str, Input]:
        return {self.encoding.names[j]: cast(Input, self.encoding.columns[j]) for j in self.axes}

    @property
    def unordered(self) -> Mask:
        """Which axes are categorical."""
        return np.array([not axis.ordered for axis in self.axes.values()])

    def from_unit(self, u: Floats) -> Floats:
        values = np.zeros((len(u), len(self.encoding.names)))
        for along, (j, axis) in zip(u.T, self.axes.items(), strict=True):
            values[:, j] = axis.from_unit(along)
        return values

    def to_unit(self, values: Floats) -> Floats:
        values = np.where(self.absent(values), np.nan, values) if self.conditional else values
        places = [axis.to_unit(values[:, j]) for j, axis in self.axes.items()]
        return np.nan_to_num(np.column_stack(places), nan=0.5)

    def contains(self, values: Floats) -> Mask:
        """Whether each row lies within the bounds that were given."""
        absent = self.absent(values)
        each = [self.axes[j].contains(values[:, j]) | absent[:, j] for j in self.bounded]
        return np.all([np.ones(len(values), bool), *each], axis=0)

    def absent(self, values: Floats) -> Mask:
        """Mark the inputs that a run lacks. One that depends on an absent input is absent too."""
        absent, named = np.zeros(values.shape, bool), self.by_name(values)
        for _ in self.conditional:
            for j, condition in self.conditional.items():
                parents = [self.encoding.names.index(name) for name in condition.names]
                absent[:, j] = (condition.violation(named) > 0) | absent[:, parents].any(axis=1)
        return absent

    def canonical(self, values: Floats) -> Floats:
        """Set each absent input to 0 or its first level, so that it tells no two runs apart."""
        return np.where(self.absent(values), 0.0, values) if self.conditional else values

    def for_models(self, values: Floats) -> Floats:
        """Put each absent input in the middle of its range, where it makes no false extreme."""
        if not self.conditional:
            return values
        middle = self.from_unit(np.where(self.unordered, 0, 0.5)[None])
        return np.where(self.absent(values), middle, values)

    def by_name(self, values: Floats) -> dict[str, Floats]:
        return {self.encoding.names[j]: values[:, j] for j in self.axes}

    def distances(self, values: Floats, others: Floats) -> Floats:
        """Euclidean distances in the unit cube, in which any two levels lie 1 apart."""
        levels = np.array(list(self.axes))[self.unordered]
        squares = cdist(
            *(self.to_unit(v) * ~self.unordered for v in (values, others)), "sqeuclidean"
        )
        return np.sqrt(squares + sum(values[:, [j]] != others[:, j] for j in levels))

    def isin(self, values: Floats, others: Floats) -> Mask:
        """Whether each row is one of the others."""
        ours, theirs = (
            pd.util.hash_pandas_object(pd.DataFrame(v[:, list(self.axes)] + 0.0), index=False)
            for v in (values, others)
        )
        return ours.isin(theirs).to_numpy()

    def to_frame(self, values: Floats) -> pd.DataFrame:
        """The runs as a user would write them, with whole numbers as integers."""
        frame = as_cells(self.encoding, values)
        for (name, column), (j, axis) in zip(self.inputs.items(), self.axes.items(), strict=True):
            if isinstance(column, Numeric) and axis.is_whole and not (values[:, j] % 1).any():
                frame[name] = values[:, j].astype(np.int64)
        for j in self.conditional:
            cells = frame[name := self.encoding.names[j]]
            frame[name] = cells.astype(object if cells.dtype.kind in "ib" else cells.dtype).mask(
                self.absent(values)[:, j]
            )
        return frame


def as_cells(encoding: Encoding, values: Floats) -> pd.DataFrame:
    """Encoded rows as cells of the columns that the encoding uses."""
    cells = {}
    for j in encoding.used:
        name, column = encoding.names[j], cast(Input, encoding.columns[j])
        if isinstance(column, Categorical):
            codes = np.nan_to_num(values[:, j], nan=-1).astype(int)
            cells[name] = np.array([*column.levels, None], dtype=object)[codes]
        else:
            cells[name] = column.cells(values[:, [j]])
    return pd.DataFrame(cells)


def bounds_by_name(encoding: Encoding, bounds: object) -> dict[str, object]:
    """`bounds` under the names of a model's inputs."""
    if bounds is None:
        return {}
    if not isinstance(bounds, Mapping):
        if not isinstance(bounds, Sequence | np.ndarray) or len(bounds) != len(encoding.names):
            raise ValueError(
                "bounds must be a dict by input, or list a (low, high) for each of the "
                f"{len(encoding.names)} inputs; got {bounds!r}."
            )
        return {encoding.names[j]: bounds[j] for j in encoding.used}
    names, given = Table("The model", pd.DataFrame(columns=encoding.names)), {}
    for key, spec in bounds.items():
        name = f"x{key}" if key not in range(len(encoding.names)) else encoding.names[key]
        name = names.find(key if isinstance(key, str) else name)
        if isinstance(column := encoding.columns[encoding.names.index(name)], Ignored):
            raise ValueError(
                f"The model has no input {name!r}, which was {column}. Fit again, and declare its "
                f"categories with {Remedy.CATEGORY}. Or suggest from the table of runs."
            )
        if as_descriptors(name, spec):
            raise ValueError(
                f"The model was fitted without the descriptors of {name!r}. Give the table of runs "
                "in its place."
            )
        given[name] = spec
    return given


def make_space(
    encoding: Encoding, bounds: Mapping[str, object], tables: Iterable[Table | Floats] = ()
) -> Space:
    """An input without `bounds` keeps its range, or all its levels.

    A category gains the new levels of the bounds. Those of `tables` can be read, but not picked.
    """
    columns, axes, descriptors = list(encoding.columns), dict[int, Axis](), dict[int, Floats]()
    tables = [table for table in tables if isinstance(table, Table)]
    for j in encoding.used:
        name, column = encoding.names[j], cast(Input, columns[j])
        spec = bounds.get(name)
        column = column if spec is None else with_new_levels(name, column, spec)
        count = 2
        if isinstance(column, Categorical):
            count = len(column.including_untried().levels)
            for table in tables:
                cells = table.column(table.find(name, encoding.names), "text")
                column = column.with_untried(cells.dropna().unique())
            columns[j] = column = column.including_untried()
            if own := as_descriptors(name, spec):
                descriptors[j] = own.numbers(name, column)
        if spec is not None:
            axes[j] = axis_for(name, column, spec)
            _warn_of_misspelling(name, column, axes[j])
        elif isinstance(column, Categorical | Boolean):
            axes[j] = Choice(np.arange(float(count)), ordered=False)
        elif encoding.high[j] == np.finfo(np.float64).max:
            raise ValueError(
                "This model's file has no training ranges. Give bounds for every input."
            )
        else:
            axes[j] = Range(encoding.low[j], encoding.high[j])
    bounded = frozenset(j for j in axes if bounds.get(encoding.names[j]) is not None)
    return Space(encoding._replace(columns=tuple(columns)), axes, bounded, descriptors)


def _warn_of_misspelling(name: str, column: Input, axis: Axis) -> None:
    """Warn of two levels that differ by one extra character, or in their characters' order."""
    if not isinstance(column, Categorical) or len(column.levels) > _MAX_COMPARED_LEVELS:
        return
    given = {column.levels[int(k)] for k in axis.values}
    for inside, outside in sorted(product(given, {*column.levels} - given)):
        a, b = Counter(inside.lower()), Counter(outside.lower())
        same_digits = re.findall(r"\d+", inside) == re.findall(r"\d+", outside)
        if same_digits and len(inside) > 3 and ((a - b) + (b - a)).total() <= 1:
            warn(
                f"{name!r} has the level {inside!r} within its bounds, and {outside!r} outside "
                "them. If they are one, spell them alike."
            )
