"""From checked rows and targets to a regressor's posterior."""

from collections.abc import Iterable
from itertools import starmap
from typing import Any, NamedTuple

import jax
import numpy as np

from deepwarp.core.likelihoods import Known, parts
from deepwarp.core.quadrature import Floats, even_normals
from deepwarp.dsvi.exact import ExactPosterior
from deepwarp.dsvi.model import DeepGP
from deepwarp.dsvi.predict import fixed_draws
from deepwarp.dsvi.problem import Data
from deepwarp.estimators.arguments import warn_of_few_paths
from deepwarp.estimators.feeds import Feed
from deepwarp.estimators.members import fit_members, weighed
from deepwarp.estimators.posterior import Posterior
from deepwarp.estimators.scaling import Scaling
from deepwarp.estimators.settings import Settings
from deepwarp.estimators.surrogates import fit_surrogate
from deepwarp.estimators.targets import Targets
from deepwarp.training.harness import Harness
from deepwarp.training.loop import Outcome

_FARTHEST_DRIFT = 10  # times the old scale, up to which a warm start keeps it


class Plan(NamedTuple):
    settings: Settings
    x: Floats
    targets: Targets
    x_scaling: Scaling
    y_scaling: Scaling
    earlier: list[Any]  # the members to go on from, if any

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
        return Plan(settings, self.x, self.targets, before.x_scaling, before.y_scaling, models)

    def with_noise(self) -> "Plan":
        architecture = self.targets.with_noise(self.settings.architecture, self.y_scaling)
        return self._replace(settings=self.settings._replace(architecture=architecture))

    def feed(self) -> tuple[Feed, Floats]:
        """Of its own rows, and their densities."""
        x = self.x_scaling.apply(self.x)
        data = self.targets.data(x, self.settings.architecture, self.y_scaling)
        return Feed.of(data), self.targets.densities()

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


def fit_posterior(job: Job) -> tuple[Posterior, Outcome[DeepGP]]:
    """Also how its first deep GP was trained."""
    plan, feed, _, harness, seed = job
    settings, n_paths = plan.settings, plan.settings.n_predict_samples
    if len(settings.architecture.widths) > 1:
        warn_of_few_paths(n_paths)
    noise_draws = None
    if settings.interpolates:
        model, others, outcome = fit_surrogate(settings, feed.sample, seed, harness, plan.earlier)
        draws = fixed_draws(model, n_paths, seed)
    else:
        members, outcome = fit_members(settings, feed, seed, harness, plan.earlier)
        if parts(outcome.model.likelihood)[1] is not None:
            rng = np.random.default_rng([seed, 5])
            noise_draws = rng.permutation(even_normals(n_paths, 1, rng)[:, 0])
        first, *others = weighed(members, noise_draws)
        model, draws = jax.device_get(first[:2])
    scalings, bounds = (plan.x_scaling, plan.y_scaling), plan.targets.bounds
    return Posterior(model, draws, *scalings, tuple(others), noise_draws, bounds), outcome
