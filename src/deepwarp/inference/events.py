"""Fits that rest on the chance of an event: classes, a pile of equal targets, and extreme ones."""

from collections.abc import Callable

import numpy as np

from deepwarp.arrays import Floats, Mask, evenly_spaced
from deepwarp.core.traits import Traits
from deepwarp.data.dataset import Dataset
from deepwarp.data.observations import Observations
from deepwarp.data.scaling import Scaling
from deepwarp.exceptions import warn
from deepwarp.inference.base import Job, Result, in_units_of, summed
from deepwarp.inference.comparison import improves, is_comparable
from deepwarp.inference.configuration import Observation
from deepwarp.inference.piles import Extremes, control_indicator
from deepwarp.models.exact.warps import log_beyond
from deepwarp.predictive.events import EVENT_NOISE, OneVsRest, chances
from deepwarp.predictive.hurdles import Hurdle, MixtureOfExperts
from deepwarp.predictive.posterior import Ensemble

Fit = Callable[[Job], Result]  # which fits each part

_CHECKED = 1024  # rows


def one_vs_rest(job: Job, fit: Fit) -> Result:
    labels, shares = job.dataset.sample.y[:, 0], job.outline.task.shares
    assert shares is not None
    job, classes = job._replace(table=None), range(len(shares) == 2, len(shares))
    events = [fit(_of_event(job, labels == k)) for k in classes]
    posterior = Ensemble.of_one(OneVsRest(tuple(event.posterior for event in events)))
    return events[0]._replace(dataset=job.dataset, posterior=posterior, training=summed(events))


def with_hurdle(job: Job, fit: Fit) -> Result:
    """A point mass at the lower pile or, if there is none, at the upper one."""
    units, rows = job.dataset.units, job.dataset.sample
    assert units.piles is not None
    low, high = units.piles[0]
    side, value, others = (1, high, None) if low is None else (-1, low, ((None, high),))
    piled, earlier = rows.sides[:, 0] == side, job.start and job.start.members[0].posterior
    layout = job.layout._replace(controls=control_indicator(rows.x, piled))
    gate = fit(_of_event(job._replace(layout=layout), piled))
    off_pile = job.dataset.where(lambda rows: rows.sides[:, 0] != side)
    off_pile = off_pile._replace(units=units._replace(piles=others))
    start = earlier.rest if isinstance(earlier, Hurdle) else job.start
    rest = fit(job._replace(dataset=off_pile, start=start))
    dataset = in_units_of([rest], job.dataset)
    value = float(dataset.units.y.apply(np.array(value)))
    hurdle = Hurdle(gate.posterior, rest.posterior, value, side, _leak(rest, value, side))
    posterior, training = Ensemble.of_one(hurdle), summed([rest, gate])
    return rest._replace(dataset=dataset, posterior=posterior, training=training)


def with_extremes(job: Job, fit: Fit) -> Result:
    """A mixture of two experts, unless one model of all rows predicts about as well."""
    (output,), dataset = job.outline.outputs, job.dataset
    extremes, *others = output.extremes

    def leaving(left: list[Extremes]) -> Job:
        outputs = (output._replace(extremes=tuple(left)),)
        return job._replace(outline=job.outline._replace(outputs=outputs))

    scaling = Scaling.of(dataset.sample.y[:, 0])
    job, whole = (
        leaving(others),
        leaving([])._replace(dataset=dataset.rescaled(scaling), start=None),
    )
    far = _beyond(extremes, dataset, dataset.sample)
    gate, usual = fit(_of_event(job, far)), dataset.sample.x[~far]
    usual = usual[evenly_spaced(len(usual), _CHECKED)]
    # A moderate step that the inputs explain is a jump of the function, which hidden layers model.
    if not extremes.is_gross and chances(gate.posterior)(usual)[0].mean() < far.mean() / 2:
        return fit(job if others else whole)
    mixture = _of_two_experts(
        job._replace(context=job.context.substage("usual")), extremes, gate, fit
    )
    if is_comparable(mixture):
        single = fit(whole._replace(outline=whole.outline._replace(depth="never")))
        if not improves(mixture, single):
            return single if job.outline.depth == "never" else fit(whole)
    means = mixture.posterior.predictor(noise=True)(usual).moments()[0]
    if extremes.include(mixture.dataset.units.y.undo(means)).mean() > 0.5:
        warn(
            f"{far.sum()} of {len(far)} targets lie {'above' if extremes.side > 0 else 'below'} "
            f"{extremes.threshold:.3g}, far from all others. The predicted mean includes them, and "
            "the median is a usual value. If they are mistakes, drop those rows."
        )
    return mixture


def _beyond(extremes: Extremes, dataset: Dataset, rows: Observations) -> Mask:
    return extremes.include(dataset.units.y.undo(rows.y[:, 0]))


def _of_two_experts(job: Job, extremes: Extremes, gate: Result, fit: Fit) -> Result:
    earlier = job.start and job.start.members[0].posterior
    start = earlier.usual if isinstance(earlier, MixtureOfExperts) else None
    near = job.dataset.where(lambda rows: ~_beyond(extremes, job.dataset, rows))
    usual = fit(job._replace(dataset=near, start=start))
    dataset = in_units_of([usual], job.dataset)
    threshold = float(dataset.units.y.apply(np.array(extremes.threshold)))
    far = dataset.where(lambda rows: _beyond(extremes, dataset, rows)).subsample()
    # The logarithm keeps this expert's spread from reaching back across the usual targets.
    offset = abs(threshold - np.median(usual.dataset.sample.y))
    warped = Observation(Traits(), warp=log_beyond(threshold, offset, far.sample.y[:, 0]))
    if not np.ptp(far.sample.y):  # Equal targets show no spread, so a guess stands for it.
        far = far.with_spread(np.abs(far.sample.y[0] - threshold) / 2)
    outline = job.outline._replace(outputs=(warped,), exact=True, depth="never")
    extreme = fit(job._replace(dataset=far, outline=outline, start=None))
    experts = MixtureOfExperts(
        gate.posterior, usual.posterior, extreme.posterior, threshold, extremes.side
    )
    posterior, training = Ensemble.of_one(experts), summed([usual, gate, extreme])
    return usual._replace(dataset=dataset, posterior=posterior, training=training)


def _of_event(job: Job, happened: Mask) -> Job:
    """An event is a reading that lies above 0."""
    rows, side = job.dataset.sample.weighted(job.dataset.discount), 2.0 * happened[:, None] - 1
    std: Floats = np.full_like(side, np.sqrt(EVENT_NOISE))
    dataset = job.dataset.of_rows(
        Observations(rows.x, 0 * side, rows.weight, side, std, rows.number)
    )
    units = dataset.units._replace(y=Scaling.none(), bounds=None, piles=None)
    known, task = (Observation(Traits(known=True)),), job.outline.task._replace(shares=None)
    outline = job.outline._replace(task=task, outputs=known, exact=True, depth="never")
    return job._replace(dataset=dataset._replace(units=units), outline=outline, start=None)


def _leak(rest: Result, value: float, side: int) -> float:
    """The probability that the pile is no limit, by Laplace's rule of succession.

    The trials are the rows that the rest's model expects beyond the pile, where none was seen.
    """
    rows = rest.dataset.sample
    x = rows.x[evenly_spaced(len(rows.x), _CHECKED)]
    marginals, at = rest.posterior.predictor(noise=True)(x), np.full(len(x), value)
    beyond = marginals.at_least(at) if side > 0 else marginals.cdf(at)
    return float(1 / (2 + rows.total * beyond.mean()))
