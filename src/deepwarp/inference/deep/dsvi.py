"""Doubly stochastic variational inference: sparse layers, trained on minibatches of any table."""

import math
from collections.abc import Callable
from functools import partial
from typing import final

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PyTree

from deepwarp.arrays import Floats, Ints, RandomStream, evenly_spaced
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.data.dataset import Dataset
from deepwarp.data.observations import Observations
from deepwarp.inference.base import Candidate, Job, TrainingSummary
from deepwarp.inference.deep.spec import DeepSpec
from deepwarp.inference.deep.starting import from_shallow, noise_draws
from deepwarp.inference.defaults import MAX_DENSE_ROWS
from deepwarp.inference.validation import Validation
from deepwarp.models.dsvi.initialise import initialise
from deepwarp.models.dsvi.model import DeepGP, Draws, Minibatch, batch_elbo, normals_shape
from deepwarp.models.dsvi.precision import (
    noise_headroom,
    precision,
    with_more_jitter,
    with_precision,
)
from deepwarp.models.dsvi.predict import fixed_draws
from deepwarp.predictive.gps import SparseGP
from deepwarp.runtime.compiling import compiled, numerics
from deepwarp.runtime.sharding import replicate, shard
from deepwarp.training.adam import Objective
from deepwarp.training.context import RunContext
from deepwarp.training.loop import TrainingResult, train
from deepwarp.training.minibatches import Minibatches, ShuffledBlocks

# It takes a first step and a count, and gives each step's rows and how many rows each stands for.
Steps = Callable[[int, int], tuple[Observations, Floats]]

# Training moves to float64 when `noise_headroom` falls below this. Errors show near 100.
_MIN_HEADROOM = 300
_RUN_NUMBERS = 2**22  # This limits the random numbers that are drawn ahead.
_REFIT_FRACTION = 0.075  # This share of the steps is taken again without each fold.
# Fewer paths do if, at this many rows, their mean KL divergence from all paths is below this.
_FEW_PATHS, _N_CHECK_ROWS, _KL_TOLERANCE = (2, 4, 8), 1024, 0.001


def fit(job: Job) -> list[Candidate]:
    total, candidates = job.dataset.total, []
    outcomes = job.context.run_stages(partial(_train, job), "member", job.spec.n_members)
    for number, (model, curve, value) in enumerate(outcomes):
        training = TrainingSummary(total * value, total * curve, precision(model) == np.float32)
        seed = job.seed + number
        gp = _posterior(job, model, seed, n_paths := _fewest_paths(job, model, seed))
        moments, tested = (
            _cv_moments(job, model, seed, n_paths) if job.exact_candidates else (None, None)
        )
        candidates.append(Candidate(gp, moments, training, test_rows=tested))
    return candidates


def with_known_noise(model: DeepGP, dataset: Dataset) -> DeepGP:
    likelihood = model.likelihood.with_known(dataset.known_variance)
    return eqx.tree_at(lambda m: m.likelihood, model, likelihood)


def steps_of(dataset: Dataset, size: int, seed: int) -> Steps:
    def in_memory(start: int, count: int) -> tuple[Observations, Floats]:
        rows, weight = minibatches.steps(start, count)
        return dataset.sample.rows(rows), weight

    def on_disk(start: int, count: int) -> tuple[Observations, Floats]:
        numbers, weight = blocks.steps(start, count)
        return dataset.unpacked(numbers), weight

    if dataset.spool is None:
        minibatches = Minibatches(dataset.n_rows, size, seed)
        return in_memory
    blocks = ShuffledBlocks(dataset.spool, size, seed)
    return on_disk


def _posterior(job: Job, model: DeepGP, seed: int, n_paths: int) -> SparseGP:
    trained = jax.device_get(with_precision(model, np.float64))
    draws = fixed_draws(model, n_paths, seed)
    return SparseGP(trained, draws, noise_draws(job, model.likelihood, n_paths))


def _fewest_paths(job: Job, model: DeepGP, seed: int) -> int:
    """Many rows can leave the hidden layers so certain that a few paths are enough."""
    most, x = job.spec.n_predict_samples, job.dataset.sample.x
    if not job.spec.may_drop_paths:
        return most

    def moments(n_paths: int) -> tuple[Floats, Floats]:
        predictor = _posterior(job, model, seed, n_paths).predictor(noise=True)
        return predictor(x[evenly_spaced(len(x), _N_CHECK_ROWS)]).moments()

    mean, variance = moments(most)
    for count in _FEW_PATHS:
        few_mean, few_variance = moments(count)
        ratio = variance / few_variance
        if (
            np.mean(ratio - 1 - np.log(ratio) + (few_mean - mean) ** 2 / few_variance) / 2
            < _KL_TOLERANCE
        ):
            return count
    return most


def _train(job: Job, number: int, context: RunContext) -> TrainingResult[DeepGP]:
    dataset, spec, seed = job.dataset, job.spec, job.seed + number
    with numerics():
        if starts := job.starts(SparseGP):
            model = starts[number].model
        else:
            model = from_shallow(
                initialise(spec.architecture, dataset.sample.x, dataset.sample.y, seed), job
            )
        model = with_precision(with_known_noise(model, dataset), spec.precision)
        return _optimise(model, dataset, spec, seed, context)


def _optimise(
    model: DeepGP, dataset: Dataset, spec: DeepSpec, seed: int, context: RunContext
) -> TrainingResult[DeepGP]:
    steps = steps_of(dataset, spec.batch_size, seed)
    problem = TableProblem(model, steps, dataset.total, n_samples=spec.n_train_samples, seed=seed)
    natural = spec.natural_steps(_inducing_distributions, dataset.total)
    context = context._replace(low_memory=dataset.spool is not None)
    return train(problem, model, spec.schedule(), context, natural)


def _cv_moments(
    job: Job, model: DeepGP, seed: int, n_paths: int
) -> tuple[LatentMoments, Ints | None]:
    """Approximate k-fold predictions, by fine-tuning without each fold.

    On a long table one fold is enough, and its rows are returned too.
    """
    dataset, validation, parts = job.dataset.subsample(), Validation.of(job.dataset), []
    distinct, group, _ = validation
    tested = validation.test_rows() if len(distinct.y) > MAX_DENSE_ROWS else None
    folds = validation.folds(seed) if tested is None else [tested]
    steps = max(round(_REFIT_FRACTION * job.spec.max_iter), 1)
    brief = job.spec._replace(max_iter=steps, early_stopping=False, anneal=True)
    for rows in folds:
        without = model
        # A subsample of a larger table has too little influence to need a refit.
        if len(distinct.y) > 1 and dataset is job.dataset:
            rest = dataset.of_rows(
                dataset.sample.weighted(np.where(np.isin(group, rows), 0.0, 1.0))
            )
            with numerics():
                without = _optimise(model, rest, brief, seed, RunContext(mesh=job.context.mesh))[0]
        parts.append(_posterior(job, without, seed, n_paths).latent()(distinct.x[rows]))
    return LatentMoments.concatenate(parts, folds), tested


def _inducing_distributions(model: DeepGP) -> list[tuple[Array, Array]]:
    """Return the mean and root of every q(u)."""
    return [(layer.q_mean, layer.q_root) for layer in model.gps]


def _elbo_per_row(model: DeepGP, step: tuple[Minibatch, Array]) -> Array:
    batch, n_rows = step
    return batch_elbo(model, batch._replace(x=batch.x.astype(precision(model)))) / n_rows


@final
class TableProblem:
    """Random numbers are drawn here, in NumPy: inside the step they cost as much as a product."""

    def __init__(
        self, model: DeepGP, steps: Steps, n_rows: float, *, n_samples: int, seed: int
    ) -> None:
        self._steps, self._n_rows, self._seed = steps, n_rows, seed
        (_, size, n_inputs), (units, weights) = steps(0, 1)[0].x.shape, model.draw_sizes
        self._shapes = (n_samples, size, units), (n_samples, weights)
        self._of_normals = normals_shape(model, n_samples, size)
        numbers = size * n_inputs + sum(map(math.prod, (*self._shapes, self._of_normals or (0,))))
        self.objective: Objective = _elbo_per_row
        self.steps_per_call = next(n for n in (50, 10, 1) if n == 1 or n * numbers <= _RUN_NUMBERS)

    def batches(self, start: int) -> tuple[Minibatch, Floats]:
        rows, share = self._steps(start, self.steps_per_call)
        rng, count = np.random.default_rng([self._seed, RandomStream.BATCHES, start]), len(rows.x)
        draws = Draws(*(rng.standard_normal((count, *s), np.float32) for s in self._shapes))
        normals = self._of_normals and rng.standard_normal((count, *self._of_normals), np.float32)
        weight = share if rows.weight is None else share * rows.weight
        noise = None if rows.std is None else rows.std**2
        batch = Minibatch(
            rows.x, rows.y, weight, draws, side=rows.side, noise=noise, normals=normals
        )
        return batch, np.full(count, self._n_rows)

    def sharded_batches(self, start: int, count: int) -> PyTree:
        batch, n_rows = self.batches(start)
        draws = Draws(shard(batch.draws.hidden, count, 2), replicate(batch.draws.weights, count))
        rows = jax.tree.map(lambda a: shard(a, count, 1), batch._replace(draws=Draws(None, None)))
        weight = shard(batch.weight, count, 1, weights=True)
        return rows._replace(weight=weight, draws=draws), replicate(n_rows, count)

    def adjust_precision(self, model: DeepGP) -> DeepGP:
        if precision(model) == np.float32 and compiled(noise_headroom)(model) < _MIN_HEADROOM:
            return with_precision(model, np.float64)
        return model

    def increase_jitter(self, model: DeepGP) -> DeepGP:
        return with_more_jitter(model)
