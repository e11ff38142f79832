"""Linear models of a whole table, whose imputations are stacked with the latent model's."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, final

import numpy as np
from scipy.special import expit, logit
from sklearn.utils.extmath import randomized_svd

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.models.collapsed.expectations import to_square

_N_FACTORS, _VARIMAX_STEPS = 15, 30
_MIN_RESIDUAL = 1e-3  # This floor is added to each column's residual sum of squares.
_VALIDATION_ROWS = 320  # Penalties are compared on this many rows.
_PENALTIES = np.logspace(-4, 2, 13)  # in units of the inputs' mean eigenvalue
_TINY = 1e-10


class _Cells(NamedTuple):
    values: Floats  # 0 in a missing cell
    seen: Floats

    @classmethod
    def of(cls, cells: Floats) -> "_Cells":
        return cls(np.where(gaps := np.isnan(cells), 0, cells), 1.0 - gaps)


class Factors(NamedTuple):
    """Sparse factor analysis by variational Bayes, with a noise variance for each column.

    The loadings have a spike-and-slab prior, whose odds and variance are learned for each factor in
    each view (Titsias and Lazaro-Gredilla 2011). A column that follows few factors, or none, is
    then predicted from just those. Cells are scaled, and are NaN if missing.
    """

    loadings: Floats  # (K, D), the posterior means
    variance: Floats  # (K, D)
    noise: Floats  # (D,)
    log_odds: Floats  # (K, views), the prior log odds that a loading is not 0
    slab: Floats  # (K, views), the prior variance of a loading that is not 0

    @classmethod
    def of(cls, cells: Floats, views: Sequence[Ints], rounds: int) -> "Factors":
        table, view_of = _Cells.of(cells), np.empty(cells.shape[1], int)
        for view, columns in enumerate(views):
            view_of[columns] = view
        view_weight, count = np.bincount(view_of)[view_of] ** -0.5, min(_N_FACTORS, *cells.shape)
        u = randomized_svd(table.values * view_weight, count, random_state=0)[0]
        z = u * np.sqrt(len(cells))
        z = z @ _varimax(table.values.T @ z * np.sqrt(view_weight)[:, None])
        w, prior = z.T @ table.values / len(z), np.zeros((count, len(views)))
        model = cls(w, 0 * w, np.ones(len(view_of)), prior, prior + 0.2)
        squares = z[:, :, None] * z[:, None]
        for _ in range(rounds):
            model = model._update_loadings(table, z, squares, view_of)
            z, squares = model._scores(table)
        return model

    def predict(self, cells: Floats) -> Floats:
        return self._scores(_Cells.of(cells))[0] @ self.loadings

    def _scores(self, table: _Cells) -> tuple[Floats, Floats]:
        """The posterior first and second moments of each row's factors."""
        (w, variance, noise, *_), (i, j) = self, np.triu_indices(len(self.loadings))
        products = (w[i] * w[j] + (i == j)[:, None] * variance[i]) / noise
        precision = np.eye(len(w)) + to_square(table.seen @ products.T, len(w))
        covariance = np.linalg.inv(precision)
        mean = (covariance @ (table.values @ (w / noise).T)[..., None])[..., 0]
        return mean, covariance + mean[:, :, None] * mean[:, None]

    def _update_loadings(
        self, table: _Cells, z: Floats, squares: Floats, view_of: Ints
    ) -> "Factors":
        """Update the noise, and then each factor's loadings and their prior in turn."""
        w, variance, _, log_odds, slab = map(np.copy, self)
        (i, j), (y, seen) = np.triu_indices(len(w)), table
        pairs, zy = squares[:, i, j].T @ seen, z.T @ y
        places = to_square(np.arange(len(i)), len(w))
        sizes = pairs[i == j] + 1e-12
        fitted = (2 - (i == j)) @ (pairs * w[i] * w[j]) + np.sum(sizes * variance, axis=0)
        residual = np.einsum("nd,nd->d", y, y) - 2 * np.sum(w * zy, axis=0) + fitted
        noise = (np.maximum(residual, 0) + _MIN_RESIDUAL) / np.maximum(seen.sum(axis=0), 1)
        for k, size in enumerate(sizes):
            ols = w[k] + (zy[k] - np.einsum("kd,kd->d", pairs[places[k]], w)) / size
            error, prior = noise / size, slab[k, view_of]
            shrinkage = prior / (prior + error)
            log_bayes_factor = 0.5 * (shrinkage * ols**2 / error - np.log1p(prior / error))
            inclusion = expit(log_odds[k, view_of] + log_bayes_factor)
            w[k] = inclusion * shrinkage * ols
            square = inclusion * shrinkage * (shrinkage * ols**2 + error)
            variance[k], count = square - w[k] ** 2, np.bincount(view_of, inclusion)
            log_odds[k] = logit((count + 1) / (np.bincount(view_of) + 2))
            slab[k] = (np.bincount(view_of, square) + 1e-12) / (count + 1e-9)
        return Factors(w, variance, noise, log_odds, slab)


def _varimax(loadings: Floats) -> Floats:
    """The rotation that leaves each factor a few large loadings (Kaiser 1958)."""
    rotation = np.eye(loadings.shape[1])
    for _ in range(_VARIMAX_STEPS):
        rotated = loadings @ rotation
        gradient = loadings.T @ (rotated * (rotated**2 - np.mean(rotated**2, axis=0)))
        u, _, vt = np.linalg.svd(gradient)
        rotation = u @ vt
    return rotation


@final
class Ridge:
    """Ridge regression of each column on the others, from one SVD and with no limit on the rank.

    The columns of `design` are not penalised. Without them, a left-out row of the centred table
    could be recovered as minus the sum of the others.
    """

    def __init__(self, table: Floats, inputs: Ints, design: Floats) -> None:
        u, s, _ = np.linalg.svd(design, full_matrices=False)
        self._table, self._inputs, self._fixed = table, inputs, u[:, s > _TINY * s[0]]
        given = table[:, inputs]
        self._effects = self._fixed.T @ given
        given = given - self._fixed @ self._effects
        self._u, self._s, vt = np.linalg.svd(given, full_matrices=False)
        self._v = np.zeros((table.shape[1], len(vt)))  # It stays 0 for a column that is no input.
        self._v[inputs] = vt.T
        self._unit = max(self._s @ self._s / max(len(vt), 1), 1)

    def best_penalty(self, columns: Ints, known: Mask) -> float:
        """The penalty of least leave-one-out error on the `known` cells of these columns."""
        own = np.arange(0, len(known), 1 + len(known) // _VALIDATION_ROWS)
        predict, cells = self.predictor(self._table[own], own), self._table[np.ix_(own, columns)]
        return min(
            _PENALTIES, key=lambda p: np.sum(known[own] * (predict(columns, p) - cells) ** 2)
        )

    def predictor(self, rows: Floats, own: Ints) -> Callable[[Ints, float], Floats]:
        """A function of columns and a penalty that predicts each cell without it or its row.

        The `rows` have no missing cells. `own` is each one's position in the table, or -1.
        """
        fixed = self._fixed[own] * (own >= 0)[:, None]
        scores = (rows[:, self._inputs] - fixed @ self._effects) @ self._v[self._inputs]
        u, s, at = self._u, self._s, np.arange(len(own))

        def predict(columns: Ints, penalty: float) -> Floats:
            ridge, table, v = penalty * self._unit, self._table[:, columns], self._v[columns]
            shrinkage, base = s**2 / (s**2 + ridge), fixed @ self._fixed.T
            weights = base + scores * (s / (s**2 + ridge)) @ u.T
            # These are rows of I - H, where H is the hat matrix.
            rest = -base - u[own] * shrinkage @ u.T
            rest[at, own] += 1
            complement = np.where(own < 0, np.inf, np.maximum(rest[at, own], _TINY))[:, None]
            residuals, cells = rest @ table, rows[:, columns]
            fitted = weights @ table - weights[at, own, None] * residuals / complement
            leverage = v.any(axis=1) * (v**2 @ shrinkage - residuals**2 / (ridge * complement))
            return cells - (cells - fitted) / np.maximum(1 - leverage, _TINY)

        return predict
