"""Inputs that are the parts of a mixture, so that one cannot change without the others."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Numeric

_MAX_COLUMNS = 64
_ROUNDING = 0.05  # The total of rounded parts varies by under this share of the steadiest part.
_BISECTIONS = 60


class Mixture(NamedTuple):
    columns: Ints
    total: float
    low: Floats
    high: Floats

    @classmethod
    def find(cls, encoding: Encoding, values: Floats) -> "Mixture | None":
        """Find columns of amounts that have the same sum in every row."""
        numbers = np.array([j for j in encoding.used if type(encoding.columns[j]) is Numeric], int)
        x = np.unique(values[:, numbers][~np.isnan(values[:, numbers]).any(axis=1)], axis=0)
        if not len(x):
            return None
        is_amount = (x.min(axis=0) >= 0) & (np.ptp(x, axis=0) > 0)
        x, numbers = x[:, is_amount], numbers[is_amount]
        # Columns of two values that add up are the indicators of a category.
        if not 2 <= len(numbers) <= min(_MAX_COLUMNS, len(x) - 3) or np.isin(x, (0, 1)).all():
            return None
        weights = np.linalg.svd((x - x.mean(axis=0)) / x.std(axis=0), full_matrices=False)[2][-1]
        weights = np.abs(weights) / x.std(axis=0)
        parts = x[:, is_part := (weights > weights.max() / 2)]
        if (
            parts.sum(axis=1).std() >= _ROUNDING * parts.std(axis=0).min()
            or np.isin(parts, (0, 1)).all()
        ):
            return None
        return cls(
            numbers[is_part],
            float(np.median(parts.sum(axis=1))),
            parts.min(axis=0),
            parts.max(axis=0),
        )

    def balanced(self, rows: Floats, fixed: Collection[int] = ()) -> Floats:
        """Scale the other parts to make up the total, each within its range (Cox's direction)."""
        if (is_fixed := np.isin(self.columns, list(fixed))).all():
            return rows
        rows, free, low, high = (
            rows.copy(),
            self.columns[~is_fixed],
            self.low[~is_fixed],
            self.high[~is_fixed],
        )
        wanted = self.total - rows[:, self.columns[is_fixed]].sum(axis=1, keepdims=True)
        # Past the ranges, the total counts for more than they do.
        stretch = np.maximum(wanted / high.sum(), 1), np.clip(wanted / max(low.sum(), 1e-300), 0, 1)
        low, high, shares = (
            low * stretch[1],
            high * stretch[0],
            np.maximum(rows[:, free], 1e-9 * self.total),
        )
        ends = np.full(wanted.shape, -40.0), np.full(wanted.shape, 40.0)
        for _ in range(_BISECTIONS):
            parts = np.clip(shares * np.exp(middle := (ends[0] + ends[1]) / 2), low, high)
            is_short = parts.sum(axis=1, keepdims=True) < wanted
            ends = np.where(is_short, middle, ends[0]), np.where(is_short, ends[1], middle)
        rows[:, free] = parts
        return rows

    def leaves_room(self, rows: Floats, fixed: Collection[int]) -> Mask:
        """Whether the other parts can make up the total within their ranges."""
        is_fixed = np.isin(self.columns, list(fixed))
        wanted, slack = self.total - rows[:, self.columns[is_fixed]].sum(axis=1), 1e-9 * self.total
        return (self.low[~is_fixed].sum() - slack <= wanted) & (
            wanted <= self.high[~is_fixed].sum() + slack
        )
