"""Sparse factor analysis by variational Bayes, with a noise for each column.

A loading is either 0 or normal, with odds and a variance that are learned for each factor in each
view (Titsias and Lazaro-Gredilla 2011). A column that follows few factors, or none, is then
predicted from just those.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from sklearn.utils.extmath import randomized_svd

from deepwarp.arrays import Floats, Ints
from deepwarp.models.collapsed.expectations import to_square

_FACTORS, _TURNS = 15, 30
_LEAST_NOISE = 1e-3  # in a column's sum of squares


class _Cells(NamedTuple):
    values: Floats  # 0 in a gap
    seen: Floats

    @classmethod
    def of(cls, cells: Floats) -> "_Cells":
        return cls(np.where(gaps := np.isnan(cells), 0, cells), 1.0 - gaps)


class Factors(NamedTuple):
    """Cells are scaled, with NaN for a gap."""

    loadings: Floats  # (K, D), their means
    variance: Floats  # (K, D)
    noise: Floats  # (D,)
    log_odds: Floats  # (K, views), a priori, that a loading is not 0
    slab: Floats  # (K, views), and its variance if so

    @classmethod
    def of(cls, cells: Floats, views: Sequence[Ints], rounds: int) -> "Factors":
        table, owner = _Cells.of(cells), np.empty(cells.shape[1], int)
        for view, columns in enumerate(views):
            owner[columns] = view
        balance, count = np.bincount(owner)[owner] ** -0.5, min(_FACTORS, *cells.shape)
        z = randomized_svd(table.values * balance, count, random_state=0)[0] * np.sqrt(len(cells))
        z = z @ _varimax(table.values.T @ z * np.sqrt(balance)[:, None])
        w, prior = z.T @ table.values / len(z), np.zeros((count, len(views)))
        model, squares = (
            cls(w, 0 * w, np.ones(len(owner)), prior, prior + 0.2),
            z[:, :, None] * z[:, None],
        )
        for _ in range(rounds):
            model = model._given(table, z, squares, owner)
            z, squares = model._scores(table)
        return model

    def predict(self, cells: Floats) -> Floats:
        return self._scores(_Cells.of(cells))[0] @ self.loadings

    def _scores(self, table: _Cells) -> tuple[Floats, Floats]:
        """Each row's first and second moments."""
        (w, variance, noise, *_), (i, j) = self, np.triu_indices(len(self.loadings))
        products = (w[i] * w[j] + (i == j)[:, None] * variance[i]) / noise
        precision = np.eye(len(w)) + to_square(table.seen @ products.T, len(w))
        covariance = np.linalg.inv(precision)
        mean = (covariance @ (table.values @ (w / noise).T)[..., None])[..., 0]
        return mean, covariance + mean[:, :, None] * mean[:, None]

    def _given(self, table: _Cells, z: Floats, squares: Floats, owner: Ints) -> "Factors":
        """The best noise, and then each factor's loadings and their prior in turn."""
        w, variance, _, log_odds, slab = map(np.copy, self)
        (i, j), (y, seen) = np.triu_indices(len(w)), table
        pairs, pull = squares[:, i, j].T @ seen, z.T @ y
        places = to_square(np.arange(len(i)), len(w))
        sizes = pairs[i == j] + 1e-12
        fitted = (2 - (i == j)) @ (pairs * w[i] * w[j]) + np.sum(sizes * variance, axis=0)
        misfit = np.einsum("nd,nd->d", y, y) - 2 * np.sum(w * pull, axis=0) + fitted
        noise = (np.maximum(misfit, 0) + _LEAST_NOISE) / np.maximum(seen.sum(axis=0), 1)
        for k, size in enumerate(sizes):
            alone = w[k] + (pull[k] - np.einsum("kd,kd->d", pairs[places[k]], w)) / size
            error, wide = noise / size, slab[k, owner]
            kept = wide / (wide + error)
            on = expit(
                log_odds[k, owner] + 0.5 * (kept * alone**2 / error - np.log1p(wide / error))
            )
            w[k], square = on * kept * alone, on * kept * (kept * alone**2 + error)
            variance[k], count = square - w[k] ** 2, np.bincount(owner, on)
            log_odds[k] = logit((count + 1) / (np.bincount(owner) + 2))
            slab[k] = (np.bincount(owner, square) + 1e-12) / (count + 1e-9)
        return Factors(w, variance, noise, log_odds, slab)


def _varimax(loadings: Floats) -> Floats:
    """The rotation that leaves each factor a few large loadings (Kaiser 1958)."""
    rotation = np.eye(loadings.shape[1])
    for _ in range(_TURNS):
        turned = loadings @ rotation
        u, _, vt = np.linalg.svd(loadings.T @ (turned * (turned**2 - np.mean(turned**2, axis=0))))
        rotation = u @ vt
    return rotation
