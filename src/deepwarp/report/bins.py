"""Rows as counts in coarse bins. A report is sent on, and exact marks could be read back."""

import numpy as np
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats

_BINS = 24  # along an axis


def edges_of(values: Floats) -> Floats:
    """Of equal bins over their range. NumPy's own refuses a range that is all but empty."""
    return np.linspace(np.nanmin(values), np.nanmax(values), _BINS + 1)


def binned(values: ArrayLike) -> Floats:
    """Each at the middle of its bin."""
    edges = edges_of(values := np.asarray(values, np.float64))
    return ((edges[:-1] + edges[1:]) / 2)[np.digitize(values, edges[1:-1])]


def counted(x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """The distinct points, in an order that tells nothing of the rows', and how often each is."""
    points, counts = np.unique(np.column_stack([x, y]), axis=0, return_counts=True)
    return points[:, 0], points[:, 1], counts.astype(np.float64)
