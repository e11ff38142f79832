"""The prior of the hyperparameters theta, for a target of unit variance.

theta holds logarithms, each normal around its starting value. The columns' log lengthscales follow
a Student t around a shared mean: a few can stand far out, while the irrelevant columns of a wide
table stay together. Short lengthscales are penalised too, or those columns would fit the noise.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, final

import numpy as np
from scipy.special import expit

from deepwarp.arrays import Floats, Ints
from deepwarp.core.parameters import named_parameters, to_vector
from deepwarp.models.exact.covariance import Covariance

_STD = 2.0  # Two prior standard deviations of a log variance are a factor of about 50.
# A short series or a small survey cannot determine these parameters, so their priors are narrower.
_STDS = {
    "timescale": 1.0,
    "overtones": 1.0,
    "decay": 0.5,
    "range": 0.7,
    "sill": 1.5,
    "stretch": 0.3,
}
# A column's log lengthscale and log relevance are a bivariate Student t around shared means.
_COLUMN_SCALE, _CORRELATION, _DF = np.array([0.6, 1.2]), -0.7, 4.0
_SHARED_MEAN_STD = np.array([0.75, 0.15])
_SHORT = 0.5  # Below this log lengthscale, each further factor of e costs one nat.
_MAX_STEP = 2.0  # No step changes a variance, or 1 / lengthscale^2, by more than this logarithm.


class NormalPrior(NamedTuple):
    """A normal density of theta, times a penalty on the lengthscales at `penalised`."""

    mean: Floats
    precision: Floats
    max_step: Floats
    penalised: Ints = np.zeros(0, int)

    def minorant(self, theta: Floats) -> "NormalPrior":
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
    def minorant(self, theta: Floats) -> NormalPrior:
        """Return a lower bound on the density that touches it at theta."""


@final
class HierarchicalPrior:
    """The prior around the starting values in `centre`."""

    def __init__(self, centre: Covariance, precision_weight: float | None = None) -> None:
        """Given a `precision_weight` for all columns, the prior is normal."""
        self.centre, self._mean, self._weight = centre, to_vector(centre), precision_weight
        positions = list(parameter_positions(centre))
        self._lengthscales = [index for name, index in positions if name == "lengthscale"]
        relevances = [index for name, index in positions if name == "relevance"]
        # The relevances of main effects belong to the same columns as the kernel's lengthscales.
        self._blocks = [
            np.array([index, *(other for other in relevances[:1] if len(other) == len(index))])
            for index in self._lengthscales[:1]
        ] + [index[None] for index in self._lengthscales[1:]]
        self._max_step = max_steps(centre)
        self._stds = np.array([_STDS.get(name, _STD) for name, index in positions for _ in index])

    def minorant(self, theta: Floats) -> NormalPrior:
        """A Student t is a scale mixture of normals, and this is the E step over the scales."""
        precision = np.diag(self._stds**-2)
        for block in self._blocks:
            scale, mean_std = _COLUMN_SCALE[: len(block)], _SHARED_MEAN_STD[: len(block)]
            correlation = np.where(np.eye(len(block)), 1, _CORRELATION)
            of_column = np.linalg.inv(correlation * np.outer(scale, scale))
            weights = self._precision_weights((theta - self._mean)[block], of_column)
            shared = np.outer(weights, weights) / weights.sum()
            of_deviations = np.kron(of_column, np.diag(weights) - shared)
            of_means = np.kron(np.diag(mean_std**-2), shared / weights.sum())
            precision[np.ix_(block.ravel(), block.ravel())] = of_deviations + of_means
        penalised = np.concatenate([np.zeros(0, int), *self._lengthscales])
        return NormalPrior(self._mean, precision, self._max_step, penalised)

    def _precision_weights(self, deviations: Floats, precision: Floats) -> Floats:
        weights = np.full(deviations.shape[1], self._weight or 1.0)
        for _ in range(0 if self._weight else 3):  # The mean depends on the weights in turn.
            centred = deviations - (deviations @ weights / weights.sum())[:, None]
            weights = (_DF + len(centred)) / (_DF + np.sum(centred * (precision @ centred), axis=0))
        return weights


def parameter_positions(covariance: Covariance) -> Iterator[tuple[str, Ints]]:
    """Yield each parameter's name, and where it lies in theta."""
    start = 0
    for name, values in named_parameters(covariance):
        yield name, start + np.arange(values.size)
        start += values.size


def max_steps(covariance: Covariance) -> Floats:
    names = [name for name, index in parameter_positions(covariance) for _ in index]
    return np.where(
        np.isin(names, ("lengthscale", "range", "stretch", "decay")), _MAX_STEP / 2, _MAX_STEP
    )
