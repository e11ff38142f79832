"""Variance calibration: how wide the errors really are, as the leave-one-out errors show it.

The GP's variance at x is multiplied by exp(g(x)), and by a random scale that gives the likelihood's
tails. g is a penalised log-variance model of the predicted mean, the location and each input.
The penalty of each block of features is learned.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri, softmax

from deepwarp.arrays import Floats, Ints, Mask, Matrix, Vector
from deepwarp.core import correlations
from deepwarp.core.likelihoods.base import Likelihood, ScaleMixture, unwrapped
from deepwarp.core.likelihoods.noise import WORKING_DF

# g has a basis function at this many rows, whose width is this share of their median distance.
_CENTRES, _WIDTH = 48, 0.35
_MEAN_CENTRES = np.linspace(-2.5, 2.5, 6)  # These cover the range of a standardised target.
_MAX_INPUTS = 32  # Among more inputs, chance alone would make some seem to explain the noise.
_CONSTANT_STD = 0.7  # The GP's variance may be off by a factor of two overall.
# This is the prior deviation of every other log factor that is calibrated.
_BLOCK_STD = 0.3
_PRIOR_COUNT = 0.5  # That deviation counts as this many coefficients when a penalty is learned.
_UNTRIMMED = 0.98  # The largest errors may be mistakes, so the variance is judged on this share.
_MAX_WIDENING = 30.0  # This cap lets the variance still vanish at a noise-free row.
_SCORING_STEPS, _MAX_LOG_FACTOR, _MAX_ROWS = 12, 7.0, 8192

# The range prior's tails are normals of these relative widths, whose weights give about a Student t
# with 2 degrees of freedom. Under so heavy a tail, a trend that the rows determine well goes on.
_TAIL_WIDTHS = 3.0 ** np.arange(5)
_TRIMMED = 0.005  # The outermost leave-one-out predictions are extrapolations themselves.
_TAIL_SCALE = 0.75  # This multiplies 1 / z, a normal's mean excess over a high level z.


class Residuals(NamedTuple):
    """Squared leave-one-out errors, whose variance the GP puts at `scalable` + `fixed`."""

    squares: Floats
    scalable: Floats
    fixed: Floats
    weight: Floats
    loo_fraction: Floats  # This fraction of the weight is removed when a row is left out.


class Calibration(NamedTuple):
    centres: Matrix  # They are in lengthscales, over `width`.
    width: float
    coefficients: Vector
    scales: Vector  # These multiply the variance.
    weights: Vector  # These are the probabilities of the scales.
    loo_variance: float = 0.0  # Without noise, the calibration was learned at this variance of f.

    @classmethod
    def identity(cls, n_inputs: int) -> "Calibration":
        return cls(np.zeros((0, n_inputs)), 1.0, np.zeros(1), np.ones(1), np.ones(1))

    def factor(self, x: Floats, scaled: Floats, mean: Floats, variance: Floats) -> Floats:
        """Return exp(g), from the inputs, the same in lengthscales, and the moments of f."""
        # Between the rows, a smooth kernel's variance falls faster than its errors do.
        widening = np.clip(np.sqrt(self.loo_variance / variance), 1, _MAX_WIDENING)
        return _exp(self.features(x, scaled, mean)[0] @ self.coefficients) * widening

    def features(self, x: Floats, scaled: Floats, mean: Floats) -> tuple[Floats, Ints]:
        """Return the features of g, and the block of each. The first is the constant."""
        blocks = [np.ones((len(x), 1))]
        if len(self.centres):
            level = mean.clip(_MEAN_CENTRES[0], _MEAN_CENTRES[-1])[:, None]
            r2 = correlations.squared_distances(scaled / self.width, self.centres)
            near = correlations.matern32(np.maximum(r2, 0))
            blocks += [level, correlations.rbf((level - _MEAN_CENTRES) ** 2 * 2)]
            blocks.append(near / np.sqrt(np.maximum(np.vecdot(near, near), 1))[:, None])
        sizes = [block.shape[1] for block in blocks]
        if len(self.centres) and x.shape[1] <= _MAX_INPUTS:  # Each input has a trend and a peak.
            pairs = np.empty((len(x), 2 * x.shape[1]))
            pairs[:, ::2], pairs[:, 1::2] = 1.5 * np.tanh(x / 2), correlations.rbf(x**2) - 0.7
            blocks, sizes = [*blocks, pairs], sizes + [2] * x.shape[1]
        return np.concatenate(blocks, axis=1), np.arange(len(sizes)).repeat(sizes)


class Outliers(NamedTuple):
    """A `share` of the observations has normal noise of this mean and variance instead."""

    share: float
    mean: float
    variance: float

    @classmethod
    def of(cls, errors: Floats, weight: Floats, is_outlier: Mask) -> "Outliers":
        mean = np.average(errors[is_outlier], weights=weight[is_outlier])
        squares = (errors[is_outlier] - mean) ** 2 @ weight[is_outlier]
        # A prior worth one row, as far off as their mean, keeps a few from showing no spread.
        variance = (squares + mean**2) / (weight[is_outlier].sum() + 1)
        return cls(float(weight[is_outlier].sum() / weight.sum()), float(mean), float(variance))


class RangePrior(NamedTuple):
    """A density of f that is flat over its range in the training rows, with heavy tails beyond.

    An inverse warp such as exp turns a wide normal into a huge mean. Without this prior, the mean
    far from the rows would come from the GP's uncertainty and not from the data.
    """

    low: float
    high: float
    scale: float  # This is the scale of the tails.
    max_variance: float  # A wider normal would carry the mean beyond all that the rows have shown.
    ceiling: float | None = None  # Above this f, a count's mean grows linearly with it.

    @classmethod
    def of(cls, means: Floats, variances: Floats, targets: Floats) -> "RangePrior":
        """Estimate it from leave-one-out predictions, for targets of unit variance."""
        means = np.clip(means, targets.min(), targets.max())
        low, high = np.quantile(means, [_TRIMMED, 1 - _TRIMMED])
        z = -ndtri(np.clip(1 / len(means), _TRIMMED, 0.25))  # Few rows show less of the range.
        widest = 2 * max(np.quantile(variances, 0.9), 1)
        return cls(*map(float, (low, high, _TAIL_SCALE / z, widest)))

    def widened(self, share: float) -> "RangePrior":
        margin = share * (self.high - self.low)
        ceiling = None if self.ceiling is None else self.ceiling + margin
        return self._replace(low=self.low - margin, high=self.high + margin, ceiling=ceiling)

    def linearised(self, mean: Floats, unit: float) -> Floats:
        """Bend f above the ceiling, so that exp(unit f) goes on along its tangent."""
        excess = 0 * mean if self.ceiling is None else np.maximum(mean - self.ceiling, 0)
        return mean - excess + np.log1p(unit * excess) / unit

    def components(self) -> tuple[Floats, Floats, Floats]:
        """Return the means, variances and unnormalised log weights of its normal components."""
        count = int((self.high - self.low) / self.scale) + 2
        means = np.linspace(self.low, self.high, count).repeat(len(_TAIL_WIDTHS))
        widths = np.tile(_TAIL_WIDTHS, count)
        return means, (self.scale * widths) ** 2, -2 * np.log(widths)

    def posterior(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Return the moments of its product with N(mean, variance), each of shape (rows, 1)."""
        centres, variances, log_weights = self.components()
        total, gap = variance + variances, centres - mean
        weights = softmax(log_weights - 0.5 * (np.log(total) + gap**2 / total), axis=1)
        gain = variance / total
        shift = np.sum(weights * gain * gap, axis=1, keepdims=True)
        squares = (gain * gap - shift) ** 2 + gain * variances
        return mean + shift, np.sum(weights * squares, axis=1, keepdims=True)

    def shrink(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Return the `posterior`, with the mean shrunk no farther than to the end of the range.

        The end is moved inwards by variance / 3, to offset the growth of a log-normal's mean.
        """
        shrunk, variance = self.posterior(mean, variance)
        inset = np.minimum(variance / 3, (self.high - self.low) / 2)
        inside = np.clip(mean, self.low + inset, self.high - inset)
        return np.where(np.abs(inside - mean) < np.abs(shrunk - mean), inside, shrunk), variance


def calibrate(
    x: Floats, scaled: Floats, mean: Floats, residuals: Residuals, likelihood: Likelihood
) -> tuple[Calibration, Floats]:
    """Fit the variance model and the tails. Return each row's leave-one-out factor too."""
    calibration = Calibration.identity(x.shape[1])
    if not (likelihood.is_heteroscedastic or likelihood.is_heavy_tailed):
        return calibration, np.ones(len(x))
    if likelihood.is_heteroscedastic:
        centres = scaled[np.linspace(0, len(x) - 1, min(len(x), _CENTRES)).astype(int)]
        r2 = correlations.squared_distances(centres, centres)
        width = _WIDTH * np.sqrt(np.median(r2[r2 > 1e-12])) if (r2 > 1e-12).any() else 1.0
        calibration = calibration._replace(centres=centres / width, width=float(width))
    df = WORKING_DF if likelihood.is_heavy_tailed else 1e6
    features, block = calibration.features(x, scaled, mean)
    coefficients, g = _fit_log_variance(features, block, residuals, df)
    calibration = calibration._replace(coefficients=coefficients)
    if likelihood.is_heavy_tailed:
        residuals = residuals._replace(scalable=residuals.scalable * _exp(g))
        some = Residuals(*(array[:: len(x) // _MAX_ROWS + 1] for array in residuals))
        scales, weights = _fit_tails(some, unwrapped(likelihood).scale_mixtures(some.weight.sum()))
        calibration = calibration._replace(scales=scales, weights=weights)
    return calibration, _exp(g)


def inverse_temperature(margins: Floats, weight: Floats) -> float:
    """Temperature-scale a probit's latent mean on its leave-one-out margins.

    EP is underconfident when the classes are separable, so the factor is at least 1.
    """
    logs = np.linspace(0, 1, 21)
    log_likelihood = log_ndtr(np.outer(np.exp(logs), margins)) @ weight
    return float(np.exp(logs[np.argmax(log_likelihood - 0.5 * (logs / _BLOCK_STD) ** 2)]))


def cut_points(start: Floats, rank: Ints, mean: Floats, std: Floats, weight: Floats) -> Floats:
    """Move the cut points of ordered classes to where the left-out rows are most probable."""
    from scipy.optimize import minimize  # It is slow to import.

    def values(free: Floats) -> Floats:
        return np.cumsum(np.append(free[0], np.exp(free[1:])))

    def loss(free: Floats) -> float:
        ends = np.pad(values(free), 1, constant_values=(-np.inf, np.inf))
        probability = ndtr((ends[rank + 1] - mean) / std) - ndtr((ends[rank] - mean) / std)
        # A weak prior keeps a class of a few rows from closing up.
        return np.sum((free - centre) ** 2) / 2 - weight @ np.log(probability + 1e-12)

    centre = np.append(start[0], np.log(np.diff(start)))
    return values(minimize(loss, centre).x)


def _exp(g: Floats) -> Floats:
    return np.exp(np.clip(g, -_MAX_LOG_FACTOR, _MAX_LOG_FACTOR))


def _fit_log_variance(
    features: Floats, block: Ints, residuals: Residuals, df: float
) -> tuple[Floats, Floats]:
    """Run Fisher scoring under a Student t, with MacKay's updates of the blocks' variances.

    Return the coefficients, and the leave-one-out g at each row as one Newton step estimates it.
    """
    squares, scalable, fixed, weight, loo_fraction = residuals
    variances = np.where(np.arange(block[-1] + 1) == 0, _CONSTANT_STD, _BLOCK_STD) ** 2
    coefficients = np.zeros(len(block))
    for _ in range(_SCORING_STEPS):
        scaled = scalable * _exp(features @ coefficients)
        share, z2 = scaled / (scaled + fixed), squares / (scaled + fixed)
        score = 0.5 * weight * share * ((df + 1) * z2 / (df - 2 + z2) - 1)
        information = weight * share**2 * df / (2 * df + 6)
        precision = 1 / variances[block]
        covariance = np.linalg.inv(features.T * information @ features + np.diag(precision))
        step = covariance @ (score @ features - precision * coefficients)
        coefficients = coefficients + step / max(np.abs(features @ step).max() / 2, 1)
        determined = np.bincount(block, 1 - precision * np.diag(covariance))
        sums = np.bincount(block, coefficients**2) + _PRIOR_COUNT * _BLOCK_STD**2
        variances[1:] = (sums / (determined + _PRIOR_COUNT))[1:]
    of_g = loo_fraction * np.sum(features @ covariance * features, axis=1)
    step = of_g * score / np.maximum(1 - of_g * information, 0.2)
    return coefficients, features @ coefficients - step


def _fit_tails(residuals: Residuals, mixtures: list[ScaleMixture]) -> tuple[Floats, Floats]:
    """Return the most probable of the scale mixtures, times its most probable overall factor."""
    (squares, scalable, fixed, weight, _), weights = residuals, mixtures[0].weights
    log_factors = np.linspace(-0.5, 0.5, 11)[:, None]
    scales = np.array([mixture.scales for mixture in mixtures]) * np.exp(log_factors)[..., None]
    variance = scales[..., None] * scalable + fixed  # (sizes, mixtures, components, rows)
    log = np.log(weights)[:, None] - 0.5 * (np.log(variance) + np.minimum(squares / variance, 50))
    log_prior = [mixture.log_prior for mixture in mixtures] - 0.5 * (log_factors / _BLOCK_STD) ** 2
    log_posterior = logsumexp(log, axis=2) @ weight + log_prior
    best = scales[np.unravel_index(np.argmax(log_posterior), log_posterior.shape)]
    if fixed.any():
        return best, weights
    # Beside a sharp peak, the widest normal must also account for the errors' variance.
    z2 = squares / scalable
    z2 = np.minimum(z2, np.quantile(z2, _UNTRIMMED, weights=weight, method="inverted_cdf"))
    widest = np.argmax(best)
    best[widest] += max(np.average(z2, weights=weight) - best @ weights, 0) / weights[widest]
    return best, weights
