"""Fitting the GPs that a regressor blends, and weighing them."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
from scipy.special import softmax

from deepwarp.core.kernels import Kernel
from deepwarp.core.likelihoods import Heteroscedastic, Known, Likelihood, parts
from deepwarp.core.quadrature import Floats
from deepwarp.core.runtime import numerics
from deepwarp.dsvi import exact
from deepwarp.dsvi.initialise import initialise, with_noise_gp
from deepwarp.dsvi.model import DeepGP
from deepwarp.dsvi.predict import components, fixed_draws
from deepwarp.dsvi.problem import Data, TableProblem, inducing_distributions, with_precision
from deepwarp.estimators.feeds import Feed
from deepwarp.estimators.marginals import Marginals
from deepwarp.estimators.posterior import Member, exact_components, noisy_mixture
from deepwarp.estimators.settings import Settings
from deepwarp.training.harness import Harness
from deepwarp.training.jobs import alongside
from deepwarp.training.lbfgs import climb
from deepwarp.training.loop import Outcome, train
from deepwarp.training.natural import Natural
from deepwarp.training.schedule import Schedule
from deepwarp.training.terms import SumOfTerms

_NATURAL_RATE, _MOST_RATIO = 0.1, 10  # the second is to Adam's rate
_TEMPERATURE = 0.25  # a lead of this many nats a row multiplies a weight by e
_LEAST_WEIGHT = 0.02
# With fewer rows than enough, the deep GP's score flatters it: this, over the rows, in log odds.
_DOUBT, _ENOUGH = 30, 100
_FARTHEST = 1e3  # scaled targets; only an outlier lies beyond, and its weight has a floor


def schedule_of(settings: Settings) -> Schedule:
    options = {"anneal": settings.anneal, "early_stopping": settings.early_stopping}
    return Schedule(settings.max_iter, settings.learning_rate, fewest=settings.fewest, **options)


def natural_ratio(settings: Settings) -> float:
    return min(_NATURAL_RATE / settings.learning_rate, _MOST_RATIO)


def fit_members(
    settings: Settings, feed: Feed, seed: int, harness: Harness, earlier: list[Any]
) -> tuple[list[Member], Outcome[DeepGP]]:
    """The members, the deep ones first, and how the first was trained, perhaps from `earlier`."""
    count, rounds = settings.n_members, settings.exact_iterations
    starts = earlier or [None] * (count + 1)
    shallow = partial(
        fit_exact,
        settings.architecture.likelihood,
        feed.sample,
        seed,
        rounds,
        harness.at("exact"),
        earlier=starts[-1],
    )
    with alongside(shallow if rounds else lambda: None) as wait:
        outcomes = harness.each(partial(_fit_deep, settings, feed, seed, starts), "member", count)
        members = [
            Member(
                with_precision(model, np.float64),
                fixed_draws(model, settings.n_predict_samples, seed + number),
                1 / count,
            )
            for number, (model, *_) in enumerate(outcomes)
        ]
        found: Any = wait()
    return members + ([Member(found, None, 1.0)] if rounds else []), outcomes[0]


def _fit_deep(
    settings: Settings, feed: Feed, seed: int, starts: list[Any], number: int, harness: Harness
) -> Outcome[DeepGP]:
    plan, seed = settings.architecture, seed + number
    with numerics():
        model = starts[number] or initialise(plan, feed.sample.x, feed.sample.y, seed)
        if isinstance(plan.likelihood, Known):
            model = eqx.tree_at(lambda m: m.likelihood, model, plan.likelihood)
        model, steps = (
            with_precision(model, settings.precision),
            feed.steps(settings.batch_size, seed),
        )
        problem = TableProblem(
            model, steps, feed.total, n_samples=settings.n_train_samples, seed=seed
        )
        natural = Natural(inducing_distributions, natural_ratio(settings), problem.n_rows)
        harness = harness._replace(frugal=feed.spool is not None)
        return train(
            problem, model, schedule_of(settings), harness, natural if settings.natural else None
        )


def fit_exact(
    likelihood: Likelihood,
    data: Data,
    seed: int,
    max_iter: int,
    harness: Harness,
    *,
    kernel: str | Kernel = "matern52",
    earlier: exact.ExactPosterior | None = None,
) -> exact.ExactPosterior:
    if isinstance(likelihood, Heteroscedastic):  # any layer that came with it reads other inputs
        likelihood = Heteroscedastic(likelihood.noise)
    known = isinstance(likelihood, Known)
    if earlier is not None:
        kernel, likelihood = earlier.kernel, likelihood if known else earlier.likelihood
    x, y, (counts, _, factor) = data.distinct()
    y = np.clip(y, -_FARTHEST, _FARTHEST)
    own: Any = {
        "counts": 1.0 if counts is None else counts,
        "factor": 1.0 if factor is None else factor,
    }
    with numerics():
        likelihood = with_noise_gp(likelihood, x, np.random.default_rng([seed, 4]))
        model = exact.start(x, y, likelihood, kernel)
        objective = SumOfTerms(model, partial(exact.terms, x=x, y=y, **own), small=True)
        for settling in (True, False) if earlier is None else (False,):
            sizes = partial(exact.step_sizes, settling=settling)
            stage = harness.at("settling" if settling else "free")._replace(mesh=None)
            model = climb(objective, model, sizes, max_iter, 0.0, harness=stage).model
        return exact.posterior(model, x, y, **own)


def weighed(members: list[Member], noise_draws: Any) -> list[Member]:
    """Weights from estimates of each member's log density on new rows.

    These are rough, and a blend of near equals beats each of them, so the weights are soft.
    """
    *deep, shallow = members
    if not isinstance(shallow.model, exact.ExactPosterior):
        return members
    x, y = shallow.model.x, shallow.model.y
    scores = [
        np.mean([_expected_score(m, x, y, noise_draws) for m in own]) for own in (deep, [shallow])
    ]
    scores[0] -= _TEMPERATURE * max(_DOUBT / len(x) - _DOUBT / _ENOUGH, 0)
    share = float(
        np.clip(softmax(np.divide(scores, _TEMPERATURE))[0], _LEAST_WEIGHT, 1 - _LEAST_WEIGHT)
    )
    return [
        *(m._replace(weight=share / len(deep)) for m in deep),
        shallow._replace(weight=1 - share),
    ]


def _expected_score(member: Member, x: Floats, y: Floats, noise_draws: Any) -> float:
    """The score on the training rows, less the effective number of parameters a row."""
    model = member.model
    if isinstance(model, DeepGP):
        assert member.draws is not None
        found, layers = components(model, member.draws)(x), model.gps
    else:  # its rows are left out in turn, so only the noise has seen them
        assert isinstance(model, exact.ExactPosterior)
        of_noise = parts(model.likelihood)[1]
        found, layers = exact_components(model, None, x), () if of_noise is None else (of_noise,)
    learned = sum(layer.q_mean.size - np.sum(np.tril(layer.q_root) ** 2) for layer in layers)
    # A point estimate counts half, as ARD leaves many with nothing to do.
    tuned = [layer.kernel for layer in layers], getattr(model, "flows", None)
    learned += 0.5 * sum(
        leaf.size for leaf in jax.tree.leaves((tuned, getattr(model, "kernel", None)))
    )
    scores = Marginals(*noisy_mixture(found, model.likelihood, noise_draws), None).logpdf(y)
    return float(np.mean(np.maximum(scores, -1e3)) - learned / len(x))
