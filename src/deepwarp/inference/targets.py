"""Targets that stand apart, as point masses, extreme groups or gross outliers, and biased means."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Mask
from deepwarp.core.flows.inputs import Indicator
from deepwarp.core.flows.targets import LOG, PowerWarp
from deepwarp.data.dataset import group_ids
from deepwarp.data.observations import Observations
from deepwarp.data.validation import Bounds

# A point mass needs this count of distinct inputs, this fraction of them, and this ratio to the
# counts of the next values.
_MIN_COUNT, _MIN_FRACTION, MIN_COUNT_RATIO = 4, 0.03, 3
# The bulk is the densest third of the targets and all that join it. Targets beyond a gap of _GAP
# times its range are tried as a second expert. Half that gap is enough before gross outliers.
_DENSEST, _GAP = 1 / 3, 2.0
GROSS = 20  # A gross outlier lies this many times the other targets' range beyond them.
MAX_OUTLIER_SHARE = 0.02  # Any larger share of the rows is a part of the distribution.
_OUTLYING = 6.0  # An error of this many times the others' root mean square is an outlier.
# A bias counts if it exceeds this share of the RMSE, and the errors' skew exceeds this z-score.
_IN_ALL_ROWS, _IN_HALF = (0.1, 3.0), (0.25, 4.0)
WARP_MARGIN = 0.25  # A warp goes on bending for this share of the targets' range beyond them.
TREND_MARGIN = 0.5  # A trend may carry a series this share of its range beyond it.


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
        """Use distinct values, so that a point mass cannot collapse the range of the quantiles."""
        return cls(*np.apply_along_axis(lambda a: cls.of(np.unique(a), MAX_OUTLIER_SHARE), 0, y))

    def exclude(self, y: Floats) -> Mask:
        return np.asarray(((y < self.low) | (y > self.high)).reshape(len(y), -1).any(axis=1))


def find_point_masses(rows: Observations) -> Bounds:
    """Look at both ends of one output. Replicates make no point mass, so they count once."""
    y = rows.y[np.unique(group_ids(rows.x, rows.y), return_index=True)[1], 0]
    values, counts = np.unique(y, return_counts=True)
    if len(values) < _MIN_COUNT:
        return None, None

    def at(end: int, inward: slice) -> float | None:
        least = max(_MIN_COUNT, _MIN_FRACTION * len(y), MIN_COUNT_RATIO * counts[inward].max())
        return float(values[end]) if counts[end] >= least else None

    return at(0, slice(1, _MIN_COUNT)), at(-1, slice(-_MIN_COUNT, -1))


def find_extremes(y: Floats) -> tuple[Extremes, ...]:
    """Find two or more targets beyond a wide gap at either end, such as runs that diverged."""
    values = np.unique(y)
    if (count := max(round(_DENSEST * len(values)), _MIN_COUNT + 1)) >= len(values):
        return ()
    first = int(np.argmin(values[count - 1 :] - values[: 1 - count]))
    # Look for gross values beyond a narrow gap first, and then for any wide gap.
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


def point_mass_indicators(x: Floats, on_mass: Mask) -> tuple[Indicator, ...]:
    """Mark the inputs' values at which every row lies on the point mass, such as a dose of 0.

    Such rows do not show that the point mass extends to nearby values.
    """
    distinct, columns, values = np.unique(x[on_mass], axis=0), [], []
    for column in np.flatnonzero(is_continuous(x)):
        seen, counts = np.unique(distinct[:, column], return_counts=True)
        values += list(controls := np.setdiff1d(seen[counts >= _MIN_COUNT], x[~on_mass, column]))
        columns += [column] * len(controls)
    return (Indicator(np.array(columns), np.array(values)),) if columns else ()


def duration_warps(rows: Observations, zero: float) -> list[PowerWarp]:
    """Return warps that keep a target above `zero`, if it is censored as times to an event are."""
    y, sides = rows.y[:, 0], rows.sides[:, 0]
    if y.min() < zero or y.max() <= zero or sides.min() < 0 or not sides.any():
        return []
    # A time that was recorded as 0 was too short to measure.
    floor = zero if y.min() > zero else zero - (y[y > zero].min() - zero) / 2
    offset, high = (y.min() - floor) / 4, y.max() + WARP_MARGIN * np.ptp(y)
    ends = float(y.min()), float(high), float(floor)
    return [
        PowerWarp(float(floor + offset), p, float(offset), *ends) for p in (LOG, 0.25, 0.5, 1.0)
    ]


def is_continuous(x: Floats) -> Mask:
    """For each column, whether it has more than two values."""
    return ((x > x.min(axis=0)) & (x < x.max(axis=0))).any(axis=0)


def are_unbiased(y: Floats, means: Floats, weight: Floats) -> Mask:
    """Return which models' means are unbiased, or else have a significantly lower squared error."""
    unbiased = np.array([not is_mean_biased(y, mean, weight) for mean in means])
    if not unbiased.any():
        return unbiased
    squares = (y - means) ** 2
    gains = squares[unbiased][np.argmin(squares[unbiased] @ weight)] - squares
    return unbiased | (gains @ weight > _IN_ALL_ROWS[1] * np.sqrt(gains**2 @ weight))


def is_mean_biased(y: Floats, mean: Floats, weight: Floats) -> bool:
    """Whether the errors are biased in all rows, or where the mean is low or high.

    A fit under heavy tails, varying noise or a warp follows the mode, which need not be the mean.
    """
    error, excess = y - mean, np.abs(y - np.median(y))
    if np.mean(excess == 0) > 0.5:  # Beside such a point mass, all others would pass for outliers.
        return bool(abs(weight @ error) > _IN_ALL_ROWS[0] * (weight @ excess) > 0)
    kept = np.sort(np.abs(error))[: len(y) - int(MAX_OUTLIER_SHARE * len(y))]
    inliers = np.abs(error) <= max(_OUTLYING * np.sqrt(np.mean(kept**2)), kept.max())
    low = mean <= np.mean(mean[inliers])
    for rows, limits in (np.ones_like(low), _IN_ALL_ROWS), (low, _IN_HALF), (~low, _IN_HALF):
        trimmed = inliers & rows
        if trimmed.any() and _is_biased(error[trimmed], weight[trimmed], *limits):
            # Under a true mean, a long tail cancels most of the bias of the other rows.
            remaining = (weight[rows] @ error[rows]) / (weight[trimmed] @ error[trimmed])
            if remaining > 0.5:
                return True
    return False


def _is_biased(error: Floats, weight: Floats, min_effect: float, min_z: float) -> bool:
    """Test the bias, and the skew by the mean less the median (Cabilio and Masaro 1996)."""
    bias, square = (np.average(power, weights=weight) for power in (error, error**2))
    gap = bias - np.quantile(error, 0.5, weights=weight, method="inverted_cdf")
    count = max(weight.sum(), len(error))
    biased = bias**2 > square * max(min_effect**2, 1 / count)
    return bool(biased and gap**2 > min_z**2 * (np.pi / 2 - 1) * square / count)


def _grow_to_a_gap(values: Floats, low: float, high: float, gap: float) -> tuple[float, float]:
    """Widen the range until no other value lies within `gap` times its width."""
    while True:
        near = values[np.abs(values - np.clip(values, low, high)) <= gap * (high - low)]
        if (near[0], near[-1]) == (low, high):
            return low, high
        low, high = near[0], near[-1]
