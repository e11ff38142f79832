"""Targets that stand apart, as point masses, extreme groups or gross outliers, and biased means."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Mask
from deepwarp.core.flows.inputs import Indicator
from deepwarp.data.dataset import group_ids
from deepwarp.data.observations import Observations
from deepwarp.data.validation import Bounds

# A point mass holds at least so many distinct inputs and this share of them, and so many times as
# many as any of the next values does.
_FEWEST, _LEAST_SHARE, TALLER = 4, 0.03, 3
# The usual targets are the densest third and all that join them. A gap of so many times their range
# is worth a trial, or half of it before gross values. Left-out rows then decide.
_DENSEST, _GAP = 1 / 3, 2.0
GROSS = 20  # A gross outlier lies so many ranges of the other targets beyond them.
MOST_OUTLIERS = 0.02  # Any larger share of the rows is a part of the distribution.
_OUTLYING = 6.0  # An error of so many times the others' root mean square is an outlier.
# A bias matters from this share of that error on, if the skew has so many standard errors.
_IN_ALL_ROWS, _IN_HALF = (0.1, 3.0), (0.25, 4.0)
WARP_MARGIN = 0.25  # A warp goes on bending for this share of the targets' range beyond them.


class Extremes(NamedTuple):
    """The targets on this `side` of the `threshold`."""

    threshold: float
    side: int
    is_gross: bool

    def include(self, y: Floats) -> Mask:
        return self.side * (y - self.threshold) > 0


class Fences(NamedTuple):
    """For each output, the targets at which gross outliers begin."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, y: Floats, share: float) -> "Fences":
        """Assume that they are under this `share` of the values on either side."""
        low, high = np.nanquantile(y, [share, 1 - share], axis=0, method="nearest")
        margin = np.where(low < high, GROSS * (high - low), np.inf)
        return cls(low - margin, high + margin)

    @classmethod
    def of_distinct(cls, y: Floats) -> "Fences":
        """Count each value once, or all targets off a point mass would be gross."""
        return cls(*np.apply_along_axis(lambda a: cls.of(np.unique(a), MOST_OUTLIERS), 0, y))

    def exclude(self, y: Floats) -> Mask:
        return np.asarray(((y < self.low) | (y > self.high)).reshape(len(y), -1).any(axis=1))


def find_point_masses(rows: Observations) -> Bounds:
    """Look at both ends of one output. Replicates make no point mass, so they count once."""
    y = rows.y[np.unique(group_ids(rows.x, rows.y), return_index=True)[1], 0]
    values, counts = np.unique(y, return_counts=True)
    if len(values) < _FEWEST:
        return None, None

    def at(end: int, inward: slice) -> float | None:
        least = max(_FEWEST, _LEAST_SHARE * len(y), TALLER * counts[inward].max())
        return float(values[end]) if counts[end] >= least else None

    return at(0, slice(1, _FEWEST)), at(-1, slice(-_FEWEST, -1))


def find_extremes(y: Floats) -> tuple[Extremes, ...]:
    """Find two or more targets beyond a wide gap at either end, such as runs that diverged."""
    values = np.unique(y)
    if (count := max(round(_DENSEST * len(values)), _FEWEST + 1)) >= len(values):
        return ()
    first = int(np.argmin(values[count - 1 :] - values[: 1 - count]))
    for gap, only_gross in (_GAP / 2, True), (_GAP, False):
        low, high = _grow_to_a_gap(values, values[first], values[first + count - 1], gap)
        found = []
        for side, end in (1, high), (-1, low):
            distances = side * (y - end) / (high - low)
            is_gross = bool(distances.max() > GROSS)
            if np.sum(distances > 0) > 1 and (is_gross or not only_gross):
                found.append(Extremes(float(end + side * gap / 2 * (high - low)), side, is_gross))
        if found and np.mean((low <= y) & (y <= high)) >= _DENSEST:
            return tuple(found)
    return ()


def find_controls(x: Floats, on_mass: Mask) -> tuple[Indicator, ...]:
    """Mark the inputs' values at which every row lies on the point mass, such as a dose of 0.

    Such rows do not show that the point mass extends to nearby values.
    """
    distinct, columns, values = np.unique(x[on_mass], axis=0), [], []
    for column in np.flatnonzero(is_continuous(x)):
        seen, counts = np.unique(distinct[:, column], return_counts=True)
        values += list(own := np.setdiff1d(seen[counts >= _FEWEST], x[~on_mass, column]))
        columns += [column] * len(own)
    return (Indicator(np.array(columns), np.array(values)),) if columns else ()


def is_continuous(x: Floats) -> Mask:
    """For each column, whether it has more than two values."""
    return ((x > x.min(axis=0)) & (x < x.max(axis=0))).any(axis=0)


def are_unbiased(y: Floats, means: Floats, weight: Floats) -> Mask:
    """Judge several models' means. A biased one passes if it surely errs less than the others."""
    unbiased = np.array([not misses_the_mean(y, mean, weight) for mean in means])
    if not unbiased.any():
        return unbiased
    squares = (y - means) ** 2
    gains = squares[unbiased][np.argmin(squares[unbiased] @ weight)] - squares
    return unbiased | (gains @ weight > _IN_ALL_ROWS[1] * np.sqrt(gains**2 @ weight))


def misses_the_mean(y: Floats, mean: Floats, weight: Floats) -> bool:
    """Whether the errors are biased in all rows, or where the mean is low or high.

    A fit under heavy tails, varying noise or a warp follows the mode, which need not be the mean.
    """
    error, excess = y - mean, np.abs(y - np.median(y))
    if np.mean(excess == 0) > 0.5:  # Beside such a point mass, all others would pass for outliers.
        return bool(abs(weight @ error) > _IN_ALL_ROWS[0] * (weight @ excess) > 0)
    kept = np.sort(np.abs(error))[: len(y) - int(MOST_OUTLIERS * len(y))]
    usual = np.abs(error) <= max(_OUTLYING * np.sqrt(np.mean(kept**2)), kept.max())
    low = mean <= np.mean(mean[usual])
    for rows, limits in (low | ~low, _IN_ALL_ROWS), (low, _IN_HALF), (~low, _IN_HALF):
        if (own := usual & rows).any() and _is_biased(error[own], weight[own], *limits):
            # Under a true mean, a long tail cancels most of the bias of the other rows.
            trimmed, whole = (weight[r] @ error[r] for r in (own, rows))
            if whole / trimmed > 0.5:
                return True
    return False


def _is_biased(error: Floats, weight: Floats, notable: float, significant: float) -> bool:
    """Test the bias, and the skew by the mean less the median (Cabilio and Masaro 1996)."""
    bias, square = (np.average(power, weights=weight) for power in (error, error**2))
    gap = bias - np.quantile(error, 0.5, weights=weight, method="inverted_cdf")
    count = max(weight.sum(), len(error))
    biased = bias**2 > square * max(notable**2, 1 / count)
    return bool(biased and gap**2 > significant**2 * (np.pi / 2 - 1) * square / count)


def _grow_to_a_gap(values: Floats, low: float, high: float, gap: float) -> tuple[float, float]:
    """Widen the range until no other value lies within `gap` times its width."""
    while True:
        near = values[np.abs(values - np.clip(values, low, high)) <= gap * (high - low)]
        if (near[0], near[-1]) == (low, high):
            return low, high
        low, high = near[0], near[-1]
