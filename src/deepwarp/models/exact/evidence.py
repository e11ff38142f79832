"""The evidence of a GP on all its rows, with its gradient and curvature."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple, Self, final

import numpy as np
from scipy.linalg import cho_solve, lapack

from deepwarp.arrays import Floats, Ints, Tensor
from deepwarp.core.conditional import cavities
from deepwarp.models.exact.kernel import NOISE, Kernel, Lifted, Triangle

_JITTER = 1e-11  # of the kernel's variance
_LEAST_NOISE = 1e-9


class Rows(NamedTuple):
    """Distinct readings of f. One of weight w counts as w readings that agree."""

    x: Floats
    y: Floats
    weight: Floats
    share: Floats  # of a row, which leaves when it is left out
    known: Floats | None = None  # the variance of the noise, unless that is learned
    added: Floats | float = 0.0  # to that variance, for an outlier or a reading that stands in
    uneven: Floats | float = 1.0  # a factor on it, where it varies

    def some(self, index: Ints) -> "Rows":
        each: list[Tensor] = [a[index] if isinstance(a, np.ndarray) else a for a in self]
        return Rows(*each)

    def noise(self, kernel: Kernel) -> Floats:
        """The variance of a new reading at each row."""
        learned = np.full(len(self.y), learned_noise(kernel))
        return learned if self.known is None else self.known


def learned_noise(kernel: Kernel) -> float:
    """Its variance. Errors are calibrated against this, so predictions must use it too."""
    return kernel.variance(NOISE) + _LEAST_NOISE


def factor(kernel: Kernel, points: Lifted, noise: Floats, ties: Triangle | None = None) -> Floats:
    """The lower Cholesky factor of the readings' covariance."""
    k = points.phi @ points.phi.T
    for rows, (smooth, rough, _) in ties or kernel.triangle(points):
        k[rows, rows.start :] += smooth + rough
    k.flat[:: len(k) + 1] += noise
    root, failed = lapack.dpotrf(k.T, lower=True, overwrite_a=True)
    if failed or not np.isfinite(np.diag(root)).all():
        raise np.linalg.LinAlgError("The covariance of the rows is not positive definite.")
    return root


class Marginal(ABC):
    """log p(y | parameters), and what else follows from one factorisation."""

    noise: Floats  # on the diagonal of the rows' covariance K

    def __init__(self, kernel: Kernel, rows: Rows) -> None:
        self.kernel, self.rows = kernel, rows
        self._each = rows.noise(kernel) * rows.uneven + rows.added

    @abstractmethod
    def under(self, kernel: Kernel) -> "Marginal": ...

    @abstractmethod
    def of_rows(self, rows: Rows) -> Self:
        """With other readings at the same inputs."""

    @property
    @abstractmethod
    def value(self) -> float: ...

    @property
    @abstractmethod
    def alpha(self) -> Floats:
        """K^-1 y."""

    @property
    @abstractmethod
    def gradient(self) -> Floats: ...

    @property
    @abstractmethod
    def information(self) -> Floats: ...

    @abstractmethod
    def left_out(self, covariance: Floats | None = None) -> tuple[Floats, Floats]:
        """The mean and variance of f at each row, given the others."""

    def _jitter(self, points: Lifted) -> Floats:
        return _JITTER * self.kernel.diagonal(points)

    @property
    def _of_copies(self) -> float:
        """What the weights add to -2 log p."""
        weight, noisy = self.rows.weight, self._each > 0
        copies = (weight - 1)[noisy] @ np.log(2 * math.pi * self._each[noisy])
        return float(copies + np.log(weight[noisy]).sum())


@final
class Evidence(Marginal):
    """Exactly."""

    def __init__(self, kernel: Kernel, rows: Rows, ties: Triangle | None = None) -> None:
        super().__init__(kernel, rows)
        self._points = kernel.lift(rows.x)
        self.noise = self._each / rows.weight + self._jitter(self._points)
        self._ties = kernel.triangle(self._points) if ties is None else ties
        self.root = factor(kernel, self._points, self.noise, self._ties)

    def under(self, kernel: Kernel) -> "Evidence":
        return Evidence(kernel, self.rows)

    def of_rows(self, rows: Rows) -> "Evidence":
        return Evidence(self.kernel, rows, self._ties)

    @cached_property
    def alpha(self) -> Floats:
        return cho_solve((self.root, True), self.rows.y, check_finite=False)

    @property
    def value(self) -> float:
        y = self.rows.y
        square = y @ self.alpha + len(y) * math.log(2 * math.pi) + self._of_copies
        return float(-0.5 * square - np.log(np.diag(self.root)).sum())

    @cached_property
    def gradient(self) -> Floats:
        traces, moved, _ = self._derivatives
        return 0.5 * (self.alpha @ moved - traces)

    @cached_property
    def information(self) -> Floats:
        """The mean of the observed and the expected one, which needs no trace (Gilmour 1995)."""
        _, moved, answered = self._derivatives
        return 0.5 * moved.T @ answered

    def left_out(self, covariance: Floats | None = None) -> tuple[Floats, Floats]:
        """With the `covariance` of the parameters, the variance has their uncertainty in it.

        The mean is then moved to where it would be had they not seen the row, to first order.
        """
        precision, y = np.diag(self._inverse), self.rows.y
        mean, variance = cavities(precision, self.alpha, y, self.noise, self.rows.share)
        if covariance is None:
            return mean, variance
        # A common factor on K moves no mean, so the part that follows the errors is taken out.
        along = self.alpha / np.sqrt(precision)
        slopes = self._derivatives[2] / np.sqrt(precision)[:, None]
        slopes -= np.outer(along, along @ slopes / np.maximum(along @ along, 1e-300))
        share = np.minimum(np.sum(slopes @ covariance * slopes, axis=1) * self.rows.share**2, 1)
        added = share * np.minimum(1 / precision, variance + self._each)
        return mean + share * (mean - y), variance + added

    @cached_property
    def _inverse(self) -> Floats:
        """The upper triangle of K^-1."""
        return lapack.dpotri(self.root, lower=True)[0].T

    @cached_property
    def _derivatives(self) -> tuple[Floats, Floats, Floats]:
        """By parameter, tr(K^-1 dK), dK alpha and K^-1 dK alpha."""
        kernel, points, rows = self.kernel, self._points, self.rows
        precision, traces = np.diag(self._inverse), np.zeros(len(kernel.log))
        moved, alpha = np.zeros((len(rows.y), len(kernel.log))), self.alpha
        for some, ties in self._ties:
            onward, later, size = slice(some.start, None), slice(some.stop, None), len(ties.r2)
            a, b, slope = points.some(some), points.some(onward), kernel.slope(ties)
            both_halves = 2 * self._inverse[some, onward]
            np.fill_diagonal(both_halves, precision[some])
            traces += kernel.traces(a, b, ties, slope, both_halves)
            moved[some] += kernel.moved(a, b, ties, slope, alpha[onward])
            back = ties.mirrored(size), slope[:, size:].T
            moved[later] += kernel.moved(points.some(later), a, *back, alpha[some])
        if rows.known is None:
            noise = kernel.variance(NOISE) * rows.uneven
            moved[:, NOISE] = noise * self.alpha / rows.weight
            traces[NOISE] = np.sum(
                noise * (precision / rows.weight + (rows.weight - 1) / self._each)
            )
        return traces, moved, cho_solve((self.root, True), moved, check_finite=False)
