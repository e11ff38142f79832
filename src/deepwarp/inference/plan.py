"""The order of a fit: split it into parts, fit exact GPs, add deep ones if needed, and stack."""

import numpy as np

from deepwarp.arrays import Mask
from deepwarp.data.scaling import Scaling
from deepwarp.inference import composite
from deepwarp.inference.base import FitResult, Job
from deepwarp.inference.defaults import NOISES
from deepwarp.inference.diagnostics import missed_means, unexplained_variance
from deepwarp.inference.exact import selection
from deepwarp.inference.stacking import stack


def fit(job: Job) -> FitResult:
    configuration = job.configuration
    if configuration.by_output:
        return composite.fit_each_output(job, fit)
    if job.dataset.units.has_piles:
        return composite.fit_hurdle(job, fit)
    if configuration.outputs[0].extremes:
        return composite.fit_extremes(job, fit)
    if not configuration.exact:
        return _fit_until_unbiased(job)
    is_regression = configuration.task.shares is None
    return _fit_stack(job) if is_regression else composite.fit_one_vs_rest(job, fit)


def _fit_stack(job: Job) -> FitResult:
    candidates, depth = (
        selection.fit(job) if selection.supports(job) else [],
        job.configuration.depth,
    )
    # A deep GP that a checkpoint has begun is finished and kept, whatever would be chosen today.
    is_wanted = depth == "always" or (depth != "never" and job.context.has_checkpoint("member-0"))
    if is_wanted or (depth != "never" and candidates[0].needs_depth):
        # These import JAX, which takes longer than a whole fit without them.
        from deepwarp.inference.deep import dsvi, interpolating

        way = interpolating if job.spec.interpolates else dsvi
        candidates = [*way.fit(job._replace(shallow=candidates)), *candidates]
    posterior, first = stack(candidates, job, keep_deep=is_wanted)
    settings = job.configuration.settings(deep=first.gp.is_deep)
    none = np.zeros(len(job.configuration.outputs), bool)
    return FitResult(job.dataset, posterior, first.training, settings, none)


def _fit_until_unbiased(job: Job) -> FitResult:
    """A noise that was left open keeps its heavy tails unless a lighter one has a better mean."""
    fits, is_open = [], np.array([output.is_open for output in job.configuration.outputs])
    while True:
        result = _fit_stack(job)
        missed = missed_means(job, result.posterior)
        fits.append(result._replace(missed_means=missed & ~is_open))
        if job.spec.auto_likelihood == NOISES[-1] or not (missed & is_open).any():
            break
        job = _with_lighter_noise(job, is_open)
    return min(fits, key=lambda own: unexplained_variance(*own[:2])) if len(fits) > 1 else fits[0]


def _with_lighter_noise(job: Job, is_open: Mask) -> Job:
    """Start again, with the targets scaled by all of them and no longer by their bulk."""
    noise = NOISES[NOISES.index(job.spec.auto_likelihood) + 1]
    centre, scale = Scaling.of(job.dataset.sample.y)
    dataset = job.dataset.rescaled(
        Scaling(np.where(is_open, centre, 0), np.where(is_open, scale, 1))
    )
    spec = job.spec.with_noise(noise)
    job = job.configured(deep=lambda: spec)
    return job._replace(dataset=dataset, start=None, context=job.context.substage(noise))
