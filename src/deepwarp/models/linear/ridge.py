"""Ridge regression of each column on the others, from one SVD. It has no limit on its rank."""

from collections.abc import Callable
from typing import final

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask

_ROWS = 320  # on which penalties are compared
_PENALTIES = np.logspace(-4, 2, 13)  # times the inputs' mean eigenvalue
_TINY = 1e-10


@final
class Ridge:
    """A prediction is a weighted sum of the table's rows. The `design`'s columns go unpenalised.

    Without them, a row that is left out would be given away as minus the sum of the others.
    """

    def __init__(self, table: Floats, inputs: Ints, design: Floats) -> None:
        u, s, _ = np.linalg.svd(design, full_matrices=False)
        self._table, self._inputs, self._fixed = table, inputs, u[:, s > _TINY * s[0]]
        given = table[:, inputs]
        self._effects = self._fixed.T @ given
        given = given - self._fixed @ self._effects
        self._u, self._s, vt = np.linalg.svd(given, full_matrices=False)
        self._v = np.zeros((table.shape[1], len(vt)))  # 0 for a column that is no input
        self._v[inputs] = vt.T
        self._unit = max(self._s @ self._s / max(len(vt), 1), 1)

    def best_penalty(self, columns: Ints, known: Mask) -> float:
        """By the errors on the `known` cells of these columns, each left out with its row."""
        own = np.arange(0, len(known), 1 + len(known) // _ROWS)
        predict, cells = self.predictor(self._table[own], own), self._table[np.ix_(own, columns)]
        return min(
            _PENALTIES, key=lambda p: np.sum(known[own] * (predict(columns, p) - cells) ** 2)
        )

    def predictor(self, rows: Floats, own: Ints) -> Callable[[Ints, float], Floats]:
        """From columns and a penalty to their cells, by fits without that cell or its row.

        The `rows` have no gaps. `own` has each one's place in the table, or -1.
        """
        fixed = self._fixed[own] * (own >= 0)[:, None]
        scores = (rows[:, self._inputs] - fixed @ self._effects) @ self._v[self._inputs]
        u, s, at = self._u, self._s, np.arange(len(own))

        def predict(columns: Ints, penalty: float) -> Floats:
            ridge, table, v = penalty * self._unit, self._table[:, columns], self._v[columns]
            kept, base = s**2 / (s**2 + ridge), fixed @ self._fixed.T
            weights = base + scores * (s / (s**2 + ridge)) @ u.T
            rest = -base - u[own] * kept @ u.T  # rows of the matrix that gives residuals
            rest[at, own] += 1
            stays = np.where(own < 0, np.inf, np.maximum(rest[at, own], _TINY))[:, None]
            residuals, cells = rest @ table, rows[:, columns]
            fitted = weights @ table - weights[at, own, None] * residuals / stays
            leverage = v.any(axis=1) * (v**2 @ kept - residuals**2 / (ridge * stays))
            return cells - (cells - fitted) / np.maximum(1 - leverage, _TINY)

        return predict
