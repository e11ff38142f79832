"""Targets on a bound, under an exact GP. Of such a row we know only that it lies beyond.

Expectation propagation (Minka 2001) replaces that knowledge by a noisy reading, so that the GP
stays exact in form. `side` is -1 or 1 for a row on its lower or upper bound, and otherwise 0.
"""

import math

import numpy as np
from scipy.linalg import cholesky
from scipy.special import erfcx, log_ndtr, logsumexp, ndtri_exp

from deepwarp.arrays import Floats, Mask
from deepwarp.core.conditional import whitened

_SWEEPS, _DAMPING, _SETTLED = 100, 0.4, 1e-3
_VAGUEST = 1e6  # the variance of a reading that tells nothing
_FARTHEST = 30.0  # standard deviations short of a bound
_CERTAIN = 4.0  # standard deviations beyond a bound
_CHAINS = 16


def stand_ins(
    covariance: Floats, y: Floats, side: Floats, certain: Mask | bool = False
) -> tuple[Floats, Floats]:
    """Targets, and variances to add to their noise, that stand for the censored ones.

    `covariance` includes the noise. A row that is `certain` ends so far beyond its bound that the
    normal leaves no room inside.
    """
    order, n_seen = np.argsort(side != 0, kind="stable"), np.sum(side == 0)
    seen, censored = order[:n_seen], order[n_seen:]
    root = cholesky(covariance[np.ix_(order, order)], lower=True, check_finite=False)
    mean = root[n_seen:, :n_seen] @ _whitened(root[:n_seen, :n_seen], y[seen])
    sign, rest = side[censored], root[n_seen:, n_seen:] * side[censored, None]
    sharp = np.broadcast_to(certain, len(y))[censored]
    lead, variance = _sites(sign * (mean - y[censored]), rest @ rest.T, sharp)
    targets, added = y.copy(), np.zeros(len(y))
    targets[censored], added[censored] = y[censored] + sign * lead, variance
    return targets, added


def log_evidence(root: Floats, y: Floats, side: Floats, rng: np.random.Generator) -> float:
    """log p(y) from the factor of its covariance, with the censored rows last.

    Their probability is estimated row by row (the GHK simulator), without bias. So on average its
    logarithm is a lower bound.
    """
    n_seen = int(np.sum(side == 0))
    white = _whitened(root[:n_seen, :n_seen], y[:n_seen])
    density = -0.5 * np.sum(white**2 + math.log(2 * math.pi)) - np.log(np.diag(root)[:n_seen]).sum()
    normals, log_chance = np.zeros((len(y), _CHAINS)), np.zeros(_CHAINS)
    normals[:n_seen] = white[:, None]
    for i in range(n_seen, len(y)):
        log_beyond = log_ndtr(side[i] * (root[i, :i] @ normals[:i] - y[i]) / root[i, i])
        normals[i] = -side[i] * ndtri_exp(log_beyond - rng.exponential(size=_CHAINS))
        log_chance += log_beyond
    return float(density + logsumexp(log_chance) - math.log(_CHAINS))


def above_zero(
    mean: Floats, variance: Floats, certain: Mask | bool = False
) -> tuple[Floats, Floats]:
    """The mean and variance of a normal value that is known to be positive."""
    z = np.maximum(mean / np.sqrt(variance), -_FARTHEST)
    pull = math.sqrt(2 / math.pi) / erfcx(-np.minimum(z, _FARTHEST) / math.sqrt(2))
    left = 1 - pull * (pull + z)  # the share of the variance that truncation leaves
    left = np.where(certain, np.minimum(left, ((z + pull) / _CERTAIN) ** 2), left)
    return np.sqrt(variance) * (z + pull), left * variance


def _whitened(root: Floats, y: Floats) -> Floats:
    return whitened(root, y) if len(y) else y


def _sites(mean: Floats, covariance: Floats, certain: Mask) -> tuple[Floats, Floats]:
    """The readings and their variances that stand for N(mean, covariance) being above 0."""
    precision, shift = np.full(len(mean), 1 / _VAGUEST), mean / _VAGUEST
    before = np.full(len(mean), np.inf)
    for _ in range(_SWEEPS):
        centre, variance = _cavities(mean, covariance, precision, shift)
        if np.all(np.abs(centre - before) < _SETTLED * np.sqrt(variance)):
            break
        before, (target, narrowed) = centre, above_zero(centre, variance, certain)
        matched = np.maximum(1 / narrowed - 1 / variance, 1 / _VAGUEST)
        precision += _DAMPING * (matched - precision)
        shift += _DAMPING * (matched * target + (target - centre) / variance - shift)
    return shift / precision, 1 / precision


def _cavities(
    mean: Floats, covariance: Floats, precision: Floats, shift: Floats
) -> tuple[Floats, Floats]:
    """Each value's mean and variance, given the others' readings."""
    sharpness = np.sqrt(precision)
    scaled = sharpness[:, None] * covariance
    root = cholesky(np.eye(len(mean)) + scaled * sharpness, lower=True, check_finite=False)
    inverse = whitened(root, np.eye(len(mean)))
    kept = np.sum(inverse**2, axis=0)  # the share of the cavity's variance that its reading leaves
    gain = inverse.T @ (inverse @ scaled)
    variance = np.maximum(np.diag(gain) / sharpness / kept, 1e-300)
    reading = shift / precision
    posterior = mean + (sharpness * (reading - mean)) @ gain
    return reading + (posterior - reading) / kept, variance
