"""A transformed GP that is conditioned on every row, at new rows and as whole functions."""

from collections.abc import Callable
from typing import NamedTuple, final

import numpy as np
from scipy.linalg import cho_solve

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.conditional import conditioned
from deepwarp.core.flows.inputs import InputFlow, Rotated, through
from deepwarp.core.spectrum import radial_waves
from deepwarp.models.exact.evidence import factor
from deepwarp.models.exact.kernel import NOISE, ORDERS, ROUGH, SMOOTH, Kernel, Lifted
from deepwarp.models.exact.spread import Spread

_WAVES = 128  # for each radial part


class Shared(NamedTuple):
    """What all rows have taught a GP that otherwise reads only a new row's neighbours."""

    inducing: Floats  # in lengthscales
    beta: Floats  # the weights of the features, as `Basis` has them
    spread: Floats  # a factor of their covariance
    n_neighbours: int


class Exact(NamedTuple):
    """In the units of f, in which the warped targets have unit variance."""

    flows: tuple[InputFlow, ...]
    kernel: Kernel
    uncertainty: Floats  # a factor of the covariance of the kernel's log parameters
    spread: Spread
    x: Floats  # before the flows
    y: Floats
    noise: Floats  # the variance that each reading was given
    learns_noise: bool
    shared: Shared | None = None  # unless every new row is conditioned on all rows

    @property
    def keeps_inputs(self) -> bool:
        """Whether the kernel's first features stand for the inputs, one each."""
        return not any(isinstance(flow, Rotated) for flow in self.flows)


class Local(NamedTuple):
    """What the rows tell of f at some new ones."""

    points: Lifted
    cross: Tensor  # (new rows, rows): covariances or, among neighbours, sparse weights
    mean: Floats
    variance: Floats  # at the likeliest parameters
    drift: Floats  # of the mean, under each standard normal behind the parameters
    factor: Floats  # on every variance

    @property
    def total(self) -> Floats:
        return self.variance + np.sum(self.drift**2, axis=1)


@final
class Conditioned:
    """With the factorisation done."""

    def __init__(self, model: Exact) -> None:
        self._model, kernel = model, model.kernel
        self._points = points = kernel.lift(through(model.flows, model.x))
        self._root = factor(kernel, points, model.noise)
        self._alpha = self._solved(model.y)
        moved = self._moved(points)
        moved[:, NOISE] = (
            model.learns_noise * self._alpha * np.minimum(model.noise, kernel.variance(NOISE))
        )
        self._answered = self._solved(moved)

    def at(self, x: Floats) -> Local:
        model, kernel = self._model, self._model.kernel
        points = kernel.lift(seen := through(model.flows, x))
        cross = kernel(points, self._points)
        mean, variance = conditioned(self._root, model.y, cross.T, kernel.diagonal(points))
        drift = (self._moved(points) - cross @ self._answered) @ model.uncertainty
        widening = model.spread.factor(
            seen, points.scaled, mean, variance + np.sum(drift**2, axis=1)
        )
        return Local(points, cross, mean, variance, drift, widening)

    def deviations(self, count: int, rng: np.random.Generator) -> Callable[[Local], Floats]:
        """(rows, count) draws of f less its mean, by pathwise conditioning (Wilson et al. 2020)."""
        scaled, phi = self._points
        radial = radial_draws(self._model.kernel, scaled.shape[1], count, rng)
        slopes = rng.standard_normal((phi.shape[1], count))

        def prior(points: Lifted) -> Floats:
            return radial(points.scaled) + points.phi @ slopes

        missed = self._solved(rng.normal(prior(self._points), np.sqrt(self._model.noise)[:, None]))
        normals = rng.standard_normal((self._model.uncertainty.shape[1], count))
        return lambda local: prior(local.points) - local.cross @ missed + local.drift @ normals

    def _solved(self, values: Floats) -> Floats:
        return cho_solve((self._root, True), values, check_finite=False)

    def _moved(self, points: Lifted) -> Floats:
        kernel, each = self._model.kernel, []
        for _, block in points.blocks(len(self._alpha)):
            ties = kernel.ties(block.scaled, self._points.scaled)
            each.append(kernel.moved(block, self._points, ties, kernel.slope(ties), self._alpha))
        return np.vstack(each)


def radial_draws(
    kernel: Kernel, n_features: int, count: int, rng: np.random.Generator
) -> Callable[[Floats], Floats]:
    """From the prior of the two radial parts, at points in lengthscales.

    They share their waves, which take the time, and each has amplitudes of its own.
    """
    parts = {SMOOTH: ORDERS[kernel.smoothness], ROUGH: 0.5}
    waves = [radial_waves(order, np.ones(n_features), _WAVES, rng) for order in parts.values()]
    frequency = np.vstack([own for own, _ in waves])
    power = np.hstack([kernel.variance(k) * own for k, (_, own) in zip(parts, waves, strict=True)])
    amplitude = np.sqrt(2 * power)[:, None] * rng.standard_normal((len(power), count))
    phase = rng.uniform(0, 2 * np.pi, len(power))
    return lambda scaled: np.cos(scaled @ frequency.T + phase) @ amplitude
