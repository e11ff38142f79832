"""Whether a fit's mean is the mean. Heavy tails follow the mode, and so does noise that varies."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Mask

_MOST_OUTLIERS = 0.02  # of the rows; any more are a part of the distribution
_OUTLYING = 6.0  # times the other rows' root mean square error
GROSS = 20  # times the range of the other targets
# The bias that matters, as a share of that error, and the standard errors that make a skew sure.
_OF_ALL, _OF_HALF = (0.1, 3.0), (0.25, 4.0)
_SURELY = 3.0  # standard errors
_UNCANCELLED = 0.5  # of a bias, once the outliers count too
_GAP_VARIANCE = np.pi / 2 - 1  # of a normal sample's mean less its median, over that of its mean


class Fences(NamedTuple):
    """By output, where gross outliers begin."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, y: Floats, share: float) -> "Fences":
        """If they are under this `share` of the values on either side."""
        low, high = np.nanquantile(y, [share, 1 - share], axis=0, method="nearest")
        reach = np.where(low < high, GROSS * (high - low), np.inf)
        return cls(low - reach, high + reach)

    @classmethod
    def of_slips(cls, y: Floats) -> "Fences":
        """Among distinct values, or all that lie off a pile would be gross."""
        return cls(*np.apply_along_axis(lambda a: cls.of(np.unique(a), _MOST_OUTLIERS), 0, y))

    def exclude(self, y: Floats) -> Mask:
        """By row."""
        return np.asarray(((y < self.low) | (y > self.high)).reshape(len(y), -1).any(axis=1))


def keep_the_mean(y: Floats, means: Floats, weight: Floats) -> Mask:
    """By model. One that leans still does, if it is surely nearer than all that do not."""
    level = np.array([not misses_the_mean(y, mean, weight) for mean in means])
    if not level.any():
        return level
    squares = (y - means) ** 2
    gains = squares[level][np.argmin(squares[level] @ weight)] - squares
    return level | (gains @ weight > _SURELY * np.sqrt(gains**2 @ weight))


def misses_the_mean(y: Floats, mean: Floats, weight: Floats) -> bool:
    """Whether the errors lean to one side: in all rows, or where the mean is low or high."""
    error, excess = y - mean, np.abs(y - np.median(y))
    if np.mean(excess == 0) > 0.5:  # beside such a pile, every other target passes for an outlier
        return bool(abs(weight @ error) > _OF_ALL[0] * (weight @ excess) > 0)
    kept = np.argsort(np.abs(error))[: len(y) - int(_MOST_OUTLIERS * len(y))]
    usual = np.abs(error) <= max(_OUTLYING * _rms(error[kept]), np.abs(error[kept]).max())
    low = mean <= np.mean(mean[usual])
    for rows, bar in (low | ~low, _OF_ALL), (low, _OF_HALF), (~low, _OF_HALF):
        if (own := usual & rows).any() and _leans(error[own], weight[own], *bar):
            # Under a true mean, what is left of a long tail leans the other way.
            trimmed, whole = (weight[r] @ error[r] for r in (own, rows))
            if whole / trimmed > _UNCANCELLED:
                return True
    return False


def _leans(error: Floats, weight: Floats, notable: float, sure: float) -> bool:
    """Whether they are biased, and surely skewed (Cabilio and Masaro 1996)."""
    bias, square = (np.average(power, weights=weight) for power in (error, error**2))
    gap = bias - np.quantile(error, 0.5, weights=weight, method="inverted_cdf")
    count = max(weight.sum(), len(error))
    biased = bias**2 > square * max(notable**2, 1 / count)
    return bool(biased and gap**2 > sure**2 * _GAP_VARIANCE * square / count)


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
