"""The encoding of a table's columns as features."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from deepwarp.arguments import normalise_name
from deepwarp.arrays import Floats, Index, Ints, Mask, Vector
from deepwarp.data.cells.parser import Kind
from deepwarp.data.columns.imputation import NeighbourImputer, without_imputation
from deepwarp.data.columns.kinds import (
    Categorical,
    Column,
    Datetime,
    Ignored,
    Numeric,
    infer_column,
    target_encode,
)
from deepwarp.data.columns.names import names_degrees
from deepwarp.data.columns.roles import Exposure, Group, Roles
from deepwarp.data.files.dialect import LEGACY_DIALECT, Dialect
from deepwarp.data.files.tables import Table
from deepwarp.data.scaling import Scaling, round_to_float32
from deepwarp.exceptions import Remedy, warn

_INDICATOR_SCALE = 0.5  # A fixed scale for indicators keeps a rare level as near as a common one.
_MAX_ENCODED_TARGETS = 8  # the most outputs whose means encode a level


class EncodedRows(NamedTuple):
    """One number per cell: its value, its days since 1970, or the index of its level."""

    values: Floats
    unseen: Mask  # cells whose category did not occur in training

    @classmethod
    def of(cls, values: Floats) -> "EncodedRows":
        return cls(values, np.zeros(values.shape, bool))

    def take(self, index: Index) -> "EncodedRows":
        return EncodedRows(self.values[index], self.unseen[index])


class Encoding(NamedTuple):
    """How each column is read and turned into features."""

    names: tuple[str, ...]
    columns: tuple[Column, ...]
    low: Vector  # each column's range in training
    high: Vector
    gaps: NeighbourImputer | None  # None in a stored model that predates imputation
    dialect: Dialect | None = None  # None in a stored model that predates dialects
    time: str | None = None  # the column along which forecasts are made
    coordinates: tuple[str, ...] = ()  # the columns that give a place: east, and then north

    @classmethod
    def of_numbers(cls, names: Sequence[str]) -> "Encoding":
        largest = np.full(len(names), np.finfo(np.float64).max)
        return cls(tuple(names), (Numeric(),) * len(names), -largest, largest, None)

    @property
    def used(self) -> list[int]:
        return [j for j, column in enumerate(self.columns) if not isinstance(column, Ignored)]

    @property
    def kinds(self) -> list[Kind]:
        """The kind of cell in each used column."""
        return [column.kind for column in self.columns if not isinstance(column, Ignored)]

    @property
    def is_plain(self) -> bool:
        return all(type(column) is Numeric for column in self.columns)

    @property
    def is_id(self) -> Mask:
        """Whether each column holds the ids of groups."""
        return np.array([isinstance(column, Group) for column in self.columns])

    @property
    def roles(self) -> Roles:
        named = list(zip(self.names, self.columns, strict=True))
        exposure = next((name for name, column in named if isinstance(column, Exposure)), None)
        return Roles(tuple(name for name, column in named if isinstance(column, Group)), exposure)

    @property
    def is_geographic(self) -> bool:
        """Whether the coordinates are a longitude and a latitude in degrees."""
        columns = [self.names.index(name) for name in self.coordinates]
        sizes = np.fmax(np.abs(self.low), np.abs(self.high))[columns]
        return names_degrees(self.coordinates) and bool(np.all(sizes <= (360, 90)))

    def first_feature(self, name: str) -> int:
        return sum(map(len, self.labels()[: self.names.index(name)]))

    def position(self, key: object, argument: str) -> int:
        """Find the column that an argument gives by its name or its position."""
        table = Table("The model", pd.DataFrame(columns=list(self.names)))
        return self.names.index(table.named_by(key, argument))

    def read(self, table: Table | Floats) -> EncodedRows:
        """Read a table's columns by name, or an array's by position."""
        if not isinstance(table, Table):
            return EncodedRows.of(table)
        table = table.with_options(fallback=self.dialect or LEGACY_DIALECT)
        rows = EncodedRows.of(np.zeros((table.n_rows, len(self.names))))
        for j in self.used:
            column, wanted = self.columns[j], normalise_name(self.names[j])
            if isinstance(column, Group) and wanted not in map(normalise_name, table.columns):
                rows.values[:, j] = np.nan
                continue
            name = table.find(self.names[j], self.names)
            assert not isinstance(column, Ignored)
            rows.values[:, j], rows.unseen[:, j] = column.read(table, name)
        return rows

    def features(self, values: Floats) -> Floats:
        if self.is_plain:
            return values
        return np.hstack([c.features(v) for c, v in zip(self.columns, values.T, strict=True)])

    def labels(self) -> list[list[str]]:
        """Return the names of each column's features."""
        return [column.labels(name) for name, column in zip(self.names, self.columns, strict=True)]

    def transform(self, values: Floats) -> Floats:
        """Return the model's input features, with each missing cell at its mean imputation."""
        features = self.features(values)
        return features if self.gaps is None else self.gaps.transform(features)

    def imputations(self, rows: EncodedRows) -> tuple[Floats, Ints, Floats]:
        """Return the features with multiple imputations, as `NeighbourImputer.imputations` does."""
        features = self.features(rows.values)
        if self.gaps is None:
            return without_imputation(features)
        return self.gaps.imputations(features, np.asarray(rows.unseen.any(axis=1)))

    def scaling(self, x: Floats) -> Scaling:
        """Scale features to unit variance, but indicators and cycles by their natural size."""
        centre, scale = Scaling.of(x)
        start = 0
        for column, labels in zip(self.columns, self.labels(), strict=True):
            if isinstance(column, Group | Exposure):
                centre[start], scale[start] = 0, 1
            elif isinstance(column, Categorical):
                scale[start : start + column.n_indicators] = _INDICATOR_SCALE
            elif isinstance(column, Datetime):
                scale[start + 1 : start + len(labels)] = 2**-0.5
            start += len(labels)
        scale[start:] = _INDICATOR_SCALE
        return Scaling(centre, scale)

    def widened(self, values: Floats) -> "Encoding":
        """Extend the training range to cover these rows."""
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        return self._replace(low=np.fmin(self.low, low), high=np.fmax(self.high, high))

    def flags(self, rows: EncodedRows) -> NDArray[np.object_]:
        """Return for each row why its prediction is less sure, or empty text."""
        used, is_id = np.isin(range(len(self.names)), self.used), self.is_id
        is_input = [not isinstance(column, Group | Exposure) for column in self.columns]
        low = np.fmin(self.low, round_to_float32(self.low))
        high = np.fmax(self.high, round_to_float32(self.high))
        is_later = (rows.values > high) & [name == self.time for name in self.names]
        is_outside = ((rows.values < low) | (rows.values > high)) & ~is_later
        reasons = {
            "missing": np.isnan(rows.values) & ~rows.unseen & is_input,
            "unseen category": rows.unseen & is_input,
            "new group": (rows.unseen | np.isnan(rows.values)) & is_id,
            "forecast": is_later,
            "outside training range": is_outside & is_input,
        }
        flags = np.full(len(rows.values), "", dtype=object)
        for reason, cells in reasons.items():
            for row in np.flatnonzero((cells & used).any(axis=1)):
                names = [self.names[j] for j in np.flatnonzero(cells[row] & used)]
                shown = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
                flags[row] += "; " * bool(flags[row]) + f"{reason}: {shown}"
        return flags


def infer_encoding(
    table: Table | Floats, left_out: Mapping[str, str] | None = None, roles: Roles | None = None
) -> Encoding:
    """Infer each column's kind, and warn of those that are `left_out` or cannot be used."""
    if isinstance(table, Table):
        names, reasons = table.columns, left_out or {}
        columns = list[Column]()
        for name in names:
            given: Column | None = Ignored(reasons[name]) if name in reasons else None
            given = given if roles is None or given else roles.column(table, name)
            columns.append(infer_column(table, name) if given is None else given)
    else:
        names = [f"x{j}" for j in range(table.shape[1])]
        columns = [Ignored("empty") if np.isnan(cells).all() else Numeric() for cells in table.T]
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
        return encoding._replace(dialect=table.infer_dialect([names[j] for j in encoding.used]))
    return encoding._replace(dialect=Dialect())


def fit_encoding(
    table: Table | Floats,
    targets: Floats,
    like: Encoding | None = None,
    left_out: Mapping[str, str] | None = None,
    *,
    numbered: bool = False,
    roles: Roles | None = None,
) -> tuple[Encoding, Floats, Floats]:
    """Return the encoding, the rows as it reads them, and their imputed features.

    The columns of an earlier encoding, `like`, are reused if they can read every cell.
    """
    encoding = infer_encoding(table, left_out, roles)
    if numbered:
        columns = (
            c._replace(numbered=True) if type(c) is Categorical else c for c in encoding.columns
        )
        encoding = encoding._replace(columns=tuple(columns))
    same = like is not None and like.names == encoding.names
    if like and same and [*map(type, like.columns)] == [*map(type, encoding.columns)]:
        encoding = encoding if like.read(table).unseen.any() else like
    values = encoding.read(table).values
    features = encoding.features(values)
    if any(isinstance(column, Categorical) for column in encoding.columns):
        ranks = scipy.stats.rankdata(
            targets.reshape(len(values), -1)[:, :_MAX_ENCODED_TARGETS], axis=0, nan_policy="omit"
        )
        ranks = np.nan_to_num(ranks - np.nanmean(ranks, axis=0)) / len(ranks)
        pairs = [
            target_encode(c, v, ranks) for c, v in zip(encoding.columns, values.T, strict=True)
        ]
        encoding = encoding._replace(columns=tuple(column for column, _ in pairs))
        features = np.hstack([block for _, block in pairs])
    feature_columns = np.repeat(range(len(encoding.names)), list(map(len, encoding.labels())))
    gaps = NeighbourImputer.of(features, feature_columns, encoding.is_id)
    low, high = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)])
    encoding = encoding._replace(low=low, high=high, gaps=gaps)
    return encoding, values, gaps.transform(features)
