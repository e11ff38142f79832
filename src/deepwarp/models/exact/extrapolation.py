"""A prior that a warped GP's function stays near the range that it has in the training rows.

An inverse warp such as exp turns a wide normal into a huge mean. Far from the rows, the mean would
then come from the GP's uncertainty and not from the data.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax

from deepwarp.arrays import Floats

# The prior's tails are normals of these relative widths, whose weights give about a Student t with
# 2 degrees of freedom. Under so heavy a tail, a trend that the rows determine well goes on.
_WIDTHS = 3.0 ** np.arange(5)
_LOG_WEIGHTS = -2 * np.log(_WIDTHS)
_EXTREME = 0.005  # The outermost left-out predictions are extrapolations themselves.
_TAIL = 0.75  # The tails' scale is this times 1 / z, a normal's mean excess over a high level z.
_NOISIEST = 0.9  # a quantile of the rows


class RangePrior(NamedTuple):
    """A density of f that is flat from `low` to `high`, and has heavy tails beyond them."""

    low: float
    high: float
    scale: float  # of the tails
    # No normal of a prediction has a greater variance. The tail of a wider one would carry the
    # mean beyond anything that the rows have shown.
    max_variance: float

    @classmethod
    def of(cls, means: Floats, variances: Floats, targets: Floats) -> "RangePrior":
        """From the left-out predictions of readings, for targets of unit variance."""
        means = np.clip(means, targets.min(), targets.max())
        low, high = np.quantile(means, [_EXTREME, 1 - _EXTREME])
        z = -ndtri(np.clip(1 / len(means), _EXTREME, 0.25))  # Few rows show less of the range.
        widest = 2 * max(np.quantile(variances, _NOISIEST), 1)
        return cls(*map(float, (low, high, _TAIL / z, widest)))

    def components(self) -> tuple[Floats, Floats, Floats]:
        """The means, variances and unnormalised log weights of the normals that add up to it."""
        count = int((self.high - self.low) / self.scale) + 2
        means = np.linspace(self.low, self.high, count).repeat(len(_WIDTHS))
        return means, np.tile((self.scale * _WIDTHS) ** 2, count), np.tile(_LOG_WEIGHTS, count)

    def limited(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The `posterior`, but with the mean drawn back only as far as the end of the range.

        That end is set in by about what the variance adds to the mean under a logarithm.
        """
        drawn, variance = self.posterior(mean, variance)
        inset = np.minimum(variance / 3, (self.high - self.low) / 2)
        inside = np.clip(mean, self.low + inset, self.high - inset)
        return np.where(np.abs(inside - mean) < np.abs(drawn - mean), inside, drawn), variance

    def posterior(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of its product with N(mean, variance), each of shape (rows, 1)."""
        centres, variances, log_weights = self.components()
        total, gap = variance + variances, centres - mean
        weights = softmax(log_weights - 0.5 * (np.log(total) + gap**2 / total), axis=1)
        gain = variance / total
        shift = np.sum(weights * gain * gap, axis=1, keepdims=True)
        squares = (gain * gap - shift) ** 2 + gain * variances
        return mean + shift, np.sum(weights * squares, axis=1, keepdims=True)
