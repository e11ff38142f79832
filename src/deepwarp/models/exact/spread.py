"""How wide the errors really are: by place, and in their tails. Left-out errors show both.

The GP's variance at x is multiplied by exp(g(x)) and by a random scale. g is a ridge regression on
bumps of the predicted mean, bumps around some rows, and each input; each block of these is shrunk
by as much as the evidence says. The scale's distribution gives about a Student t.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammainccinv, logsumexp, ndtr

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core import correlations
from deepwarp.core.quadrature import gauss_hermite

_CENTRES, _WIDTH = 48, 0.35  # the second is of the centres' median distance
_LEVELS, _MOST_INPUTS = np.linspace(-2.5, 2.5, 6), 32
_BLOCK_STD, _BLOCK_ROWS, _LEVEL_STD = 0.3, 0.5, 0.7
_QUIET_STD = 0.1  # without noise, neighbours err alike and so show less than they seem to
_SWEEPS, _WORKING_DF, _FARTHEST = 12, 6.0, 7.0
_MOST_UNTESTED = 30.0  # so that an interval still closes at a row
_DFS, _NODES = (3.0, 4.0, 6.0, 10.0, 30.0), 5
_MOST_ROWS = 8192  # from which the tails are judged
_KEPT = 0.98  # of the errors; the largest may be slips
_DF_PRIOR = np.log([0.04, 0.08, 0.18, 0.3, 0.4])


class Errors(NamedTuple):
    """Of left-out predictions. Their variance is claimed to be `scalable` + `fixed`."""

    squares: Floats
    scalable: Floats
    fixed: Floats
    weight: Floats
    leaves: Floats | float = 1.0  # the share of that weight, when a row is left out


class Outliers(NamedTuple):
    """A `share` of the readings has normal noise of this mean and variance instead."""

    share: float
    mean: float
    variance: float

    @classmethod
    def of(cls, errors: Floats, weight: Floats, far: Mask) -> "Outliers":
        mean = np.average(errors[far], weights=weight[far])
        squares = (errors[far] - mean) ** 2 @ weight[far]
        # One more row, as far off as their mean, keeps a few from showing no spread.
        variance = (squares + mean**2) / (weight[far].sum() + 1)
        return cls(float(weight[far].sum() / weight.sum()), float(mean), float(variance))


class Spread(NamedTuple):
    centres: Floats  # in units of `width`
    width: float
    coefficients: Floats
    scales: Floats
    shares: Floats  # of the scales
    tested: float = 0.0  # without noise, the usual variance of f at a row that is left out

    @classmethod
    def even(cls, n_inputs: int) -> "Spread":
        """It leaves every variance as it is."""
        return cls(np.zeros((0, n_inputs)), 1.0, np.zeros(1), np.ones(1), np.ones(1))

    def factor(self, x: Floats, scaled: Floats, mean: Floats, variance: Floats) -> Floats:
        """exp(g), from the inputs, the same in lengthscales, and the moments of f."""
        g = self.features(x, scaled, mean)[0] @ self.coefficients
        # Between the rows, a smooth kernel's variance falls faster than its errors do.
        untested = np.clip(np.sqrt(self.tested / variance), 1, _MOST_UNTESTED)
        return np.exp(np.clip(g, -_FARTHEST, _FARTHEST)) * untested

    def features(self, x: Floats, scaled: Floats, mean: Floats) -> tuple[Floats, Ints]:
        """And the block of each. The first is the constant."""
        blocks = [np.ones((len(x), 1))]
        if len(self.centres):
            level = np.clip(mean, _LEVELS[0], _LEVELS[-1])[:, None]
            r2 = correlations.squared_distances(scaled / self.width, self.centres)
            near = correlations.matern32(np.maximum(r2, 0))
            blocks += [level, correlations.rbf((level - _LEVELS) ** 2 * 2)]
            blocks.append(near / np.sqrt(np.maximum(np.sum(near**2, axis=1, keepdims=True), 1)))
            for column in x.T if x.shape[1] <= _MOST_INPUTS else ():
                blocks.append(
                    np.column_stack([1.5 * np.tanh(column / 2), correlations.rbf(column**2) - 0.7])
                )
        sizes = [block.shape[1] for block in blocks]
        return np.hstack(blocks), np.repeat(range(len(blocks)), sizes)


def calibrated(
    x: Floats,
    scaled: Floats,
    mean: Floats,
    errors: Errors,
    *,
    varies: bool,
    tails: bool,
    noisy: bool = True,
) -> tuple[Spread, Floats]:
    """The spread, and its factor at each row as it would be without that row."""
    spread = Spread.even(x.shape[1])
    if not (varies or tails):
        return spread, np.ones(len(x))
    if varies:
        centres = scaled[np.linspace(0, len(x) - 1, min(len(x), _CENTRES)).astype(int)]
        r2 = correlations.squared_distances(centres, centres)
        width = _WIDTH * np.sqrt(np.median(r2[r2 > 1e-12])) if (r2 > 1e-12).any() else 1.0
        spread = spread._replace(centres=centres / width, width=float(width))
    features, block = spread.features(x, scaled, mean)
    block_std = _BLOCK_STD if noisy else _QUIET_STD
    coefficients, g = _log_variance(
        features, block, errors, _WORKING_DF if tails else 1e6, block_std
    )
    factor = np.exp(np.clip(g, -_FARTHEST, _FARTHEST))
    spread = spread._replace(coefficients=coefficients)
    if tails:
        every = slice(None, None, len(x) // _MOST_ROWS + 1)
        squares, scalable, fixed, weight, _ = errors
        some = (
            np.broadcast_to(a, len(x))[every] for a in (squares, scalable * factor, fixed, weight)
        )
        scales, shares = _tails(Errors(*some))
        spread = spread._replace(scales=scales, shares=shares)
    return spread, factor


def _log_variance(
    features: Floats, block: Ints, errors: Errors, df: float, block_std: float
) -> tuple[Floats, Floats]:
    """Fisher scoring under a Student t: the coefficients, and g at each row without that row."""
    squares, scalable, fixed, weight, leaves = errors
    variances = np.where(np.arange(block[-1] + 1) == 0, _LEVEL_STD, block_std) ** 2
    coefficients = np.zeros(len(block))
    for _ in range(_SWEEPS):
        g = features @ coefficients
        own = scalable * np.exp(np.clip(g, -_FARTHEST, _FARTHEST))
        share, z2 = own / (own + fixed), squares / (own + fixed)
        score = 0.5 * weight * share * ((df + 1) * z2 / (df - 2 + z2) - 1)
        information = weight * share**2 * df / (2 * df + 6)
        precision = 1 / variances[block]
        covariance = np.linalg.inv(features.T * information @ features + np.diag(precision))
        step = covariance @ (score @ features - precision * coefficients)
        coefficients = coefficients + step / max(np.abs(features @ step).max() / 2, 1)
        determined = np.bincount(block, 1 - precision * np.diag(covariance))
        learned = np.bincount(block, coefficients**2) + _BLOCK_ROWS * block_std**2
        variances[1:] = (learned / (determined + _BLOCK_ROWS))[1:]
    unsure = leaves * np.sum(features @ covariance * features, axis=1)
    g = features @ coefficients
    return coefficients, g - unsure * score / np.maximum(1 - unsure * information, 0.2)


def _tails(errors: Errors) -> tuple[Floats, Floats]:
    """The likeliest of a few scale mixtures, each at its best size."""
    (squares, scalable, fixed, weight, _), (nodes, shares) = errors, gauss_hermite(_NODES)
    dfs = np.array(_DFS)[:, None]
    scales = (dfs / 2 / gammainccinv(dfs / 2, ndtr(nodes))) * (_WORKING_DF - 2) / _WORKING_DF
    scales = scales * np.exp(np.linspace(-0.5, 0.5, 11))[:, None, None]  # (sizes, dfs, nodes)
    variance = scales[..., None] * scalable + fixed
    log = np.log(shares)[:, None] - 0.5 * (np.log(variance) + np.minimum(squares / variance, 50))
    heights = logsumexp(log, axis=2) @ weight + _DF_PRIOR
    heights -= 0.5 * (np.linspace(-0.5, 0.5, 11)[:, None] / 0.3) ** 2
    heights[:, np.array(_DFS) > max(weight.sum(), _DFS[1])] = -np.inf  # few rows cannot show more
    best = scales[np.unravel_index(np.argmax(heights), heights.shape)]
    # Beside a sharp peak, the widest normal must also answer for the variance.
    z2 = squares / (scalable + fixed) * (not fixed.any())
    z2 = np.minimum(z2, np.quantile(z2, _KEPT, weights=weight, method="inverted_cdf"))
    best[np.argmax(best)] += max(np.average(z2, weights=weight) - best @ shares, 0) / shares[0]
    return best, shares
