"""The log marginal likelihood of a GP, with its gradient, information and leave-one-out moments."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple, Self, final

import numpy as np
from scipy.linalg import cho_solve, lapack

from deepwarp.arrays import Floats, Ints, Tensor
from deepwarp.core.conditional import leave_one_out
from deepwarp.core.kernels.base import Gram
from deepwarp.models.exact.covariance import Covariance

_JITTER = 1e-11  # This share of the prior variance keeps a noise-free covariance invertible.


class TrainingSet(NamedTuple):
    """Distinct Gaussian observations of f. One of weight w counts as w that agree."""

    x: Floats
    y: Floats
    weight: Floats
    loo_fraction: Floats  # This fraction of a row's weight is removed when the row is left out.
    known_noise: Floats | None = None  # The noise variance is learned unless it is given here.
    extra_noise: Floats | float = 0.0  # This variance is added for an EP site or an outlier.
    noise_factor: Floats | float = 1.0  # Heteroscedastic noise is multiplied by this.

    def rows(self, index: Ints) -> "TrainingSet":
        fields: list[Tensor] = [a[index] if isinstance(a, np.ndarray) else a for a in self]
        return TrainingSet(*fields)

    def noise(self, covariance: Covariance) -> Floats:
        """Return the noise variance of a new observation at each row."""
        learned = np.full(len(self.y), covariance.noise_variance)
        return learned if self.known_noise is None else self.known_noise


class Solver(ABC):
    """One factorisation of K, the covariance of the observations, and what follows from it."""

    noise: Floats  # This is what the noise and the jitter add to the diagonal of K.

    def __init__(self, covariance: Covariance, data: TrainingSet) -> None:
        self.covariance, self.data = covariance, data
        self._single_noise = data.noise(covariance) * data.noise_factor + data.extra_noise
        # This is the derivative of a single observation's noise by the last entry of theta.
        learned = float(covariance.noise.value) * (data.known_noise is None)
        self._dnoise_dtheta = np.broadcast_to(learned * data.noise_factor, data.y.shape)

    @abstractmethod
    def with_covariance(self, covariance: Covariance) -> Self: ...

    @abstractmethod
    def with_data(self, data: TrainingSet) -> Self:
        """Factorise again for other targets and noise at the same inputs."""

    @property
    @abstractmethod
    def log_marginal_likelihood(self) -> float: ...

    @property
    @abstractmethod
    def alpha(self) -> Floats:
        """K^-1 y."""

    @property
    @abstractmethod
    def gradient(self) -> Floats: ...

    @property
    @abstractmethod
    def information(self) -> Floats:
        """A positive semidefinite approximation of the negative Hessian."""

    @abstractmethod
    def leave_one_out(self, theta_covariance: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the mean and variance of f at each row, given the other rows."""

    def _diagonal(self, rows: Ints | slice, features: Floats) -> Floats:
        jitter = _JITTER * self.covariance.diagonal(self.data.x[rows], features)
        return self._single_noise[rows] / self.data.weight[rows] + jitter

    @property
    def _normaliser(self) -> float:
        """The terms of -2 log p(y) that are free of K, with those of repeated observations."""
        weight, noisy = self.data.weight, self._single_noise > 0
        repeats = (weight - 1)[noisy] @ np.log(2 * math.pi * self._single_noise[noisy])
        return float(len(weight) * math.log(2 * math.pi) + repeats + np.log(weight[noisy]).sum())

    @property
    def _dnormaliser_dtheta(self) -> float:
        """The derivative of `_normaliser` by the log noise variance."""
        relative = self._dnoise_dtheta / np.maximum(self._single_noise, 1e-300)
        return float((self.data.weight - 1) @ relative)


@final
class DenseSolver(Solver):
    """The Cholesky factorisation of all of K (Rasmussen and Williams 2006, algorithm 2.1)."""

    def __init__(
        self,
        covariance: Covariance,
        data: TrainingSet,
        triangle: list[tuple[slice, Gram]] | None = None,
    ) -> None:
        super().__init__(covariance, data)
        self._features = covariance.features(data.x)
        self._triangle = triangle or covariance.upper_triangle(data.x)
        self.noise = self._diagonal(slice(None), self._features)
        self.cholesky = cholesky_of(self._triangle, self._features, self.noise)

    def with_covariance(self, covariance: Covariance) -> "DenseSolver":
        return DenseSolver(covariance, self.data)

    def with_data(self, data: TrainingSet) -> "DenseSolver":
        return DenseSolver(self.covariance, data, self._triangle)

    @cached_property
    def alpha(self) -> Floats:
        return cho_solve((self.cholesky, True), self.data.y, check_finite=False)

    @cached_property
    def log_marginal_likelihood(self) -> float:
        half_log_determinant = np.log(np.diag(self.cholesky)).sum()
        return float(-0.5 * (self.data.y @ self.alpha + self._normaliser) - half_log_determinant)

    @cached_property
    def gradient(self) -> Floats:
        traces, dk_alpha, _ = self._derivatives
        return 0.5 * (self.alpha @ dk_alpha - traces)

    @cached_property
    def information(self) -> Floats:
        """The average information matrix, which needs no further trace (Gilmour et al. 1995)."""
        _, dk_alpha, solved = self._derivatives
        return 0.5 * dk_alpha.T @ solved

    def leave_one_out(self, theta_covariance: Floats | None = None) -> tuple[Floats, Floats]:
        """Given the covariance of theta, correct to first order for each row's influence on it.

        The mean moves away from the row's target by its leverage, and the variance grows by it.
        """
        precision, data = np.diag(self._inverse), self.data
        mean, variance = leave_one_out(precision, self.alpha, data.y, self.noise, data.loo_fraction)
        if theta_covariance is None:
            return mean, variance
        # Scaling K changes no mean, so that direction is projected out of the derivatives.
        errors = self.alpha / np.sqrt(precision)
        jacobian = self._derivatives[2] / np.sqrt(precision)[:, None]
        jacobian -= np.outer(errors, errors @ jacobian / np.maximum(errors @ errors, 1e-300))
        leverage = np.minimum(
            np.sum(jacobian @ theta_covariance * jacobian, 1) * data.loo_fraction**2, 1
        )
        added = leverage * np.minimum(1 / precision, variance + self._single_noise)
        return mean + leverage * (mean - data.y), variance + added

    def leave_groups_out(self, group: Ints) -> tuple[Floats, Floats]:
        """Return the mean and variance of f at each row, given the rows of the other groups."""
        mean, variance = np.zeros((2, len(group)))
        for rows in map(np.flatnonzero, group == np.unique(group)[:, None]):
            upper = self._inverse[np.ix_(rows, rows)]
            covariance = np.linalg.inv(upper + np.triu(upper, 1).T)
            mean[rows] = self.data.y[rows] - covariance @ self.alpha[rows]
            variance[rows] = np.diag(covariance) - self.noise[rows]
        return mean, np.maximum(variance, _JITTER)

    @cached_property
    def _inverse(self) -> Floats:
        """The upper triangle of K^-1, with zeros below it."""
        return lapack.dpotri(self.cholesky, lower=True)[0].T

    @cached_property
    def _derivatives(self) -> tuple[Floats, Floats, Floats]:
        """For each entry of theta: tr(K^-1 dK), dK alpha and K^-1 dK alpha."""
        alpha, phi, precision = self.alpha, self._features, np.diag(self._inverse)
        exponents = self.covariance.exponents(self.data.x.shape[1])
        traces = np.sum(phi * (2 * (self._inverse @ phi) - precision[:, None] * phi), 0) @ exponents
        dk_alpha = phi * (alpha @ phi) @ exponents
        for rows, gram in self._triangle:
            vjp, size = gram.differentiate(), len(gram.value)
            both_halves = 2 * self._inverse[rows, rows.start :]
            np.fill_diagonal(both_halves, precision[rows])
            of_kernel = slice(len(trace := vjp(both_halves, 1).sum(axis=0)))
            traces[of_kernel] += trace
            dk_alpha[rows, of_kernel] += vjp(alpha[None, rows.start :], 1)
            if rows.stop < len(alpha):  # The block stands below the diagonal too.
                dk_alpha[rows.stop :, of_kernel] += vjp(alpha[rows, None], 0)[size:]
        dk_alpha[:, -1] = self._dnoise_dtheta * alpha / self.data.weight
        traces[-1] = self._dnoise_dtheta @ (precision / self.data.weight) + self._dnormaliser_dtheta
        return traces, dk_alpha, cho_solve((self.cholesky, True), dk_alpha, check_finite=False)


def cholesky_of(triangle: list[tuple[slice, Gram]], features: Floats, noise: Floats) -> Floats:
    """Return the lower Cholesky factor of K, from its three parts."""
    k = features @ features.T
    for rows, gram in triangle:
        k[rows, rows.start :] += gram.value
    k.flat[:: len(k) + 1] += noise
    return cholesky_in_place(k)


def cholesky_in_place(matrix: Floats) -> Floats:
    """Return the lower Cholesky factor. Only the upper triangle is read, and it is overwritten."""
    cholesky, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed or not np.isfinite(np.diag(cholesky)).all():
        raise np.linalg.LinAlgError("The covariance of the rows is not positive definite.")
    return cholesky
