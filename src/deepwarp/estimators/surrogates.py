"""Fitting the GPs that a regressor blends when its rows are few and their noise is known."""

from functools import partial
from typing import Any

import equinox as eqx
import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, softmax
from scipy.stats import norm

from deepwarp.core.kernels import as_kernel
from deepwarp.core.quadrature import Floats
from deepwarp.core.runtime import numerics
from deepwarp.dsvi import interpolation
from deepwarp.dsvi.exact import ExactPosterior
from deepwarp.dsvi.initialise import initialise
from deepwarp.dsvi.model import DeepGP, Draws
from deepwarp.dsvi.problem import Data
from deepwarp.estimators.members import fit_exact, natural_ratio, schedule_of
from deepwarp.estimators.posterior import Member
from deepwarp.estimators.settings import Settings
from deepwarp.training.harness import Harness
from deepwarp.training.loop import Outcome, train
from deepwarp.training.natural import Natural

_KERNELS = ("matern52", "rbf")  # for simulators that are rough, and smooth
_HIDDEN_VARIANCE, _HIDDEN_REACH = 0.5, 0.5  # the second is of the usual starting lengthscale
_COOLING = 0.5  # of the steps
_MANY_ROWS, _FEW_DRAWS = 256, 8  # each draw keeps a factor of all the rows
# Leads a row, in the bound and in the left-out rows' log density, that multiply a weight by e.
_TEMPERATURES = np.array([0.1, 0.5])
_LEAST_WEIGHT = 0.005


def fit_surrogate(
    settings: Settings, data: Data, seed: int, harness: Harness, earlier: list[Any]
) -> tuple[DeepGP, list[Member], Outcome[DeepGP]]:
    """A model for figures; the members, the deep ones first; and how the first was trained."""
    likelihood: Any = settings.architecture.likelihood
    data = data.distinct()
    weight, _, factor = (np.ones(len(data.x)) if a is None else a for a in data.extras)
    noise = likelihood.variance * factor / weight
    n_draws = settings.n_predict_samples if len(noise) <= _MANY_ROWS else _FEW_DRAWS
    members, scores = list[Any](), []
    job = partial(_train, settings, data, noise, seed, earlier)
    outcomes = harness.each(job, "member", settings.n_members)
    with numerics():
        for number, outcome in enumerate(outcomes):
            deep = interpolation.Conditioned(outcome.model, data.x, data.y, noise)
            members.append(Member(deep, draws := _draws(outcome.model, n_draws, seed + number), 1))
            scores.append((outcome.value, _left_out_score(data.y, *deep.left_out(draws))))
        stand_in = members[0].model.sparse()
        for kernel in _KERNELS if settings.exact_iterations else ():
            rounds, stage = settings.exact_iterations, harness.at(f"exact-{kernel}")
            shallow = fit_exact(likelihood, data, seed, rounds, stage, kernel=kernel)
            members.append(Member(shallow, None, 1))
            scores.append(_exact_scores(shallow))
    weights = softmax(np.nan_to_num(scores, nan=-1e3) @ (1 / _TEMPERATURES)) + _LEAST_WEIGHT
    shares = zip(members, weights / weights.sum(), strict=True)
    return stand_in, [member._replace(weight=float(w)) for member, w in shares], outcomes[0]


def _start(settings: Settings, data: Data, seed: int, number: int) -> DeepGP:
    """The first layer starts livelier than for noisy data, which would not bear it."""
    plan = settings.architecture
    first, *others = kernels = list(plan.kernels)
    if settings.any_kernel:
        kernels[-1] = _KERNELS[number % len(_KERNELS)]
    if others and isinstance(first, str):
        kernels[0] = own = as_kernel(first, _HIDDEN_VARIANCE).for_inputs(data.x.shape[1])
        if hasattr(own, "lengthscale"):
            shorter = own.lengthscale.log + np.log(_HIDDEN_REACH)
            kernels[0] = eqx.tree_at(lambda k: k.lengthscale.log, own, shorter)
    model = initialise(plan._replace(kernels=tuple(kernels)), data.x, data.y, seed + number)
    return interpolation.without_q(model)


def _train(
    settings: Settings,
    data: Data,
    noise: Floats,
    seed: int,
    earlier: list[Any],
    number: int,
    harness: Harness,
) -> Outcome[DeepGP]:
    """On one device, since the last layer ties the rows of a step together."""
    cooling, ratio = round(_COOLING * settings.max_iter), natural_ratio(settings)
    natural = Natural(interpolation.hidden_distributions, ratio, float(len(noise)))
    with numerics():
        model = earlier[number].model if earlier else _start(settings, data, seed, number)
        model = eqx.tree_at(lambda m: m.likelihood, model, settings.architecture.likelihood)
        problem = interpolation.InterpolationProblem(
            model, data.x, data.y, noise, cooling, seed + number, bool(earlier)
        )
        schedule, harness = schedule_of(settings), harness._replace(mesh=None)
        return train(problem, model, schedule, harness, natural if settings.natural else None)


def _draws(model: DeepGP, count: int, seed: int) -> Draws:
    rng, half = np.random.default_rng([seed, 3]), -(-count // 2)
    hidden, weights = (rng.standard_normal((half, n)) for n in interpolation.draw_sizes(model))
    mirrored: Any = (np.vstack([own, -own])[:count] for own in (hidden[:, None], weights))
    return Draws(*mirrored)


def _exact_scores(model: ExactPosterior) -> tuple[float, float]:
    root, (mean, variance) = model.factor(), model.left_out()
    evidence = norm.logpdf(solve_triangular(root, model.y, lower=True)) - np.log(np.diag(root))
    left_out = _left_out_score(model.y, mean[:, None], (variance + model.noise)[:, None])
    return float(evidence.mean()), left_out


def _left_out_score(y: Floats, mean: Floats, variance: Floats) -> float:
    log = logsumexp(norm.logpdf(y[:, None], mean, np.sqrt(variance)), axis=1)
    return float(np.maximum(log - np.log(mean.shape[1]), -50).mean())
