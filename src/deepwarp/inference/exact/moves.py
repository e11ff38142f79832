"""The moves of the model search. Each proposes neighbours of the best model so far."""

from collections.abc import Callable, Iterator
from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.conditional import whitened
from deepwarp.core.flows.inputs import InputFlow, LogWarp, PrincipalComponents, RankWarp
from deepwarp.core.flows.targets import LOG, CutPoints, PowerWarp
from deepwarp.core.kernels import (
    RBF,
    Bias,
    Kernel,
    Matern52,
    MaternMixture,
    Periodic,
    Radial,
)
from deepwarp.core.parameters import Positive, named_parameters
from deepwarp.inference.axes import along
from deepwarp.inference.base import Axes
from deepwarp.inference.exact import depth, layers, residuals, series
from deepwarp.inference.exact.candidates import (
    ExactFit,
    SelectionProblem,
    Specification,
    are_outlying,
    fit_candidate,
    initial_specification,
)
from deepwarp.inference.targets import WARP_MARGIN, is_continuous
from deepwarp.inference.validation import improves
from deepwarp.models.exact.covariance import Covariance
from deepwarp.models.exact.priors import HierarchicalPrior
from deepwarp.models.exact.solver import cholesky_of

Proposals = Iterator[Specification]

# From this many on, a prior of this relative precision is tried.
_MANY_COLUMNS, _WEAK_PRECISION = 16, 0.06
_LOW_NOISE = 0.01  # Only below this noise variance can the rows show that f is very smooth.
_MIN_DISTINCT_TARGETS = 8  # Fewer distinct targets show no shape.
_WARP_PENALTY = 3.0  # A warp must gain this many nats, since it is the best of some thirty.
# A warped input that correlates so well with one already tried is not worth a fit.
_MAX_CORRELATION = 0.97
_COLLINEAR = 0.4  # Inputs are rotated if their effective dimension is below this share.
_EM_STEPS = 3  # A fit that discounts the largest outliers uncovers smaller ones.
_MIN_LOG_NOISE_STD = 0.6  # A log noise variance that varies less hardly changes the fit.


class Stage(Flag):
    """A long table is searched on more rows at each stage."""

    STRUCTURE = auto()  # A random subset is enough to compare kernels and warps.
    RESIDUALS = auto()  # Patterns in the errors need the rows at their full density.
    NOISE = auto()  # So do the rows' own noise variances.
    DEPTH = auto()  # Hidden layers start from the finished shallow model, on a random subset.
    BASELINES = auto()  # Simple models join the stack at the end.


class SearchState(NamedTuple):
    problem: SelectionProblem
    best: ExactFit
    fits: list[ExactFit]  # The fit of each proposal is appended before its move goes on.
    all_inputs: Floats  # The problem may have only some of these rows.

    def has_tried(self, proposal: Specification) -> bool:
        return any(fit.specification.structure == proposal.structure for fit in self.fits)


class Move(NamedTuple):
    name: str
    propose: Callable[[SearchState], Proposals]
    stages: Stage
    repeats: bool = False  # If so, it is asked again whenever the best model changes.


def loose_prior(state: SearchState) -> Proposals:
    """With many inputs the posterior of theta is multimodal, so restart under a weak prior."""
    problem, found = state.problem, state.best.specification
    kernel, centre = found.covariance.kernel, found.prior.centre
    sizes = (log.size for name, log in named_parameters(kernel) if name == "lengthscale")
    if max(sizes, default=0) >= _MANY_COLUMNS and problem.is_gaussian:
        loose = found._replace(prior=HierarchicalPrior(centre, _WEAK_PRECISION))
        for _ in range(2):
            loose = fit_candidate(problem, loose).specification
        yield loose._replace(prior=found.prior)


def smoother_kernel(state: SearchState) -> Proposals:
    """Drop the rough part and then try an RBF, if the noise is low."""
    found, gp = state.best.specification, state.best.gp
    kernel = found.covariance.kernel
    if not isinstance(kernel, MaternMixture) or gp.likelihood.is_discrete:
        return
    is_new = all(type(fit.gp.model.covariance.kernel) is MaternMixture for fit in state.fits)
    if gp.noise_variance < _LOW_NOISE and is_new:
        yield from (found.with_smoother_kernel(kind) for kind in (Matern52, RBF))


def target_warp(state: SearchState) -> Proposals:
    """Profile the likelihood over power warps, with the covariance fixed up to a factor."""
    problem, best, y = state.problem, state.best, state.problem.y
    if problem.warps:
        proposals = (best.specification._replace(warp=warp) for warp in problem.warps)
        yield from (proposal for proposal in proposals if not state.has_tried(proposal))
        return
    # On a plateau, the likelihood would grow without end as a warp closes in on its value.
    if not problem.output.searches_warp or residuals.has_plateau(problem):
        return
    if len(np.unique(y)) < _MIN_DISTINCT_TARGETS:
        return
    covariance, rows = best.specification.covariance, residuals.dense_rows(best)
    warps, x, y = list(power_warps(y, problem.scaled_zero)), best.data.x[rows], y[rows]
    weight = (best.data.weight * problem.rows.intervals.is_point)[rows]
    noise = best.estimate.noise[rows]
    root = cholesky_of(covariance.upper_triangle(x), covariance.features(x), noise)
    z = np.column_stack([y, *(warp(y) for warp in warps)])
    jacobians = np.array([0, *(weight @ warp.log_derivative(y) - _WARP_PENALTY for warp in warps)])
    squares = np.sum(whitened(root, z - z.mean(axis=0)) ** 2, axis=0)
    profile = np.nan_to_num(jacobians - 0.5 * weight.sum() * np.log(squares), nan=-np.inf)
    proposal = best.specification._replace(warp=[None, *warps][np.argmax(profile)])
    if not state.has_tried(proposal):
        yield proposal
    # The profile takes a censored target for its bound, so the usual powers get a fit each.
    for warp in warps[1:4:2] if not problem.is_gaussian and y.min() > problem.scaled_zero else ():
        if not state.has_tried(proposal := best.specification._replace(warp=warp)):
            yield proposal


def multiplicative_series(state: SearchState) -> Proposals:
    """Try the log and the root of a positive series, whose seasons may grow with its level."""
    problem, y = state.problem, state.problem.y
    if problem.layout.axes.time and problem.output.searches_warp and y.min() > problem.scaled_zero:
        if problem.warps or len(np.unique(y)) < _MIN_DISTINCT_TARGETS:
            return
        for warp in list(power_warps(y, problem.scaled_zero))[1:4:2]:
            yield state.best.specification._replace(warp=warp._replace(high=y.max() + np.ptp(y)))


def joint_kernel(state: SearchState) -> Proposals:
    """Let the kernel see the time and the place too, so that they can interact with any input."""
    found = state.best.specification
    if found.covariance.axes:
        start = _restarted(state, axes=found.axes._replace(is_joint=True))
        # A series alone seldom needs it, so there it gets only a few steps.
        yield start._replace(
            is_warm=found.covariance.has_only_processes and not found.covariance.fields
        )


def season(state: SearchState) -> Proposals:
    """Add a season of a period that no calendar gives."""
    problem, axes = state.problem, state.best.specification.axes
    if axes.time is not None and problem.kernel is None:
        (j,), values = along(problem.layout.features, "time"), residuals.detrended(state.best)
        for time in series.with_found_season(axes.time, problem.rows.x[:, j], values):
            yield _restarted(state, axes=axes._replace(time=time))


def holidays(state: SearchState) -> Proposals:
    problem, axes, x = state.problem, state.best.specification.axes, state.all_inputs
    if axes.time is not None and problem.kernel is None:
        (j,) = along(features := problem.layout.features, "time")
        for time in series.with_holidays(axes.time, np.ptp(x[:, j]) * features[j].unit, len(x)):
            yield _restarted(state, axes=axes._replace(time=time))


def cut_points(state: SearchState) -> Proposals:
    """Fit ordered classes again, under the cut points that their calibration has found."""
    if isinstance(warp := state.best.gp.target.warp, CutPoints):
        yield state.best.specification._replace(warp=warp, is_warm=True)


def log_inputs(state: SearchState) -> Proposals:
    if (flow := _log_warp(state)) is not None:
        yield _with_input_warp(state, flow)


def rank_inputs(state: SearchState) -> Proposals:
    if len(columns := _warpable_columns(state)):
        x, flow, logs = state.all_inputs, RankWarp.of(state.all_inputs, columns), _log_warp(state)
        ranks, tried = _standardised(flow(x)), [x] if logs is None else [x, logs(x)]
        if all(
            np.mean(ranks * _standardised(a), axis=0)[columns].min() < _MAX_CORRELATION
            for a in tried
        ):
            yield _with_input_warp(state, flow)


def principal_components(state: SearchState) -> Proposals:
    problem, x, columns = state.problem, state.all_inputs, _warpable_columns(state)
    if problem.kernel is None and min(len(columns), len(x) // 3) >= 4:
        variances = np.linalg.svd(x[:, columns], compute_uv=False) ** 2
        if variances.sum() ** 2 < _COLLINEAR * len(variances) * np.sum(variances**2):
            flows = (*problem.layout.flows, PrincipalComponents.of(x, columns))
            yield _restarted(state, flows=flows)


def more_steps(state: SearchState) -> Proposals:
    """Go on with an optimisation that has not converged."""
    if len(state.best.estimate.curve) > state.problem.max_steps:
        yield state.best.specification


def period(state: SearchState) -> Proposals:
    """Start a given periodic kernel at the periodogram's peak, since its period has many modes."""
    found, x, z = state.best.specification, state.best.data.x, residuals.detrended(state.best)

    def at_peaks(part: Kernel) -> Kernel:
        if not isinstance(part, Periodic):
            return part
        peaks = [residuals.periodogram_peak(x[:, j], z)[0] for j in part.positions(x.shape[1])]
        pairs = zip(peaks, part.period.value, strict=True)
        return part.replace(period=Positive([2 * np.pi / w if w else old for w, old in pairs]))

    if any(isinstance(part, Periodic) for part in found.covariance.kernel.parts()):
        start = found.prior.centre.replace(kernel=found.prior.centre.kernel.map_parts(at_peaks))
        yield found._replace(covariance=start, prior=HierarchicalPrior(start))


def periodic_features(state: SearchState) -> Proposals:
    """Add the sine and cosine of an input along which the errors have a cycle."""
    problem, found = state.problem, state.best.specification
    if problem.kernel is None and (flow := residuals.find_cycle(problem, state.best)) is not None:
        tried = (other for fit in state.fits for other in fit.specification.flows)
        if not any(residuals.is_same_cycle(flow, other) for other in tried):
            yield _restarted(state, flows=(*found.flows, flow))


def short_lengthscale(state: SearchState) -> Proposals:
    """Start again at short lengthscales if close rows err alike, since detail passed for noise."""
    problem, best = state.problem, state.best
    if (lengthscales := residuals.find_short_lengthscales(problem, best)) is None:
        return
    start = _restarted(state)
    variance = np.mean(best.estimate.loo_errors**2) + 1e-12

    def shortened(part: Kernel) -> Kernel:
        if not (isinstance(part, Radial) and part.lengthscale):
            return part
        values, short = part.lengthscale.value, lengthscales[part.positions(len(lengthscales))]
        np.minimum.at(values, list(part.groups or range(len(short))), short)
        return part.replace(lengthscale=Positive(values), variance=Positive(variance))

    if (kernel := start.covariance.kernel.map_parts(shortened)) != start.covariance.kernel:
        covariance = start.covariance.replace(kernel=kernel, noise=Positive(variance / 10))
        yield start._replace(covariance=covariance)


def least_squares(state: SearchState) -> Proposals:
    """Add an unwarped Gaussian fit, since warped and robust ones can bias the mean."""
    if _best_gaussian(state) is None and state.problem.rows.rounding is None:
        found = state.best.specification.homoscedastic()
        yield found._replace(warp=state.problem.output.warp, is_warm=True)


def outliers(state: SearchState) -> Proposals:
    """Give outlying rows their own squared error as noise, as EM does under a Student t."""
    if not (state.problem.output.likelihood.is_heavy_tailed and state.problem.is_gaussian):
        return
    starts, gaussian = [state.best], _best_gaussian(state)
    if gaussian and gaussian is not state.best:
        starts.append(gaussian)  # A warp may only be taming the outliers.
    for fit in starts:
        for _ in range(1 if state.problem.uses_vecchia else _EM_STEPS):
            is_outlier, found = _outlying(fit), fit.specification
            if np.all(is_outlier == np.greater(found.outlier_variance, 0)) or not is_outlier.any():
                break
            variance = is_outlier * fit.estimate.loo_errors**2
            yield found._replace(outlier_variance=variance, is_warm=True)
            fit = state.fits[-1]


def heteroscedastic_noise(state: SearchState) -> Proposals:
    """Weight the rows by the calibration's noise variance, if the errors are mostly noise."""
    best, variance = state.best, state.best.estimate.loo_variance
    if best.gp.model.learns_noise and state.problem.is_gaussian:
        factor = best.gp.model.variance_factor(best.data.x, best.estimate.posterior_mean, variance)
        if (
            np.median(variance) <= best.gp.noise_variance
            and np.log(factor).std() > _MIN_LOG_NOISE_STD
        ):
            yield best.specification._replace(noise_factor=factor, is_warm=True)


def hidden_layer(state: SearchState) -> Proposals:
    """Propose the most probable of several layers, with scores from folds that they never saw."""
    problem, weights = state.problem, state.problem.rows.weights
    for trial in depth.probable_layers(problem, state.fits):
        leader = max(state.fits, key=lambda fit: fit.score)
        # Without noise the log score rewards any sharp peak, so there every layer gets its turn.
        is_outclassed = leader.specification.layer and improves(
            leader.scores, trial.fit.scores, weights
        )
        if is_outclassed and problem.known_noise != 0:
            continue
        for member in depth.cross_fitted(problem, trial):
            yield member
            if improves(state.best.scores, state.fits[-1].scores, weights):
                break  # The other members share its folds, and would lose too.


def cokriging(state: SearchState) -> Proposals:
    """Let each input of two values, such as a simulator's fidelity, scale and tilt the function."""
    if not state.problem.is_probit:
        yield from _screened(state, layers.cokriging(state.fits[0]))


def thresholds(state: SearchState) -> Proposals:
    """Add the kernel of random trees. A classifier gets a forest instead."""
    if not state.problem.is_probit:
        yield from _screened(state, layers.thresholds(state.fits[0]))


def constant_probability(state: SearchState) -> Proposals:
    """Leave out all inputs of a classifier whose lead over the base rate may be chance."""
    has_roles = state.best.specification.covariance.effects or state.problem.layout.axes.has_any
    if state.problem.is_probit and not has_roles:
        weight, happened = state.problem.rows.weights, np.isinf(state.problem.rows.intervals.upper)
        rate = np.average(happened, weights=weight)
        if not improves(state.best.scores, np.log(np.where(happened, rate, 1 - rate)), weight):
            flat = Covariance(Bias(1e-12), (), state.best.specification.covariance.noise)
            yield Specification((), None, flat, HierarchicalPrior(flat), is_warm=True)


MOVES = [
    Move("loose prior", loose_prior, Stage.STRUCTURE),
    Move("period", period, Stage.STRUCTURE),
    Move("season", season, Stage.STRUCTURE | Stage.RESIDUALS),
    Move("multiplicative series", multiplicative_series, Stage.STRUCTURE),
    Move("smoother kernel", smoother_kernel, Stage.STRUCTURE, repeats=True),
    Move("target warp", target_warp, Stage.STRUCTURE, repeats=True),
    Move("cut points", cut_points, Stage.STRUCTURE),
    Move("log inputs", log_inputs, Stage.STRUCTURE),
    Move("rank inputs", rank_inputs, Stage.STRUCTURE),
    Move("principal components", principal_components, Stage.STRUCTURE),
    Move("joint kernel", joint_kernel, Stage.STRUCTURE),
    Move("more steps", more_steps, Stage.STRUCTURE),
    Move("holidays", holidays, Stage.RESIDUALS),
    Move("periodic features", periodic_features, Stage.RESIDUALS, repeats=True),
    Move("short lengthscale", short_lengthscale, Stage.RESIDUALS),
    Move("least squares", least_squares, Stage.NOISE | Stage.BASELINES),
    Move("outliers", outliers, Stage.NOISE),
    Move("heteroscedastic noise", heteroscedastic_noise, Stage.NOISE),
    Move("hidden layer", hidden_layer, Stage.DEPTH),
    Move("cokriging", cokriging, Stage.DEPTH),
    Move("thresholds", thresholds, Stage.DEPTH),
    Move("constant probability", constant_probability, Stage.BASELINES),
]


def power_warps(y: Floats, zero: float) -> Iterator[PowerWarp]:
    """Yield a grid of warps that draw in the upper tail, the lower one, or both around `zero`."""
    distinct = np.unique(y)
    least, middle, most = distinct[0], float(np.median(distinct)), distinct[-1]
    low, high = least - WARP_MARGIN * (most - least), most + WARP_MARGIN * (most - least)
    if least > zero:  # These are the usual powers of a positive target.
        origin = zero + (offset := (least - zero) / 4)
        yield from (
            PowerWarp(origin, p, offset, origin, high) for p in (-0.5, LOG, 0.25, 0.5, 0.75)
        )
    for share in (0.05, 0.15, 0.4, 1.0, 2.5, 6.0):  # The pole lies ever farther from the data.
        origin = least - (offset := share * (middle - least) / 2)
        yield from (PowerWarp(origin, power, offset, origin, high) for power in (LOG, 0.5))
        origin = most + (offset := share * (most - middle) / 2)
        yield PowerWarp(origin, LOG, offset, low, origin)
    if least < zero < most:
        for size in np.quantile(np.abs(distinct - zero), [0.25, 0.5]):
            # With a smaller offset, the many values near 0 would decide alone.
            yield PowerWarp(zero, LOG, max(size, distinct.std() / 10), low, high)


def _restarted(
    state: SearchState, flows: tuple[InputFlow, ...] | None = None, axes: Axes | None = None
) -> Specification:
    """Start at the prior's mean, with all else as in the best model."""
    found = state.best.specification
    flows = found.flows if flows is None else flows
    return initial_specification(state.problem, flows, found.warp, axes or found.axes)


def _screened(state: SearchState, starts: Proposals) -> Proposals:
    """Keep the starts that beat the best shallow model, which is the first fit of this stage."""
    trials = (depth.screen(state.problem, state.fits[0], start) for start in starts)
    return (trial.found for trial in trials if trial is not None)


def _warpable_columns(state: SearchState) -> Ints:
    return np.flatnonzero(state.problem.layout.may_warp & is_continuous(state.all_inputs))


def _log_warp(state: SearchState) -> LogWarp | None:
    """Log the positive inputs with max / min > 3, and the signed ones with a kurtosis above 9."""
    x, origin, columns = state.all_inputs, state.problem.layout.origin, _warpable_columns(state)
    if not len(columns):
        return None
    raw, logs = (_standardised(a[:, columns]) for a in (x, LogWarp.of(x, columns, origin)(x)))
    least, most = (ends[columns] - origin[columns] for ends in (x.min(axis=0), x.max(axis=0)))
    gains_no_skew = np.abs(np.mean(logs**3, axis=0)) < np.abs(np.mean(raw**3, axis=0)) + 0.5
    chosen = (least > -1e-9) & (most > 3 * least) & gains_no_skew
    chosen |= (least < 0) & (most > 0) & (np.mean(raw**4, axis=0) > 9)
    return LogWarp.of(x, columns[chosen], origin) if chosen.any() else None


def _with_input_warp(state: SearchState, flow: InputFlow) -> Specification:
    flows = (*state.problem.layout.flows, flow)
    # Under EP the sites keep moving, so a full optimisation would seldom stop early.
    return state.best.specification._replace(flows=flows, is_warm=state.problem.is_probit)


def _best_gaussian(state: SearchState) -> ExactFit | None:
    given = state.problem.output.warp
    unwarped = (fit for fit in state.fits if fit.specification.warp == given)
    gaussian = (fit for fit in unwarped if not fit.specification.has_row_noise)
    return max(gaussian, key=lambda fit: fit.score, default=None)


def _outlying(fit: ExactFit) -> Mask:
    log_factor = fit.loo_moments.log_scale[0][:, 0]
    # The factor is capped, or one outlier could widen the noise enough to hide another.
    factor = np.exp(np.minimum(log_factor, np.median(log_factor) + 1))
    z2 = fit.estimate.loo_errors**2 / ((fit.estimate.loo_variance + fit.gp.noise_variance) * factor)
    return are_outlying(z2)


def _standardised(x: Floats) -> Floats:
    return (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-100)
