"""Fitting the GPs that a regressor blends."""

from functools import partial
from typing import Any

import equinox as eqx
import numpy as np

from deepwarp.core.kernels import Kernel
from deepwarp.core.likelihoods import Heteroscedastic, Known, Likelihood, parts
from deepwarp.data.dataset import Feed
from deepwarp.inference.spec import Settings
from deepwarp.models.dsvi import exact
from deepwarp.models.dsvi.censoring import stand_ins
from deepwarp.models.dsvi.initialise import initialise, with_noise_gp
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.models.dsvi.predict import fixed_draws
from deepwarp.models.dsvi.problem import Data, TableProblem, inducing_distributions, with_precision
from deepwarp.predictive.posterior import Member
from deepwarp.runtime.compiling import numerics
from deepwarp.training.harness import Harness
from deepwarp.training.jobs import alongside
from deepwarp.training.lbfgs import climb
from deepwarp.training.loop import Outcome, train
from deepwarp.training.natural import Natural
from deepwarp.training.schedule import Schedule
from deepwarp.training.terms import SumOfTerms

_NATURAL_RATE, _MOST_RATIO = 0.1, 10  # the second is to Adam's rate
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
        feed.merged().data if rounds else feed.sample,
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
    """To distinct rows. Those on a bound get their stand-ins anew before each stage."""
    if isinstance(likelihood, Heteroscedastic):  # any layer that came with it reads other inputs
        likelihood = Heteroscedastic(likelihood.noise)
    known = isinstance(likelihood, Known)
    if earlier is not None:
        kernel, likelihood = earlier.kernel, likelihood if known else earlier.likelihood
    x, y, (counts, side, factor) = data
    given = exact.Readings.of(x, np.clip(y, -_FARTHEST, _FARTHEST), counts, factor)

    def readings(model: exact.Exact, *, last: bool = False) -> exact.Readings:
        if side is None or not side.any():
            return given
        certain = last and np.asarray(parts(likelihood)[0].noise_variance) * given.factor == 0
        y, added = stand_ins(exact.posterior(model, given).covariance(), given.y, side, certain)
        return given._replace(y=y, added=added)

    stages = ["settling"] * (earlier is None) + ["free"] + ["censored"] * (side is not None)
    with numerics():
        likelihood = with_noise_gp(likelihood, x, np.random.default_rng([seed, 4]))
        model = exact.start(x, given.y, likelihood, kernel)
        for name in stages:
            terms = partial(exact.terms, readings=readings(model))
            sizes = partial(exact.step_sizes, settling=name == "settling")
            objective, stage = SumOfTerms(model, terms, small=True), harness.at(name)
            model = climb(
                objective, model, sizes, max_iter, 0.0, harness=stage._replace(mesh=None)
            )[0]
        return exact.posterior(model, readings(model, last=True))
