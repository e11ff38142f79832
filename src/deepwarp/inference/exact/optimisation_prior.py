"""A GP for Bayesian optimisation, whose prior has short lengthscales and no trend.

The models that predict best from a few rows are smooth and follow trends. They would lead a search
to the corners of the space, and write off an input after a handful of runs.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.flows.inputs import LogWarp, RankWarp, warp_features, warp_inputs
from deepwarp.core.flows.targets import Standardised, warped
from deepwarp.core.kernels import Cokriging, HiddenLayer
from deepwarp.core.parameters import from_vector
from deepwarp.data.columns.kinds import Categorical
from deepwarp.inference.base import InputLayout
from deepwarp.inference.exact.default_kernel import initial_covariance
from deepwarp.inference.inputs import input_layout
from deepwarp.models.exact.calibration import Calibration
from deepwarp.models.exact.covariance import Covariance
from deepwarp.models.exact.optimisation import optimise
from deepwarp.models.exact.posterior import ExactModel
from deepwarp.models.exact.priors import NormalPrior, max_steps, parameter_positions
from deepwarp.models.exact.solver import DenseSolver, TrainingSet
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.hurdles import Hurdle, MixtureOfExperts
from deepwarp.predictive.posterior import Ensemble, IndependentOutputs, Member
from deepwarp.predictive.warped import WarpedGP
from deepwarp.runtime.backend import on_numpy

_MAX_ROWS = 1000  # This GP's weight falls from 1 to 0 as the rows grow to this many.
_STEPS = 30
_OUTCLASSED = 3.0  # With this many times the errors of a noise-free fit, this GP is not used.
_OUTLIER_NOISE = 1e3  # Only a gross outlier is given this many times the usual noise variance.
# Each variance has this prior median, and this deviation of its logarithm.
_VARIANCES = {"variance": (1.0, 1.5), "rough": (0.005, 2.5), "noise": (0.01, 2.0)}
_VARIANCES |= {"linear": (1.0, 1.5), "nonlinear": (1.0, 1.5)}
# A lengthscale is this share of its range, times the root of the count of columns (Hvarfner et al.
# 2024). Their logarithms scatter by the second number, around a level that scatters by the third.
_LENGTHSCALE, _SCATTER, _LEVEL_STD = 0.18, 0.3, 0.35
_CATEGORY_WEIGHT, _CATEGORY_EFFECT, _TREND = 0.2, 0.1, 1e-3


class _SearchSpace(NamedTuple):
    layout: InputLayout
    widths: Floats  # An input's searched range is NaN for a category, and 0 if it is not known.
    logged: Ints
    signs: Sequence[int]


def with_optimisation_prior(
    fitted: Fitted, spans: Floats, logs: Collection[int] = (), signs: Sequence[int] = ()
) -> Fitted:
    """Add such a GP beside each output's exact ones.

    `spans` are the searched columns' ranges, and `logs` the columns that are searched by ratio.
    `signs` are -1 or 1 for each output that is minimised or maximised, and otherwise 0.
    """
    encoding, units = fitted.encoding, fitted.units
    # A second GP would know nothing of groups, of a time or place, or of what is monotone.
    has_roles = encoding.roles.groups or encoding.time is not None or encoding.coordinates
    if has_roles or fitted.lattice is not None:
        return fitted
    layout = input_layout(None, encoding, units.x, units.x.centre[None])[1]
    given = [
        j for flow in units.flows if isinstance(flow, LogWarp | RankWarp) for j in flow.columns
    ]
    widths, logged, start = np.zeros(len(layout.features)), [], 0
    columns = zip(encoding.columns, encoding.labels(), spans, strict=True)
    for j, (column, labels, span) in enumerate(columns):
        if isinstance(column, Categorical):
            widths[start : start + len(labels)] = np.nan
        elif labels and j in logs and start not in given:
            logged.append(start)
        elif labels and not units.flows:  # A flow would have changed the span.
            widths[start] = span / units.x.scale[start]
        start += len(labels)
    bounds = np.outer([-np.inf, np.inf], np.ones(units.n_outputs))
    if units.bound_array is not None:
        bounds = units.y.apply(units.bound_array).reshape(2, -1)
    space = _SearchSpace(layout, widths, np.array(logged, int), signs or [0] * units.n_outputs)
    with on_numpy():
        return fitted._replace(posterior=_extend(fitted.posterior, space, bounds))


def optimisation_prior(covariance: Covariance, spans: Floats) -> NormalPrior:
    """Return the prior of the default kernel, from each column's range or NaN for a category."""
    count, is_category, squares = len(spans), np.isnan(spans), np.where(spans > 0, spans, 1.0) ** 2
    weights = np.where(is_category, _CATEGORY_WEIGHT, 1 / (_LENGTHSCALE**2 * squares)) / count
    relevance = np.where(is_category, _CATEGORY_EFFECT, _TREND / squares) / count
    priors = _VARIANCES | {"lengthscale": (weights**-0.5, _SCATTER), "relevance": (relevance, 1.0)}
    positions, steps = dict(parameter_positions(covariance)), max_steps(covariance)
    mean, std, shares_level = np.zeros((3, len(steps)))
    for name, (median, deviation) in priors.items():
        mean[positions[name]], std[positions[name]] = np.log(median), deviation
    shares_level[positions["lengthscale"]] = _LEVEL_STD
    precision = np.linalg.inv(np.diag(std**2) + np.outer(shares_level, shares_level))
    return NormalPrior(mean, precision.astype(np.float64), steps)


def _extend(ensemble: Ensemble, space: _SearchSpace, bounds: Floats) -> Ensemble:
    match max(ensemble.members, key=lambda member: member.weight).posterior:
        case IndependentOutputs(outputs):
            each = (
                _extend(output, space._replace(signs=[space.signs[k]]), bounds[:, [k]])
                for k, output in enumerate(outputs)
            )
            return Ensemble.of_one(IndependentOutputs(tuple(each)))
        case Hurdle() as hurdle:
            return Ensemble.of_one(hurdle._replace(rest=_extend(hurdle.rest, space, bounds)))
        case MixtureOfExperts() as experts:
            return Ensemble.of_one(experts._replace(usual=_extend(experts.usual, space, bounds)))
        case WarpedGP() as gp if not gp.likelihood.is_discrete and len(gp.model.y) < _MAX_ROWS:
            # A kernel that the user gave is the user's own prior.
            if not any(hasattr(term, "relevance") for term in gp.model.covariance.basis):
                return ensemble
            refitted, kept = _refit(gp, space, bounds), len(gp.model.y) / _MAX_ROWS
            if gp.is_noise_free and _typical_error(refitted) > _OUTCLASSED * _typical_error(gp):
                return ensemble  # A very smooth function's optimum can be placed to many digits.
            # A hidden layer has found what no stationary GP can follow, so it keeps its weight.
            others = [
                member._replace(weight=member.weight * (1 if _is_deep(member) else kept))
                for member in ensemble.members
            ]
            freed = 1 - sum(member.weight for member in others)
            return Ensemble((Member(refitted, freed), *others)) if freed > 1e-9 else ensemble
    return ensemble


def _is_deep(member: Member) -> bool:
    if not isinstance(gp := member.posterior, WarpedGP):
        return False
    return isinstance(gp.model.covariance.kernel, HiddenLayer | Cokriging)


def _typical_error(gp: WarpedGP) -> float:
    """Return the geometric mean of a noise-free GP's leave-one-out errors."""
    model, ones = gp.model, np.ones(len(gp.model.y))
    data = TrainingSet(warp_inputs(model.flows, model.x), model.y, ones, ones, model.noise)
    errors = model.y - DenseSolver(model.covariance, data).leave_one_out()[0]
    return gp.target.scale * float(np.exp(np.log(np.abs(errors) + 1e-300).mean()))


def _refit(gp: WarpedGP, space: _SearchSpace, bounds: Floats) -> WarpedGP:
    """Fit the same rows under the same warp.

    An outlier may be the optimum, so only those on the side that is not sought stay left out.
    """
    model, layout, warp = gp.model, space.layout, gp.target.warp
    is_outlier = model.learns_noise & (model.noise > _OUTLIER_NOISE * np.median(model.noise))
    kept = ~(is_outlier & (space.signs[0] * (model.y - np.median(model.y)) < 0))
    inputs, ones, flows = model.x[kept], np.ones(kept.sum()), layout.flows
    if len(space.logged):
        flows = (*flows, LogWarp.of(inputs, space.logged, layout.origin))
    x, y = warp_inputs(flows, inputs), np.clip(gp.target.inverse(model.y[kept]), *bounds)
    target = Standardised(warp, *gp.likelihood.latent_scaling(warped(warp, y), ones))
    unit = (gp.target.scale / target.scale) ** 2
    known = None if model.learns_noise else unit * model.noise[kept] * bool(gp.noise_variance)
    covariance = initial_covariance(None, warp_features(flows, layout.features), x)
    groups = list(getattr(covariance.kernel, "groups", None) or range(x.shape[1]))
    spans = np.zeros(max(groups) + 1)
    np.maximum.at(spans, groups, np.maximum(space.widths, np.ptp(x, axis=0)))
    prior = optimisation_prior(covariance, spans)
    data = TrainingSet(x, target(y), ones, ones, known)
    estimate = optimise(DenseSolver(from_vector(covariance, prior.mean), data), prior, _STEPS)
    covariance = from_vector(covariance, estimate.theta)
    calibration = Calibration.identity(len(groups))
    rows = inputs, data.y, estimate.noise, model.learns_noise
    noise = covariance.noise_variance if model.learns_noise else unit * gp.noise_variance
    model = ExactModel(flows, covariance, estimate.theta_root, calibration, *rows)
    return WarpedGP(model, target, noise, gp.likelihood)
