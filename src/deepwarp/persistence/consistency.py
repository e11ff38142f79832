"""Whether the parts out of a file fit together."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats, Ints
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Categorical
from deepwarp.data.scaling import Scaling
from deepwarp.models.exact.kernel import ORDERS
from deepwarp.persistence.errors import require
from deepwarp.predictive.borrowing import MOST_AUXILIARIES, Borrowing
from deepwarp.predictive.events import OneVsRest
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.hurdles import Hurdle, MixtureOfExperts
from deepwarp.predictive.posterior import Ensemble, Posterior, SideBySide
from deepwarp.predictive.transformed import TransformedGP

_WIDEST_RANGE = 1e4  # times the scale of a range prior's tails


def check_fitted(fitted: Fitted, n_columns: int, n_classes: int | None) -> None:
    encoding, units, n_features = fitted.encoding, fitted.units, count_features(fitted.encoding)
    require(len(encoding.names) == n_columns, "the columns differ in number")
    require_shape("the kept rows", (len(fitted.runs), n_columns), fitted.runs)
    check_scaling(units.x, n_features)
    check_scaling(units.y, units.n_outputs if np.ndim(units.y.scale) else None)
    require(all(own is None or len(own) == units.n_outputs for own in (units.bounds, units.piles)))
    require(units.bound_array is None or np.all(units.bound_array[0] < units.bound_array[1]))
    _posterior(fitted.posterior, np.zeros((1, n_features)), units.n_outputs)
    require_shape("the warped inputs", (1, n_features), fitted.scaled(np.zeros((1, n_features))))
    tables = [leaf.member.table for leaf in fitted.leaves if leaf.member.table is not None]
    require(all(table.shape[:2] == (len(tables[0]), 4) for table in tables))
    parts = (part for leaf in fitted.leaves for part in leaf.within if isinstance(part, Borrowing))
    require(all(0 <= k < units.n_outputs for part in parts for k in part.outputs))
    for member in fitted.posterior.members:
        require(_n_classes(member.posterior) == n_classes, "the classes differ in number")


def _n_classes(posterior: Posterior) -> int | None:
    if isinstance(posterior, OneVsRest):
        return len(posterior.gates) + (len(posterior.gates) == 1)
    return np.size(getattr(getattr(posterior, "likelihood", None), "bias", ())) or None


def _posterior(posterior: Posterior, row: Floats, n_outputs: int) -> None:
    match posterior:
        case Ensemble():
            require((posterior.weights > 0).all(), "a member's weight is not above 0")
            require(abs(posterior.weights.sum() - 1) < 1e-6, "the weights do not add up to 1")
            for member in posterior.members:
                require(not isinstance(member.posterior, Ensemble))
                _posterior(member.posterior, row, n_outputs)
        case SideBySide(outputs):
            require(len(outputs) == n_outputs)
            for ensemble in outputs:
                _posterior(ensemble, row, 1)
        case Hurdle(gate, rest, _, side, leak):
            require(side in (-1, 1) and n_outputs == 1 and 0 <= leak <= 1)
            _gate(gate, row)
            _posterior(rest, row, 1)
        case MixtureOfExperts(gate, usual, extreme, _, side):
            require(side in (-1, 1) and n_outputs == 1)
            _gate(gate, row)
            _posterior(usual, row, 1)
            _posterior(extreme, row, 1)
        case Borrowing(own, auxiliaries, outputs, scaling):
            require(n_outputs == 1 and 0 < len(auxiliaries) == len(outputs) <= MOST_AUXILIARIES)
            check_scaling(scaling, len(outputs))
            for other in auxiliaries:
                _posterior(other, row, 1)
            _posterior(own, np.pad(row, ((0, 0), (0, len(outputs)))), 1)
        case OneVsRest(gates):
            for gate in gates:
                _gate(gate, row)
        case TransformedGP():
            require(n_outputs == 1)
            _transformed(posterior, row)
        case _:
            from deepwarp.persistence.tracing import check_deep

            check_deep(posterior, row, n_outputs)


def _gate(gate: Ensemble, row: Floats) -> None:
    require(all(isinstance(member.posterior, TransformedGP) for member in gate.members))
    _posterior(gate, row, 1)


def _transformed(gp: TransformedGP, row: Floats) -> None:
    """Its first rows alone must give a prediction."""
    model, spread = gp.model, gp.model.spread
    check_training_rows(model.x, model.y, model.noise, row.shape[1])
    require_shape("the scales", (max(len(spread.shares), 1),), spread.scales, spread.shares)
    require(gp.noise >= 0, "a variance is below 0")
    require((spread.scales > 0).all() and gp.target.scale > 0, "a scale is not above 0")
    require((spread.shares > 0).all() and abs(spread.shares.sum() - 1) < 1e-6)
    require(model.kernel.smoothness in ORDERS, "the kernel is of no known kind")
    require(model.shared is None or model.shared.n_neighbours > 1, "it has too few neighbours")
    prior = gp.range_prior
    if prior is not None:
        spans = 0 <= prior.high - prior.low < _WIDEST_RANGE * prior.scale
        require(spans and prior.max_variance > 0, "the range of f is wrong")
    require(gp.outliers is None or (0 < gp.outliers.share < 1 and gp.outliers.variance >= 0))
    first = model._replace(x=model.x[:1], y=model.y[:1], noise=model.noise[:1])
    mean = replace(gp, model=first).predictor(noise=False)(first.x).ppf(np.full(1, 0.5))
    require(np.isfinite(mean).all(), "it gives no prediction")


def count_features(encoding: Encoding) -> int:
    widths, gaps = [len(labels) for labels in encoding.labels()], encoding.gaps
    require_shape("the columns' ranges", (len(widths),), encoding.low, encoding.high)
    for column in encoding.columns:
        if isinstance(column, Categorical) and column.means is not None:
            require_shape(
                "the levels' means", (len(column.levels), column.means.shape[1]), column.means
            )
    if gaps is not None:
        require_shape(
            "the donors", (max(len(gaps.donors), 1), sum(widths)), gaps.donors, gaps.known
        )
        require_shape("the counts of gaps", (len(widths),), gaps.counts)
        check_scaling(gaps.scaling, sum(widths))
        owner = np.repeat(range(len(widths)), widths)
        require(np.array_equal(gaps.owner, owner))
    return encoding.transform(np.zeros((1, len(widths)))).shape[1]


def check_training_rows(x: Floats, y: Floats, noise: Floats, n_inputs: int) -> None:
    require_shape("the training rows", (max(np.size(y), 1), n_inputs), x)
    require_shape("the training rows", (np.size(y),), y, noise)
    require((noise >= 0).all(), "a variance is below 0")


def check_indices(what: str, groups: list[Ints], count: int) -> Ints:
    indices = np.concatenate(groups)
    require(((indices >= 0) & (indices < count)).all(), f"{what} are out of range")
    return indices


def check_scaling(scaling: Scaling, count: int | None) -> None:
    require_shape("a scaling", () if count is None else (count,), *scaling)
    require(np.all(scaling.scale > 0), "a scale is not above 0")


def require_shape(what: str, shape: tuple[int, ...], *arrays: ArrayLike) -> None:
    for array in arrays:
        require(np.shape(array) == shape, f"{what} should have the shape {shape}")
