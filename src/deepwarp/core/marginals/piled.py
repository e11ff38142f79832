"""A target that is either exactly one value, at an end of its range, or else continuous."""

from typing import final

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.marginals.base import Ends, Marginals


@final
class Piled(Marginals):
    """It is `value` with some `chance`, whose own variance is `doubt`, and otherwise `rest`.

    `side` is -1 or 1 for the lower or the upper end, which the `ends` must clip at `value`.
    """

    def __init__(
        self, rest: Marginals, value: float, side: int, chance: Floats, doubt: Floats
    ) -> None:
        self._rest, self._value, self._side = rest, value, side
        self._chance, self._doubt = chance, doubt

    def fresh(self) -> "Piled":
        return Piled(self._rest.fresh(), self._value, self._side, self._chance, self._doubt)

    def output(self, index: int, count: int) -> "Piled":
        return self

    def pooled(self, rows: Ints, smoothing: Floats, n_rows: int) -> "Piled":
        chances, rest = self._chance[rows], self._rest.pooled(rows, smoothing, n_rows)
        doubt = self._doubt[rows].mean(axis=1) + chances.var(axis=1)
        return Piled(rest, self._value, self._side, chances.mean(axis=1), doubt)

    def cdf(self, y: Floats) -> Floats:
        return self._mixed((y >= self._value).astype(float), self._rest.cdf(y))

    def at_least(self, y: Floats) -> Floats:
        return self._mixed((y <= self._value).astype(float), self._rest.at_least(y))

    def logpdf(self, y: Floats) -> Floats:
        return np.log1p(-self._chance) + self._rest.logpdf(y)

    def ppf(self, level: Floats) -> Floats:
        inner = (level - self._chance * (self._side < 0)) / (1 - self._chance)
        on_pile = inner <= 0 if self._side < 0 else inner >= 1
        return np.where(on_pile, self._value, self._rest.ppf(np.where(on_pile, 0.5, inner)))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = self._rest.sample(count, rng)
        return np.where(rng.random(draws.shape) < self._chance, self._value, draws)

    def moments(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        (mean, variance), p = self._rest.moments(ends), self._chance
        return self._mixed(self._value, mean), (1 - p) * (variance + p * (mean - self._value) ** 2)

    def variance_parts(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        (within, of_noise), p = self._rest.variance_parts(ends), self._chance
        gap = self._rest.moments(ends)[0] - self._value
        total = (1 - p) * (within + of_noise + p * gap**2)
        of_model = ((1 - p) ** 2 + self._doubt) * within + self._doubt * gap**2
        return np.minimum(of_model, total), np.maximum(total - of_model, 0)

    def crps(self, y: Floats, ends: Ends | None = None) -> Floats:
        of_pile = self._rest.crps(np.full(len(y), self._value), ends)
        alone = self._mixed(np.abs(y - self._value), self._rest.crps(y, ends))
        return alone - self._chance * (1 - self._chance) * of_pile

    def _mixed(self, of_pile: Floats | float, of_rest: Floats) -> Floats:
        return self._chance * of_pile + (1 - self._chance) * of_rest
