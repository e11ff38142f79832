"""Outputs of different kinds, side by side."""

from collections.abc import Callable, Sequence
from typing import final

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.marginals.base import Ends, Marginals
from deepwarp.core.marginals.blend import blend

Columns = Sequence[Sequence[int]]


def cells_of(columns: Columns, n_cells: int) -> list[Ints]:
    """For each group of outputs, where its cells lie among those of all outputs."""
    table = np.arange(n_cells).reshape(-1, sum(map(len, columns)))
    return [table[:, list(group)].ravel() for group in columns]


@final
class Joined(Marginals):
    """Each of `parts` holds the outputs at its `columns`, for all `n_rows`."""

    def __init__(self, parts: Sequence[Marginals], columns: Columns, n_rows: int) -> None:
        self._parts, self._columns, self._n_rows = parts, columns, n_rows
        self._cells = cells_of(columns, n_rows * sum(map(len, columns)))

    def fresh(self) -> "Joined":
        return Joined([part.fresh() for part in self._parts], self._columns, self._n_rows)

    def output(self, index: int, count: int) -> Marginals:
        pairs = zip(self._parts, self._columns, strict=True)
        return next(part.output(at.index(index), len(at)) for part, at in pairs if index in at)

    def pooled(self, rows: Ints, smoothing: Floats, n_rows: int) -> "Joined":
        parts = [part.pooled(rows, smoothing, n_rows) for part in self._parts]
        return Joined(parts, self._columns, len(rows))

    def blended(self, others: Sequence["Joined"], weights: Floats) -> "Joined":
        by_part = zip(*(joined._parts for joined in [self, *others]), strict=True)
        return Joined([blend(alike, weights) for alike in by_part], self._columns, self._n_rows)

    def cdf(self, y: Floats) -> Floats:
        return self._gather(lambda part, cells: part.cdf(y[cells]))

    def at_least(self, y: Floats) -> Floats:
        return self._gather(lambda part, cells: part.at_least(y[cells]))

    def mass(self, y: Floats) -> Floats:
        return self._gather(lambda part, cells: part.mass(y[cells]))

    def logpdf(self, y: Floats) -> Floats:
        return self._gather(lambda part, cells: part.logpdf(y[cells]))

    def ppf(self, level: Floats) -> Floats:
        return self._gather(lambda part, cells: part.ppf(level[cells]))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return self._gather(lambda part, _: part.sample(count, rng))

    def crps(self, y: Floats, ends: Ends | None = None) -> Floats:
        return self._gather(lambda part, cells: part.crps(y[cells], _at(ends, cells)))

    def moments(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        mean, variance = self._gather(lambda part, cells: part.moments(_at(ends, cells)))
        return mean, variance

    def variance_parts(self, ends: Ends | None = None) -> tuple[Floats, Floats]:
        of_model, of_noise = self._gather(lambda part, cells: part.variance_parts(_at(ends, cells)))
        return of_model, of_noise

    def _gather(
        self, question: Callable[[Marginals, Ints], Floats | tuple[Floats, Floats]]
    ) -> Floats:
        answers = list(map(question, self._parts, self._cells))
        return np.concatenate(answers, axis=-1)[..., np.argsort(np.concatenate(self._cells))]


def _at(ends: Ends | None, cells: Ints) -> Ends | None:
    if ends is None or np.isinf(np.array(ends)[:, cells]).all():
        return None
    return ends[0][cells], ends[1][cells]
