"""Training of a hierarchy: greedily by layers and then jointly, or by minibatches."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple, final

import numpy as np
from tqdm import tqdm

from deepwarp.arrays import Floats, Ints
from deepwarp.inference.collapsed.configuration import LatentConfig
from deepwarp.inference.collapsed.view_weights import view_weights
from deepwarp.models.collapsed.analytic import AnalyticBound, has_analytic_gradient
from deepwarp.models.collapsed.bound import Data, Hierarchy, Term, terms
from deepwarp.models.collapsed.encoder import Encoder
from deepwarp.models.collapsed.initialise import with_inputs, with_layer, with_time
from deepwarp.models.collapsed.optimisation import leading_dims, snr_penalties, step_sizes
from deepwarp.models.collapsed.outputs import compress, impute_block, output_blocks, reweight
from deepwarp.models.collapsed.posterior import marginals
from deepwarp.models.collapsed.priors import Timeline
from deepwarp.runtime.compiling import numerics
from deepwarp.runtime.progress import progress_bar
from deepwarp.training.context import RunContext
from deepwarp.training.lbfgs import ROUND, Objective, maximise
from deepwarp.training.terms import SumOfTerms, flatten, positions

_LAYER_ITERATIONS = 300  # Greedy training gives each new layer this many iterations.
_PERTURBATION = 0.3  # Later restarts add this noise to initial means of variance 1.
# Work is rows times pairs of inducing points. Below the first limit compiling takes most of the
# time, and below the second it does not pay back.
_SMALL_WORK, _MAX_ANALYTIC_WORK = 50_000, 1_000_000
_PILOT_ROWS, _ROWS_PER_INDUCING = 1024, 4


class Restart(NamedTuple):
    model: Hierarchy
    bound: float  # without any penalty, in scaled units
    n_iter: int
    gain: float  # nats per row, in the last round
    weights: Floats | None = None  # the views' weights, if they had to be balanced
    encoder: Encoder | None = None


def bound_data(
    views: Sequence[Floats],
    config: LatentConfig,
    inputs: Floats | None = None,
    timeline: Timeline | None = None,
) -> Data:
    shared, whole = config.spec.shared_noise, config.batch_size is None
    by_view = tuple(output_blocks(view, shared_noise=shared, may_impute=whole) for view in views)
    return Data(by_view, config.spec.groups, inputs, timeline)


def train_hierarchy(
    config: LatentConfig, views: Sequence[Floats], data: Data, seed: int, context: RunContext
) -> list[Restart]:
    """Run every restart, and return them with the highest bound first."""
    job = partial(_restart, config, views, data, seed)
    restarts = context.run_stages(job, "restart", config.n_init)
    return sorted(restarts, key=lambda restart: -restart.bound)


def _restart(
    config: LatentConfig,
    views: Sequence[Floats],
    data: Data,
    seed: int,
    number: int,
    context: RunContext,
) -> Restart:
    rng = np.random.default_rng([seed, number])
    with numerics():
        if config.batch_size is None:
            return _CollapsedTrainer(config, views, data, context).run(number, rng)
        # The collapsed bound shapes the layers and switches dimensions off in far fewer steps, so
        # it is trained first, on some rows.
        rows = _pilot_rows(views, config, rng)
        subset = [view[rows] for view in views]
        short = config._replace(max_iter=min(config.max_iter, _LAYER_ITERATIONS))
        trainer = _CollapsedTrainer(short, subset, bound_data(subset, config), context)
        pilot, _, n_iter, *_ = trainer.run(number, rng)
    from deepwarp.inference.collapsed.amortised import train_amortised  # It imports JAX.

    whole, value, curve, encoder = train_amortised(
        config, np.hstack(views), data, pilot, rows, rng, context
    )
    return Restart(whole, value, n_iter + len(curve), _late_gain(curve), None, encoder)


def _pilot_rows(views: Sequence[Floats], config: LatentConfig, rng: np.random.Generator) -> Ints:
    """A random subset of the rows, in which every column has a value."""
    size = max(_PILOT_ROWS, _ROWS_PER_INDUCING * max(map(max, config.spec.n_inducing)))
    rows = rng.permutation(len(views[0]))[:size]
    lacking = (view[:, np.isnan(view[rows]).all(axis=0)] for view in views)
    return np.union1d(rows, np.concatenate([np.isnan(cells).argmin(axis=0) for cells in lacking]))


def _late_gain(curve: Floats) -> float:
    """The rise of the noisy minibatch bound near the end, over the length of an L-BFGS round."""
    if len(curve) < 4 * ROUND:
        return np.inf
    *_, third, last = np.array_split(curve, 4)
    return float(last.mean() - third.mean()) * ROUND / len(last)


@final
class _CollapsedTrainer:
    """One restart of training by the collapsed bound."""

    _bar: tqdm

    def __init__(
        self, config: LatentConfig, views: Sequence[Floats], data: Data, context: RunContext
    ) -> None:
        blocks = tuple([(at, compress(block)) for at, block in view] for view in data.views)
        self._config, self._views, self._data = config, views, data._replace(views=blocks)
        self._n_rows, self._n_iter, self._gain = len(views[0]), 0, 0.0
        self._weights, self._verbose = np.ones(len(views)), context.verbose
        self._stages = (context.substage(f"stage-{number}") for number in count())
        work = self._n_rows * max(map(max, config.spec.n_inducing)) ** 2 // 2
        self._sum = partial(SumOfTerms, small=work < _SMALL_WORK, mesh=context.mesh)
        self._analytic = work < _MAX_ANALYTIC_WORK and context.mesh is None

    def run(self, restart: int, rng: np.random.Generator) -> Restart:
        config = self._config
        n_greedy = (len(config.spec.dims) - 1) * config.greedy
        stages = [config.warm_up, _LAYER_ITERATIONS] * n_greedy + [config.warm_up, config.max_iter]
        total = sum(min(length, config.max_iter) for length in stages)
        with progress_bar(total, self._verbose) as self._bar:
            model = self._train_layerwise(restart, rng)
            if (weights := view_weights(model, self._views)) is not None:
                self._weights = weights
                self._bar.reset()
                balanced = np.hstack([view / np.sqrt(view.shape[1]) for view in self._views])
                model = self._train_layerwise(restart, rng, balanced)
        plain = self._objective(model, self._data, np.ones(len(self._views)), lambda m: [])
        return Restart(model, plain(flatten(model), None)[0], self._n_iter, self._gain, weights)

    def _train_layerwise(
        self, restart: int, rng: np.random.Generator, table: Floats | None = None
    ) -> Hierarchy:
        """Add and train the layers. The first starts from `table`, if given, else the views."""
        config, spec, data = self._config, self._config.spec, self._data
        # Restarts cycle through these initialisations, and perturb them after the first cycle.
        starts = ["pca", "isomap"]
        if data.inputs is None and len(spec.dims) > 1:
            starts.insert(1, "isomap above pca")
        if data.inputs is not None:  # Inputs come first if the layers are wide enough to hold them.
            starts.insert(int(min(spec.dims) < data.inputs.shape[1]), "inputs")
        start, noise = starts[restart % len(starts)], _PERTURBATION * (restart >= len(starts))
        source = data.inputs if start == "inputs" else None
        greedy = config.greedy and source is None
        model, without_parent = Hierarchy((), ()), Data(data.views, data.groups)
        add_layer = partial(with_layer, spec=spec, views=self._views, rng=rng, perturbation=noise)
        for h in range(len(spec.dims)):
            if h and greedy:
                model = self._optimise(model, without_parent, config.warm_up, warm_up_from=h - 1)
                model = self._optimise(model, without_parent, _LAYER_ITERATIONS)
            use_isomap = start == "isomap" or (h > 0 and start == "isomap above pca")
            below = table if h == 0 and source is None else source
            model = add_layer(model, source=below, use_isomap=use_isomap)
        if data.inputs is not None:
            model = with_inputs(model, spec, data.inputs, rng)
        if data.timeline is not None:
            assert config.time_kernel is not None
            model = with_time(model, config.time_kernel, data.timeline)
        lowest = (len(model.latents) - 1) * greedy
        model = self._optimise(model, data, config.warm_up, warm_up_from=lowest)
        return self._optimise(model, data, config.max_iter)

    def _objective(
        self,
        model: Hierarchy,
        data: Data,
        weights: Floats,
        penalties: Callable[[Hierarchy], list[Term]],
    ) -> Objective:
        """The objective of one round, with latent cells imputed from `model`."""
        x, views = marginals(model, data)[0], []
        for mapping, view, weight in zip(model.mappings[0], data.views, weights, strict=True):
            imputed = [(at, impute_block(mapping, x, block)) for at, block in view]
            views.append([(at, reweight(compress(block), weight)) for at, block in imputed])
        data = data._replace(views=tuple(views))
        if self._analytic and has_analytic_gradient(model, data):
            return AnalyticBound(positions(model), data)
        return self._sum(model, lambda m: terms(m, data) + penalties(m))

    def _optimise(
        self, model: Hierarchy, data: Data, length: int, warm_up_from: int | None = None
    ) -> Hierarchy:
        """Run one stage of L-BFGS. A warm-up trains only the layers from `warm_up_from` upward."""
        config, masks = self._config, leading_dims(model)
        penalties = partial(snr_penalties, data=data, min_snr=config.min_snr, masks=masks)
        warm_up, lowest = warm_up_from is not None, warm_up_from or 0
        model, n_iter, gain = maximise(
            partial(self._objective, data=data, weights=self._weights, penalties=penalties),
            model,
            partial(step_sizes, data=data, warm_up=warm_up, lowest=lowest),
            min(length, config.max_iter),
            config.tolerance * self._n_rows,
            lambda value: self._bar.update(),
            next(self._stages),
            lambda kept, own: len(kept.latents[0].mean) == len(own.latents[0].mean),
        )
        self._n_iter, self._gain = self._n_iter + n_iter, gain / self._n_rows
        return model
