"""The learning rate, and when to stop. Neither depends on the clock."""

from collections.abc import Sequence
from typing import final

import numpy as np
from numpy.typing import NDArray

_WINDOW = 250  # steps whose objective is averaged
_GAIN = 0.004  # a window must add this much a row, or the objective has levelled off
_COOLING = 1 / 3  # of all steps are taken at a falling rate


@final
class Schedule:
    """A steady rate until the objective levels off, then a cosine down to zero.

    Early stopping leaves at least `fewest` steps.
    """

    def __init__(
        self, max_steps: int, rate: float, *, anneal: bool, early_stopping: bool, fewest: int = 0
    ) -> None:
        self._fewest = fewest
        self.rate = rate
        self.end = max_steps
        self._cooling = _COOLING if anneal else 0.0
        self.steady_end = round(max_steps * (1 - self._cooling))
        self._early_stopping = early_stopping

    def rates(self, start: int, count: int) -> NDArray[np.float64]:
        steps = np.arange(start, start + count)
        cooled = np.clip((steps - self.steady_end) / max(self.end - self.steady_end, 1), 0, 1)
        return self.rate * 0.5 * (1 + np.cos(np.pi * cooled))

    def observe(self, curve: Sequence[float]) -> None:
        """Bring the end forward if the last two windows gained too little on the one before."""
        step = len(curve)
        if not self._early_stopping or step % _WINDOW or not 3 * _WINDOW <= step < self.steady_end:
            return
        before, *since = np.reshape(curve[-3 * _WINDOW :], (3, _WINDOW)).mean(axis=1)
        end = round(step / (1 - self._cooling))
        if max(since) - before < 2 * _GAIN and end >= self._fewest:
            self.steady_end, self.end = step, min(self.end, end)
