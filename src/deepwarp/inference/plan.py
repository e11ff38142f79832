"""From checked rows and targets to a regressor's posterior."""

from collections.abc import Iterable
from itertools import starmap
from typing import Any, NamedTuple

import jax
import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.arguments import warn_of_few_paths
from deepwarp.core.discrete import Counts
from deepwarp.core.likelihoods import Known, StudentT, parts
from deepwarp.core.quadrature import even_normals
from deepwarp.data.copies import independence
from deepwarp.data.dataset import Feed
from deepwarp.data.files.tables import spread
from deepwarp.data.scaling import Scaling, guessed_spread
from deepwarp.data.targets import Targets
from deepwarp.inference.dsvi import fit_members
from deepwarp.inference.interpolating import fit_surrogate
from deepwarp.inference.spec import Settings
from deepwarp.inference.stacking import weighed
from deepwarp.inference.tails import Fences, misses_the_mean
from deepwarp.models.dsvi.exact import ExactPosterior
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.models.dsvi.predict import fixed_draws
from deepwarp.models.dsvi.problem import Data
from deepwarp.predictive.posterior import Posterior, left_out_components
from deepwarp.training.harness import Harness
from deepwarp.training.loop import Outcome

_FARTHEST_DRIFT = 10  # times the old scale, up to which a warm start keeps it
_CHECKED_ROWS = 4096


class Plan(NamedTuple):
    settings: Settings
    x: Floats
    targets: Targets
    x_scaling: Scaling
    y_scaling: Scaling
    earlier: list[Any]  # the members to go on from, if any
    fences: Fences | None  # beyond which a target is taken for a slip, and left out

    def warm(self, settings: Settings, before: Posterior) -> "Plan | None":
        """This plan going on from `before`, or None if that was of another shape or scale."""
        models = [member.model for member in before.members]
        shallow = any(isinstance(model, ExactPosterior) for model in models)
        if isinstance(before.model.likelihood, Known) != (self.targets.std is not None):
            return None
        scalings = (self.x_scaling, before.x_scaling), (self.y_scaling, before.y_scaling)
        for new, old in scalings:
            if np.shape(new.scale) != np.shape(old.scale):
                return None
            if np.max(np.abs(old.apply(new.centre)) + new.scale / old.scale) > _FARTHEST_DRIFT:
                return None
        if (
            shallow != bool(settings.exact_iterations)
            or before.interpolates != settings.interpolates
        ):
            return None
        return self._replace(
            settings=settings,
            x_scaling=before.x_scaling,
            y_scaling=before.y_scaling,
            earlier=models,
        )

    def with_noise(self) -> "Plan":
        architecture = self.targets.with_noise(self.settings.architecture, self.y_scaling)
        return self._replace(settings=self.settings._replace(architecture=architecture))

    def feed(self) -> tuple[Feed, Floats]:
        """Of its own rows, and their densities."""
        x = self.x_scaling.apply(self.x)
        targets, likelihood = self.targets.with_runs_once(x), self.settings.architecture.likelihood
        data = targets.data(x, self.settings.architecture, self.y_scaling)
        # Under a known noise, a weight says how precise a row is, and there is no noise to mistake.
        share = independence(x, data.y, data.extras.weight if targets.std is None else None)
        feed = Feed.counted(data, share if targets.std is None else np.where(targets.std, share, 1))
        densities = targets._replace(weight=feed.sample.extras.weight).densities()
        learns_noise = targets.std is None and not isinstance(likelihood, Counts)
        if learns_noise and (guess := guessed_spread(targets.y)).any():  # or it would learn none
            feed = feed.scattered(guess / self.y_scaling.scale)
        return feed, densities

    def spooled(
        self, rest: Iterable[tuple[Floats, Targets]], n_rows: int, *, shared: bool
    ) -> tuple[Feed, Floats]:
        """The same with the `rest`, of which its own rows are a sample."""
        densities = []

        def scaled(x: Floats, targets: Targets) -> Data:
            densities.append(targets.densities())
            return targets.part(self.x_scaling.apply(x), self.settings.architecture, self.y_scaling)

        feed = Feed.spooled(
            scaled(self.x, self.targets), starmap(scaled, rest), n_rows, shared=shared
        )
        return feed, np.sum(densities, axis=0)


class Job(NamedTuple):
    """A fit whose rows and settings have all been checked."""

    plan: Plan
    feed: Feed
    densities: Floats  # as `Targets.densities`, of all rows
    harness: Harness
    seed: int

    def with_lighter_noise(self) -> "Job":
        """The same fit from the start, under the next noise in turn."""
        settings, feed = self.plan.settings.with_lighter_noise(), self.feed
        scaling = Scaling.of(feed.sample.y)  # of all targets, and no longer of their bulk
        plan = self.plan._replace(
            settings=settings, y_scaling=self.plan.y_scaling.then(scaling), earlier=[]
        )
        harness = self.harness.at(settings.chosen["likelihood"])
        return self._replace(plan=plan, feed=feed.rescaled(scaling), harness=harness)


class Result(NamedTuple):
    job: Job  # as it was run in the end
    posterior: Posterior
    first: Outcome[DeepGP]  # how the first deep GP was trained
    misses_the_mean: bool


def fit_posterior(job: Job) -> Result:
    """A noise that was left open keeps its heavy tails only if the mean is right under them."""
    while True:
        posterior, first = _fitted(job)
        missed = _misses_the_mean(posterior, job.feed)
        if not (missed and job.plan.settings.lighter):
            return Result(job, posterior, first, missed)
        job = job.with_lighter_noise()


def _misses_the_mean(posterior: Posterior, feed: Feed) -> bool:
    """On training rows. An exact GP could hold them by heart, so it leaves each out in turn."""
    noise, of_noise = parts(posterior.model.likelihood)
    follows_the_mode = of_noise is not None or isinstance(noise, StudentT)
    if not follows_the_mode or posterior.model.target_warp is not None:
        return False
    some, last = spread(len(feed.sample.y), _CHECKED_ROWS), posterior.members[-1]
    x, y, (weight, *_) = feed.sample.weighted(1.0).rows(some)
    y, mean = y.reshape(len(x), -1), posterior.scaled_mean(x).reshape(len(x), -1)
    if isinstance(last.model, ExactPosterior):
        rows = feed.merged()
        out, kept = (left_out_components(last.model, share).mean for share in (rows.held_out, 0.0))
        mean += last.weight * (out - kept)[rows.group[some]]
    assert weight is not None
    outputs = zip(y.T, mean.T, ~np.isnan(y.T), strict=True)
    return any(misses_the_mean(a[has], b[has], weight[has]) for a, b, has in outputs if has.any())


def _fitted(job: Job) -> tuple[Posterior, Outcome[DeepGP]]:
    plan, feed, _, harness, seed = job
    settings, n_paths = plan.settings, plan.settings.n_predict_samples
    if len(settings.architecture.widths) > 1:
        warn_of_few_paths(n_paths)
    noise_draws = None
    if settings.interpolates:
        model, others, outcome = fit_surrogate(settings, feed, seed, harness, plan.earlier)
        draws = fixed_draws(model, n_paths, seed)
    else:
        members, outcome = fit_members(settings, feed, seed, harness, plan.earlier)
        if parts(outcome.model.likelihood)[1] is not None:
            rng = np.random.default_rng([seed, 5])
            noise_draws = rng.permutation(even_normals(n_paths, 1, rng)[:, 0])
        if settings.exact_iterations:
            members = weighed(members, feed.merged(), noise_draws)
        first, *others = members
        model, draws = jax.device_get(first[:2])
    scalings, bounds = (plan.x_scaling, plan.y_scaling), plan.targets.bounds
    return Posterior(model, draws, *scalings, tuple(others), noise_draws, bounds), outcome
