"""From checked rows and targets to a regressor's posterior."""

from typing import Any, NamedTuple

import jax
import numpy as np

from deepwarp.core.likelihoods import Known, parts
from deepwarp.core.quadrature import Floats, even_normals
from deepwarp.dsvi.exact import ExactPosterior
from deepwarp.dsvi.model import DeepGP
from deepwarp.dsvi.predict import fixed_draws
from deepwarp.estimators.members import Data, fit_members, weighed
from deepwarp.estimators.posterior import Posterior
from deepwarp.estimators.scaling import Scaling
from deepwarp.estimators.settings import Settings
from deepwarp.estimators.surrogates import fit_surrogate
from deepwarp.estimators.targets import Targets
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


def fit_posterior(plan: Plan, seed: int, verbose: Any) -> tuple[Posterior, Outcome[DeepGP], Data]:
    """Also how its first deep GP was trained, and on what."""
    architecture, y, extras = plan.targets.scaled(plan.settings.architecture, plan.y_scaling)
    settings = plan.settings._replace(architecture=architecture)
    data, n_paths = Data(plan.x_scaling.apply(plan.x), y, extras), settings.n_predict_samples
    noise_draws = None
    if settings.interpolates:
        model, others, outcome = fit_surrogate(settings, data, seed, verbose, plan.earlier)
        draws = fixed_draws(model, n_paths, seed)
    else:
        members, outcome = fit_members(settings, data, seed, verbose, plan.earlier)
        if parts(outcome.model.likelihood)[1] is not None:
            rng = np.random.default_rng([seed, 5])
            noise_draws = rng.permutation(even_normals(n_paths, 1, rng)[:, 0])
        first, *others = weighed(members, noise_draws)
        model, draws = jax.device_get(first[:2])
    scalings, bounds = (plan.x_scaling, plan.y_scaling), plan.targets.bounds
    return Posterior(model, draws, *scalings, tuple(others), noise_draws, bounds), outcome, data
