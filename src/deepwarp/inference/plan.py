"""The order of a fit: split it up, fit exact GPs, add deep ones if they may pay, and stack."""

import numpy as np

from deepwarp.arrays import Mask
from deepwarp.data.scaling import Scaling
from deepwarp.inference import composite
from deepwarp.inference.base import FitResult, Job
from deepwarp.inference.configuration import with_auto_depth
from deepwarp.inference.defaults import FALLBACK_LIKELIHOODS
from deepwarp.inference.diagnostics import has_biased_mean, unexplained_variance
from deepwarp.inference.exact import selection
from deepwarp.inference.stacking import stack


def fit(job: Job) -> FitResult:
    configuration = job.configuration
    if configuration.by_output:
        return composite.fit_each_output(job, fit)
    if job.dataset.units.has_point_masses:
        return composite.fit_hurdle(job, fit)
    if configuration.outputs[0].extremes:
        return composite.fit_extremes(job, fit)
    if not configuration.exact:
        return _fit_until_unbiased(job)
    if configuration.task.ranks is not None:
        return composite.fit_cumulative_link(job, fit)
    if configuration.task.is_classification:
        return composite.fit_one_vs_rest(job, fit)
    return _fit_stack(job)


def _fit_stack(job: Job) -> FitResult:
    candidates = selection.fit_exact_gps(job) if selection.supports(job) else []
    depth = job.configuration.depth
    # A deep GP that a checkpoint has begun is finished and kept, whatever would be chosen today.
    is_wanted = depth == "always" or (depth != "never" and job.context.has_checkpoint("member-0"))
    if is_wanted or (depth == "competing" and candidates[0].has_reducible_error):
        # These import JAX, which takes longer than a whole fit without them.
        from deepwarp.inference.deep import dsvi, interpolating

        method = interpolating if job.spec.interpolates else dsvi
        candidates = [*method.fit(job._replace(exact_candidates=candidates)), *candidates]
    posterior, first = stack(candidates, job, keep_deep=is_wanted)
    settings = job.configuration.settings(deep=first.gp.is_deep)
    if not first.gp.is_deep and any(candidate.is_deeper for candidate in candidates):
        settings = with_auto_depth(settings)
    none = np.zeros(len(job.configuration.outputs), bool)
    return FitResult(job.dataset, posterior, first.training, settings, none)


def _fit_until_unbiased(job: Job) -> FitResult:
    """Try lighter-tailed likelihoods while the mean is biased, and keep the best fit."""
    fits, is_auto = [], np.array([output.auto_likelihood for output in job.configuration.outputs])
    while True:
        result = _fit_stack(job)
        is_biased = has_biased_mean(job, result.posterior)
        fits.append(result._replace(has_biased_mean=is_biased & ~is_auto))
        if job.spec.auto_likelihood == FALLBACK_LIKELIHOODS[-1] or not (is_biased & is_auto).any():
            break
        job = _with_lighter_noise(job, is_auto)
    if len(fits) == 1:
        return fits[0]
    return min(fits, key=lambda fit: unexplained_variance(fit.dataset, fit.posterior))


def _with_lighter_noise(job: Job, is_auto: Mask) -> Job:
    """Start again, with the targets scaled by all of them and no longer by their bulk."""
    noise = FALLBACK_LIKELIHOODS[FALLBACK_LIKELIHOODS.index(job.spec.auto_likelihood) + 1]
    centre, scale = Scaling.of(job.dataset.sample.y)
    dataset = job.dataset.rescaled(
        Scaling(np.where(is_auto, centre, 0), np.where(is_auto, scale, 1))
    )
    spec = job.spec.with_noise(noise)
    job = job.configured(deep=lambda: spec)
    return job._replace(dataset=dataset, start=None, context=job.context.substage(noise))
