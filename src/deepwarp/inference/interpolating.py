"""Fitting the GPs that a regressor blends when its rows are few and their noise is known."""

from functools import partial
from typing import Any, cast

import equinox as eqx
import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import norm

from deepwarp.arrays import Floats
from deepwarp.core.kernels import as_kernel
from deepwarp.data.copies import merged
from deepwarp.data.dataset import Feed
from deepwarp.inference.dsvi import fit_exact, natural_ratio, schedule_of
from deepwarp.inference.spec import Settings
from deepwarp.models.dsvi import interpolation
from deepwarp.models.dsvi.censoring import stand_ins
from deepwarp.models.dsvi.exact import ExactPosterior
from deepwarp.models.dsvi.initialise import initialise
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.models.dsvi.problem import Data
from deepwarp.predictive.posterior import Member
from deepwarp.runtime.compiling import numerics
from deepwarp.training.harness import Harness
from deepwarp.training.loop import Outcome, train
from deepwarp.training.natural import Natural

_KERNELS = ("matern52", "rbf")  # for simulators that are rough, and smooth
_HIDDEN_VARIANCE, _HIDDEN_REACH = 0.5, 0.5  # the second is of the usual starting lengthscale
_COOLING, _STEADY = 0.5, 0.9  # of the steps
_GUIDING = 20  # iterations of each stage of an exact GP that only finds stand-ins
_SLACK = 1e-6  # a variance that keeps those stand-ins from being too sharp to learn from
_TEMPERATURE = 0.2  # a lead of this many nats a left-out row multiplies a weight by e
_WORST = -50.0  # log density of such a row
_LEAST_WEIGHT = 0.005


def fit_surrogate(
    settings: Settings, feed: Feed, seed: int, harness: Harness, earlier: list[Any]
) -> tuple[DeepGP, list[Member], Outcome[DeepGP]]:
    """A model for figures; the members, the deep ones first; and how the first was trained."""
    likelihood: Any = settings.architecture.likelihood
    data = merged(feed.sample).data
    weight, side, factor = (np.ones(len(data.x)) if a is None else a for a in data.extras)
    noise, side = likelihood.variance * factor / weight, side * (data.extras.side is not None)
    # From equal targets, training would learn that the function is flat. So the prior is kept.
    flat = bool(np.ptp(data.y) < _SLACK)
    rounds = 0 if flat else settings.exact_iterations
    kernels = _KERNELS if flat or rounds else ()
    shallow = [
        fit_exact(likelihood, data, seed, rounds, harness.at(f"exact-{kernel}"), kernel=kernel)
        for kernel in kernels
    ]
    y, added = data.y, 0 * noise
    if side.any():  # the deep GPs learn from the stand-ins that an exact one finds
        guide = shallow or [fit_exact(likelihood, data, seed, _GUIDING, harness.at("guide"))]
        with numerics():
            covariance = guide[0]._replace(noise=noise + _SLACK).covariance()
        y, added = stand_ins(covariance, data.y, side)
    job = partial(_train, settings, Data(data.x, y), noise + added, seed, earlier)
    first, *_ = outcomes = harness.each(job, "member", settings.n_members)
    members = []
    with numerics():
        for number, (model, *_) in enumerate(outcomes):
            draws = _draws(model, settings.n_predict_samples, seed + number)
            deep = interpolation.Conditioned(model, data.x, data.y, noise)
            if number == 0:
                bound = deep.lower_bound(draws, side, np.random.default_rng([seed, 7]))
                bound += _of_copies(feed.sample, likelihood.variance, noise, side)
            members.append(Member(_censored(deep, draws, side), draws, 1))
        stand_in = cast(interpolation.Conditioned, members[0].model).sparse()
        members += [Member(model, None, 1) for model in shallow]
        scores = [_left_out_score(member, data.y, noise, side) for member in members]
    if flat:
        scores = [0.0 if member.draws is None else _WORST for member in members]
    weights = softmax(np.nan_to_num(scores, nan=-1e3) / _TEMPERATURE) + _LEAST_WEIGHT
    shares = zip(members, weights / weights.sum(), strict=True)
    members = [member._replace(weight=float(w)) for member, w in shares]
    return stand_in, members, first._replace(value=bound / feed.total)


def _censored(
    deep: interpolation.Conditioned, draws: Draws, side: Floats
) -> interpolation.Conditioned:
    """With stand-ins that suit its own hidden layers."""
    if not side.any():
        return deep
    roots = deep.roots(draws)
    y, added = stand_ins(np.mean(roots @ roots.mT, axis=0), deep.y, side, deep.noise == 0)
    return deep._replace(y=y, noise=deep.noise + added)


def _of_copies(rows: Data, variance: float, noise: Floats, side: Floats) -> float:
    """The log density of the `rows`, less that of their merged readings with this `noise`."""
    weight, own_side, factor = (np.ones(len(rows.x)) if a is None else a for a in rows.extras)
    own_side = own_side * (rows.extras.side is not None)

    def log_peaks(variances: Floats, side: Floats) -> Floats:
        return -0.5 * np.log(np.where((variances > 0) & (side == 0), 2 * np.pi * variances, 1))

    return float(weight @ log_peaks(variance * factor, own_side) - log_peaks(noise, side).sum())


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
        steps = interpolation.Steps(
            settings.batch_size, settings.n_train_samples, cooling, bool(earlier)
        )
        start = interpolation.Conditioned(model, data.x, data.y, noise)
        problem = interpolation.InterpolationProblem(start, steps, seed + number)
        # The objective cannot be seen to level off while the nugget still changes it.
        schedule = schedule_of(settings._replace(fewest=round(_STEADY * settings.max_iter)))
        harness = harness._replace(mesh=None)
        return train(problem, model, schedule, harness, natural if settings.natural else None)


def _draws(model: DeepGP, count: int, seed: int) -> Draws:
    rng, half = np.random.default_rng([seed, 3]), -(-count // 2)
    hidden, weights = (rng.standard_normal((half, n)) for n in interpolation.draw_sizes(model))
    mirrored: Any = (np.vstack([own, -own])[:count] for own in (hidden[:, None], weights))
    return Draws(*mirrored)


def _left_out_score(member: Member, y: Floats, noise: Floats, side: Floats) -> float:
    """The mean log density of a row, or its chance to lie beyond its bound, given the others."""
    model = member.model
    if isinstance(model, ExactPosterior):
        mean, variance = model.left_out()
        mean, variance = mean[:, None], (variance + model.noise)[:, None]
    else:
        assert isinstance(model, interpolation.Conditioned) and member.draws is not None
        mean, variance = model.left_out(member.draws)
    of_stand_in = np.abs(side) * (model.noise - noise)
    std = np.sqrt(np.maximum(variance - of_stand_in[:, None], 1e-12))
    lead, side = (mean - y[:, None]) / std, side[:, None]
    log = np.where(side == 0, norm.logpdf(lead) - np.log(std), norm.logcdf(side * lead))
    return float(np.maximum(logsumexp(log, axis=1) - np.log(mean.shape[1]), _WORST).mean())
