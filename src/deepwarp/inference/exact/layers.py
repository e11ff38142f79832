"""Where the deeper models start: at a shallow fit, and at what its gradients suggest."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.kernels import (
    RBF,
    Cokriging,
    HiddenLayer,
    HiddenUnit,
    Interactions,
    Kernel,
    LaplaceProduct,
    Radial,
)
from deepwarp.core.parameters import Positive
from deepwarp.inference.exact.candidates import ExactFit, Specification
from deepwarp.models.exact.covariance import Covariance
from deepwarp.models.exact.priors import HierarchicalPrior
from deepwarp.models.exact.solver import DenseSolver, TrainingSet
from deepwarp.models.neighbours.blocks import kd_partition

# These bound the count of a layer's weights.
_MAX_INPUTS, _MAX_DIRECTIONS, _MAX_STRETCHED, _CENTRES = 16, 4, 3, 20
# These scale the prior of a unit's weights. Before a flow, g may be steep enough to make a jump.
_LINEAR_GAIN, _GAIN = 0.25, 3.0
_BASIS_WIDTH = 1.25  # This is a hidden GP's lengthscale, in standard deviations of its inputs.
_STAIR_WIDTH = 0.1  # A step of a staircase starts this wide, in the same units.
_STEP = 0.02  # This is the step of a finite difference, in the same units.
_TILT, _TREES = 0.2, 0.1  # These are the prior variances of the sources' slopes, and of thresholds.


class Gradients(NamedTuple):
    """A shallow model's posterior mean at its rows, and its gradient by the relevant inputs."""

    shallow: Specification
    x: Floats
    mean: Floats
    columns: Ints
    lengthscales: Floats
    values: Floats  # (rows, columns)

    @classmethod
    def of(cls, fit: ExactFit, rows: Ints | slice = slice(None)) -> "Gradients":
        """Condition on these rows alone, so that a layer's start has not seen the others."""
        covariance, x, y = fit.specification.covariance, fit.data.x[rows], fit.estimate.y[rows]
        ones, columns = np.ones(len(y)), _relevant_inputs(fit)
        alpha = DenseSolver(
            covariance, TrainingSet(x, y, ones, ones, fit.estimate.noise[rows])
        ).alpha
        beta = alpha @ covariance.features(x)

        def mean(at: Floats) -> Floats:
            of_kernel = covariance.kernel.gram(covariance.inputs(at), covariance.inputs(x)).value
            return of_kernel @ alpha + covariance.features(at) @ beta

        centre, steps = mean(x), _STEP * (columns[:, None] == np.arange(x.shape[1]))
        values = np.array([(mean(x + step) - centre) / _STEP for step in steps]).T
        lengthscales = covariance.ard_weights(x.shape[1])[columns] ** -0.5
        return cls(fit.specification, x, centre, columns, lengthscales, values)

    @property
    def directions(self) -> Floats:
        """The eigenvectors of the gradients' outer product, the leading one first."""
        return np.linalg.eigh(self.values.T @ self.values)[1].T[::-1]

    def projection(self, direction: Floats) -> Floats:
        return self.x[:, self.columns] @ direction

    @property
    def scales(self) -> Floats:
        """A unit vector that gives more weight to the inputs along which the mean is steep."""
        relevance = np.mean(self.values**2, axis=0) ** 0.25 + 1e-12
        return relevance / np.linalg.norm(relevance)


def projected(at: Gradients, count: int) -> Specification:
    """Add linear units along the directions of the active subspace (Constantine 2015)."""
    unit = _unit("identity", _LINEAR_GAIN, at.columns, at.scales)
    starts = (np.linalg.norm(v / at.lengthscales) * at.projection(v) for v in at.directions[:count])
    return _with_units(at.shallow, [_regressed(unit, at.x, g) for g in starts], longer=2)


def step_at_plane(at: Gradients) -> Specification:
    return _with_units(at.shallow, [_step(at, at.projection(at.directions[0]))], longer=1.3)


def step_at_contour(at: Gradients) -> Specification:
    return _with_units(at.shallow, [_step(at, at.mean)], longer=2)


def staircase(at: Gradients) -> Specification:
    """Add a tanh step at each of the steepest places along the leading direction."""
    direction, unit = at.directions[0], _unit("tanh", _GAIN, at.columns, at.scales / _STAIR_WIDTH)
    position, slope = at.projection(direction), np.abs(at.values @ direction)
    position, units = position / (position.std() + 1e-300), list[HiddenUnit]()
    while len(units) < _MAX_DIRECTIONS and slope.any():
        offset = (position - position[np.argmax(slope)]) / _STAIR_WIDTH
        units.append(_regressed(unit, at.x, offset))
        slope = slope * (np.abs(offset) > _GAIN)
    return _with_units(at.shallow, units, longer=5)


def stretched(at: Gradients) -> Specification:
    units = [_stretch(at, k) for k in range(min(len(at.columns), _MAX_STRETCHED))]
    return _with_units(at.shallow, units, longer=5)


def stretched_under_rbf(at: Gradients) -> Specification:
    """A function that seemed rough where it is fast may be very smooth once it is stretched."""
    smooth = at.shallow.with_smoother_kernel(RBF)
    lengthscales = smooth.covariance.ard_weights(at.x.shape[1])[at.columns] ** -0.5
    return stretched(at._replace(shallow=smooth, lengthscales=lengthscales))


STARTS: dict[str, Callable[[Gradients], Specification]] = {
    "direction": partial(projected, count=1),
    "subspace": partial(projected, count=_MAX_DIRECTIONS),
    "plane": step_at_plane,
    "contour": step_at_contour,
    "staircase": staircase,
    "stretch": stretched,
    "smooth stretch": stretched_under_rbf,
}


def cokriging(fit: ExactFit) -> Iterator[Specification]:
    """Yield the model in which the inputs of two values are sources, if there are any."""
    columns, found = _relevant_inputs(fit), fit.specification
    is_source = np.array([len(np.unique(column)) == 2 for column in fit.data.x.T[columns]], bool)
    if not isinstance(found.covariance.kernel, Radial) or is_source.all() or not is_source.any():
        return
    sources, others = (tuple(columns[kind].tolist()) for kind in (is_source, ~is_source))
    tilts = Interactions(Positive(_TILT / len(sources) / len(others)), sources, others)

    def scaled(covariance: Covariance, longer: float) -> Covariance:
        # The sources share the hidden function, so it should hardly depend on them.
        hidden = _lengthened(covariance.kernel, longer, list(sources))
        kernel = Cokriging(hidden, np.zeros(len(sources)), sources)
        return covariance.replace(kernel=kernel, basis=(*covariance.basis, tilts))

    prior = HierarchicalPrior(scaled(found.prior.centre, longer=30))
    yield found._replace(covariance=scaled(found.covariance, longer=3), prior=prior)


def thresholds(fit: ExactFit) -> Iterator[Specification]:
    """Yield the model with a product of Laplace kernels added, which acts as trees do."""
    found, n_inputs = fit.specification, fit.data.x.shape[1]
    is_input = found.covariance.inputs(np.ones((1, n_inputs)))[0]
    if isinstance(found.covariance.kernel, Radial) and is_input.sum() > 1:
        rates = is_input * np.sqrt(found.covariance.ard_weights(n_inputs))
        shares = tuple((rates / rates.sum()).tolist())
        trees = LaplaceProduct(Positive(_TREES), Positive(1.0), shares)
        start, centre = (
            c.replace(kernel=c.kernel + trees) for c in (found.covariance, found.prior.centre)
        )
        yield found._replace(covariance=start, prior=HierarchicalPrior(centre))


def _relevant_inputs(fit: ExactFit) -> Ints:
    """Return those that vary and have the shortest lengthscales, the shortest first."""
    varying = np.flatnonzero(np.ptp(x := fit.inputs, axis=0))
    weights = fit.specification.covariance.ard_weights(x.shape[1])[varying]
    return varying[np.argsort(-weights, kind="stable")[:_MAX_INPUTS]]


def _step(at: Gradients, values: Floats) -> HiddenUnit:
    """Return a GP with a tanh flow, whose step lies at the `values` where the mean is steepest."""
    z = at.x[:, at.columns] * (scales := at.scales / _BASIS_WIDTH)
    cells = kd_partition(z, min(_CENTRES, len(z) // 2))
    centres = tuple(tuple(z[rows].mean(axis=0).tolist()) for rows in cells)
    unit = _unit("tanh", _GAIN, at.columns, scales).replace(centres=centres)
    level = np.average(values, weights=np.sum(at.values**2, axis=1) ** 2 + 1e-300)
    return _regressed(unit, at.x, _GAIN * (values - level) / (values.std() + 1e-300))


def _stretch(at: Gradients, k: int) -> HiddenUnit:
    """Return an arcsinh flow of one input, which stretches it where the mean is steep."""
    values, squares = at.x[:, at.columns[k]], at.values[:, k] ** 2 + 1e-300
    centre = np.average(values, weights=squares)
    width = np.sqrt(np.average((values - centre) ** 2, weights=squares)) + _STEP
    unit = _unit("arcsinh", _GAIN, at.columns[[k]], np.ones(1))
    unit = unit.replace(height=Positive(width / at.lengthscales[k]))
    return _regressed(unit, at.x, (values - centre) / width)


def _unit(flow: str, gain: float, columns: Ints, scales: Floats) -> HiddenUnit:
    layout = tuple(columns.tolist()), tuple(scales.tolist())
    return HiddenUnit(np.zeros(0), Positive(1.0), flow, gain, *layout)


def _regressed(unit: HiddenUnit, x: Floats, g: Floats) -> HiddenUnit:
    """Set the weights by ridge regression, so that the unit's GP is near g."""
    basis = unit.basis(x)
    ridge = 0.1 * unit.gain**2 * np.eye(basis.shape[1])
    return unit.replace(weights=np.linalg.solve(basis.T @ basis + ridge, basis.T @ g))


def _with_units(shallow: Specification, units: list[HiddenUnit], longer: float) -> Specification:
    """The units take over from the inputs, whose lengthscales start `longer` by this factor."""
    found, centre = shallow.covariance, shallow.prior.centre
    at_rest = tuple(unit.replace(weights=0 * unit.weights, height=Positive(1.0)) for unit in units)
    start = HiddenLayer(_lengthened(found.kernel, longer), tuple(units))
    prior = HiddenLayer(_lengthened(centre.kernel, 0.75 * longer), at_rest)
    return shallow._replace(
        covariance=found.replace(kernel=start),
        prior=HierarchicalPrior(centre.replace(kernel=prior)),
    )


def _lengthened(kernel: Kernel, factor: float, inputs: list[int] | slice = slice(None)) -> Radial:
    assert isinstance(kernel, Radial) and kernel.lengthscale is not None
    values = kernel.lengthscale.value
    values[np.array(kernel.groups or range(len(values)))[inputs]] *= factor
    return kernel.replace(lengthscale=Positive(values))
