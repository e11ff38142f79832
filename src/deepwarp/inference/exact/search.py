"""Which exact GPs are worth a fit. Each step starts from the best that has been found."""

from collections.abc import Iterable, Sequence

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.flows.inputs import through
from deepwarp.inference.exact import retries
from deepwarp.inference.exact.trials import Problem, Trial, tried
from deepwarp.models.exact.evidence import factor
from deepwarp.models.exact.views import Layout, View, other_views
from deepwarp.models.exact.warps import likeliest
from deepwarp.models.neighbours.blocks import patches

_SEARCHED = 500  # rows, on which the views and warps of a longer table are compared
_FINALISTS, _BEHIND = 3, 0.06  # the second is in nats a row
_COMPARED, _CLOSE_BEHIND = 2048, 0.02  # the same for the finalists of a long table
_WORTH_A_PASS = 0.004  # nats a row
_LEAD = 3.0  # in nats, that a warp must have
_FEWEST_WARPED = 8  # distinct targets
_PATTERNS = 3  # that are looked for in the errors, one after another


def searched(problem: Problem, layout: Layout, zero: float) -> list[Trial]:
    """The best comes first. `zero` is where the user's target is 0."""
    plain, given = layout.plain, problem.observation.warp
    if not problem.max_steps:
        return [tried(problem, plain, given)]
    few = problem.some(_subset(problem.rows.sides[:, 0])) if len(problem.y) > _SEARCHED else problem
    first = retries.from_afar(few, tried(few, plain, given))
    trials = surveyed = _surveyed(few, first, other_views(problem.rows.x, layout), zero)
    close = _in_patches(problem, _best(trials))
    if few is not problem:
        finalists = _finalists(trials, _FINALISTS, _BEHIND)[: 1 if few.is_event else None]
        trials = [tried(close.brief(), t.view, t.warp, t.start) for t in finalists]
    trials = _with_retries(close, _with_patterns(close, trials, zero), first)
    if close is not problem:
        trials = _on_all_rows(problem, trials)
    # Warps and robust fits follow the mode, so least squares always competes for the mean.
    if all(trial.distrusts or trial.warp != given for trial in trials):
        best = _best([trial for trial in surveyed if trial.warp == given])
        trials.append(tried(problem.brief(), best.view, given, best.start))
    trials += retries.constant(problem, _best(trials))
    return sorted(trials, key=lambda trial: -trial.score)


def _in_patches(problem: Problem, best: Trial) -> Problem:
    """Of a long table, some rows that lie as close together as all do."""
    if not problem.is_long or len(problem.y) <= 2 * _COMPARED or problem.is_event:
        return problem
    points = best.peak.kernel.scaled(through(best.view.flows, problem.rows.x))
    return problem.some(patches(points, _COMPARED))._replace(most_exact=0)


def _with_retries(problem: Problem, trials: list[Trial], first: Trial) -> list[Trial]:
    """Those that trust some rows more than others."""
    best, given = _best(trials), problem.observation.warp
    trials = [*trials, *retries.robust(problem, best), *retries.reweighted(problem, best)]
    if best.warp != given and retries.outlying(first).any():  # the warp may only be taming those
        for robust in retries.robust(problem, tried(problem.brief(), best.view, given, best.start)):
            trials = [*trials, robust] if _best(trials).score > robust.score + _LEAD else [robust]
    return trials


def _on_all_rows(problem: Problem, trials: list[Trial]) -> list[Trial]:
    """The best, any that is close behind it, and the retries if they have paid."""
    finalists = _finalists(_distinct(trials), 2, _CLOSE_BEHIND)
    whole = [tried(problem.brief(), t.view, t.warp, t.start) for t in finalists]
    lead = finalists[0].score - _best([t for t in trials if not t.distrusts] or trials).score
    if lead > _WORTH_A_PASS * finalists[0].peak.rows.weight.sum():
        whole += [*retries.robust(problem, whole[0]), *retries.reweighted(problem, whole[0])]
    return whole


def _surveyed(problem: Problem, first: Trial, views: Iterable[View], zero: float) -> list[Trial]:
    """Kernels, warps and views, one after another."""
    trials = [first, *retries.smoothest(problem, first)]
    plain = _best(trials := trials + _rewarped(problem, trials, zero))
    for view in views:
        alike = np.array_equal(view.owner, plain.view.owner)
        own = problem.brief() if alike and problem.is_event else problem
        trials.append(tried(own, view, plain.warp, plain.start if alike else None))
    trials += _rewarped(problem, trials, zero)
    if not any(trial.peak.prior.absent for trial in trials):
        trials += retries.smoothest(problem, _best(trials))
    if len((best := _best(trials)).peak.curve) > problem.max_steps:  # it has not settled
        trials.append(tried(problem, best.view, best.warp, best.start))
    return _distinct(trials)


def _with_patterns(problem: Problem, trials: list[Trial], zero: float) -> list[Trial]:
    for _ in range(_PATTERNS):
        before = _best(trials)
        if not (found := [t for t in retries.with_leftovers(problem, before) if t.leads(before)]):
            break
        trials = trials + found + _rewarped(problem, trials + found, zero)
    return _distinct(trials)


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


def _finalists(trials: Sequence[Trial], count: int, behind: float) -> list[Trial]:
    first, *others = sorted(trials, key=lambda trial: -trial.score)[:count]
    margin = behind * first.peak.rows.weight.sum()
    return [first, *(trial for trial in others if trial.score > first.score - margin)]


def _rewarped(problem: Problem, trials: Sequence[Trial], zero: float) -> list[Trial]:
    """The best one under the warp that its covariance favours, unless that has been tried."""
    best, y = _best(trials), problem.y
    if not problem.observation.finds_warp or len(np.unique(y)) < _FEWEST_WARPED:
        return []
    if problem.has_plateau:  # whose evidence would grow without end as a warp closes in on it
        return []
    peak, some = best.peak, best.close_rows
    root = factor(peak.kernel, peak.kernel.lift(peak.rows.x[some]), peak.noise[some])
    weight = peak.rows.weight * (problem.rows.sides[:, 0] == 0)
    warp, lead = likeliest(y, weight, zero, root, some)
    warp = warp if lead > _LEAD else None
    since = trials[[trial is best for trial in trials].index(True) :]
    if any(trial.view is best.view and trial.warp == warp for trial in since):
        return []
    return [tried(problem, best.view, warp, best.start)]
