"""The imputation of missing inputs from the nearest training rows."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Indices, Ints, Mask, Matrix
from deepwarp.data.scaling import Scaling

N_IMPUTATIONS = 32
_N_DONORS, _CHUNK_ROWS = 256, 1024
_MIN_MISSING = 5  # missing cells from which a column gets a missingness indicator
# With this many missing cells, half of the imputations rely on the indicator.
_HALF_TRUST_COUNT = 30
# These are bandwidths, relative to the spread between a row's imputations.
_SMOOTHING, _UNSEEN_SMOOTHING = 0.35, 0.8


def without_imputation(rows: Floats) -> tuple[Floats, Ints, Floats]:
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
        rows = np.flatnonzero(np.isnan(features).any(axis=1))
        if not len(rows) and self.counts.max() < _MIN_MISSING:
            return features.copy()
        filled = features.copy()
        size = max(1, _CHUNK_ROWS * 32 // features.shape[1])
        for start in range(0, len(rows), size):
            partial = features[piece := rows[start : start + size]]
            filled[piece] = np.where(np.isnan(partial), self._impute(partial).mean(axis=1), partial)
        return np.hstack([filled, self._indicators(features)])

    def imputations(self, features: Floats, unseen: Mask) -> tuple[Floats, Ints, Floats]:
        """Return complete rows, each given row's indices among them, and its bandwidth."""
        if not (incomplete := np.isnan(features).any(axis=1)).any():
            return without_imputation(self.transform(features))
        partial, unseen, indicators = (
            features[incomplete],
            unseen[incomplete],
            self._indicators(features),
        )
        imputed = np.pad(self._impute(partial), ((0, 0), (0, 0), (0, indicators.shape[1])))
        means = np.where(np.isnan(partial), imputed.mean(axis=1)[:, : partial.shape[1]], partial)
        at_mean = np.hstack([features, indicators])
        at_mean[incomplete, : partial.shape[1]] = means
        # If a cell was often missing in training, the model has learned what that means.
        seen = np.where(np.isnan(partial), self.counts[self.feature_columns], np.inf).min(axis=1)
        trust = np.where(unseen | (seen < _MIN_MISSING), 0, seen / (seen + _HALF_TRUST_COUNT))
        learned = np.arange(N_IMPUTATIONS)[::-1] < np.floor(trust * N_IMPUTATIONS)[:, None]
        imputed = np.where(learned[..., None], at_mean[incomplete][:, None], imputed)
        # A row's equal imputations, such as those of a category, are predicted only once.
        keys = imputed @ np.random.default_rng(0).uniform(1, 2, imputed.shape[2])
        first = (keys[:, :, None] == keys[:, None]).argmax(axis=2)
        is_first = (first == np.arange(N_IMPUTATIONS)) | (
            np.take_along_axis(imputed, first[..., None], 1) != imputed
        ).any(axis=2)
        places = (n_complete := (~incomplete).sum()) + np.cumsum(is_first).reshape(first.shape) - 1
        rows = np.empty((len(features), N_IMPUTATIONS), int)
        rows[~incomplete] = np.arange(n_complete)[:, None]
        rows[incomplete] = np.where(is_first, places, np.take_along_axis(places, first, 1))
        smoothing = np.zeros(len(at_mean))
        smoothing[incomplete] = np.where(unseen, _UNSEEN_SMOOTHING, _SMOOTHING)
        return np.vstack([at_mean[~incomplete], imputed[is_first]]), rows, smoothing

    def _indicators(self, features: Floats) -> Floats:
        columns, first = np.unique(self.feature_columns, return_index=True)
        return 1.0 * np.isnan(features[:, first[self.counts[columns] >= _MIN_MISSING]])

    def _impute(self, features: Floats) -> Floats:
        """Return (rows, N_IMPUTATIONS, features), with the nearest donor first."""
        donors = np.where(self.known, self.donors, np.nan)
        scaled = (np.clip(self.scaling.apply(a), -1e6, 1e6) for a in (features, donors))
        # Whole numbers sort several times faster, and the donor's position settles any tie.
        distance = np.rint(1e6 * np.fmin(_partial_distances(*scaled), 1e9)).astype(np.int64)
        nearest = np.sort(distance * len(donors) + np.arange(len(donors))) % len(donors)
        imputed = np.repeat(features[:, None], N_IMPUTATIONS, axis=1)
        for j in np.flatnonzero(np.isnan(features).any(axis=0)):
            rows, has = np.isnan(features[:, j]), self.known[:, j]
            if not has.any():
                imputed[rows, :, j] = self.scaling.centre[j]
                continue
            order = nearest[rows]
            order = order if has.all() else order[has[order]].reshape(-1, has.sum())
            imputed[rows, :, j] = self.donors[order[:, np.arange(N_IMPUTATIONS) % has.sum()], j]
        return imputed


@np.errstate(divide="ignore", invalid="ignore")
def _partial_distances(a: Floats, b: Floats) -> Floats:
    """Return the squared distances over the features that both rows have, scaled up to all."""
    (has_a, a), (has_b, b) = ((1.0 * ~np.isnan(x), np.nan_to_num(x)) for x in (a, b))
    squares = np.hstack([a * a, -2 * a, has_a]) @ np.hstack([has_b, b, b * b]).T
    return np.maximum(squares, 0) * a.shape[1] / (has_a @ has_b.T)
