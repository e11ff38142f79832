"""The encoding of a table's columns as features, and the imputation of missing inputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata

from deepwarp.arguments import normalise_name
from deepwarp.arrays import Floats, Index, Indices, Ints, Mask, Matrix, Vector
from deepwarp.data.cells.parser import Kind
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

N_IMPUTATIONS = 32
_N_DONORS, _CHUNK_ROWS = 256, 1024
_MIN_MISSING = 5  # missing cells from which a column gets a missingness indicator
# With this many missing cells, half of the imputations rely on the indicator.
_HALF_TRUST_COUNT = 30
# These are bandwidths, relative to the spread between a row's imputations.
_SMOOTHING, _UNSEEN_SMOOTHING = 0.35, 0.8

_INDICATOR_SCALE = 0.5  # A fixed scale for indicators keeps a rare level as near as a common one.
_MAX_ENCODED_TARGETS = 8  # the most outputs whose means encode a level


def _without_imputation(rows: Floats) -> tuple[Floats, Ints, Floats]:
    return rows, np.arange(len(rows))[:, None], np.zeros(len(rows))


class NeighbourImputer(NamedTuple):
    """Imputes a missing cell from the nearest `donors`, which are training rows.

    Training uses the mean imputation, and prediction averages over multiple imputations.
    """

    donors: Matrix  # (donors, features)
    known: Mask  # whether each of the donors' features was observed
    scaling: Scaling
    feature_columns: Indices  # each feature's column
    counts: Indices  # each column's missing cells in training

    @classmethod
    def of(cls, features: Floats, feature_columns: Ints, is_id: Mask) -> "NeighbourImputer":
        """The columns that hold ids add nothing to the distance between rows."""
        rows = np.random.default_rng(0).permutation(len(features))[:_N_DONORS]
        counts = np.zeros(len(is_id), np.int64)
        counts[feature_columns] = np.isnan(features).sum(axis=0)
        donors, known = np.nan_to_num(features[rows]), ~np.isnan(features[rows])
        centre, scale = Scaling.of(features)
        scaling = Scaling(centre, np.where(is_id[feature_columns], 1e100, scale))
        return cls(donors, known, scaling, feature_columns, counts)

    @property
    def owners(self) -> Ints:
        """The column of each feature, including the missingness indicators."""
        columns = np.unique(self.feature_columns)
        return np.append(self.feature_columns, columns[self.counts[columns] >= _MIN_MISSING])

    def transform(self, features: Floats) -> Floats:
        """Fill each missing cell with its mean imputation, and append missingness indicators."""
        filled, rows = features.copy(), np.flatnonzero(np.isnan(features).any(axis=1))
        size = max(1, _CHUNK_ROWS * 32 // features.shape[1])
        for start in range(0, len(rows), size):
            partial = features[piece := rows[start : start + size]]
            filled[piece] = np.where(np.isnan(partial), self._impute(partial).mean(axis=1), partial)
        return np.hstack([filled, self._indicators(features)])

    def imputations(self, features: Floats, unseen: Mask) -> tuple[Floats, Ints, Floats]:
        """Return complete rows, each given row's indices among them, and its bandwidth."""
        incomplete, at_mean = np.isnan(features).any(axis=1), self.transform(features)
        if not incomplete.any():
            return _without_imputation(at_mean)
        partial, unseen = features[incomplete], unseen[incomplete]
        imputed = np.pad(
            self._impute(partial), ((0, 0), (0, 0), (0, at_mean.shape[1] - partial.shape[1]))
        )
        # If a cell was often missing in training, the model has learned what that means.
        seen = np.where(np.isnan(partial), self.counts[self.feature_columns], np.inf).min(axis=1)
        trust = np.where(unseen | (seen < _MIN_MISSING), 0, seen / (seen + _HALF_TRUST_COUNT))
        learned = np.arange(N_IMPUTATIONS)[::-1] < np.floor(trust * N_IMPUTATIONS)[:, None]
        imputed = np.where(learned[..., None], at_mean[incomplete][:, None], imputed)
        rows = np.tile(np.arange(len(at_mean))[:, None], N_IMPUTATIONS)
        appended = len(at_mean) + np.arange(len(partial) * N_IMPUTATIONS)
        rows[incomplete] = appended.reshape(-1, N_IMPUTATIONS)
        smoothing = np.zeros(len(at_mean))
        smoothing[incomplete] = np.where(unseen, _UNSEEN_SMOOTHING, _SMOOTHING)
        return np.vstack([at_mean, imputed.reshape(-1, at_mean.shape[1])]), rows, smoothing

    def _indicators(self, features: Floats) -> Floats:
        columns, first = np.unique(self.feature_columns, return_index=True)
        return 1.0 * np.isnan(features[:, first[self.counts[columns] >= _MIN_MISSING]])

    def _impute(self, features: Floats) -> Floats:
        """Return (rows, N_IMPUTATIONS, features), with the nearest donor first."""
        from sklearn.metrics.pairwise import nan_euclidean_distances  # It is slow to import.

        donors = np.where(self.known, self.donors, np.nan)
        scaled = (np.clip(self.scaling.apply(a), -1e6, 1e6) for a in (features, donors))
        distance = np.nan_to_num(nan_euclidean_distances(*scaled, squared=True), nan=1e30)
        nearest = np.argsort(distance.round(6), axis=1, kind="stable")
        imputed = np.repeat(features[:, None], N_IMPUTATIONS, axis=1)
        for j in np.flatnonzero(np.isnan(features).any(axis=0)):
            rows, has = np.isnan(features[:, j]), self.known[:, j]
            if not has.any():
                imputed[rows, :, j] = self.scaling.centre[j]
                continue
            order = nearest[rows][has[nearest[rows]]].reshape(-1, has.sum())
            imputed[rows, :, j] = self.donors[order[:, np.arange(N_IMPUTATIONS) % has.sum()], j]
        return imputed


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
            return _without_imputation(features)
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
        ranks = rankdata(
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
