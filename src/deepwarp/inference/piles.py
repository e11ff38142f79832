"""A pile of equal targets at an end of their range: zeros, a ceiling, or a code for failed runs."""

import numpy as np

from deepwarp.data.copies import groups
from deepwarp.data.readings import Readings
from deepwarp.data.targets import Bounds

_FEWEST, _LEAST_SHARE = 4, 0.03  # of the settings
_TALLER = 3  # times as many settings as any of the next values has
_NEXT, _FEWEST_OTHERS = 3, 5  # distinct values


def piles_of(rows: Readings) -> Bounds:
    """Of one output. Replicates make no pile, so a value counts once at each setting."""
    y = rows.y[np.unique(groups(rows.x, rows.y), return_index=True)[1], 0]
    values, counts = np.unique(y, return_counts=True)
    if len(values) < _FEWEST_OTHERS + 2:
        return None, None

    def piled(end: int, inward: slice) -> float | None:
        least = max(_FEWEST, _LEAST_SHARE * len(y), _TALLER * counts[inward].max())
        return float(values[end]) if counts[end] >= least else None

    return piled(0, slice(1, 1 + _NEXT)), piled(-1, slice(-1 - _NEXT, -1))
