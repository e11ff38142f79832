"""Which exact GPs are worth a fit. Each step starts from the best that has been found."""

from collections.abc import Iterator, Sequence

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.inference.exact.trials import Problem, Trial, tried
from deepwarp.models.exact.evidence import factor
from deepwarp.models.exact.kernel import ADDITIVE, N_VARIANCES, NOISE, ROUGH, SMOOTH, Kernel
from deepwarp.models.exact.leftovers import cycle, short_reach
from deepwarp.models.exact.priors import Prior
from deepwarp.models.exact.views import Layout, View, other_views
from deepwarp.models.exact.warps import likeliest

_SEARCHED = 500  # rows, on which the views and warps of a longer table are compared
_FINALISTS, _BEHIND = 3, 0.06  # the second is in nats a row
_LEAD = 3.0  # in nats, that a warp must have
_FEWEST_WARPED = 8  # distinct targets
_MANY_COLUMNS, _ROUNDS = 16, 2
_CYCLES, _CLEAR_CYCLE = 3, 0.5  # the second is a share of the variance
_CLEAR_EVENT = 0.3  # nats a row, below which its few errors would pass for a pattern
_QUIET = 0.01  # a variance of the noise, below which the function may be very smooth
_UNEVEN = 0.6  # the spread of the noise's log variance, from which on it is worth a fit
_OUTLYING, _MOST_OUTLYING = 4.0, 0.15  # standard deviations, and a share of the rows


def searched(problem: Problem, layout: Layout, zero: float) -> list[Trial]:
    """The best comes first. `zero` is where the user's target is 0."""
    count = len(problem.y)
    few = problem.some(_subset(problem.rows.sides[:, 0])) if count > _SEARCHED else problem
    trials = [tried(few, View((), layout.owner), problem.observation.warp)]
    if not problem.max_steps:
        return [tried(problem, trials[0].view, trials[0].warp)]
    trials = [first := _from_afar(few, trials[0])]
    trials += _smoothest(few, first)
    trials += _rewarped(few, trials, zero)
    plain = _best(trials)
    for view in other_views(problem.rows.x, layout):
        alike = np.array_equal(view.owner, plain.view.owner)
        own = few.brief() if alike and few.is_event else few
        trials.append(tried(own, view, plain.warp, plain.start if alike else None))
    trials += _rewarped(few, trials, zero)
    if first.gp.noise >= _QUIET:
        trials += _smoothest(few, _best(trials))
    if (
        len((best := _best(trials)).peak.curve) > problem.max_steps
    ):  # a wide table is slow to settle
        trials.append(tried(few, best.view, best.warp, best.start))
    trials = _distinct(trials)
    if count > _SEARCHED:
        trials = [
            tried(problem.brief(), t.view, t.warp, t.start)
            for t in _finalists(trials)[: 1 if few.is_event else None]
        ]
    for _ in range(_CYCLES):
        before = _best(trials)
        if not (found := [t for t in _with_leftovers(problem, before) if t.leads(before)]):
            break
        trials += found
        trials += _rewarped(problem, trials, zero)
    best = _best(trials)
    trials = [*_distinct(trials), *_robust(problem, best), *_reweighted(problem, best)]
    if best.warp != first.warp and _outlying(first).any():  # the warp may only be taming those
        for robust in _robust(problem, tried(problem.brief(), best.view, first.warp, best.start)):
            trials = [*trials, robust] if _best(trials).score > robust.score + _LEAD else [robust]
    return sorted(trials, key=lambda trial: -trial.score)


def _distinct(trials: Sequence[Trial]) -> list[Trial]:
    """Of those that differ only in where they started, the best."""
    ordered = sorted(trials, key=lambda trial: trial.score)
    return list({(id(t.view), t.warp, t.peak.kernel.smoothness): t for t in ordered}.values())


def _best(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.score)


def _subset(side: Floats) -> Ints:
    """At random, but evenly from the rows on each bound, so that a rare event is among them."""
    order = np.random.default_rng(0).permutation(len(side))
    order = order[np.argsort(side[order], kind="stable")]
    return np.sort(order[np.linspace(0, len(side) - 1, _SEARCHED).astype(int)])


def _finalists(trials: Sequence[Trial]) -> list[Trial]:
    first, *others = sorted(trials, key=lambda trial: -trial.score)[:_FINALISTS]
    margin = _BEHIND * first.peak.rows.weight.sum()
    return [first, *(trial for trial in others if trial.score > first.score - margin)]


def _from_afar(problem: Problem, first: Trial) -> Trial:
    """Many columns have many peaks. Under a loose prior, the search reaches some far-off ones."""
    kernel, prior = first.start
    if prior.n_columns < _MANY_COLUMNS or not problem.is_plain:
        return first
    far = kernel, prior.loosened()
    for _ in range(_ROUNDS):
        far = tried(problem, first.view, first.warp, far).start
    other = tried(problem, first.view, first.warp, (far[0], prior.learned(far[0].log)))
    return other if other.peak.height > first.peak.height else first


def _rewarped(problem: Problem, trials: Sequence[Trial], zero: float) -> list[Trial]:
    """The best one under the warp that its covariance favours, unless that has been tried."""
    best, y = _best(trials), problem.y
    if not problem.observation.finds_warp or len(np.unique(y)) < _FEWEST_WARPED:
        return []
    peak, inside = best.peak, problem.rows.sides[:, 0] == 0
    root = factor(peak.kernel, peak.kernel.lift(peak.rows.x), peak.noise)
    warp, lead = likeliest(y, peak.rows.weight * inside, zero, root)
    warp = warp if lead > _LEAD else None
    since = trials[[trial is best for trial in trials].index(True) :]
    if any(trial.view is best.view and trial.warp == warp for trial in since):
        return []
    return [tried(problem, best.view, warp, best.start)]


def _smoothest(problem: Problem, best: Trial) -> Iterator[Trial]:
    kernel, prior = best.start
    if best.gp.noise < _QUIET and not best.gp.counts:
        yield tried(problem, best.view, best.warp, _without((ROUGH,), kernel, prior))
        # The Matern kernel mimics this one with a large variance and long lengthscales.
        log = kernel.log.copy()
        log[prior.reaches] += 1 + max(log[SMOOTH], 0) / 3
        log[SMOOTH] = 0
        smoothest = kernel._replace(smoothness="rbf", log=log)
        yield tried(problem, best.view, best.warp, _without((ROUGH, ADDITIVE), smoothest, prior))


def _without(parts: tuple[int, ...], kernel: Kernel, prior: Prior) -> tuple[Kernel, Prior]:
    prior, log = prior._replace(absent=parts), kernel.log.copy()
    log[list(parts)] = prior.mean[list(parts)]
    return kernel._replace(log=log), prior


def _with_leftovers(problem: Problem, best: Trial) -> Iterator[Trial]:
    """Fits that start where the errors of this one still show a pattern."""
    x, kernel = best.peak.rows.x, best.peak.kernel
    if problem.is_event and best.score > -_CLEAR_EVENT * best.peak.rows.weight.sum():
        return
    errors = best.peak.alpha  # of a stand-in, only this has the mean 0
    if problem.is_plain:
        errors = best.errors / np.sqrt(best.peak.left_out[1] + best.peak.noise)
    columns = np.flatnonzero(kernel.curved)
    phi = kernel.lift(x).phi
    detrended = best.peak.rows.y - phi @ (best.peak.alpha @ phi)
    # A cycle that the fit follows from row to row leaves no trace in its errors.
    flow = cycle(x, errors, columns)
    if flow is None and problem.is_plain:
        flow = cycle(x, detrended, columns, least_share=_CLEAR_CYCLE)
    if flow is not None and not any(flow.is_near(other) for other in best.view.flows):
        yield tried(problem, best.view.then(flow), best.warp)
    if (reach := short_reach(x, errors, columns)) is not None:
        kernel, prior = best.view.start(problem.rows.x)
        log = kernel.log.copy()
        log[N_VARIANCES + kernel.owner[reach > 0]] = np.log(reach[reach > 0])
        log[[SMOOTH, NOISE]] = np.log(np.mean(best.errors**2) * np.array([1, 0.1]) + 1e-12)
        yield tried(problem, best.view, best.warp, (kernel._replace(log=log), prior))


def _robust(problem: Problem, best: Trial) -> Iterator[Trial]:
    """The same with less trust in the rows that lie far from what the others say."""
    if not (problem.observation.traits.heavy_tailed and problem.is_plain):
        return
    trial, before = best, np.zeros(len(problem.y), bool)
    for _ in range(2):
        if not (far := _outlying(trial)).any() or np.array_equal(far, before):
            break
        added, before = far * trial.errors**2, far
        trial = tried(problem.brief(), best.view, best.warp, trial.start, added=added)
    if trial is not best:
        yield trial


def _outlying(trial: Trial) -> Mask:
    """None, if they would be too many to be exceptions."""
    factor = np.exp(trial.left_out.log_scale[0][:, 0])
    z2 = trial.errors**2 / ((trial.peak.left_out[1] + trial.gp.noise) * factor)
    far = z2 > _OUTLYING**2 * np.median(z2) / 0.455  # which is that of a normal's square
    return far & (far.mean() < _MOST_OUTLYING)


def _reweighted(problem: Problem, best: Trial) -> Iterator[Trial]:
    """The same with more trust in the rows where the noise is less."""
    peak, variance = best.peak, best.peak.left_out[1]
    if peak.rows.known is not None or not problem.is_plain or np.median(variance) > best.gp.noise:
        return  # the errors that vary are the function's
    x, fitted = peak.rows.x, peak.rows.y - peak.noise * peak.alpha
    uneven = best.gp.model.spread.factor(x, peak.kernel.lift(x).scaled, fitted, variance)
    if np.log(uneven).std() > _UNEVEN:
        yield tried(problem.brief(), best.view, best.warp, best.start, uneven=uneven)
