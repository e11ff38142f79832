"""Greedy model selection for exact GPs, by the leave-one-out log predictive density.

Each move proposes variants of the incumbent, which a variant replaces if it gains more than one
standard error. At the end of a stage, all fits are ranked by their score alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.flows.inputs import warp_inputs
from deepwarp.core.flows.monotone import apply
from deepwarp.core.intervals import Intervals
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.inference.base import Candidate, Job, TrainingSummary
from deepwarp.inference.defaults import MANY_ROWS
from deepwarp.inference.exact import depth, moves
from deepwarp.inference.exact.candidates import (
    ExactFit,
    SelectionProblem,
    fit_candidate,
    initial_specification,
)
from deepwarp.inference.exact.first_fit import first_fit
from deepwarp.inference.exact.groups import rows_of_some_groups
from deepwarp.inference.exact.left_out import leave_groups_out, leave_replicates_out
from deepwarp.inference.exact.monotone import with_lattice
from deepwarp.inference.exact.moves import SearchState, Stage
from deepwarp.inference.exact.residuals import DENSE_ROWS
from deepwarp.inference.targets import duration_warps
from deepwarp.inference.validation import Validation, improves, log_scores
from deepwarp.models.exact.calibration import Calibration
from deepwarp.models.exact.ep import noise_free_sites
from deepwarp.models.neighbours.solver import training_sample
from deepwarp.predictive.warped import WarpedGP
from deepwarp.runtime.backend import on_numpy
from deepwarp.runtime.progress import progress_bar
from deepwarp.training import jobs

_SUBSET = 500  # This many rows tell kernels and warps apart, at a small share of the cost.
_FINALISTS = 3  # This limits the models that go on to more rows.
# This share of the prior variance keeps noise-free EP sites from being too sharp.
_SITE_JITTER = 1e-8


@on_numpy()
def fit_exact_gps(job: Job) -> list[Candidate]:
    """Return the exact GPs that may join the stack, the best first."""
    verbose, delay = job.context.verbose, job.context.quiet_seconds
    with progress_bar(None, verbose, doing="Fitting exact GPs", delay=delay) as bar:

        def on_step() -> None:
            bar.update()
            jobs.raise_if_cancelled()

        problem = _problem(job, validation := Validation.of(job.dataset))
        fits = select(problem._replace(store=job.context.store, on_step=on_step))
    shallow = [fit for fit in fits if not fit.specification.is_deeper]
    is_reducible = depth.has_reducible_error(problem, depth.homoscedastic_fit(shallow))
    replicates = validation.replicates()

    def without_replicates(fit: ExactFit) -> Callable[[], LatentMoments] | None:
        return None if replicates is None else partial(leave_replicates_out, fit, replicates)

    return [
        Candidate(
            with_lattice(problem, _with_noise_free_censoring(problem, fit)),
            fit.loo_moments,
            _summary(problem, fit),
            has_reducible_error=is_reducible,
            is_deeper=fit.specification.is_deeper,
            blocked=(*fit.blocked, *leave_groups_out(fit)),
            leave_replicates_out=without_replicates(fit),
        )
        for fit in fits
    ]


def select(problem: SelectionProblem) -> list[ExactFit]:
    """Search on few rows first, and take the finalists on to more. The best comes first."""
    few = problem.subset(_stratified_subset(problem)) if len(problem.y) > _SUBSET else problem
    is_all, (few, first) = few is problem, first_fit(few)
    problem = few if is_all else problem._replace(layout=few.layout, variances=few.variances)
    fits = [first]
    if not problem.max_steps:
        return _refit(problem, few, fits)
    search = partial(_search, all_inputs=problem.rows.x)
    fits = search(few, fits, Stage.STRUCTURE)
    dense = _dense_subset(problem, fits[0])
    fits = search(dense, _refit(dense, few, fits), Stage.RESIDUALS)
    fits = search(dense, fits, Stage.NOISE)
    if dense is not problem:
        needs_row_noise = fits[0].specification.has_row_noise
        fits = _refit(problem, dense, fits)
        fits = search(problem, fits, Stage.NOISE) if needs_row_noise else fits
    fits = search(problem, fits, Stage.BASELINES)
    deep = _deeper_fits(problem, fits) if problem.may_deepen else []
    if deep and deep[0].score > fits[0].score:
        # The stack's prior favours every member, so variants of the loser would outvote the layer.
        kinds = [(fit.specification.warp, fit.specification.has_row_noise) for fit in fits]
        fits = [fit for k, fit in enumerate(fits) if kinds[k] not in kinds[:k]]
    deep = [fit._replace(specification=fit.specification._replace(is_deeper=True)) for fit in deep]
    return sorted(fits + deep, key=lambda fit: -fit.score)


def _deeper_fits(problem: SelectionProblem, fits: list[ExactFit]) -> list[ExactFit]:
    """Search on few rows. Only the best model goes on to all, if it has beaten the shallow one."""
    # A hidden layer needs a kernel of some inputs. It would not carry a trend or a season on.
    layered = [fit for fit in fits if not fit.specification.covariance.has_only_processes]
    if not layered or (problem.layout.axes.time and layered[0] is not fits[0]):
        return []
    fits = [fit for fit in layered if fit.specification.axes == layered[0].specification.axes]
    if len(problem.y) <= _SUBSET:
        return _new_fits(problem, fits)
    few, plain = problem.subset(rows := _stratified_subset(problem)), depth.homoscedastic_fit(fits)
    starts = [fit.specification.rows(rows) for fit in fits if fit is fits[0] or fit is plain]
    shallow = [fit_candidate(few, start._replace(is_warm=True)) for start in starts]
    if not (deeper := _new_fits(few, shallow)) or deeper[0].score < shallow[0].score:
        return []
    found = deeper[0].specification
    # Folds of all rows cost several fits, so a hidden layer must have won by the rule.
    if found.layer and not improves(deeper[0].scores, shallow[0].scores, few.rows.weights):
        return []
    origin = fits[0] if found.has_row_noise else plain
    start = origin.specification._replace(covariance=found.covariance, prior=found.prior)
    try:
        # Among thousands of rows, one hardly moves even a hidden layer.
        needs_folds = found.layer and not problem.uses_vecchia
        folds = depth.fit_folds(problem, origin, found.layer)[1] if needs_folds else None
        return [fit_candidate(problem, start._replace(is_warm=True, folds=folds))]
    except np.linalg.LinAlgError:
        return []


def _new_fits(problem: SelectionProblem, shallow: list[ExactFit]) -> list[ExactFit]:
    """Run the stage of depth, and keep each model that beats the shallow one that it came from."""
    found = _search(problem, shallow, Stage.DEPTH, problem.rows.x)
    origins = {True: shallow[0], False: depth.homoscedastic_fit(shallow)}
    new = (fit for fit in found if not any(fit is other for other in shallow))
    return [f for f in new if depth.is_kept(problem, f, origins[f.specification.has_row_noise])]


def _search(
    problem: SelectionProblem, fits: list[ExactFit], stage: Stage, all_inputs: Floats
) -> list[ExactFit]:
    """Run a stage's moves, and return the best fit of each structure by descending score."""
    stage_moves = [move for move in moves.MOVES if stage in move.stages]
    pending, best, fits = list(stage_moves), fits[0], list(fits)
    while pending:
        move, before = pending.pop(0), best
        for proposal in move.propose(SearchState(problem, best, fits, all_inputs)):
            try:
                fits.append(new := fit_candidate(problem, proposal))
            except np.linalg.LinAlgError:
                if stage is Stage.DEPTH:  # A layer may fold noise-free rows onto one another.
                    continue
                raise
            best = new if improves(new.scores, best.scores, problem.rows.weights) else best
        if best is not before:
            pending += [move for move in stage_moves if move.repeats and move not in pending]
    by_score = sorted(fits, key=lambda fit: fit.score)
    best_of = {fit.specification.structure: fit for fit in by_score}  # The last one wins.
    return sorted(best_of.values(), key=lambda fit: -fit.score)


def _refit(
    problem: SelectionProblem, before: SelectionProblem, fits: Sequence[ExactFit]
) -> list[ExactFit]:
    """Refit the best model on more rows, with those within one standard error of it."""
    if problem is before:
        return list(fits)
    close = (f for f in fits if not improves(fits[0].scores, f.scores, before.rows.weights))
    starts = [fit.specification.homoscedastic()._replace(is_warm=True) for fit in close]
    first_of = {start.structure: start for start in reversed(starts)}
    finalists = [start for start in starts if start is first_of[start.structure]]
    # Expectation propagation, or several processes on many rows, cost too much to repeat.
    is_costly = problem.is_probit or (problem.layout.axes.has_any and len(problem.y) > MANY_ROWS)
    count = 1 if is_costly else _FINALISTS
    refits = (fit_candidate(problem, start) for start in finalists[:count])
    return sorted(refits, key=lambda fit: -fit.score)


def _stratified_subset(problem: SelectionProblem) -> Ints:
    """Subsample in proportion to each class or side of a bound, so that no rare one is lost."""
    rows = rows_of_some_groups(problem.layout.features, problem.rows.x, _SUBSET)
    order = np.random.default_rng(0).permutation(rows)
    order = order[np.argsort(problem.rows.sides[order, 0], kind="stable")]
    return np.sort(order[np.linspace(0, len(order) - 1, _SUBSET).astype(int)])


def _dense_subset(problem: SelectionProblem, best: ExactFit) -> SelectionProblem:
    if not problem.uses_vecchia or len(problem.y) <= 2 * DENSE_ROWS or problem.is_probit:
        return problem
    flows, covariance = best.specification.flows, best.specification.covariance
    rows = training_sample(covariance, warp_inputs(flows, problem.rows.x), DENSE_ROWS)
    return problem.subset(rows)._replace(max_dense_rows=0)


def supports(job: Job) -> bool:
    return job.configuration.exact or _has_constant_targets(job)


def _has_constant_targets(job: Job) -> bool:
    """Whether all targets are equal and the noise is known.

    The hyperparameters then stay at their prior, since optimising would make the function flat.
    """
    rows = job.dataset.sample
    equal = rows.std is not None and np.ptp(rows.y) < 1e-6 and not np.ptp(rows.sides)
    return bool(equal) and (job.configuration.exact or job.spec.interpolates)


def _problem(job: Job, validation: Validation) -> SelectionProblem:
    (rows, _, loo_fraction), configuration = validation, job.configuration
    (output,), known = configuration.outputs, float(job.dataset.known_variance[0])
    if output.likelihood.is_discrete and not output.likelihood.learns_noise:
        rows, known = rows._replace(std=np.zeros_like(rows.y)), 0.0
    zero = float(job.dataset.units.y.apply(np.zeros(())))
    is_free = output.searches_warp and job.dataset.units.bounds is None and np.isnan(known)
    if warps := duration_warps(rows, zero) if is_free else []:
        output = output._replace(warp=warps[0])
    return SelectionProblem(
        rows,
        loo_fraction,
        output,
        job.layout,
        configuration.kernel,
        known_noise=known,
        scaled_zero=zero,
        max_steps=0 if _has_constant_targets(job) else configuration.max_steps,
        max_dense_rows=configuration.max_dense_rows,
        may_deepen=configuration.may_deepen,
        warps=tuple(warps),
        is_bounded=job.dataset.units.bounds is not None,
    )


@on_numpy()
def censored_sites(job: Job) -> tuple[Floats, Floats]:
    """Return what EP adds to each distinct row's target and noise, for a deep GP to start from."""
    problem = _problem(job, Validation.of(job.dataset))
    start = initial_specification(problem, job.layout.flows, problem.output.warp, job.layout.axes)
    fit = fit_candidate(problem, start)
    data, estimate, gp = fit.data, fit.estimate, fit.gp
    unit = gp.target.scale if gp.target.warp is None else 1.0  # A deep GP scales a warped target.
    return unit * (estimate.y - data.y), unit**2 * estimate.extra_noise / data.weight


def _with_noise_free_censoring(problem: SelectionProblem, fit: ExactFit) -> WarpedGP:
    """Recompute the EP sites of noise-free censored rows, so that they predict their bound."""
    model, data = fit.gp.model, fit.data
    targets = Intervals.censored(data.y, problem.rows.sides[:, 0])
    if data.known_noise is None or problem.uses_vecchia or problem.likelihood.is_discrete:
        return fit.gp
    if not (certain := (data.known_noise == 0) & ~targets.is_point).any():
        return fit.gp
    features = model.covariance.features(data.x)
    k = model.covariance.whole_kernel.gram(data.x, data.x).value + features @ features.T
    noise = data.known_noise / data.weight + _SITE_JITTER * np.diag(k)
    y, extra = noise_free_sites(k + np.diag(noise), targets, certain)
    # Without this, the calibration would put mass on the wrong side of the bound.
    extra /= max(model.calibration.scales.max(), 1)
    noise = np.where(targets.is_point, model.noise, noise) + extra
    return replace(fit.gp, model=model._replace(y=y, noise=noise))


def _summary(problem: SelectionProblem, fit: ExactFit) -> TrainingSummary:
    """Give the log marginal likelihood of the targets, or EP's approximation of it."""
    (warp, _, scale), estimate, rows = fit.gp.target, fit.estimate, problem.rows
    change = (0.0 if warp is None else apply(warp, problem.y, "log_derivative")) - np.log(scale)
    if (has_site := ~problem.likelihood.is_gaussian_at(rows.intervals)).any():
        # A site's normaliser is the cavity mean of the likelihood over that of the site's Gaussian.
        uncalibrated = fit.gp.model._replace(calibration=Calibration.identity(0))
        cavities = LatentMoments(fit.loo_moments.mean, fit.loo_moments.variance)
        true = log_scores(replace(fit.gp, model=uncalibrated, range_prior=None), cavities, rows)
        variance = estimate.loo_variance + estimate.noise * rows.weights
        of_site = -0.5 * (np.log(2 * np.pi * variance) + estimate.loo_errors**2 / variance)
        change = np.where(has_site, true - of_site, change)
    curve = estimate.curve + np.sum(rows.weights * change)
    return TrainingSummary(float(curve[-1]), curve[1:] if len(curve) > 1 else curve)
