"""A prior on the log parameters, for a target of unit variance.

The columns' weights scatter about a common level as a Student t does. So a few can stand far out,
each at a price that chance seldom pays, while the idle ones of a wide table stay together. A short
lengthscale pays a toll too, or several idle inputs together would pass noise off as detail.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from deepwarp.arrays import Floats
from deepwarp.models.exact.kernel import ADDITIVE, LINEAR, N_VARIANCES, SMOOTH

_VARIANCES = np.array([0.7, 0.03, 0.2, 0.1, 0.2])  # in the order of the kernel's places
_STD, _BARE_STD = 2.0, 5.0  # alone, the smooth part needs a large variance to be a polynomial
_REACH, _REACH_STD = 0.4, 1.5  # of all columns together
_SCATTER, _DF, _LOOSE = 1.2, 4.0, 0.06  # the last is a tie
_KINSHIP = 0.7  # the correlation of a column's two weights
_KIN = np.array([[1, -_KINSHIP], [-_KINSHIP, 1]]) / (1 - _KINSHIP**2)
_ABSENT = -60.0
_TOLL, _FREE_REACH = 0.5, -1.0  # nats for each factor of e in a reach, beyond this log of it


class Prior(NamedTuple):
    n_columns: int
    absent: tuple[int, ...] = ()  # the parts that the kernel lacks
    learns: bool = True  # whether its ties follow the parameters
    ties: Floats | None = None  # of each column to the level. Given them, the prior is normal.
    breadth: int = 1  # the source columns that share each pair of weights

    @property
    def mean(self) -> Floats:
        variances, count = np.log(_VARIANCES), self.n_columns
        variances[[LINEAR, ADDITIVE]] -= np.log(count * self.breadth)
        variances[list(self.absent)] = _ABSENT
        reach = np.full(count, np.log(_REACH / count / self.breadth))
        return np.concatenate([variances, reach, np.zeros(count)])

    @property
    def _precision(self) -> Floats:
        count = self.n_columns
        precision = np.diag(np.repeat([_STD**-2, 0], [N_VARIANCES, 2 * count]))
        precision[SMOOTH, SMOOTH] = (_BARE_STD if ADDITIVE in self.absent else _STD) ** -2
        ties = np.ones(count) if self.ties is None else self.ties
        level = np.outer(ties, ties) / ties.sum()
        apart = np.kron(_KIN / _SCATTER**2, np.diag(ties) - level)
        levels = np.kron(np.diag([1, 1e2]) / _REACH_STD**2, level / ties.sum())
        precision[N_VARIANCES:, N_VARIANCES:] = apart + levels
        return precision

    def log_density(self, log: Floats) -> float:
        """Without its constant."""
        toll = _TOLL * np.logaddexp(0, log[self.reaches] - _FREE_REACH).sum()
        return float(-0.5 * (log - self.mean) @ self._precision @ (log - self.mean) - toll)

    def derivatives(self, log: Floats) -> tuple[Floats, Floats]:
        """The gradient of the log density, and its Hessian's negative."""
        due, precision = np.zeros(len(log)), self._precision
        due[self.reaches] = expit(log[self.reaches] - _FREE_REACH)
        gradient = precision @ (self.mean - log) - _TOLL * due
        return gradient, precision + np.diag(_TOLL * due * (1 - due))

    @property
    def reaches(self) -> slice:
        return slice(N_VARIANCES, N_VARIANCES + self.n_columns)

    def learned(self, log: Floats) -> "Prior":
        """With the ties that these parameters suggest: a step of EM."""
        return self._replace(ties=(_DF + 2) / (_DF + self._squares(log))) if self.learns else self

    def loosened(self) -> "Prior":
        return self._replace(learns=False, ties=np.full(self.n_columns, _LOOSE))

    def height(self, log: Floats) -> float:
        """The log density with the ties summed out, by which two peaks can be compared."""
        squares, ties = self._squares(log), 1.0 if self.ties is None else self.ties
        change = ties * squares - (_DF + 2) * np.log1p(squares / _DF)
        return self.log_density(log) + 0.5 * float(change.sum())

    def _squares(self, log: Floats) -> Floats:
        """How far each column's weights lie from their levels."""
        weights = log[N_VARIANCES:].reshape(2, -1)
        apart = weights - np.average(weights, axis=1, weights=self.ties, keepdims=True)
        return np.sum(apart * (_KIN @ apart), axis=0) / _SCATTER**2
