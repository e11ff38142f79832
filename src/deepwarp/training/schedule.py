"""The learning rate, and when to stop. Neither depends on the clock."""

from collections.abc import Sequence
from typing import final

import numpy as np
from numpy.typing import NDArray

_WINDOW = 250  # steps whose objective is averaged
_MIN_GAIN = 0.004  # A window must add this much per row, or the objective has levelled off.
_DECAY_SHARE = 1 / 3  # the share of all steps that are taken at a falling rate


@final
class Schedule:
    """A steady rate until the objective levels off, then a cosine down to zero.

    Early stopping leaves at least `min_iter` steps.
    """

    def __init__(
        self, max_steps: int, rate: float, *, anneal: bool, early_stopping: bool, min_iter: int = 0
    ) -> None:
        self._min_iter = min_iter
        self.rate = rate
        self.end = max_steps
        self._decay_share = _DECAY_SHARE if anneal else 0.0
        self.steady_end = round(max_steps * (1 - self._decay_share))
        self._early_stopping = early_stopping

    def rates(self, start: int, count: int) -> NDArray[np.float64]:
        steps = np.arange(start, start + count)
        decayed = np.clip((steps - self.steady_end) / max(self.end - self.steady_end, 1), 0, 1)
        return self.rate * 0.5 * (1 + np.cos(np.pi * decayed))

    def observe(self, curve: Sequence[float]) -> None:
        """Bring the end forward if the last two windows gained too little on the one before."""
        step = len(curve)
        if not self._early_stopping or step % _WINDOW or not 3 * _WINDOW <= step < self.steady_end:
            return
        before, *since = np.reshape(curve[-3 * _WINDOW :], (3, _WINDOW)).mean(axis=1)
        end = round(step / (1 - self._decay_share))
        if max(since) - before < 2 * _MIN_GAIN and end >= self._min_iter:
            self.steady_end, self.end = step, min(self.end, end)
