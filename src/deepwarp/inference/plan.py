"""Which ways to fit take part, and when a fit is made again under another noise."""

from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Mask
from deepwarp.data.scaling import Scaling
from deepwarp.inference import dsvi, exact, interpolating
from deepwarp.inference.base import Inference, Job, Training
from deepwarp.inference.diagnostics import missed_means, unexplained
from deepwarp.inference.efforts import NOISES
from deepwarp.inference.stacking import stacked
from deepwarp.predictive.posterior import Ensemble, Member, SideBySide
from deepwarp.training.jobs import alongside

# Of those that support a job, the first gives `model_`, and the others run beside it.
WAYS: tuple[Inference, ...] = (dsvi, interpolating, exact)


class Result(NamedTuple):
    job: Job  # as it was run in the end
    posterior: Ensemble
    training: Training
    missed_means: Mask  # by output, under a likelihood that the user gave


def fit(job: Job) -> Result:
    """A noise that was left open keeps its heavy tails unless a lighter one has a better mean."""
    tried = []
    while True:
        posterior, training = _ensemble(job)
        missed, is_open = missed_means(job, posterior), np.array(job.spec.open_noises)
        tried.append(Result(job, posterior, training, missed & ~is_open))
        if job.spec.auto_likelihood == NOISES[-1] or not (missed & is_open).any():
            break
        job = _with_lighter_noise(job)
    return min(tried, key=lambda fit: unexplained(*fit[:2])) if len(tried) > 1 else tried[0]


def _ensemble(job: Job) -> tuple[Ensemble, Training]:
    if job.spec.alone:
        return _side_by_side(job)
    first, *others = (way for way in WAYS if way.supports(job))
    with ExitStack() as running:
        waits = [running.enter_context(alongside(partial(way.fit, job))) for way in others]
        families = first.fit(job) + [family for wait in waits for family in wait()]
    assert families[0].training is not None
    return stacked(families, job), families[0].training


def _side_by_side(job: Job) -> tuple[Ensemble, Training]:
    """Where an output has no noise, its own rows fix it, and it has little to learn from others."""
    earlier = job.start and job.start.members[0].posterior
    fits = []
    for output, spec in enumerate(job.spec.alone):
        start = earlier.outputs[output] if isinstance(earlier, SideBySide) else None
        harness = job.harness.at(f"output-{output}")
        fits.append(_ensemble(Job(job.dataset.output(output), spec, start, harness, job.seed)))
    ensembles, (first, *others) = zip(*fits, strict=True)
    rest = sum(training.bound for training in others)
    training = first._replace(bound=first.bound + rest, curve=first.curve + rest)
    return Ensemble((Member(SideBySide(ensembles), 1.0),)), training


def _with_lighter_noise(job: Job) -> Job:
    """The same fit from the start, with the scale of all targets, and no longer of their bulk."""
    noise, is_open = NOISES[NOISES.index(job.spec.auto_likelihood) + 1], job.spec.open_noises
    centre, scale = Scaling.of(job.dataset.sample.y)
    dataset = job.dataset.rescaled(
        Scaling(np.where(is_open, centre, 0), np.where(is_open, scale, 1))
    )
    return Job(dataset, job.spec.with_noise(noise), None, job.harness.at(noise), job.seed)
