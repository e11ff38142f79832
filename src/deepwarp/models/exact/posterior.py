"""The posterior of f given every row: at new rows, and as whole functions."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, final

import numpy as np
from scipy.linalg import cho_solve

from deepwarp.arrays import Floats, Matrix, Tensor, Vector
from deepwarp.core.conditional import MIN_VARIANCE, whitening
from deepwarp.core.flows.inputs import InputFlow, warp_inputs
from deepwarp.models.exact.calibration import Calibration
from deepwarp.models.exact.covariance import Covariance
from deepwarp.models.exact.extrapolation import Extrapolation, Volatility
from deepwarp.models.exact.solver import cholesky_of


class WeightPosterior(NamedTuple):
    """The posterior of the global features' weights beta, under the Vecchia approximation."""

    inducing: Matrix
    mean: Vector
    root: Matrix  # This is a square root of the covariance of beta.
    n_neighbours: int


class ExactModel(NamedTuple):
    """A fitted GP in the units of f, in which the warped targets have unit variance."""

    flows: tuple[InputFlow, ...]
    covariance: Covariance
    theta_root: Matrix  # This is a square root of the hyperparameters' posterior covariance.
    calibration: Calibration
    x: Matrix  # The inputs are kept as they are before the flows.
    y: Vector
    noise: Vector  # This is the noise variance of each training row.
    learns_noise: bool
    vecchia: WeightPosterior | None = None  # Without it, a new row is conditioned on all rows.
    extrapolation: Extrapolation | None = None  # Only a model of a time or a place has one.
    volatility: Volatility | None = None

    def variance_factor(self, x: Floats, mean: Floats, variance: Floats) -> Floats:
        """Return the calibration's factor at inputs that have passed the flows."""
        inputs, scaled = self.covariance.inputs(x), self.covariance.scaled(x)
        return self.calibration.factor(inputs, scaled, mean, variance)


class Prediction(NamedTuple):
    """The posterior of f at some new rows."""

    x: Floats  # These inputs have passed the flows.
    features: Floats  # These are the degenerate features or, under Vecchia, the Nystrom ones.
    cross: Tensor  # This holds covariances with the training rows, or sparse kriging weights.
    mean: Floats
    variance: Floats  # It is conditional on the global parameters, theta or beta.
    # This is the mean's Jacobian by those parameters, once they are whitened.
    mean_jacobian: Floats

    @property
    def total_variance(self) -> Floats:
        return self.variance + np.vecdot(self.mean_jacobian, self.mean_jacobian)


@final
class DensePosterior:
    """It factorises K once. The uncertainty of theta reaches the mean by the delta method."""

    def __init__(self, model: ExactModel) -> None:
        self._model, covariance = model, model.covariance
        self._x = warp_inputs(model.flows, model.x)
        self._features = covariance.features(self._x)
        self._cholesky = cholesky_of(
            covariance.upper_triangle(self._x), self._features, model.noise
        )
        self._alpha = self._solve(model.y)
        self._against = covariance.whole_kernel.against(self._x, self._alpha)
        self._transposed = np.ascontiguousarray(self._features.T)
        self._weights = self._transposed @ self._alpha
        self._by_theta = self._weights[:, None] * covariance.exponents(self._x.shape[1])
        self._block_rows = covariance.block_rows(self._x)
        dk_alpha = self._covariances(self._x, self._features)[1]
        learned = model.learns_noise * np.minimum(model.noise, covariance.noise.value)
        dk_alpha[:, -1] = learned * self._alpha
        self._dalpha_dtheta = -self._solve(dk_alpha)

    def predict(self, x: Floats) -> Prediction:
        model, x = self._model, warp_inputs(self._model.flows, x)
        features = model.covariance.features(x)
        cross, dk_alpha = self._covariances(x, features)
        prior, explained = model.covariance.diagonal(x, features), self._whiten(cross)
        variance = np.maximum(prior - np.vecdot(explained, explained), MIN_VARIANCE)
        jacobian = (dk_alpha + cross @ self._dalpha_dtheta) @ model.theta_root
        return Prediction(x, features, cross, explained @ self._whitened_y, variance, jacobian)

    def mean(self, x: Floats) -> Floats:
        """Return the mean alone, which takes no solve."""
        x, size = warp_inputs(self._model.flows, x), self._block_rows
        blocks = (self._against(x[start : start + size])[0] for start in range(0, len(x), size))
        of_kernel = np.concatenate([np.zeros(0), *(k @ self._alpha for k in blocks)])
        return of_kernel + self._model.covariance.features(x) @ self._weights

    def covariance(self, at: Prediction) -> Floats:
        """Return the joint covariance of f, whose diagonal is the total variance."""
        prior = (
            self._model.covariance.whole_kernel.gram(at.x, at.x).value + at.features @ at.features.T
        )
        explained = self._whiten(at.cross)
        return prior - explained @ explained.T + at.mean_jacobian @ at.mean_jacobian.T

    def sample(self, count: int, rng: np.random.Generator) -> Callable[[Prediction], Floats]:
        """Draw f less its mean, as (rows, count), by pathwise conditioning (Wilson et al. 2020)."""
        of_kernel = self._model.covariance.whole_kernel.sample_paths(self._x.shape[1], count, rng)
        weights = rng.standard_normal((self._features.shape[1], count))
        at_rows = of_kernel(self._x) + self._features @ weights
        update = self._solve(rng.normal(at_rows, np.sqrt(self._model.noise)[:, None]))
        normals = rng.standard_normal((self._model.theta_root.shape[1], count))

        def deviations(at: Prediction) -> Floats:
            prior = of_kernel(at.x) + at.features @ weights
            return prior - at.cross @ update + at.mean_jacobian @ normals

        return deviations

    @cached_property
    def _whiten(self) -> Callable[[Floats], Floats]:
        return whitening(self._cholesky)

    @cached_property
    def _whitened_y(self) -> Floats:
        return self._whiten(self._model.y[None])[0]

    def _solve(self, values: Floats) -> Floats:
        return cho_solve((self._cholesky, True), values, check_finite=False)

    def _covariances(self, x: Floats, features: Floats) -> tuple[Floats, Floats]:
        """Return k(x, X), and the derivatives of k(x, X) alpha by theta at a fixed alpha."""
        cross, dk_alpha = features @ self._transposed, features @ self._by_theta
        for start in range(0, len(x), size := self._block_rows):
            rows = slice(start, start + size)
            # `White` tests whether a is b, so a slice would lose its diagonal.
            k, differentiate = self._against(x if len(x) <= size else x[rows])
            cross[rows] += k
            by_kernel = differentiate()
            dk_alpha[rows, : by_kernel.shape[1]] += by_kernel
        return cross, dk_alpha
