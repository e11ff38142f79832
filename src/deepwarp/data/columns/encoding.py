"""From the columns of a user's table to the numbers that a model reads."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from deepwarp.arrays import Floats, Index, Ints, Mask
from deepwarp.cautions import warn
from deepwarp.data.cells.parser import Kind
from deepwarp.data.columns.gaps import Gaps, as_they_are
from deepwarp.data.columns.kinds import (
    Categorical,
    Column,
    Dated,
    Ignored,
    Numeric,
    column_of,
    with_means,
)
from deepwarp.data.files.dialect import UNRECORDED, Dialect
from deepwarp.data.files.remedies import Remedy
from deepwarp.data.files.tables import Table
from deepwarp.data.scaling import Scaling, as_single

_SWITCH = 0.5  # the scale of a feature that is 0 or 1: a rare level is no farther than a common one
_MOST_MEANS = 8  # targets, for the levels' means


class Rows(NamedTuple):
    """One number for each cell, as its column reads it."""

    values: Floats
    unseen: Mask

    @classmethod
    def of(cls, values: Floats) -> "Rows":
        return cls(values, np.zeros(values.shape, bool))

    def some(self, index: Index) -> "Rows":
        return Rows(self.values[index], self.unseen[index])


class Encoding(NamedTuple):
    names: tuple[str, ...]
    columns: tuple[Column, ...]
    low: Floats  # of each column in training
    high: Floats
    gaps: Gaps | None  # None in a model from before gaps were taken
    dialect: Dialect | None = None  # and in one from before dialects were kept

    @classmethod
    def of_numbers(cls, names: Sequence[str]) -> "Encoding":
        endless = np.full(len(names), np.finfo(np.float64).max)
        return cls(tuple(names), (Numeric(),) * len(names), -endless, endless, None)

    @property
    def used(self) -> list[int]:
        return [j for j, column in enumerate(self.columns) if not isinstance(column, Ignored)]

    @property
    def kinds(self) -> list[Kind]:
        """How the cells of each column that is used are read."""
        return [column.kind for column in self.columns if not isinstance(column, Ignored)]

    @property
    def is_plain(self) -> bool:
        return all(isinstance(column, Numeric) for column in self.columns)

    def read(self, table: Table | Floats) -> Rows:
        """A table's columns are matched by name, and those of an array by position."""
        if not isinstance(table, Table):
            return Rows.of(table)
        table = table.told(usual=self.dialect or UNRECORDED)
        shape = (len(table.cells) if table.kept is None else table.kept.sum(), len(self.names))
        rows = Rows.of(np.zeros(shape))
        for j in self.used:
            name, column = table.find(self.names[j], self.names), self.columns[j]
            assert not isinstance(column, Ignored)
            rows.values[:, j], rows.unseen[:, j] = column.read(table, name)
        return rows

    def features(self, values: Floats) -> Floats:
        if self.is_plain:
            return values
        return np.hstack([c.features(v) for c, v in zip(self.columns, values.T, strict=True)])

    def labels(self) -> list[list[str]]:
        """The names of each column's features."""
        return [column.labels(name) for name, column in zip(self.names, self.columns, strict=True)]

    def completed(self, values: Floats) -> Floats:
        """What the model reads, with any gap at its likeliest."""
        features = self.features(values)
        return features if self.gaps is None else self.gaps.completed(features)

    def filled(self, rows: Rows) -> tuple[Floats, Ints, Floats]:
        """What `Gaps.filled` gives."""
        features = self.features(rows.values)
        if self.gaps is None:
            return as_they_are(features)
        return self.gaps.filled(features, np.asarray(rows.unseen.any(axis=1)))

    def scaling(self, x: Floats) -> Scaling:
        """Of completed features: to unit variance, but for those that have a natural size."""
        centre, scale = Scaling.of(x)
        start = 0
        for column, labels in zip(self.columns, self.labels(), strict=True):
            if isinstance(column, Categorical):
                scale[start : start + column.n_indicators] = _SWITCH
            elif isinstance(column, Dated):
                scale[start + 1 : start + len(labels)] = 2**-0.5
            start += len(labels)
        scale[start:] = _SWITCH
        return Scaling(centre, scale)

    def widened(self, values: Floats) -> "Encoding":
        """With a training range that takes in these rows."""
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        return self._replace(low=np.fmin(self.low, low), high=np.fmax(self.high, high))

    def flags(self, rows: Rows) -> NDArray[np.object_]:
        """For each row, why its prediction is less sure, or empty text."""
        used = np.isin(range(len(self.names)), self.used)
        low, high = np.fmin(self.low, as_single(self.low)), np.fmax(self.high, as_single(self.high))
        reasons = {
            "missing": np.isnan(rows.values) & ~rows.unseen,
            "unseen category": rows.unseen,
            "outside training range": (rows.values < low) | (rows.values > high),
        }
        flags = np.full(len(rows.values), "", dtype=object)
        for reason, cells in reasons.items():
            for row in np.flatnonzero((cells & used).any(axis=1)):
                names = [self.names[j] for j in np.flatnonzero(cells[row] & used)]
                shown = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
                flags[row] += "; " * bool(flags[row]) + f"{reason}: {shown}"
        return flags


def columns_of(table: Table | Floats, left_out: Mapping[str, str] | None = None) -> Encoding:
    """Each column's kind. One that is `left_out`, or cannot be used, draws a warning."""
    if isinstance(table, Table):
        names, reasons = table.columns, left_out or {}
        columns = [Ignored(reasons[n]) if n in reasons else column_of(table, n) for n in names]
    else:
        names = [f"x{j}" for j in range(table.shape[1])]
        columns = [
            Ignored("empty") if gone else Numeric() for gone in map(np.all, np.isnan(table).T)
        ]
    encoding = Encoding.of_numbers(names)._replace(columns=tuple(columns))
    left = [
        f"{n!r} ({c.reason})" for n, c in zip(names, columns, strict=True) if isinstance(c, Ignored)
    ]
    if not encoding.used:
        raise ValueError(f"No column can be learned from: {', '.join(left[:8])}. Add others.")
    if left:
        warn(
            f"Left out {', '.join(left[:8])}. A column of categories is declared with "
            f"{Remedy.CATEGORY}."
        )
    if isinstance(table, Table):
        return encoding._replace(dialect=table.dialect_of([names[j] for j in encoding.used]))
    return encoding._replace(dialect=Dialect())


def learned(
    table: Table | Floats,
    targets: Floats,
    like: Encoding | None = None,
    left_out: Mapping[str, str] | None = None,
    *,
    numbered: bool = False,
) -> tuple[Encoding, Floats, Floats]:
    """The encoding, the rows as it reads them, and their completed features.

    The columns are those of an encoding to be `like`, if that can read every cell.
    """
    encoding = columns_of(table, left_out)
    if numbered:
        columns = (
            c._replace(numbered=True) if isinstance(c, Categorical) else c for c in encoding.columns
        )
        encoding = encoding._replace(columns=tuple(columns))
    same = like is not None and like.names == encoding.names
    if like and same and [*map(type, like.columns)] == [*map(type, encoding.columns)]:
        encoding = encoding if like.read(table).unseen.any() else like
    values = encoding.read(table).values
    features = encoding.features(values)
    if any(isinstance(column, Categorical) for column in encoding.columns):
        ranks = rankdata(
            targets.reshape(len(values), -1)[:, :_MOST_MEANS], axis=0, nan_policy="omit"
        )
        ranks = np.nan_to_num(ranks - np.nanmean(ranks, axis=0)) / len(ranks)
        pairs = [with_means(c, v, ranks) for c, v in zip(encoding.columns, values.T, strict=True)]
        encoding = encoding._replace(columns=tuple(column for column, _ in pairs))
        features = np.hstack([block for _, block in pairs])
    owner = np.repeat(range(len(encoding.names)), list(map(len, encoding.labels())))
    gaps = Gaps.of(features, owner, len(encoding.names))
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    encoding = encoding._replace(low=np.nan_to_num(low), high=np.nan_to_num(high), gaps=gaps)
    return encoding, values, gaps.completed(features)
