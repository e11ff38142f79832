"""Made-up rows at which a model is asked: like its data, or as a profiler's controls reach them.

Half of the rows like the data are a smoothed bootstrap of the inputs' normal scores, which keeps
their skews and ties. The other half lie among three neighbouring rows, which keeps tight relations.
"""

from typing import NamedTuple, final

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from deepwarp.analysis.effects import is_discrete, typical_row
from deepwarp.analysis.mixtures import Mixture
from deepwarp.arrays import Floats
from deepwarp.data.columns.kinds import Categorical
from deepwarp.predictive.fitted import Fitted

_MARGIN = 0.5  # The rows reach this share of an input's range beyond each of its ends.
_TAIL = 1.5  # That end lies this many normal scores beyond the outermost row.
_BANDWIDTH = 0.6
_FEW_VALUES = 8  # An input with so few values has no others in rows like the data.
_NEIGHBOURS, _SWAPPED = (
    10,
    0.5,
)  # This share of the categories comes from one of a row's neighbours.
_SHARES = (-0.3, 0.7)  # A row goes this share of the way to each of two neighbours.
_MOVED = 0.5  # After each control that has been moved, another is moved with this probability.


class Control(NamedTuple):
    """An input that a user sets."""

    column: int
    low: float  # The training rows range from `low` to `high`.
    high: float
    least: float  # The copy is fitted from `least` to `most`.
    most: float
    is_whole: bool
    is_discrete: bool


@final
class Points:
    def __init__(self, fitted: Fitted) -> None:
        encoding, rng = fitted.encoding, np.random.default_rng(0)
        rows = fitted.representative_rows if fitted.sample is None else fitted.sample.rows.values
        self.typical, self.mixture = typical_row(encoding, rows), Mixture.find(encoding, rows)
        self.typical[encoding.is_id] = np.nan  # A prediction is for a new group.
        self._rows, self.controls = np.tile(self.typical, (len(rows), 1)), list[Control]()
        for j in (j for j in encoding.used if not encoding.is_id[j]):
            known = rows[~np.isnan(rows[:, j]), j]
            known = known if len(known) else encoding.low[[j]]
            self._rows[:, j] = np.where(
                np.isnan(rows[:, j]), rng.choice(known, len(rows)), rows[:, j]
            )
            self.controls.append(_control(fitted, j, known))
        self._columns = [control.column for control in self.controls]
        self._scores = ndtri(rankdata(self._rows[:, self._columns], axis=0) / (len(rows) + 1))
        norms = np.sum(self._scores**2, axis=1)
        distances = norms - 2 * self._scores @ self._scores.T
        self._neighbours = np.argsort(distances, axis=1)[:, : _NEIGHBOURS + 1]

    def like_data(
        self, count: int, rng: np.random.Generator, spread: Floats | float = 1.0
    ) -> Floats:
        """`spread` multiplies how far a row may lie from the one that it was made from."""
        n_rows, spread = len(self._rows), np.broadcast_to(spread, count)
        chosen, first, second = rng.integers(n_rows, size=(3, count))
        # The difference of two rows has twice their covariance.
        noise, bandwidth = (
            (self._scores[first] - self._scores[second]) / np.sqrt(2),
            _BANDWIDTH * spread[:, None],
        )
        scores = (self._scores[chosen] + bandwidth * noise) / np.hypot(1, bandwidth / 2)
        near = self._neighbours[chosen, rng.integers(self._neighbours.shape[1], size=(2, count))]
        rows, shares, is_local = (
            self._rows[chosen],
            spread * rng.uniform(*_SHARES, (2, count)),
            rng.random(count) < 0.5,
        )
        for control, own in zip(self.controls, scores.T, strict=True):
            cells = self._rows[:, j := control.column]
            swapped = np.where(
                rng.random(count) < _SWAPPED * spread, cells[rng.choice(near)], rows[:, j]
            )
            if control.is_discrete:
                rows[:, j] = swapped
                continue
            between = rows[:, j] + np.sum(shares * (cells[near] - rows[:, j]), axis=0)
            local = swapped if _has_few_values(cells) else between.clip(control.low, control.high)
            values = np.where(is_local, local, _quantiles(control, np.sort(cells), own))
            rows[:, j] = np.rint(values) if control.is_whole else values
        return rows if self.mixture is None else self.mixture.balanced(rows)

    def along_controls(
        self, count: int, rng: np.random.Generator, *, beyond: bool = False
    ) -> Floats:
        """Start from the typical row or one like the data, and move a few inputs anywhere."""
        rows = np.where(rng.random((count, 1)) < 0.5, self.typical, self.like_data(count, rng))
        moving = np.arange(count)
        while len(moving):
            chosen = rng.integers(len(self.controls), size=len(moving))
            for k, control in enumerate(self.controls):
                some = moving[chosen == k]
                low, high = (control.least, control.most) if beyond else (control.low, control.high)
                values = rng.uniform(
                    low - 0.5 * control.is_whole, high + 0.5 * control.is_whole, len(some)
                )
                rows[some, control.column] = (np.rint(values) if control.is_whole else values).clip(
                    low, high
                )
                if self.mixture is not None and control.column in self.mixture.columns:
                    rows[some] = self.mixture.balanced(rows[some], [control.column])
            moving = moving[rng.random(len(moving)) < _MOVED]
        return rows


def _control(fitted: Fitted, j: int, known: Floats) -> Control:
    encoding, column = fitted.encoding, fitted.encoding.columns[j]
    if is_discrete(encoding, j):
        last = len(column.levels) - 1 if isinstance(column, Categorical) else 1
        return Control(j, 0, last, 0, last, is_whole=True, is_discrete=True)
    is_known = encoding.gaps is not None  # The oldest files hold no ranges.
    low, high = (encoding.low[j], encoding.high[j]) if is_known else (known.min(), known.max())
    margin, is_whole = _MARGIN * (high - low), not np.any(known % 1)
    # An amount such as a dose has no values below 0, and may be taken on a log scale.
    least, most = max(low - margin, low / 2) if low >= 0 else low - margin, high + margin
    if (mixture := Mixture.find(encoding, fitted.representative_rows)) and j in mixture.columns:
        most, is_whole = max(min(most, mixture.total), high), False
    ends = (np.ceil(least), np.floor(most)) if is_whole else (least, most)
    return Control(
        j, float(low), float(high), float(ends[0]), float(ends[1]), is_whole, is_discrete=False
    )


def _quantiles(control: Control, ordered: Floats, scores: Floats) -> Floats:
    """Map normal scores to an input's values."""
    knots = ndtri(np.arange(1, len(ordered) + 1) / (len(ordered) + 1))
    if _has_few_values(ordered):
        return ordered[np.searchsorted((knots[1:] + knots[:-1]) / 2, scores)]
    knots = np.concatenate([knots[:1] - _TAIL, knots, knots[-1:] + _TAIL])
    return np.interp(scores, knots, [control.least, *ordered, control.most])


def _has_few_values(cells: Floats) -> bool:
    return len(np.unique(cells)) <= _FEW_VALUES
