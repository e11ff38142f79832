"""From the columns of a user's table to the numbers that a model reads."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from deepwarp.arrays import Floats, Index, Ints, Mask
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
from deepwarp.data.files.dialect import LEGACY_DIALECT, Dialect
from deepwarp.data.files.tables import Table
from deepwarp.data.scaling import Scaling, round_to_float32
from deepwarp.exceptions import Remedy, warn

N_IMPUTATIONS = 32
_N_DONORS, _CHUNK_ROWS = 256, 1024
_MIN_MISSING = 5  # for a column to get a feature that marks them
_HALF_TRUST_COUNT = 30  # with so many, what training learned of them counts for half
_SMOOTHING, _UNSEEN_SMOOTHING = 0.35, 0.8  # of the spread between the fills

_INDICATOR_SCALE = (
    0.5  # the scale of a feature that is 0 or 1: a rare level is no farther than a common one
)
_MAX_ENCODED_TARGETS = 8  # targets, for the levels' means


def _without_imputation(rows: Floats) -> tuple[Floats, Ints, Floats]:
    return rows, np.arange(len(rows))[:, None], np.zeros(len(rows))


class NeighbourImputer(NamedTuple):
    """A gap takes its values from the most similar `donors`, which are training rows."""

    donors: Floats  # features
    known: Mask  # whether each of those is no gap
    scaling: Scaling
    owner: Ints  # each feature's column
    counts: Ints  # each column's gaps in training

    @classmethod
    def of(cls, features: Floats, owner: Ints, n_columns: int) -> "NeighbourImputer":
        rows = np.random.default_rng(0).permutation(len(features))[:_N_DONORS]
        counts = np.zeros(n_columns, np.int64)
        counts[owner] = np.isnan(features).sum(axis=0)
        donors, known = np.nan_to_num(features[rows]), ~np.isnan(features[rows])
        return cls(donors, known, Scaling.of(features), owner, counts)

    @property
    def owners(self) -> Ints:
        """The column of each completed feature."""
        columns = np.unique(self.owner)
        return np.append(self.owner, columns[self.counts[columns] >= _MIN_MISSING])

    def transform(self, features: Floats) -> Floats:
        """Each gap at the mean of its fills, and then the features that mark gaps."""
        filled, rows = features.copy(), np.flatnonzero(np.isnan(features).any(axis=1))
        size = max(1, _CHUNK_ROWS * 32 // features.shape[1])
        for start in range(0, len(rows), size):
            partial = features[piece := rows[start : start + size]]
            filled[piece] = np.where(np.isnan(partial), self._fills(partial).mean(axis=1), partial)
        return np.hstack([filled, self._marks(features)])

    def imputations(self, features: Floats, unseen: Mask) -> tuple[Floats, Ints, Floats]:
        """Rows without gaps; for each given row, the ones that stand for it; and its smoothing."""
        gapped, whole = np.isnan(features).any(axis=1), self.transform(features)
        if not gapped.any():
            return _without_imputation(whole)
        partial, unseen = features[gapped], unseen[gapped]
        fills = np.pad(
            self._fills(partial), ((0, 0), (0, 0), (0, whole.shape[1] - partial.shape[1]))
        )
        # Where training had many such gaps, the model has learned what they mean.
        seen = np.where(np.isnan(partial), self.counts[self.owner], np.inf).min(axis=1)
        trust = np.where(unseen | (seen < _MIN_MISSING), 0, seen / (seen + _HALF_TRUST_COUNT))
        learned = np.arange(N_IMPUTATIONS)[::-1] < np.floor(trust * N_IMPUTATIONS)[:, None]
        fills = np.where(learned[..., None], whole[gapped][:, None], fills)
        rows = np.tile(np.arange(len(whole))[:, None], N_IMPUTATIONS)
        rows[gapped] = len(whole) + np.arange(len(partial) * N_IMPUTATIONS).reshape(
            -1, N_IMPUTATIONS
        )
        smoothing = np.zeros(len(whole))
        smoothing[gapped] = np.where(unseen, _UNSEEN_SMOOTHING, _SMOOTHING)
        return np.vstack([whole, fills.reshape(-1, whole.shape[1])]), rows, smoothing

    def _marks(self, features: Floats) -> Floats:
        columns, first = np.unique(self.owner, return_index=True)
        return 1.0 * np.isnan(features[:, first[self.counts[columns] >= _MIN_MISSING]])

    def _fills(self, features: Floats) -> Floats:
        """(rows, FILLS, features), from the nearest donors first."""
        from sklearn.metrics.pairwise import nan_euclidean_distances  # slow, and seldom needed

        donors = np.where(self.known, self.donors, np.nan)
        scaled = (np.clip(self.scaling.apply(a), -1e6, 1e6) for a in (features, donors))
        distance = np.nan_to_num(nan_euclidean_distances(*scaled, squared=True), nan=1e30)
        nearest = np.argsort(distance.round(6), axis=1, kind="stable")
        fills = np.repeat(features[:, None], N_IMPUTATIONS, axis=1)
        for j in np.flatnonzero(np.isnan(features).any(axis=0)):
            rows, has = np.isnan(features[:, j]), self.known[:, j]
            if not has.any():
                fills[rows, :, j] = self.scaling.centre[j]
                continue
            order = nearest[rows][has[nearest[rows]]].reshape(-1, has.sum())
            fills[rows, :, j] = self.donors[order[:, np.arange(N_IMPUTATIONS) % has.sum()], j]
        return fills


class EncodedRows(NamedTuple):
    """One number for each cell, as its column reads it."""

    values: Floats
    unseen: Mask

    @classmethod
    def of(cls, values: Floats) -> "EncodedRows":
        return cls(values, np.zeros(values.shape, bool))

    def take(self, index: Index) -> "EncodedRows":
        return EncodedRows(self.values[index], self.unseen[index])


class Encoding(NamedTuple):
    names: tuple[str, ...]
    columns: tuple[Column, ...]
    low: Floats  # of each column in training
    high: Floats
    gaps: NeighbourImputer | None  # None in a model from before gaps were taken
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

    def read(self, table: Table | Floats) -> EncodedRows:
        """A table's columns are matched by name, and those of an array by position."""
        if not isinstance(table, Table):
            return EncodedRows.of(table)
        table = table.told(usual=self.dialect or LEGACY_DIALECT)
        shape = (len(table.cells) if table.kept is None else table.kept.sum(), len(self.names))
        rows = EncodedRows.of(np.zeros(shape))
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

    def transform(self, values: Floats) -> Floats:
        """What the model reads, with any gap at its likeliest."""
        features = self.features(values)
        return features if self.gaps is None else self.gaps.transform(features)

    def imputations(self, rows: EncodedRows) -> tuple[Floats, Ints, Floats]:
        """What `Gaps.filled` gives."""
        features = self.features(rows.values)
        if self.gaps is None:
            return _without_imputation(features)
        return self.gaps.imputations(features, np.asarray(rows.unseen.any(axis=1)))

    def scaling(self, x: Floats) -> Scaling:
        """Of completed features: to unit variance, but for those that have a natural size."""
        centre, scale = Scaling.of(x)
        start = 0
        for column, labels in zip(self.columns, self.labels(), strict=True):
            if isinstance(column, Categorical):
                scale[start : start + column.n_indicators] = _INDICATOR_SCALE
            elif isinstance(column, Datetime):
                scale[start + 1 : start + len(labels)] = 2**-0.5
            start += len(labels)
        scale[start:] = _INDICATOR_SCALE
        return Scaling(centre, scale)

    def widened(self, values: Floats) -> "Encoding":
        """With a training range that takes in these rows."""
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        return self._replace(low=np.fmin(self.low, low), high=np.fmax(self.high, high))

    def flags(self, rows: EncodedRows) -> NDArray[np.object_]:
        """For each row, why its prediction is less sure, or empty text."""
        used = np.isin(range(len(self.names)), self.used)
        low, high = (
            np.fmin(self.low, round_to_float32(self.low)),
            np.fmax(self.high, round_to_float32(self.high)),
        )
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


def infer_encoding(table: Table | Floats, left_out: Mapping[str, str] | None = None) -> Encoding:
    """Each column's kind. One that is `left_out`, or cannot be used, draws a warning."""
    if isinstance(table, Table):
        names, reasons = table.columns, left_out or {}
        columns = [Ignored(reasons[n]) if n in reasons else infer_column(table, n) for n in names]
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


def fit_encoding(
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
    encoding = infer_encoding(table, left_out)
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
            targets.reshape(len(values), -1)[:, :_MAX_ENCODED_TARGETS], axis=0, nan_policy="omit"
        )
        ranks = np.nan_to_num(ranks - np.nanmean(ranks, axis=0)) / len(ranks)
        pairs = [
            target_encode(c, v, ranks) for c, v in zip(encoding.columns, values.T, strict=True)
        ]
        encoding = encoding._replace(columns=tuple(column for column, _ in pairs))
        features = np.hstack([block for _, block in pairs])
    owner = np.repeat(range(len(encoding.names)), list(map(len, encoding.labels())))
    gaps = NeighbourImputer.of(features, owner, len(encoding.names))
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    encoding = encoding._replace(low=np.nan_to_num(low), high=np.nan_to_num(high), gaps=gaps)
    return encoding, values, gaps.transform(features)
