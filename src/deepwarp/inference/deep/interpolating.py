"""Deep GPs with an exact last layer, for few rows whose noise is known or absent."""

from functools import partial
from typing import final

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from deepwarp.arrays import Floats, RandomStream
from deepwarp.core.intervals import Intervals
from deepwarp.core.kernels import as_kernel
from deepwarp.data.observations import Observations
from deepwarp.inference.base import Candidate, Job, TrainingSummary
from deepwarp.inference.deep.dsvi import with_known_noise
from deepwarp.inference.deep.spec import SIMULATOR_KERNELS, DeepSpec
from deepwarp.inference.deep.starting import from_shallow
from deepwarp.inference.defaults import padded_size
from deepwarp.inference.exact.selection import censored_sites
from deepwarp.models.dsvi.initialise import initialise
from deepwarp.models.dsvi.interpolation import (
    ExactLastLayer,
    PaddedBatch,
    bound_per_row,
    draw_sizes,
    drop_last_inducing,
)
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.models.dsvi.precision import with_more_jitter
from deepwarp.models.exact.ep import noise_free_sites
from deepwarp.predictive.gps import InterpolatingGP
from deepwarp.runtime.compiling import numerics
from deepwarp.training.adam import Objective
from deepwarp.training.context import RunContext
from deepwarp.training.loop import TrainingResult, train

# The first layer starts with this variance, and with this share of the usual lengthscale.
_HIDDEN_VARIANCE, _HIDDEN_LENGTHSCALE = 0.5, 0.5
# The nugget falls, and early stopping waits, for these shares of the steps.
_ANNEAL_FRACTION, _MIN_ITER_FRACTION = 0.5, 0.9
# These are shares of the kernel's variance. Below the last, the gradients are too noisy.
_FIRST_NUGGET, _WARM_NUGGET, _LAST_NUGGET = 1e-2, 1e-3, 1e-5
_SITE_JITTER = 1e-6  # This variance keeps EP sites from being too sharp to learn from.


def fit(job: Job) -> list[Candidate]:
    rows, _, loo_fraction = job.dataset.distinct_rows()
    noise, side = rows.stds[:, 0] ** 2 / rows.weights, rows.sides[:, 0]
    shift, added = censored_sites(job) if side.any() else (0 * noise, 0 * noise)
    arrays = rows.x, rows.y[:, 0], shift, noise + added + _SITE_JITTER * side.any()
    outcomes = job.context.run_stages(partial(_train, job, arrays), "member", job.spec.n_members)
    candidates = []
    with numerics():
        for number, (model, curve, _) in enumerate(outcomes):
            draws = _draws(model, job.spec.n_predict_samples, job.seed + number)
            z, log_slope = model.observation.warped(rows.y[:, 0])
            deep = ExactLastLayer(model, rows.x, z, noise)
            bound = deep.lower_bound(
                draws, side, np.random.default_rng([job.seed, RandomStream.BOUND])
            )
            bound += log_slope @ (side == 0) + _log_density_of_repeats(
                job.dataset.sample, noise, side
            )
            training = TrainingSummary(float(bound), job.dataset.total * curve)
            member = InterpolatingGP(_censored(deep, draws, side), draws)
            candidates.append(Candidate(member, member.left_out(loo_fraction), training))
    return candidates


def _censored(deep: ExactLastLayer, draws: Draws, side: Floats) -> ExactLastLayer:
    """Replace the censored targets by EP sites that suit these hidden layers."""
    if not side.any():
        return deep
    roots = deep.roots(draws)
    covariance = np.mean(roots @ roots.mT, axis=0)
    y, added = noise_free_sites(covariance, Intervals.censored(deep.y, side), deep.noise == 0)
    return deep._replace(y=y, noise=deep.noise + added)


def _log_density_of_repeats(rows: Observations, noise: Floats, side: Floats) -> float:
    """Return the log density of the `rows`, less that of their distinct rows with this `noise`."""

    def log_peaks(variances: Floats, side: Floats) -> Floats:
        return -0.5 * np.log(np.where((variances > 0) & (side == 0), 2 * np.pi * variances, 1))

    of_rows = rows.weights @ log_peaks(rows.stds[:, 0] ** 2, rows.sides[:, 0])
    return float(of_rows - log_peaks(noise, side).sum())


def _start(job: Job, x: Floats, y: Floats, number: int) -> DeepGP:
    """The first layer starts with more variation than noisy data would support."""
    spec = job.spec
    first, *others = kernels = list(spec.architecture.kernels)
    if spec.any_kernel:
        kernels[-1] = SIMULATOR_KERNELS[number % len(SIMULATOR_KERNELS)]
    if others and isinstance(first, str):
        kernels[0] = varied = as_kernel(first, _HIDDEN_VARIANCE).for_inputs(x.shape[1])
        if hasattr(varied, "lengthscale"):
            shorter = varied.lengthscale.log + np.log(_HIDDEN_LENGTHSCALE)
            kernels[0] = eqx.tree_at(lambda k: k.lengthscale.log, varied, shorter)
    plan = spec.architecture._replace(kernels=tuple(kernels))
    return drop_last_inducing(from_shallow(initialise(plan, x, y[:, None], job.seed + number), job))


def _train(
    job: Job, arrays: tuple[Floats, ...], number: int, context: RunContext
) -> TrainingResult[DeepGP]:
    """Train on one device, since the last layer ties the rows of a step together."""
    spec, starts, (x, y, *_) = job.spec, job.starts(InterpolatingGP), arrays
    with numerics():
        model = starts[number].model.model if starts else _start(job, x, y, number)
        model = with_known_noise(model, job.dataset)
        problem = InterpolationProblem(model, arrays, spec, job.seed + number, warm=bool(starts))
        # The objective cannot be seen to level off while the nugget still changes it.
        schedule = spec._replace(min_iter=round(_MIN_ITER_FRACTION * spec.max_iter)).schedule()
        natural = spec.natural_steps(_hidden_distributions, len(x))
        return train(problem, model, schedule, context._replace(mesh=None), natural)


def _hidden_distributions(model: DeepGP) -> list[tuple[Array, Array]]:
    return [(layer.q_mean, layer.q_root) for layer in model.layers[:-1]]


def _antithetic(model: DeepGP, rng: np.random.Generator, shape: tuple[int, ...]) -> Draws:
    """Draw antithetic pairs along the last axis, which cancel most of their noise."""
    halves = (rng.standard_normal((*shape, size)) for size in draw_sizes(model))
    hidden, weights = (np.concatenate([half, -half], axis=-2) for half in halves)
    return Draws(hidden[..., None, :], weights)


def _draws(model: DeepGP, count: int, seed: int) -> Draws:
    draws = _antithetic(
        model, np.random.default_rng([seed, RandomStream.PATHS]), ((count + 1) // 2,)
    )
    return jax.tree.map(lambda a: a[:count], draws)


@final
class InterpolationProblem:
    """The training objective, with a nugget that is annealed almost to zero."""

    steps_per_call = 50

    def __init__(
        self, model: DeepGP, arrays: tuple[Floats, ...], spec: DeepSpec, seed: int, *, warm: bool
    ) -> None:
        self._model, self._arrays, self._spec, self._seed = model, arrays, spec, seed
        self._first_nugget = _WARM_NUGGET if warm else _FIRST_NUGGET
        self.objective: Objective = bound_per_row

    def batches(self, start: int) -> PaddedBatch:
        rng, count = (
            np.random.default_rng([self._seed, RandomStream.BATCHES, start]),
            self.steps_per_call,
        )
        n_rows, spec = len(self._arrays[0]), self._spec
        size = min(padded_size(n_rows), spec.batch_size)
        rows = np.array([np.resize(rng.permutation(n_rows), size) for _ in range(count)])
        seen = np.broadcast_to(1.0 * (np.arange(size) < n_rows), rows.shape)
        progress = (start + 1 + np.arange(count)) / max(round(_ANNEAL_FRACTION * spec.max_iter), 1)
        nugget = self._first_nugget * (_LAST_NUGGET / self._first_nugget) ** np.minimum(progress, 1)
        draws = _antithetic(self._model, rng, (count, spec.n_train_samples))
        columns = (column[rows] for column in self._arrays)
        return PaddedBatch._make([*columns, seen, nugget, np.full(count, 1.0 * n_rows), draws])

    def adjust_precision(self, model: DeepGP) -> DeepGP:
        return model

    def increase_jitter(self, model: DeepGP) -> DeepGP:
        return with_more_jitter(model)
