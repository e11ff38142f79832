"""The prior of the hyperparameters theta, for a target of unit variance.

Each is log-normal around its starting value. The columns' lengthscales scatter around a common
level as a Student t does: a few can stand far out, while the idle columns of a wide table stay
together. A short lengthscale is penalised too, or idle inputs together would fit the noise.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, final

import numpy as np
from scipy.special import expit

from deepwarp.arrays import Floats, Ints
from deepwarp.core.parameters import named_parameters, to_vector
from deepwarp.models.exact.covariance import Covariance

_STD = 2.0  # A variance may lie a factor of 50 from its start.
_LONE_STD = 5.0  # Without main effects, a smooth kernel needs a huge variance to be a polynomial.
# These are the scales of a column's log lengthscale and log relevance around their common levels,
# their correlation, the degrees of freedom, and the deviations of the levels themselves.
_SCATTER, _CORRELATION, _DF, _LEVEL_STD = np.array([0.6, 1.2]), -0.7, 4.0, np.array([0.75, 0.15])
_SHORT = 0.5  # Below this log lengthscale, each further factor of e costs one nat.
_MAX_STEP = 2.0  # No step changes a variance, or 1 / lengthscale^2, by more than this logarithm.


class NormalPrior(NamedTuple):
    """A normal density of theta, times a penalty on the lengthscales at `penalised`."""

    mean: Floats
    precision: Floats
    max_step: Floats
    penalised: Ints = np.zeros(0, int)

    def near(self, theta: Floats) -> "NormalPrior":
        return self

    def log_density(self, theta: Floats) -> float:
        """Return it up to a constant."""
        penalty = np.logaddexp(0, 2 * (_SHORT - theta[self.penalised])).sum()
        return -0.5 * float((theta - self.mean) @ self.precision @ (theta - self.mean) + penalty)

    def derivatives(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the gradient of the log density, and its negative Hessian."""
        slope = np.zeros(len(theta))
        slope[self.penalised] = expit(2 * (_SHORT - theta[self.penalised]))
        gradient = self.precision @ (self.mean - theta) + slope
        return gradient, self.precision + np.diag(2 * slope * (1 - slope))


class Prior(Protocol):
    def near(self, theta: Floats) -> NormalPrior:
        """Return a lower bound on the density that touches it at theta."""


@final
class HierarchicalPrior:
    """The prior around the starting values in `centre`."""

    def __init__(self, centre: Covariance, precision_weight: float | None = None) -> None:
        """Given a `precision_weight` for all columns, the prior is normal."""
        self.centre, self._mean, self._weight = centre, to_vector(centre), precision_weight
        positions = list(parameter_positions(centre))
        self._lengthscales = [own for name, own in positions if name == "lengthscale"]
        relevances = [own for name, own in positions if name == "relevance"]
        # The relevances of main effects belong to the same columns as the kernel's lengthscales.
        self._blocks = [
            np.array([own, *(other for other in relevances[:1] if len(other) == len(own))])
            for own in self._lengthscales
        ]
        self._variances = np.full(len(self._mean), _STD**2)
        if not any(getattr(term, "continuous", ()) for term in centre.basis):
            variances = [k for name, own in positions if name == "variance" for k in own]
            self._variances[variances] = _LONE_STD**2
        self._max_step = max_steps(centre)

    def near(self, theta: Floats) -> NormalPrior:
        """A Student t is a scale mixture of normals, and this is the E step over the scales."""
        precision = np.diag(1 / self._variances)
        for block in self._blocks:
            scatter, level_std = _SCATTER[: len(block)], _LEVEL_STD[: len(block)]
            correlation = np.where(np.eye(len(block)), 1, _CORRELATION)
            of_column = np.linalg.inv(correlation * np.outer(scatter, scatter))
            weights = self._precision_weights((theta - self._mean)[block], of_column)
            level = np.outer(weights, weights) / weights.sum()
            of_scatter = np.kron(of_column, np.diag(weights) - level)
            of_levels = np.kron(np.diag(level_std**-2), level / weights.sum())
            precision[np.ix_(block.ravel(), block.ravel())] = of_scatter + of_levels
        penalised = np.concatenate([np.zeros(0, int), *self._lengthscales])
        return NormalPrior(self._mean, precision, self._max_step, penalised)

    def _precision_weights(self, deviations: Floats, precision: Floats) -> Floats:
        weights = np.full(deviations.shape[1], self._weight or 1.0)
        for _ in range(0 if self._weight else 3):  # The level depends on the weights in turn.
            apart = deviations - (deviations @ weights / weights.sum())[:, None]
            weights = (_DF + len(apart)) / (_DF + np.sum(apart * (precision @ apart), axis=0))
        return weights


def parameter_positions(covariance: Covariance) -> Iterator[tuple[str, Ints]]:
    """Yield each parameter's name, and where it lies in theta."""
    start = 0
    for name, values in named_parameters(covariance):
        yield name, start + np.arange(values.size)
        start += values.size


def max_steps(covariance: Covariance) -> Floats:
    names = [name for name, own in parameter_positions(covariance) for _ in own]
    return np.where(np.array(names) == "lengthscale", _MAX_STEP / 2, _MAX_STEP)
