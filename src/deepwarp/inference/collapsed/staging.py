"""Training a hierarchy: grow it a layer at a time, let each settle, then free everything."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple, final

import numpy as np
from tqdm import tqdm

from deepwarp.arrays import Floats
from deepwarp.inference.collapsed.amortising import amortised, pilot_rows
from deepwarp.inference.collapsed.balance import fairer_weights
from deepwarp.inference.collapsed.recipe import Recipe
from deepwarp.models.collapsed import initialise
from deepwarp.models.collapsed.amortised.encoder import Encoder
from deepwarp.models.collapsed.bound import Data, Hierarchy, Term, terms
from deepwarp.models.collapsed.filling import filled
from deepwarp.models.collapsed.guides import leading, snr_floor, step_sizes
from deepwarp.models.collapsed.outputs import compressed, sheets, weighted
from deepwarp.models.collapsed.parents import Timeline
from deepwarp.models.collapsed.posterior import marginals
from deepwarp.models.collapsed.quick.bound import QuickBound, is_written_out
from deepwarp.runtime.compiling import compiled_wide, numerics
from deepwarp.training.context import RunContext
from deepwarp.training.jobs import progress_bar
from deepwarp.training.lbfgs import ROUND, Objective, maximise
from deepwarp.training.terms import SumOfTerms, flatten, positions

_GROWING = 300  # iterations
_SHAKE = 0.3  # the noise that a restart adds to means of variance 1
_SMALL = 50_000  # rows times pairs of inducing points, under which compiling is most of the time
_QUICK = 1_000_000  # and under which the compiled code does not win that time back


class Trained(NamedTuple):
    model: Hierarchy
    bound: float  # without any penalty, in scaled units
    n_iter: int
    gain: float  # nats a row in the last round
    weights: Floats | None = None  # of the views, if they had to be evened out
    encoder: Encoder | None = None


def laid_out(
    views: Sequence[Floats],
    recipe: Recipe,
    *,
    inputs: Floats | None = None,
    timeline: Timeline | None = None,
) -> Data:
    shared, whole = recipe.plan.shared_noise, recipe.batch_size is None
    by_view = tuple(sheets(view, shared_noise=shared, may_fill=whole) for view in views)
    return Data(by_view, recipe.plan.groups, inputs, timeline)


def train_hierarchy(
    recipe: Recipe, views: Sequence[Floats], data: Data, seed: int, context: RunContext
) -> list[Trained]:
    """Every restart, with the highest bound first."""
    job = partial(_restart, recipe, views, data, seed)
    return sorted(
        context.run_stages(job, "restart", recipe.n_init), key=lambda result: -result.bound
    )


def _restart(
    recipe: Recipe, views: Sequence[Floats], data: Data, seed: int, number: int, context: RunContext
) -> Trained:
    rng = np.random.default_rng([seed, number])
    with numerics():
        if recipe.batch_size is None:
            return _collapsed(recipe, views, data, context, number, rng)
        # The collapsed bound finds the layers' shapes, and switches dimensions off, far sooner.
        rows, cells = pilot_rows(views, recipe, rng), np.hstack(views)
        subset = [view[rows] for view in views]
        brief = recipe._replace(max_iter=min(recipe.max_iter, _GROWING))
        pilot = _collapsed(brief, subset, laid_out(subset, recipe), context, number, rng)
        stage = context.substage("minibatches")
        model, curve, _ = amortised(pilot.model, rows, cells, data, recipe, stage, rng)
        whole = model.on(cells)
        value = float(sum(compiled_wide(term)(*given) for term, *given in terms(whole, data)))
        return Trained(
            whole, value, pilot.n_iter + len(curve), _late_gain(curve), encoder=model.encoder
        )


def _late_gain(curve: Floats) -> float:
    """Of as many steps as a round has iterations."""
    if len(curve) < 4 * ROUND:
        return np.inf
    *_, third, last = np.array_split(curve, 4)
    return float(last.mean() - third.mean()) * ROUND / len(last)


def _collapsed(
    recipe: Recipe,
    views: Sequence[Floats],
    data: Data,
    context: RunContext,
    number: int,
    rng: np.random.Generator,
) -> Trained:
    smaller = tuple([(at, compressed(sheet)) for at, sheet in view] for view in data.views)
    stages = [recipe.settling, _GROWING] * (len(recipe.plan.dims) - 1) * recipe.greedy + [
        recipe.settling
    ]
    most = recipe.max_iter + sum(min(length, recipe.max_iter) for length in stages)
    with progress_bar(most, context.verbose) as bar:
        return _Attempt(recipe, views, data._replace(views=smaller), context, bar).run(number, rng)


@final
class _Attempt:
    def __init__(
        self, recipe: Recipe, views: Sequence[Floats], data: Data, context: RunContext, bar: tqdm
    ) -> None:
        self._recipe, self._views, self._data, self._bar = recipe, views, data, bar
        self._n_rows, self._n_iter, self._gain = len(views[0]), 0, 0.0
        self._weights = np.ones(len(views))
        self._stages = (context.substage(f"stage-{number}") for number in count())
        work = self._n_rows * max(map(max, recipe.plan.n_inducing)) ** 2 // 2
        self._sum = partial(SumOfTerms, small=work < _SMALL, mesh=context.mesh)
        self._quick = work < _QUICK and context.mesh is None

    def run(self, attempt: int, rng: np.random.Generator) -> Trained:
        model = self._grown(attempt, rng)
        if (weights := fairer_weights(model, self._views)) is not None:
            self._weights = weights
            self._bar.reset()
            even = np.hstack([view / np.sqrt(view.shape[1]) for view in self._views])
            model = self._grown(attempt, rng, even)
        plain = self._objective(model, self._data, np.ones(len(self._views)), lambda m: [])
        return Trained(model, plain(flatten(model), None)[0], self._n_iter, self._gain, weights)

    def _grown(
        self, attempt: int, rng: np.random.Generator, table: Floats | None = None
    ) -> Hierarchy:
        """The first layer starts from any `table`, in place of the views."""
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
                model = self._climb(model, alone, recipe.settling, settling=True, lowest=h - 1)
                model = self._climb(model, alone, _GROWING)
            unroll = start == "isomap" or (h > 0 and start == "isomap above pca")
            below = table if h == 0 and source is None else source
            model = initialise.with_layer(
                model, recipe.plan, self._views, rng, source=below, unroll=unroll, shake=shake
            )
        if data.inputs is not None:
            model = initialise.with_inputs(model, recipe.plan, data.inputs, rng)
        if data.timeline is not None:
            assert recipe.time_kernel is not None
            model = initialise.with_time(model, recipe.time_kernel, data.timeline)
        lowest = (len(model.latents) - 1) * greedy
        model = self._climb(model, data, recipe.settling, settling=True, lowest=lowest)
        return self._climb(model, data, recipe.max_iter)

    def _objective(
        self,
        model: Hierarchy,
        data: Data,
        weights: Floats,
        penalties: Callable[[Hierarchy], list[Term]],
    ) -> Objective:
        """With any scattered gaps as `model` fills them."""
        x = marginals(model, data)[0]
        views = tuple(
            [(at, weighted(compressed(filled(mapping, x, sheet)), weight)) for at, sheet in view]
            for mapping, view, weight in zip(model.mappings[0], data.views, weights, strict=True)
        )
        data = data._replace(views=views)
        if self._quick and is_written_out(model, data):
            return QuickBound(positions(model), data)
        return self._sum(model, lambda m: terms(m, data) + penalties(m))

    def _climb(
        self, model: Hierarchy, data: Data, length: int, *, settling: bool = False, lowest: int = 0
    ) -> Hierarchy:
        least, masks = self._recipe.min_snr, leading(model)

        def floor(m: Hierarchy) -> list[Term]:
            return snr_floor(m, data, least, masks) if least else []

        model, n_iter, gain = maximise(
            partial(self._objective, data=data, weights=self._weights, penalties=floor),
            model,
            partial(step_sizes, data=data, settling=settling, lowest=lowest),
            min(length, self._recipe.max_iter),
            self._recipe.tolerance * self._n_rows,
            lambda value: self._bar.update(),
            next(self._stages),
            lambda kept, own: len(kept.latents[0].mean) == len(own.latents[0].mean),
        )
        self._n_iter, self._gain = self._n_iter + n_iter, gain / self._n_rows
        return model
