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

_BUMPY_VARIANCES, _BUMPY_STDS = (1.0, 0.005, 1.0, 1.0, 0.01), (1.5, 2.5, 1.5, 1.5, 2.0)
_LENGTHSCALE = 0.18  # of a range, times the root of the number of columns (Hvarfner et al. 2024)
_APART, _TOGETHER = 0.6, 0.7  # the scatter of each log reach, and of their level
_LEVEL_REACH, _LEVEL_EFFECT, _TREND = 0.2, 0.1, 1e-3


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


class Bumpy(NamedTuple):
    """A normal prior of short lengthscales and no trend, but with an effect for each level."""

    mean: Floats
    precision: Floats

    @classmethod
    def over(cls, spans: Floats) -> "Bumpy":
        """From each column's range, which is NaN for a category."""
        count, is_level = len(spans), np.isnan(spans)
        squares = np.where(spans > 0, spans, 1.0) ** 2
        reach = np.where(is_level, _LEVEL_REACH, 1 / (_LENGTHSCALE**2 * squares)) / count
        own = np.where(is_level, _LEVEL_EFFECT, _TREND / squares) / count
        covariance = np.diag(np.square([*_BUMPY_STDS, *[_APART] * count, *[1.0] * count]))
        reaches = slice(N_VARIANCES, N_VARIANCES + count)
        covariance[reaches, reaches] += _TOGETHER**2
        return cls(np.log([*_BUMPY_VARIANCES, *reach, *own]), np.linalg.inv(covariance))

    def log_density(self, log: Floats) -> float:
        return float(-0.5 * (log - self.mean) @ self.precision @ (log - self.mean))

    def derivatives(self, log: Floats) -> tuple[Floats, Floats]:
        return self.precision @ (self.mean - log), self.precision
