"""The way to fit that a table starts with: GPs that keep their rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.flows.monotone import apply
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.data.dataset import FEW_DISTINCT_INPUTS, group_ids
from deepwarp.inference.base import Candidate, Job, Training
from deepwarp.inference.exact.roughness import calls_for_depth
from deepwarp.inference.exact.search import searched
from deepwarp.inference.exact.trials import Problem, Trial, tried
from deepwarp.inference.stacking import log_scores
from deepwarp.models.exact.censoring import stand_ins
from deepwarp.models.exact.evidence import Evidence, Rows
from deepwarp.models.exact.spread import Spread
from deepwarp.models.neighbours.blocks import blocks
from deepwarp.models.neighbours.evidence import Vecchia
from deepwarp.predictive.transformed import TransformedGP
from deepwarp.runtime.backend import on_numpy

_SLACK = 1e-8  # of the kernel's variance, which keeps stand-ins from being too sharp


def supports(job: Job) -> bool:
    return job.outline.exact or is_flat(job)


def is_flat(job: Job) -> bool:
    """From equal targets with a known noise, training would learn that the function is flat."""
    rows = job.dataset.sample
    equal = rows.std is not None and np.ptp(rows.y) < 1e-6 and not np.ptp(rows.sides)
    return bool(equal) and (job.outline.exact or job.spec.interpolates)


def fit(job: Job) -> list[Candidate]:
    problem, zero = _problem(job), float(job.dataset.units.y.apply(np.zeros(())))
    with on_numpy():
        trials = searched(problem, job.layout, zero)
        may = problem.max_steps > 0 and job.outline.depth == "earned"
        # To distrust the rows beside a jump would hide it.
        rough = may and calls_for_depth(problem, min(trials, key=lambda trial: trial.distrusts))
        setting = group_ids(problem.rows.x)
        repeats = FEW_DISTINCT_INPUTS <= setting.max() < len(setting) - 1
        return [
            Candidate(
                *(_certain(problem, trial), trial.left_out, _training(problem, trial), rough),
                by_setting=partial(_left_out_by_setting, trial, setting) if repeats else None,
            )
            for trial in trials
        ]


def guide(job: Job) -> tuple[Floats, Floats]:
    """What the stand-ins for rows on a bound add to each distinct row's target and noise."""
    problem = _problem(job)
    with on_numpy():
        trial = tried(problem, job.layout.plain, problem.observation.warp)
    rows, target = trial.peak.rows, trial.gp.target
    unit = target.scale if target.warp is None else 1.0  # a deep GP standardises a warped target
    return unit * (rows.y - target(problem.y)), unit**2 * rows.added / rows.weight


def _problem(job: Job) -> Problem:
    (rows, _, share), (observation,) = job.dataset.subsample().distinct_rows(), job.outline.outputs
    known = float(job.dataset.known_variance[0])
    if observation.traits.discrete and not observation.traits.dispersed:
        rows, known = rows._replace(std=np.zeros_like(rows.y)), 0.0
    max_steps = 0 if is_flat(job) else job.outline.max_steps
    return Problem(rows, share, observation, known, max_steps, job.outline.most_exact)


def _certain(problem: Problem, trial: Trial) -> TransformedGP:
    """A run without noise that lies on a bound is predicted to lie there."""
    gp, rows, side = trial.gp, trial.peak.rows, problem.rows.sides[:, 0]
    if (
        rows.known is None
        or problem.is_long
        or not (sharp := (rows.known == 0) & (side != 0)).any()
    ):
        return gp
    points, kernel = gp.model.kernel.lift(rows.x), gp.model.kernel
    slack = _SLACK * kernel.diagonal(points)
    covariance = kernel(points, points) + np.diag(rows.known / rows.weight + slack)
    y, added = stand_ins(covariance, gp.target(problem.y), side, sharp)
    widest = gp.model.spread.scales.max()  # which would otherwise reach back across the bound
    noise = np.where(side == 0, gp.model.noise, rows.known / rows.weight + slack)
    return replace(gp, model=gp.model._replace(y=y, noise=noise + added / max(widest, 1)))


@on_numpy()
def _left_out_by_setting(trial: Trial, setting: Ints) -> LatentMoments:
    """The left-out predictions when all readings at the same inputs leave together."""
    peak, shared, first = trial.peak, trial.gp.model.shared, np.unique(setting, True)[1]
    noise, ones = 1 / np.bincount(setting, 1 / peak.noise), np.ones(len(first))
    means = noise * np.bincount(setting, peak.rows.y / peak.noise)
    rows = Rows(peak.rows.x[first], means, ones, ones, noise)
    if shared is None:
        mean, variance = Evidence(peak.kernel, rows).left_out()
    else:
        near = blocks(peak.kernel.scaled(rows.x))
        mean, variance = Vecchia(peak.kernel, rows, near, shared.inducing).left_out()
    return trial.left_out._replace(mean=mean[setting, None], variance=variance[setting, None])


def _training(problem: Problem, trial: Trial) -> Training:
    """The evidence. Where rows have stand-ins, it is that of expectation propagation."""
    (warp, _, scale), peak, rows = trial.gp.target, trial.peak, problem.rows
    slope = (0.0 if warp is None else apply(warp, problem.y, "log_derivative")) - np.log(scale)
    stood_in = (rows.sides[:, 0] != 0) | trial.gp.counts
    change = np.where(stood_in, 0, slope)
    if stood_in.any():
        mean, variance = peak.left_out
        uncalibrated = trial.gp.model._replace(spread=Spread.even(0))
        even = replace(trial.gp, model=uncalibrated, range_prior=None)
        true = log_scores(even, LatentMoments(mean[:, None], variance[:, None]), rows)
        total = variance + peak.noise * peak.rows.weight
        normal = -0.5 * (np.log(2 * np.pi * total) + trial.errors**2 / total)
        change = np.where(stood_in, true - normal, change)
    curve = peak.curve + rows.weights @ change
    return Training(float(curve[-1]), curve[1:] if len(curve) > 1 else curve)
