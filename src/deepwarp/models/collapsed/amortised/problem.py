"""The minibatch bound of a table, as the training loop wants it."""

from collections.abc import Callable
from typing import Any, NamedTuple, final

import numpy as np
from jaxtyping import Array

from deepwarp.arrays import Floats
from deepwarp.models.collapsed.amortised.model import Amortised, Placed, minibatch_bound, rows_of
from deepwarp.models.collapsed.bound import Data
from deepwarp.models.collapsed.guides import floor_penalty
from deepwarp.models.collapsed.mapping import Sheet
from deepwarp.runtime.sharding import dealt, to_all

Draw = Callable[[int, int], tuple[Any, Floats]]  # some steps' rows, and their weights

_RUN_NUMBERS = 2**22  # at most this many cells are gathered ahead


class Step(NamedTuple):
    cells: Any
    weight: Any
    sheets: Any  # the same cells, as `Data.views` has them
    others: Any  # cells and weights of the second minibatch
    groups: Any
    floors: Any  # the constants of each hidden mapping's penalty, if there is one
    n_rows: Any


def _bound_per_row(model: Amortised, step: Step) -> Array:
    rows, others = (Placed(model.encoder(c), w) for c, w in (step[:2], step.others))
    value = minibatch_bound(
        model.mappings, model.inducing, Data(step.sheets, step.groups), rows, others
    )
    value /= step.n_rows
    floors = iter(step.floors)
    for h, groups in enumerate(step.groups if step.floors else ()):
        for mapping, dims in zip(model.mappings[h + 1], groups, strict=True):
            mean = others.layers[h].mean[:, dims]
            value += floor_penalty((mean, mapping.noise.log), next(floors)) / len(mean)
    return value


@final
class AmortisedProblem:
    def __init__(
        self, cells: Floats, data: Data, rows: Draw, others: Draw, floors: list[Any]
    ) -> None:
        self._cells, self._data, self._rows, self._others = cells, data, rows, others
        self._fixed = (
            [[np.array(dims) for dims in own] for own in data.groups],
            floors,
            1.0 * len(cells),
        )
        self.objective: Callable[[Any, Any], Array] = _bound_per_row
        numbers = rows(0, 1)[0].size * cells.shape[1]
        self.run_length = next(n for n in (50, 10, 1) if n == 1 or n * numbers <= _RUN_NUMBERS)

    def batches(self, start: int) -> Step:
        count = self.run_length
        (rows, weight), (others, theirs) = self._rows(start, count), self._others(start, count)
        sheets = [
            [
                (
                    to_all(columns, count),
                    Sheet(values.swapaxes(0, 1), seen.swapaxes(0, 1), to_all(n, count)),
                )
                for columns, (values, seen, n) in view
            ]
            for view in rows_of(self._data, rows).views
        ]
        second = self._cells[others], theirs
        return Step(self._cells[rows], weight, sheets, second, *to_all(self._fixed, count))

    def shares(self, start: int, count: int) -> Step:
        step = self.batches(start)
        sheets = [
            [
                (
                    to_all(columns, count),
                    Sheet(dealt(values, count, 2), dealt(seen, count, 2), to_all(n, count)),
                )
                for columns, (values, seen, n) in view
            ]
            for view in step.sheets
        ]
        rows = dealt(step.cells, count, 1), dealt(step.weight, count, 1, weights=True)
        return Step(*rows, sheets, *to_all(step[3:], count))

    def review(self, model: Amortised) -> Amortised:
        return model

    def harden(self, model: Amortised) -> Amortised:
        return model
