"""A normal prior on the log parameters, for a target of unit variance.

The columns' weights scatter about a common level. How far is itself learned, so that a wide table
of few rows keeps them together, and one whose columns differ lets them part. A short
lengthscale pays a toll, or several idle inputs together would pass noise off as detail.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from deepwarp.arrays import Floats
from deepwarp.models.exact.kernel import ADDITIVE, LINEAR, N_VARIANCES, SMOOTH

_VARIANCES = np.array([0.7, 0.03, 0.2, 0.1, 0.05])  # in the order of the kernel's places
_STD, _BARE_STD = 2.0, 5.0  # alone, the smooth part needs a large variance to be a polynomial
_REACH, _REACH_STD = 0.4, 1.5  # of all columns together
_SCATTER, _SCATTER_ROWS, _MOST_SCATTER = 1.5, 2.0, 5.0  # at the start, its weight, and its limit
_KINSHIP = 0.7  # the correlation of a column's two weights
_ABSENT = -60.0
_TOLL, _FREE_REACH = 0.5, -1.0  # nats for each factor of e in a reach, beyond this log of it


class Prior(NamedTuple):
    n_columns: int
    absent: tuple[int, ...] = ()  # the parts that the kernel lacks
    scatter: float = _SCATTER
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
        level = np.full((count, count), _REACH_STD**-2 / count**2)
        precision[N_VARIANCES:, N_VARIANCES:] = self._apart() / self.scatter**2 + np.kron(
            np.diag([1, 1e2]), level
        )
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

    def learned(self, log: Floats, covariance: Floats) -> "Prior":
        """With the scatter that these parameters and their uncertainty suggest (MacKay 1992)."""
        apart, weights = self._apart(), log[N_VARIANCES:]
        unsure = np.vdot(apart, covariance[N_VARIANCES:, N_VARIANCES:]) / self.scatter**2
        determined = max(2 * (self.n_columns - 1) - unsure, 0)
        square = weights @ apart @ weights + _SCATTER_ROWS * _SCATTER**2
        scatter = np.sqrt(square / (determined + _SCATTER_ROWS))
        return self._replace(scatter=min(float(scatter), _MOST_SCATTER))

    def _apart(self) -> Floats:
        """The quadratic form of the weights' distance from their two levels."""
        kin = np.array([[1, -_KINSHIP], [-_KINSHIP, 1]]) / (1 - _KINSHIP**2)
        return np.kron(kin, np.eye(self.n_columns) - 1 / self.n_columns)
