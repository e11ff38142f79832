"""The exact one-layer GP, trained by L-BFGS."""

from functools import partial

import jax
import numpy as np

from deepwarp.core.kernels import Kernel
from deepwarp.core.layer import Layer
from deepwarp.core.likelihoods import with_warp
from deepwarp.inference.base import Family, Job
from deepwarp.inference.spec import SIMULATOR_KERNELS
from deepwarp.inference.stacking import left_out_score, n_parameters, noise_draws
from deepwarp.models.dsvi import exact
from deepwarp.models.dsvi.censoring import stand_ins
from deepwarp.models.dsvi.initialise import standardised
from deepwarp.predictive.gps import ExactGP
from deepwarp.runtime.compiling import numerics
from deepwarp.training.lbfgs import climb
from deepwarp.training.terms import SumOfTerms

_FARTHEST = 1e3  # scaled targets; only an outlier lies beyond, and its weight has a floor


def supports(job: Job) -> bool:
    return job.spec.exact_iterations > 0 or is_flat(job)


def is_flat(job: Job) -> bool:
    """From equal targets with a known noise, training would learn that the function is flat."""
    return job.spec.interpolates and bool(np.ptp(job.dataset.sample.y) < 1e-6)


def fit(job: Job) -> list[Family]:
    max_iter = 0 if is_flat(job) else job.spec.exact_iterations  # with 0, the prior is kept
    if job.spec.interpolates:
        models = [trained(job, f"exact-{kernel}", kernel, max_iter) for kernel in SIMULATOR_KERNELS]
    else:
        earlier = next((start.model for start in job.starts(ExactGP)), None)
        models = [trained(job, "exact", "matern52", max_iter, earlier)]
    members = [ExactGP(model, noise_draws(job, model.likelihood)) for model in models]
    return [Family([member], partial(_left_out, job, member)) for member in members]


def trained(
    job: Job,
    stage: str,
    kernel: str | Kernel,
    max_iter: int,
    earlier: exact.ExactPosterior | None = None,
) -> exact.ExactPosterior:
    """On distinct rows. Those on a bound get their stand-ins anew before each stage."""
    readings, plan = job.dataset.merged().rows, job.spec.architecture
    y, side = np.clip(readings.y, -_FARTHEST, _FARTHEST), readings.sides[:, 0]
    known = None if readings.std is None else readings.std[:, 0] ** 2
    given = exact.TrainingRows.of(readings.x, y[:, 0], readings.weights, known)

    def rows(model: exact.Exact, *, last: bool = False) -> exact.TrainingRows:
        if not side.any():
            return given
        plain, certain = exact.posterior(model, given), last & (readings.stds[:, 0] == 0)
        stand_in, added = stand_ins(plain.covariance(), plain.y, side, certain)
        return given._replace(shift=stand_in - plain.y, added=added)

    if earlier is None:  # any GP that came with the likelihood reads other inputs
        bare = jax.tree.map(
            _unless_layer, plan.likelihoods[0], is_leaf=lambda a: isinstance(a, Layer)
        )
        likelihood = with_warp(bare, standardised(plan, y)[0][0])
    else:
        kernel, likelihood = earlier.kernel, earlier.likelihood
    with numerics():
        likelihood = likelihood.started(readings.x, y, np.random.default_rng([job.seed, 4]))
        model = exact.start(
            given.x, given.y, likelihood.with_known(job.dataset.known_variance), kernel
        )
        for name in ["settling"] * (earlier is None) + ["free"] + ["censored"] * bool(side.any()):
            objective = SumOfTerms(model, partial(exact.terms, rows=rows(model)), small=True)
            sizes = partial(exact.step_sizes, settling=name == "settling")
            harness = job.harness.at(stage).at(name)._replace(mesh=None)
            model = climb(objective, model, sizes, max_iter, 0.0, harness=harness)[0]
        return exact.posterior(model, rows(model, last=True))


def _unless_layer(part: object) -> object:
    return None if isinstance(part, Layer) else part


def _left_out(job: Job, member: ExactGP) -> list[float]:
    """Each row is left out in turn, but the parameters have seen it."""
    rows, _, held_out = job.dataset.merged()
    score = left_out_score(member, member.left_out(held_out), rows)
    if job.spec.interpolates:  # nor is its rival charged for any
        return [score]
    return [
        score - n_parameters(member.likelihood.gps, member.kernels) / max(rows.total, len(rows.y))
    ]
