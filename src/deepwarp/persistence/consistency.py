"""Checks that the parts loaded from a file fit together, as far as NumPy alone can tell."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats, Ints
from deepwarp.core.flows.inputs import warp_inputs
from deepwarp.core.flows.targets import CutPoints
from deepwarp.core.parameters import to_vector
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Categorical
from deepwarp.data.scaling import Scaling
from deepwarp.models.lattice import Lattice
from deepwarp.persistence.errors import require
from deepwarp.predictive.autoregressive import MAX_AUXILIARIES, AutoregressiveOutput
from deepwarp.predictive.classes import KnownInputs, LogarithmicPool, OneVsRest
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.hurdles import Hurdle, MixtureOfExperts
from deepwarp.predictive.ordinal import CumulativeLink
from deepwarp.predictive.posterior import Ensemble, IndependentOutputs, Posterior
from deepwarp.predictive.warped import WarpedGP

_MAX_RANGE = 1e4  # times the scale of a range prior's tails
_MAX_KNOTS = 2**16


def check_fitted(fitted: Fitted, n_columns: int, n_classes: int | None) -> None:
    units, n_features = fitted.units, check_encoding(fitted.encoding)
    row = np.zeros((1, n_features))
    require(len(fitted.encoding.names) == n_columns, "the columns differ in number")
    require_shape(
        "the kept rows", (len(fitted.representative_rows), n_columns), fitted.representative_rows
    )
    if (sample := fitted.sample) is not None:
        require_shape("the sample", (n_rows(sample.weight), n_columns), *sample[:2])
    check_scaling(units.x, n_features)
    check_scaling(units.y, units.n_outputs if np.ndim(units.y.scale) else None)
    require(
        all(
            own is None or len(own) == units.n_outputs for own in (units.bounds, units.point_masses)
        )
    )
    require(units.bound_array is None or np.all(units.bound_array[0] < units.bound_array[1]))
    _check_posterior(fitted.posterior, row, units.n_outputs)
    require_shape("the warped inputs", row.shape, fitted.scaled(row))
    tables = [
        leaf.member.loo_moments for leaf in fitted.leaves if leaf.member.loo_moments is not None
    ]
    require(all(len(table) == len(tables[0]) and table.shape[1] in (4, 6) for table in tables))
    parts = (
        part
        for leaf in fitted.leaves
        for part in leaf.within
        if isinstance(part, AutoregressiveOutput)
    )
    require(all(0 <= k < units.n_outputs for part in parts for k in part.outputs))
    for member in fitted.posterior.members:
        require(_n_classes(member.posterior) == n_classes, "the classes differ in number")


def _n_classes(posterior: Posterior) -> int | None:
    if isinstance(posterior, OneVsRest):  # Two classes need only one gate.
        return len(posterior.gates) + (len(posterior.gates) == 1)
    if isinstance(posterior, CumulativeLink):
        return len(posterior.ranks)
    return np.size(getattr(getattr(posterior, "likelihood", None), "bias", ())) or None


def _check_posterior(posterior: Posterior, row: Floats, n_outputs: int) -> None:
    match posterior:
        case Ensemble():
            require_positive("a member's weight", posterior.weights)
            require(abs(posterior.weights.sum() - 1) < 1e-6, "the weights do not add up to 1")
            for member in posterior.members:
                require(not isinstance(member.posterior, Ensemble))
                _check_posterior(member.posterior, row, n_outputs)
        case IndependentOutputs(outputs):
            require(len(outputs) == n_outputs)
            for ensemble in outputs:
                _check_posterior(ensemble, row, 1)
        case Hurdle(gate, rest, _, side, leak):
            require(side in (-1, 1) and n_outputs == 1 and 0 <= leak <= 1)
            _check_gate(gate, row)
            _check_posterior(rest, row, 1)
        case MixtureOfExperts(gate, usual, extreme, _, side):
            require(side in (-1, 1) and n_outputs == 1)
            _check_gate(gate, row)
            _check_posterior(usual, row, 1)
            _check_posterior(extreme, row, 1)
        case AutoregressiveOutput(own, auxiliaries, outputs, scaling):
            require(n_outputs == 1 and 0 < len(auxiliaries) == len(outputs) <= MAX_AUXILIARIES)
            check_scaling(scaling, len(outputs))
            for other in auxiliaries:
                _check_posterior(other, row, 1)
            _check_posterior(own, np.pad(row, ((0, 0), (0, len(outputs)))), 1)
        case OneVsRest(gates, pool, known):
            for gate in gates:
                _check_gate(gate, row)
            _check_classes(pool, known, row, max(len(gates), 2))
        case CumulativeLink(latent, ranks):
            require(sorted(ranks) == list(range(max(len(ranks), 2))), "the classes have no order")
            _check_gate(latent, row)
        case WarpedGP():
            require(n_outputs == 1)
            _check_warped(posterior, row)
        case _:
            from deepwarp.persistence.tracing import check_deep

            check_deep(posterior, row, n_outputs)


def _check_classes(
    pool: LogarithmicPool | None, known: KnownInputs | None, row: Floats, n_classes: int
) -> None:
    if known is not None:
        require_shape("the known inputs", (n_rows(known.x), row.shape[1]), known.x)
        require_shape("their probabilities", (len(known.x), n_classes), known.probabilities)
        require_positive("a probability", known.probabilities)
    if pool is None:
        return
    require_shape("the classes' frequencies", (n_classes,), pool.frequencies)
    require_shape("the exponents", (1 + (pool.forest is not None),), pool.exponents)
    require_positive("a frequency", pool.frequencies)
    if pool.forest is not None:
        roots, columns, thresholds, left, right, leaves = pool.forest
        require_shape("the splits", columns.shape, thresholds, left, right)
        require(leaves.shape[1] == n_classes and (leaves >= 0).all() and len(roots) > 0)
        check_indices("the splits' inputs", [columns], warp_inputs(pool.flows, row).shape[1])
        nodes = [len(leaves) + a for a in (roots, left, right)]
        check_indices("the trees' nodes", nodes, len(leaves) + len(columns))
        # A split that led back to an earlier one would make a prediction run for ever.
        require(all(np.all((a < 0) | (a > np.arange(len(a)))) for a in (left, right)))


def _check_gate(gate: Ensemble, row: Floats) -> None:
    require(all(isinstance(member.posterior, WarpedGP) for member in gate.members))
    _check_posterior(gate, row, 1)


def _check_warped(gp: WarpedGP, row: Floats) -> None:
    """The GP must also give a finite prediction when it is cut down to its first training row."""
    model, (*_, scales, weights, _) = gp.model, gp.model.calibration
    check_training_rows(model.x, model.y, model.noise, row.shape[1])
    require_shape("the scales", (n_rows(weights),), scales, weights)
    require(len(model.theta_root) == len(to_vector(model.covariance)))
    require(gp.noise_variance >= 0, "a variance is below 0")
    require_positive("a scale", scales, gp.target.scale)
    require((weights > 0).all() and abs(weights.sum() - 1) < 1e-6)
    require(model.vecchia is None or model.vecchia.n_neighbours > 1, "it has too few neighbours")
    prior = gp.range_prior
    if prior is not None:
        spans = 0 <= prior.high - prior.low < _MAX_RANGE * prior.scale
        require(spans and prior.max_variance > 0, "the range of f is wrong")
    require(gp.outliers is None or (0 < gp.outliers.share < 1 and gp.outliers.variance >= 0))
    if isinstance(warp := gp.target.warp, CutPoints):
        require_positive("a gap between cut points", np.diff(warp.values), len(warp.values))
    if gp.lattice is not None:
        _check_lattice(gp.lattice, row.shape[1])
    first = model._replace(x=model.x[:1], y=model.y[:1], noise=model.noise[:1])
    mean = replace(gp, model=first).predictor(noise=False)(first.x).ppf(np.full(1, 0.5))
    require(np.isfinite(mean).all(), "it gives no prediction")


def _check_lattice(lattice: Lattice, n_inputs: int) -> None:
    columns, signs, knots, misfit, _ = lattice
    require(len(columns) == len(signs) == len(knots) > 0 and {*signs} <= {-1, 1} and misfit >= 0)
    require(0 < lattice.size <= _MAX_KNOTS, "the lattice has too many knots")
    require_positive("a gap between knots", *map(np.diff, knots))
    check_indices("the monotone inputs", [np.array(columns)], n_inputs)


def check_encoding(encoding: Encoding) -> int:
    """Return the number of features that the encoding gives."""
    widths, gaps = [len(labels) for labels in encoding.labels()], encoding.gaps
    require_shape("the columns' ranges", (len(widths),), encoding.low, encoding.high)
    for column in encoding.columns:
        if isinstance(column, Categorical) and column.means is not None:
            require(len(column.means) == len(column.levels), "the levels' means differ in number")
    if gaps is not None:
        require_shape("the donors", (n_rows(gaps.donors), sum(widths)), gaps.donors, gaps.known)
        require_shape("the counts of gaps", (len(widths),), gaps.counts)
        check_scaling(gaps.scaling, sum(widths))
        require(np.array_equal(gaps.feature_columns, np.repeat(range(len(widths)), widths)))
    return encoding.transform(np.zeros((1, len(widths)))).shape[1]


def check_training_rows(x: Floats, y: Floats, noise: Floats, n_inputs: int) -> None:
    require_shape("the training rows", (n_rows(y), n_inputs), x)
    require_shape("the training rows", (n_rows(y),), y, noise)
    require((noise >= 0).all(), "a variance is below 0")


def check_indices(what: str, groups: list[Ints], count: int) -> Ints:
    indices = np.concatenate(groups)
    require(((indices >= 0) & (indices < count)).all(), f"{what} are out of range")
    return indices


def check_scaling(scaling: Scaling, count: int | None) -> None:
    require_shape("a scaling", () if count is None else (count,), *scaling)
    require_positive("a scale", scaling.scale)


def n_rows(array: Floats | Ints) -> int:
    """The length of an array that may not be empty: an empty one then fails `require_shape`."""
    return max(len(np.atleast_1d(array)), 1)


def require_positive(what: str, *arrays: Floats | float) -> None:
    require(all(np.all(array > 0) for array in arrays), f"{what} is not above 0")


def require_shape(what: str, shape: tuple[int, ...], *arrays: ArrayLike) -> None:
    for array in arrays:
        require(np.shape(array) == shape, f"{what} should have the shape {shape}")
