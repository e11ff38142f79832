"""The minibatch bound of a table, as the training loop wants it."""

from collections.abc import Callable
from typing import NamedTuple, final

import numpy as np
from jaxtyping import Array, PyTree

from deepwarp.arrays import Floats, Ints, Tensor
from deepwarp.models.collapsed.amortised.model import Amortised, Placed, minibatch_bound, rows_of
from deepwarp.models.collapsed.bound import Data
from deepwarp.models.collapsed.guides import Floor, floor_penalty
from deepwarp.models.collapsed.mapping import Sheet, Sheets
from deepwarp.runtime.sharding import replicate, shard

Draw = Callable[[int, int], tuple[Ints, Floats]]  # some steps' rows, and their weights

_RUN_NUMBERS = 2**22  # at most this many cells are gathered ahead


class Step(NamedTuple):
    cells: Tensor
    weight: Tensor
    sheets: tuple[Sheets, ...]  # the same cells, as `Data.views` has them
    others: tuple[Tensor, Tensor]  # cells and weights of the second minibatch
    groups: PyTree  # those of `Data`, with an array for each
    floors: list[Floor]  # the constants of each hidden mapping's penalty, if there is one
    n_rows: Tensor


def _bound_per_row(model: Amortised, step: Step) -> Array:
    rows, others = (Placed(model.encoder(c), w) for c, w in (step[:2], step.others))
    data = Data(step.sheets, step.groups)
    value = minibatch_bound(model.mappings, model.inducing, data, rows, others) / step.n_rows
    floors = iter(step.floors)
    for h, groups in enumerate(step.groups if step.floors else ()):
        for mapping, dims in zip(model.mappings[h + 1], groups, strict=True):
            mean = others.layers[h].mean[:, dims]
            value += floor_penalty((mean, mapping.noise.log), next(floors)) / len(mean)
    return value


def _stacked(
    views: tuple[Sheets, ...], count: int, split: Callable[[Floats], Floats]
) -> tuple[Sheets, ...]:
    """With a new first axis: `split` makes that of the cells, and the rest is repeated."""
    return tuple(
        [
            (replicate(columns, count), Sheet(split(values), split(seen), replicate(n, count)))
            for columns, (values, seen, n, _) in view
        ]
        for view in views
    )


@final
class AmortisedProblem:
    def __init__(
        self, cells: Floats, data: Data, rows: Draw, others: Draw, floors: list[Floor]
    ) -> None:
        self._cells, self._data, self._rows, self._others = cells, data, rows, others
        groups = [[np.array(dims) for dims in layer] for layer in data.groups]
        self._fixed = groups, floors, 1.0 * len(cells)
        self.objective: Callable[[Amortised, Step], Array] = _bound_per_row
        numbers = rows(0, 1)[0].size * cells.shape[1]
        self.run_length = next(n for n in (50, 10, 1) if n == 1 or n * numbers <= _RUN_NUMBERS)

    def batches(self, start: int) -> Step:
        count = self.run_length
        (rows, weight), (others, theirs) = self._rows(start, count), self._others(start, count)
        sheets = _stacked(rows_of(self._data, rows).views, count, lambda a: a.swapaxes(0, 1))
        second = self._cells[others], theirs
        return Step(self._cells[rows], weight, sheets, second, *replicate(self._fixed, count))

    def shares(self, start: int, count: int) -> Step:
        step = self.batches(start)
        sheets = _stacked(step.sheets, count, lambda a: shard(a, count, 2))
        cells, weight = shard(step.cells, count, 1), shard(step.weight, count, 1, weights=True)
        return Step(cells, weight, sheets, *replicate(step[3:], count))

    def review(self, model: Amortised) -> Amortised:
        return model

    def harden(self, model: Amortised) -> Amortised:
        return model
