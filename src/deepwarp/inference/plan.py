"""Which ways to fit take part: exact GPs first, and then deep ones if they are called for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Mask
from deepwarp.core.traits import Traits
from deepwarp.data.dataset import Dataset
from deepwarp.data.readings import Readings
from deepwarp.data.scaling import Scaling
from deepwarp.inference.base import Candidate, Inference, Job, Training
from deepwarp.inference.diagnostics import missed_means, unexplained
from deepwarp.inference.efforts import NOISES
from deepwarp.inference.exact import fit as exact
from deepwarp.inference.outline import Deferred, Observation, joined_settings
from deepwarp.inference.stacking import stacked
from deepwarp.predictive.hurdles import EVENT_NOISE, Hurdle, OneVsRest
from deepwarp.predictive.posterior import Ensemble, SideBySide
from deepwarp.predictive.transformed import TransformedGP


class Result(NamedTuple):
    dataset: Dataset  # in the units of the posterior
    posterior: Ensemble
    training: Training
    settings: dict[str, object]
    missed_means: Mask  # by output, under a likelihood that the user gave


def fit(job: Job) -> Result:
    outline = job.outline
    if outline.alone:
        return _side_by_side(job)
    if outline.outputs[0].piled and job.dataset.sample.sides.any():
        return _with_hurdle(job)
    if not outline.exact:
        return _under_a_fitting_noise(job)
    return _grown(job) if outline.task.shares is None else _one_vs_rest(job)


def _deep_ways() -> tuple[Inference, ...]:
    """They import JAX, which takes longer than a whole fit without them."""
    from deepwarp.inference.deep import dsvi, interpolating

    return dsvi, interpolating


def _grown(job: Job) -> Result:
    shallow, deep = exact.fit(job) if exact.supports(job) else [], list[Candidate]()
    depth = job.outline.depth
    wanted = depth == "always" or (depth == "earned" and job.harness.has_begun("member-0"))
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
    dataset, harness = job.dataset.rescaled(scaling), job.harness.at(noise)
    return job._replace(dataset=dataset, outline=outline, start=None, harness=harness)


def _side_by_side(job: Job) -> Result:
    """An output that has all rows, or no noise, has little to learn from the others."""
    earlier, fits = job.start and job.start.members[0].posterior, []
    for output, outline in enumerate(job.outline.alone):
        start = earlier.outputs[output] if isinstance(earlier, SideBySide) else None
        own = job._replace(dataset=job.dataset.output(output), outline=outline, start=start)
        fits.append(fit(own._replace(harness=job.harness.at(f"output-{output}"))))
    settings = joined_settings([fit.settings for fit in fits], job.outline.task.outputs)
    posterior = Ensemble.of_one(SideBySide(tuple(fit.posterior for fit in fits)))
    missed = np.concatenate([fit.missed_means for fit in fits])
    return Result(_in_units_of(fits, job.dataset), posterior, _together(fits), settings, missed)


def _with_hurdle(job: Job) -> Result:
    rows = job.dataset.sample.weighted(job.dataset.discount)
    side = int(next(side for side in (-1, 1) if (rows.sides == side).any()))
    piled, earlier = rows.sides[:, 0] == side, job.start and job.start.members[0].posterior
    start = earlier.rest if isinstance(earlier, Hurdle) else job.start
    gate = _event(job, piled)
    rest = fit(job._replace(dataset=job.dataset.off_side(side), start=start))
    dataset = _in_units_of([rest], job.dataset)
    ends = dataset.units.ends
    assert ends is not None
    hurdle = Hurdle(
        gate.posterior, rest.posterior, float(dataset.units.y.apply(ends)[int(side > 0)]), side
    )
    posterior, training = Ensemble.of_one(hurdle), _together([rest, gate])
    return rest._replace(dataset=dataset, posterior=posterior, training=training)


def _one_vs_rest(job: Job) -> Result:
    labels, shares = job.dataset.sample.y[:, 0], job.outline.task.shares
    assert shares is not None
    events = [
        _event(job._replace(table=None), labels == k) for k in range(len(shares) == 2, len(shares))
    ]
    posterior = Ensemble.of_one(OneVsRest(tuple(event.posterior for event in events)))
    return events[0]._replace(dataset=job.dataset, posterior=posterior, training=_together(events))


def _event(job: Job, happened: Mask) -> Result:
    """An event is a reading that lies above 0."""
    rows, side = job.dataset.sample.weighted(job.dataset.discount), 2.0 * happened[:, None] - 1
    std: Floats = np.full_like(side, np.sqrt(EVENT_NOISE))
    events = Readings(rows.x, 0 * side, rows.weight, side, std, rows.number)
    dataset = job.dataset.of_rows(events)
    dataset = dataset._replace(units=dataset.units._replace(y=Scaling.none(), bounds=None))
    known = (Observation(Traits(known=True)),)
    outline = job.outline._replace(outputs=known, exact=True, depth="never")
    return _grown(job._replace(dataset=dataset, outline=outline, start=None))


def _in_units_of(fits: Sequence[Result], dataset: Dataset) -> Dataset:
    """Of its outputs' fits, which a lighter noise may have scaled anew."""
    now, then = np.transpose([fit.dataset.units.y for fit in fits]), dataset.units.y
    return dataset.rescaled(Scaling(then.apply(now[0]), now[1] / then.scale))


def _together(fits: Sequence[Result]) -> Training:
    """The first one's, with the others' bounds added."""
    first, *others = (fit.training for fit in fits)
    rest = sum(training.bound for training in others)
    return first._replace(bound=first.bound + rest, curve=first.curve + rest)
