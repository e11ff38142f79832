"""Whether the errors of a shallow fit show what only hidden layers can mend."""

import numpy as np
from scipy.special import ndtri

from deepwarp.arrays import Floats, Ints
from deepwarp.inference.exact.trials import Problem, Trial
from deepwarp.models.neighbours.nearest import Nearest

_FEWEST_ROWS, _NEIGHBOURS = 16, 5
_FILLED, _TO_GAIN = 3.0, 0.1  # inputs that count, and the share of the error that is no noise
_STEEPEST = 0.12  # of the rows
# As logs of ratios of variances: of the steepest rows' errors, of their steepness, and the sum.
_WORSE, _STEEPER, _BOTH = 0.5, 2.3, 3.8
_OF_FUNCTION, _UNEVEN, _TOGETHER = 0.7, 1.6, 0.5  # a share, such a log, and a correlation


def calls_for_depth(problem: Problem, best: Trial) -> bool:
    """Noise that varies, and outliers, show none of the signs."""
    peak = best.peak
    if len(problem.y) < _FEWEST_ROWS:
        return problem.has_plateau
    variance = peak.left_out[1]
    total = variance + peak.rows.noise(peak.kernel)
    inputs = best.points[:, : problem.rows.x.shape[1]]  # without the circles of any cycles
    if problem.is_long and _is_sparse(inputs) and np.mean(variance / total) > _TO_GAIN:
        return True
    near = Nearest(best.points).others(np.arange(len(total)), _NEIGHBOURS)
    z2 = best.errors**2 / total * (problem.rows.sides[:, 0] == 0) + 1e-12
    both = 0 if problem.is_long else _BOTH  # among many rows, neither sign is chance
    if problem.has_plateau or _jumps(z2, peak.rows.y - peak.noise * peak.alpha, near, both):
        return True
    return bool(np.mean(variance / total) > _OF_FUNCTION) and _is_patchy(z2, near)


def _is_sparse(points: Floats) -> bool:
    """Whether so many inputs count that even a long table leaves its rows far apart."""
    spreads = points.std(axis=0)
    return bool(spreads.sum() ** 2 > _FILLED * np.sum(spreads**2))


def _jumps(z2: Floats, fitted: Floats, near: Ints, both: float) -> bool:
    """Whether the fit is far steeper at a few rows than elsewhere, and errs most there."""
    steepness = np.var(np.column_stack([fitted, fitted[near]]), axis=1) + 1e-12
    steep = np.zeros(len(z2), bool)
    steep[np.argsort(-steepness)[: round(_STEEPEST * len(z2))]] = True
    worse = np.log(z2[steep].mean() / z2[~steep].mean())
    steeper = np.log(steepness[steep].mean() / np.median(steepness))
    return bool(worse > _WORSE and steeper > _STEEPER and worse + steeper > both)


def _is_patchy(z2: Floats, near: Ints) -> bool:
    """Whether the errors differ much in size, and neighbours have like ones."""
    uneven = np.log(z2.mean()) - np.mean(np.log(z2 + 0.02 * z2.mean()))
    rank = ndtri((np.argsort(np.argsort(z2)) + 0.5) / len(z2))
    return bool(uneven > _UNEVEN and np.mean(rank[:, None] * rank[near[:, :3]]) > _TOGETHER)
