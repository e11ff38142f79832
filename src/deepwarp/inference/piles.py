"""Targets that stand apart from the others: a pile of equal ones, or a group far beyond them."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Mask
from deepwarp.core.flows.inputs import WithIndicator
from deepwarp.data.dataset import group_ids
from deepwarp.data.observations import Observations
from deepwarp.data.validation import Bounds
from deepwarp.inference.tails import GROSS
from deepwarp.models.exact.views import is_quantity

_FEWEST, _LEAST_SHARE = 4, 0.03  # of the settings
_TALLER = 3  # times as many settings as any of the next values has
_NEXT, _FEWEST_USUAL = 3, 5  # distinct values
# The usual targets are the densest third and all that join them. A gap of so many times their range
# is worth a trial, or half of it before gross values. Left-out rows then decide.
_DENSEST, _GAP = 1 / 3, 2.0


class Extremes(NamedTuple):
    """The targets on this `side` of the `threshold`."""

    threshold: float
    side: int
    is_gross: bool  # whether they reach `GROSS` times the usual range

    def include(self, y: Floats) -> Mask:
        return self.side * (y - self.threshold) > 0


def piles_of(rows: Observations) -> Bounds:
    """Of one output. Replicates make no pile, so a value counts once at each setting."""
    y = rows.y[np.unique(group_ids(rows.x, rows.y), return_index=True)[1], 0]
    values, counts = np.unique(y, return_counts=True)
    if len(values) <= _NEXT:
        return None, None

    def piled(end: int, inward: slice) -> float | None:
        least = max(_FEWEST, _LEAST_SHARE * len(y), _TALLER * counts[inward].max())
        return float(values[end]) if counts[end] >= least else None

    return piled(0, slice(1, 1 + _NEXT)), piled(-1, slice(-1 - _NEXT, -1))


def extremes_of(y: Floats) -> tuple[Extremes, ...]:
    """Two or more targets beyond a wide gap at either end, such as runs that diverged."""
    values = np.unique(y)
    if (count := max(round(_DENSEST * len(values)), _FEWEST_USUAL)) >= len(values):
        return ()
    first = int(np.argmin(values[count - 1 :] - values[: 1 - count]))
    for gap, only_gross in (_GAP / 2, True), (_GAP, False):
        low, high = _up_to_a_gap(values, values[first], values[first + count - 1], gap)
        found = []
        for side, end in (1, high), (-1, low):
            distances = side * (y - end) / (high - low)
            is_gross = bool(distances.max() > GROSS)
            if np.sum(distances > 0) > 1 and (is_gross or not only_gross):
                found.append(Extremes(float(end + side * gap / 2 * (high - low)), side, is_gross))
        if found and np.mean((low <= y) & (y <= high)) >= _DENSEST:
            return tuple(found)
    return ()


def _up_to_a_gap(values: Floats, low: float, high: float, gap: float) -> tuple[float, float]:
    """The range, grown until no other value lies within `gap` times its width."""
    while True:
        near = values[np.abs(values - np.clip(values, low, high)) <= gap * (high - low)]
        if (near[0], near[-1]) == (low, high):
            return low, high
        low, high = near[0], near[-1]


def control_indicator(x: Floats, piled: Mask) -> WithIndicator | None:
    """The inputs' values at which every row lies on the pile, such as a control's dose of 0.

    Such rows do not show that the pile extends to nearby values.
    """
    on_pile, columns, values = np.unique(x[piled], axis=0), [], []
    for column in np.flatnonzero(is_quantity(x)):
        seen, counts = np.unique(on_pile[:, column], return_counts=True)
        values += list(own := np.setdiff1d(seen[counts >= _FEWEST], x[~piled, column]))
        columns += [column] * len(own)
    return WithIndicator(np.array(columns), np.array(values)) if columns else None
