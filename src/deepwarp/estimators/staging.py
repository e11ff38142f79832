"""Training a hierarchy: grow it a layer at a time, let each settle, then free everything."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, final

import numpy as np

from deepwarp.collapsed import initialise
from deepwarp.collapsed.bound import Data, Hierarchy, terms
from deepwarp.collapsed.guides import leading, snr_floor, step_sizes
from deepwarp.collapsed.outputs import compressed
from deepwarp.core.kernels import Kernel
from deepwarp.core.quadrature import Floats
from deepwarp.training.lbfgs import climb
from deepwarp.training.progress import progress_bar
from deepwarp.training.terms import SumOfTerms, flatten

_SETTLING, _GROWING = 100, 300  # iterations
_TOLERANCE = 0.005  # nats a row, gained in a round
_SHAKE = 0.3  # the noise that a restart adds to means of variance 1
_SMALL = 50_000  # rows times pairs of inducing points, under which compiling is most of the time


class Recipe(NamedTuple):
    plan: initialise.Plan
    greedy: bool  # whether each layer is trained before the next one starts from it
    n_init: int
    max_iter: int
    min_snr: float | None = None
    time_kernel: str | Kernel | None = None


class Trained(NamedTuple):
    model: Hierarchy
    bound: float  # without any penalty, in scaled units
    n_iter: int
    gain: float  # nats a row in the last round


def train_hierarchy(
    recipe: Recipe, views: Sequence[Floats], data: Data, seed: int, verbose: Any
) -> list[Trained]:
    """Every restart, with the highest bound first."""
    sheets = tuple([(columns, compressed(sheet)) for columns, sheet in view] for view in data.views)
    stages = [_SETTLING, _GROWING] * (len(recipe.plan.dims) - 1) * recipe.greedy + [_SETTLING]
    each = recipe.max_iter + sum(min(length, recipe.max_iter) for length in stages)
    results = []
    with progress_bar(recipe.n_init * each, verbose) as bar:
        for attempt in range(recipe.n_init):
            rng = np.random.default_rng([seed, attempt])
            results.append(
                _Attempt(recipe, views, data._replace(views=sheets), bar).run(attempt, rng)
            )
            bar.update((attempt + 1) * each - bar.n)
    return sorted(results, key=lambda result: -result.bound)


@final
class _Attempt:
    def __init__(self, recipe: Recipe, views: Sequence[Floats], data: Data, bar: Any) -> None:
        self._recipe, self._views, self._data, self._bar = recipe, views, data, bar
        self._n_rows, self._n_iter, self._gain = len(views[0]), 0, 0.0
        pairs = max(map(max, recipe.plan.n_inducing)) ** 2 // 2
        self._small = self._n_rows * pairs < _SMALL

    def run(self, attempt: int, rng: np.random.Generator) -> Trained:
        recipe, data = self._recipe, self._data
        # Restarts take these starts in turn, and shake them from the second time on.
        starts = ["pca", "isomap"]
        if data.inputs is None and len(recipe.plan.dims) > 1:
            starts.insert(1, "isomap above pca")
        if data.inputs is not None:  # they come first if the layers are wide enough to hold them
            starts.insert(int(min(recipe.plan.dims) < data.inputs.shape[1]), "inputs")
        start, shake = starts[attempt % len(starts)], _SHAKE * (attempt >= len(starts))
        source = data.inputs if start == "inputs" else None
        greedy = recipe.greedy and source is None
        model = Hierarchy((), ())
        for h in range(len(recipe.plan.dims)):
            if h and greedy:
                alone = Data(data.views, data.groups)
                model = self._climb(model, alone, _SETTLING, settling=True, lowest=h - 1)
                model = self._climb(model, alone, _GROWING)
            unroll = start == "isomap" or (h > 0 and start == "isomap above pca")
            model = initialise.with_layer(
                model, recipe.plan, self._views, rng, source=source, unroll=unroll, shake=shake
            )
        if data.inputs is not None:
            model = initialise.with_inputs(model, recipe.plan, data.inputs, rng)
        if data.timeline is not None:
            assert recipe.time_kernel is not None
            model = initialise.with_time(model, recipe.time_kernel, data.timeline)
        lowest = (len(model.latents) - 1) * greedy
        model = self._climb(model, data, _SETTLING, settling=True, lowest=lowest)
        model = self._climb(model, data, recipe.max_iter)
        plain = SumOfTerms(model, partial(terms, data=data), small=self._small)
        return Trained(model, plain(flatten(model))[0], self._n_iter, self._gain)

    def _climb(self, model: Hierarchy, data: Data, length: int, **held: Any) -> Hierarchy:
        least, masks = self._recipe.min_snr, leading(model)

        def guided(m: Hierarchy) -> list[Any]:
            return terms(m, data) + (snr_floor(m, data, least, masks) if least else [])

        model, n_iter, gain = climb(
            SumOfTerms(model, guided, small=self._small),
            model,
            partial(step_sizes, data=data, **held),
            min(length, self._recipe.max_iter),
            _TOLERANCE * self._n_rows,
            lambda value: self._bar.update(),
        )
        self._n_iter, self._gain = self._n_iter + n_iter, gain / self._n_rows
        return model
