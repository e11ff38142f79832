"""Which ways to fit take part: exact GPs first, and then deep ones if they are called for."""

import numpy as np

from deepwarp.arrays import Mask
from deepwarp.data.scaling import Scaling
from deepwarp.inference.base import Candidate, Inference, Job, Result
from deepwarp.inference.configuration import Deferred
from deepwarp.inference.diagnostics import missed_means, unexplained
from deepwarp.inference.efforts import NOISES
from deepwarp.inference.events import one_vs_rest, with_extremes, with_hurdle
from deepwarp.inference.exact import fit as exact
from deepwarp.inference.outputs import side_by_side
from deepwarp.inference.stacking import stacked
from deepwarp.predictive.transformed import TransformedGP


def fit(job: Job) -> Result:
    outline = job.outline
    if outline.alone:
        return side_by_side(job, fit)
    if job.dataset.units.has_piles:
        return with_hurdle(job, fit)
    if outline.outputs[0].extremes:
        return with_extremes(job, fit)
    if not outline.exact:
        return _under_a_fitting_noise(job)
    return _grown(job) if outline.task.shares is None else one_vs_rest(job, fit)


def _deep_ways() -> tuple[Inference, ...]:
    """They import JAX, which takes longer than a whole fit without them."""
    from deepwarp.inference.deep import dsvi, interpolating

    return dsvi, interpolating


def _grown(job: Job) -> Result:
    shallow, deep = exact.fit(job) if exact.supports(job) else [], list[Candidate]()
    depth = job.outline.depth
    wanted = depth == "always" or (depth == "earned" and job.context.has_checkpoint("member-0"))
    if wanted or (depth == "earned" and shallow[0].calls_for_depth):
        job = job._replace(shallow=shallow)
        deep = [each for way in _deep_ways() if way.supports(job) for each in way.fit(job)]
    posterior, first = stacked(deep, shallow, job, keep_deep=wanted)
    settings = job.outline.settings(deep=not isinstance(first.posterior, TransformedGP))
    none = np.zeros(len(job.outline.outputs), bool)
    return Result(job.dataset, posterior, first.training, settings, none)


def _under_a_fitting_noise(job: Job) -> Result:
    """A noise that was left open keeps its heavy tails unless a lighter one has a better mean."""
    tried, is_open = [], np.array([output.is_open for output in job.outline.outputs])
    while True:
        result = _grown(job)
        missed = missed_means(job, result.posterior)
        tried.append(result._replace(missed_means=missed & ~is_open))
        if job.spec.auto_likelihood == NOISES[-1] or not (missed & is_open).any():
            break
        job = _with_lighter_noise(job, is_open)
    return min(tried, key=lambda fit: unexplained(*fit[:2])) if len(tried) > 1 else tried[0]


def _with_lighter_noise(job: Job, is_open: Mask) -> Job:
    """The same fit from the start, with the scale of all targets, and no longer of their bulk."""
    noise = NOISES[NOISES.index(job.spec.auto_likelihood) + 1]
    centre, scale = Scaling.of(job.dataset.sample.y)
    scaling = Scaling(np.where(is_open, centre, 0), np.where(is_open, scale, 1))
    outline = job.outline._replace(deep=Deferred(None, job.spec.with_noise(noise)))
    dataset, context = job.dataset.rescaled(scaling), job.context.substage(noise)
    return job._replace(dataset=dataset, outline=outline, start=None, context=context)
