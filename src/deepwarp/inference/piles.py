"""Targets that stand apart from the others: a pile of equal ones, or a group far beyond them."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Mask
from deepwarp.core.flows.inputs import Indicated
from deepwarp.data.copies import groups
from deepwarp.data.readings import Readings
from deepwarp.data.targets import Bounds
from deepwarp.inference.tails import GROSS
from deepwarp.models.exact.views import is_quantity

_FEWEST, _LEAST_SHARE = 4, 0.03  # of the settings
_TALLER = 3  # times as many settings as any of the next values has
_NEXT, _FEWEST_USUAL = 3, 5  # distinct values
# A gap of so many times the usual targets' range is worth a trial. Left-out rows then decide.
_GAP, _LEAST_USUAL = 2.0, 1 / 3


class Extremes(NamedTuple):
    """The targets on this `side` of the `threshold`."""

    threshold: float
    side: int
    is_gross: bool  # whether they reach so far that the usual targets all look alike beside them

    def include(self, y: Floats) -> Mask:
        return self.side * (y - self.threshold) > 0


def piles_of(rows: Readings) -> Bounds:
    """Of one output. Replicates make no pile, so a value counts once at each setting."""
    y = rows.y[np.unique(groups(rows.x, rows.y), return_index=True)[1], 0]
    values, counts = np.unique(y, return_counts=True)
    if len(values) <= _NEXT:
        return None, None

    def piled(end: int, inward: slice) -> float | None:
        least = max(_FEWEST, _LEAST_SHARE * len(y), _TALLER * counts[inward].max())
        return float(values[end]) if counts[end] >= least else None

    return piled(0, slice(1, 1 + _NEXT)), piled(-1, slice(-1 - _NEXT, -1))


def extremes_of(y: Floats) -> Extremes | None:
    """Those beyond the first wide gap, such as runs that diverged. A lone one is an outlier."""
    found = []
    for side in (-1, 1):
        values, counts = np.unique(side * y, return_counts=True)
        ranges, n_usual = values[:-1] - values[:1], np.cumsum(counts)[:-1]
        apart = (np.diff(values) > _GAP * ranges) & (np.arange(len(ranges)) + 1 >= _FEWEST_USUAL)
        apart &= (n_usual >= _LEAST_USUAL * len(y)) & (n_usual < len(y) - 1)
        for last in np.flatnonzero(apart)[:1]:
            threshold = side * float(values[last] + ranges[last])
            is_gross = bool(values[-1] - values[last] > GROSS * ranges[last])
            found.append((-n_usual[last], Extremes(threshold, side, is_gross)))
    return min(found)[1] if found else None


def controls_of(x: Floats, piled: Mask) -> Indicated | None:
    """The inputs' values at which every row lies on the pile, such as a control's dose of 0.

    Such rows do not show that the pile extends to nearby values.
    """
    on_pile, columns, values = np.unique(x[piled], axis=0), [], []
    for column in np.flatnonzero(is_quantity(x)):
        seen, counts = np.unique(on_pile[:, column], return_counts=True)
        values += list(own := np.setdiff1d(seen[counts >= _FEWEST], x[~piled, column]))
        columns += [column] * len(own)
    return Indicated(np.array(columns), np.array(values)) if columns else None
