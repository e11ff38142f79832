"""Ways to fit an exact GP again, each for something that its first fit may have missed."""

from collections.abc import Iterator

import numpy as np

from deepwarp.arrays import Mask
from deepwarp.inference.exact.trials import Problem, Trial, are_outlying, tried
from deepwarp.models.exact.kernel import ADDITIVE, LINEAR, N_VARIANCES, NOISE, ROUGH, SMOOTH, Kernel
from deepwarp.models.exact.leftovers import cycle, short_reach
from deepwarp.models.exact.priors import Prior

_MANY_COLUMNS, _ROUNDS = 16, 2
_CLEAR_CYCLE = 0.5  # a share of the variance
_CLEAR_EVENT = 0.3  # nats a row, below which its few errors would pass for a pattern
_SURELY = 2.0  # standard errors
_QUIET = 0.01  # a variance of the noise, below which the function may be very smooth
_UNEVEN = 0.6  # the spread of the noise's log variance, from which on it is worth a fit
_MOST_OUTLYING, _SIFTINGS = 0.15, 3  # the first is a share of the rows


def from_afar(problem: Problem, first: Trial) -> Trial:
    """Many columns have many peaks. Under a loose prior, the search reaches some far-off ones."""
    kernel, prior = first.start
    if prior.n_columns < _MANY_COLUMNS or not problem.is_plain:
        return first
    far = kernel, prior.loosened()
    for _ in range(_ROUNDS):
        far = tried(problem, first.view, first.warp, far).start
    other = tried(problem, first.view, first.warp, (far[0], prior.learned(far[0].log)))
    return other if other.peak.height > first.peak.height else first


def smoothest(problem: Problem, best: Trial) -> Iterator[Trial]:
    """Without the rough part, if the noise is low."""
    kernel, prior = best.start
    if best.gp.noise < _QUIET and not best.gp.counts:
        yield tried(problem, best.view, best.warp, _without((ROUGH,), kernel, prior))
        # The Matern kernel mimics this one with a large variance and long lengthscales.
        log = kernel.log.copy()
        log[prior.reaches] += 1 + max(log[SMOOTH], 0) / 3
        log[SMOOTH] = 0
        smoothest = kernel._replace(smoothness="rbf", log=log)
        yield tried(problem, best.view, best.warp, _without((ROUGH, ADDITIVE), smoothest, prior))


def constant(problem: Problem, best: Trial) -> Iterator[Trial]:
    """An event's chance without any input, if the best fit's lead over that may be luck."""
    if not problem.is_event:
        return
    weight, happened = problem.rows.weights, problem.rows.sides[:, 0] > 0
    rate = np.average(happened, weights=weight)
    gains = best.scores - np.log(np.where(happened, rate, 1 - rate))
    if weight @ gains < _SURELY * np.sqrt(weight @ gains**2):
        start = _without((SMOOTH, ROUGH, LINEAR, ADDITIVE), *best.start)
        yield tried(problem.brief(), best.view, None, start)


def _without(parts: tuple[int, ...], kernel: Kernel, prior: Prior) -> tuple[Kernel, Prior]:
    prior, log = prior._replace(absent=parts), kernel.log.copy()
    log[list(parts)] = prior.mean[list(parts)]
    return kernel._replace(log=log), prior


def with_leftovers(problem: Problem, best: Trial) -> Iterator[Trial]:
    """Fits that start where the errors of this one still show a pattern."""
    x, kernel = best.peak.rows.x, best.peak.kernel
    if problem.is_event and best.score > -_CLEAR_EVENT * best.peak.rows.weight.sum():
        return
    errors = best.peak.alpha  # of a stand-in, only this has the mean 0
    if problem.is_plain:
        errors = best.errors / np.sqrt(best.peak.left_out[1] + best.peak.noise)
    columns = np.flatnonzero(kernel.curved)
    detrended = best.peak.rows.y - kernel.trend(x, best.peak.alpha)
    # A cycle that the fit follows from row to row leaves no trace in its errors.
    flow = cycle(x, errors, columns)
    if flow is None and problem.is_plain:
        flow = cycle(x, detrended, columns, least_share=_CLEAR_CYCLE)
    if flow is not None and not any(flow.is_near(other) for other in best.view.flows):
        yield tried(problem, best.view.then(flow), best.warp)
    if (reach := short_reach(x[close := best.close_rows], errors[close], columns)) is not None:
        kernel, prior = best.view.start(problem.rows.x)
        log = kernel.log.copy()
        log[N_VARIANCES + kernel.owner[reach > 0]] = np.log(reach[reach > 0])
        log[[SMOOTH, NOISE]] = np.log(np.mean(best.errors**2) * np.array([1, 0.1]) + 1e-12)
        yield tried(problem, best.view, best.warp, (kernel._replace(log=log), prior))


def robust(problem: Problem, best: Trial) -> Iterator[Trial]:
    """The same with less trust in the outlying rows."""
    if not (problem.observation.traits.heavy_tailed and problem.is_plain):
        return
    trial, before = best, np.zeros(len(problem.y), bool)
    for _ in range(1 if problem.is_long else _SIFTINGS):
        if not (far := outlying(trial)).any() or np.array_equal(far, before):
            break
        added, before = far * trial.errors**2, far
        trial = tried(problem.brief(), best.view, best.warp, trial.start, added=added)
    if trial is not best:
        yield trial


def outlying(trial: Trial) -> Mask:
    """The few rows that lie far from what the others say."""
    log_factor = trial.left_out.log_scale[0][:, 0]
    factor = np.exp(np.minimum(log_factor, np.median(log_factor) + 1))  # or one could hide another
    z2 = trial.errors**2 / ((trial.peak.left_out[1] + trial.gp.noise) * factor)
    return are_outlying(z2) & (z2 > np.quantile(z2, 1 - _MOST_OUTLYING))


def reweighted(problem: Problem, best: Trial) -> Iterator[Trial]:
    """The same with more trust in the rows where the noise is less."""
    peak, variance = best.peak, best.peak.left_out[1]
    if peak.rows.known is not None or not problem.is_plain or np.median(variance) > best.gp.noise:
        return  # the errors that vary are the function's
    x, fitted = peak.rows.x, peak.rows.y - peak.noise * peak.alpha
    uneven = best.gp.model.spread.factor(x, best.points, fitted, variance)
    if np.log(uneven).std() > _UNEVEN:
        yield tried(problem.brief(), best.view, best.warp, best.start, uneven=uneven)
