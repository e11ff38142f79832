"""Models that are put together from several fits: classes, hurdles, experts and many outputs."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import rankdata

from deepwarp.arrays import Floats, Mask, evenly_spaced
from deepwarp.core.flows.inputs import next_group
from deepwarp.core.flows.targets import LOG, PowerWarp
from deepwarp.core.kernels import Feature
from deepwarp.core.likelihoods import Gaussian, Known
from deepwarp.data.dataset import Dataset
from deepwarp.data.observations import Observations
from deepwarp.data.scaling import Scaling
from deepwarp.exceptions import warn
from deepwarp.inference.base import FitResult, Job, TrainingSummary
from deepwarp.inference.configuration import OutputSpec, joined_settings
from deepwarp.inference.targets import WARP_MARGIN, Extremes, find_controls
from deepwarp.inference.validation import improves, log_density
from deepwarp.predictive.borrowing import MOST_AUXILIARIES, Borrowing
from deepwarp.predictive.distribution import PredictiveDistribution
from deepwarp.predictive.hurdles import PROBIT_NOISE, Hurdle, MixtureOfExperts, OneVsRest, probit
from deepwarp.predictive.members import has_left_out, left_out
from deepwarp.predictive.posterior import Ensemble, Posterior, SideBySide

Fit = Callable[[Job], FitResult]  # It fits each part.

_CHECKED = 1024  # A finished part is checked at so many rows.


def fit_one_vs_rest(job: Job, fit: Fit) -> FitResult:
    labels, shares = job.dataset.sample.y[:, 0], job.configuration.task.shares
    assert shares is not None
    job, classes = job._replace(table=None), range(len(shares) == 2, len(shares))
    fits = [fit(_probit_job(job, labels == k)) for k in classes]
    return _joined(OneVsRest(tuple(own.posterior for own in fits)), job.dataset, fits)


def fit_hurdle(job: Job, fit: Fit) -> FitResult:
    """Model the lower point mass apart or, if there is none, the upper one."""
    units, rows = job.dataset.units, job.dataset.sample
    assert units.piles is not None
    low, high = units.piles[0]
    side, value, others = (1, high, None) if low is None else (-1, low, ((None, high),))
    on_mass, earlier = rows.sides[:, 0] == side, _earlier(job)
    # A kernel that the user gave is laid out for the table's own columns, so it gets no more.
    controls = () if job.configuration.kernel else find_controls(rows.x, on_mass)
    layout = job.layout._replace(flows=job.layout.flows + controls)
    gate = fit(_probit_job(job._replace(layout=layout), on_mass))
    off_mass = job.dataset.where(lambda rows: rows.sides[:, 0] != side)
    off_mass = off_mass._replace(units=units._replace(piles=others))
    start = earlier.rest if isinstance(earlier, Hurdle) else job.start
    rest = fit(job._replace(dataset=off_mass, start=start))
    dataset = _in_units_of([rest], job.dataset)
    value = float(dataset.units.y.apply(np.array(value)))
    hurdle = Hurdle(gate.posterior, rest.posterior, value, side, _crossing(rest, value, side))
    return _joined(hurdle, dataset, [rest, gate])


def fit_extremes(job: Job, fit: Fit) -> FitResult:
    """Fit a mixture of two experts, and keep it if it beats one model of all rows."""
    (output,), dataset = job.configuration.outputs, job.dataset
    extremes, *others = output.extremes
    rescaled = dataset.rescaled(Scaling.of(dataset.sample.y[:, 0]))
    whole = job.configured(outputs=(output._replace(extremes=()),))
    whole = whole._replace(dataset=rescaled, start=None)
    job = job.configured(outputs=(output._replace(extremes=tuple(others)),))
    far = _are_extreme(extremes, dataset, dataset.sample)
    gate, usual = fit(_probit_job(job, far)), dataset.sample.x[~far]
    usual = usual[evenly_spaced(len(usual), _CHECKED)]
    # A moderate step that the inputs explain is a jump of the function, which hidden layers model.
    if not extremes.is_gross and probit(gate.posterior)(usual)[0].mean() < far.mean() / 2:
        return fit(job if others else whole)
    mixture = _fit_experts(job._replace(context=job.context.substage("usual")), extremes, gate, fit)
    if has_left_out(mixture.posterior):
        single = fit(whole.configured(depth="never"))
        if not _improves(mixture, single):
            return single if job.configuration.depth == "never" else fit(whole)
    means = mixture.posterior.predictor(noise=True)(usual).moments()[0]
    if extremes.include(mixture.dataset.units.y.undo(means)).mean() > 0.5:
        warn(
            f"{far.sum()} of {len(far)} targets lie {'above' if extremes.side > 0 else 'below'} "
            f"{extremes.threshold:.3g}, far from all others. The predicted mean includes them, and "
            "the median is a usual value. If they are mistakes, drop those rows."
        )
    return mixture


def fit_each_output(job: Job, fit: Fit) -> FitResult:
    """Fit each output alone. One with missing values takes others as inputs, if that pays."""
    earlier, jobs = _earlier(job), []
    for output, configuration in enumerate(job.configuration.by_output):
        start = earlier.outputs[output] if isinstance(earlier, SideBySide) else None
        dataset, context = job.dataset.output(output), job.context.substage(f"output-{output}")
        jobs.append(Job(dataset, configuration, job.layout, job.table, start, context, job.seed))
    fits = alone = list(map(fit, jobs))
    measured = ~np.isnan(job.dataset.sample.y)
    if job.table is not None and job.configuration.kernel is None and not measured.all():
        means = np.column_stack([_left_out_means(own.posterior, job.table) for own in alone])
        # Only an output that was measured in rows where another was not has anything to add.
        adds = measured.T @ ~measured
        fits = [
            _with_auxiliaries(own, k, alone, means, np.flatnonzero(adds[:, k]).tolist(), fit)
            for k, own in enumerate(jobs)
        ]
    posterior = SideBySide(tuple(own.posterior for own in fits))
    return _joined(posterior, _in_units_of(fits, job.dataset), fits)._replace(
        settings=joined_settings([own.settings for own in fits], job.configuration.task.outputs),
        missed_means=np.concatenate([own.missed_means for own in fits]),
    )


def _probit_job(job: Job, happened: Mask) -> Job:
    """An event is a noisy observation of f that lies above 0."""
    rows, side = job.dataset.sample.weighted(job.dataset.discount), 2.0 * happened[:, None] - 1
    std: Floats = np.full_like(side, np.sqrt(PROBIT_NOISE))
    dataset = job.dataset.of_rows(rows._replace(y=0 * side, side=side, std=std))
    units = dataset.units._replace(y=Scaling.none(), bounds=None, piles=None)
    task = job.configuration.task._replace(shares=None)
    job = job.configured(task=task, outputs=(OutputSpec(Known()),), exact=True, depth="never")
    return job._replace(dataset=dataset._replace(units=units), start=None)


def _crossing(rest: FitResult, value: float, side: int) -> float:
    """Return the probability that the point mass is no bound, by Laplace's rule of succession.

    The trials are the rows that the other part expects beyond the point mass, where none was seen.
    """
    rows = rest.dataset.sample
    x = rows.x[evenly_spaced(len(rows.x), _CHECKED)]
    marginals, at = rest.posterior.predictor(noise=True)(x), np.full(len(x), value)
    beyond = marginals.at_least(at) if side > 0 else marginals.cdf(at)
    return float(1 / (2 + rows.total * beyond.mean()))


def _are_extreme(extremes: Extremes, dataset: Dataset, rows: Observations) -> Mask:
    return extremes.include(dataset.units.y.undo(rows.y[:, 0]))


def _fit_experts(job: Job, extremes: Extremes, gate: FitResult, fit: Fit) -> FitResult:
    start = earlier.usual if isinstance(earlier := _earlier(job), MixtureOfExperts) else None
    near = job.dataset.where(lambda rows: ~_are_extreme(extremes, job.dataset, rows))
    usual = fit(job._replace(dataset=near, start=start))
    dataset = _in_units_of([usual], job.dataset)
    threshold = float(dataset.units.y.apply(np.array(extremes.threshold)))
    far = dataset.where(lambda rows: _are_extreme(extremes, dataset, rows)).subsample()
    # The log of the distance from the threshold keeps this expert clear of the usual targets.
    distances = far.sample.y[:, 0] - threshold
    end = threshold + (1 + WARP_MARGIN) * float(distances[np.argmax(np.abs(distances))])
    offset = float(abs(threshold - np.median(usual.dataset.sample.y)))
    output = OutputSpec(
        Gaussian(), warp=PowerWarp(threshold, LOG, offset, *sorted([threshold, end]))
    )
    if not np.ptp(far.sample.y):  # Equal targets show no spread, so a guess stands for it.
        far = far.with_spread(np.abs(far.sample.y[0] - threshold) / 2)
    job = job.configured(outputs=(output,), exact=True, depth="never")
    extreme = fit(job._replace(dataset=far, start=None))
    parts = gate.posterior, usual.posterior, extreme.posterior
    experts = MixtureOfExperts(*parts, threshold, extremes.side)
    return _joined(experts, dataset, [usual, gate, extreme])


def _with_auxiliaries(
    job: Job, output: int, alone: list[FitResult], means: Floats, others: list[int], fit: Fit
) -> FitResult:
    """Fit it again with the `means` of the most correlated `others` as inputs, and compare."""
    rows, layout = job.dataset.sample, job.layout
    if not others or not has_left_out(alone[output].posterior) or (rows.stds == 0).any():
        return alone[output]
    assert job.table is not None and rows.number is not None
    ranks = rankdata(np.column_stack([rows.y, means[rows.number][:, others]]), axis=0)
    ranks -= ranks.mean(axis=0)
    spearman = np.abs(ranks[:, 0] @ ranks[:, 1:]) / (np.linalg.norm(ranks[:, 1:], axis=0) + 1e-300)
    others = [others[k] for k in sorted(np.argsort(-spearman, kind="stable")[:MOST_AUXILIARIES])]
    scaling, more = Scaling.of(means[:, others]), (0, len(others))
    table = np.hstack([job.table, scaling.apply(means[:, others])])
    features = layout.features + [Feature(str(k), next_group(layout.features) + k) for k in others]
    wider = job.configured(depth="never")._replace(
        dataset=job.dataset._replace(sample=rows._replace(x=table[rows.number])),
        layout=layout._replace(
            features=features,
            origin=np.pad(layout.origin, more),
            is_open=np.pad(layout.is_open, more),
        ),
        table=table,
        start=None,
    )
    if not _improves(found := fit(wider), alone[output]):
        return alone[output]
    auxiliaries = tuple(alone[k].posterior for k in others)
    borrowing = Borrowing(found.posterior, auxiliaries, tuple(others), scaling)
    return found._replace(posterior=Ensemble.of_one(borrowing))


def _left_out_means(posterior: Ensemble, table: Floats) -> Floats:
    """Leave each row out if possible, so that the means err there as they will at a new row."""
    if has_left_out(posterior):
        posterior, table = left_out(posterior), np.arange(len(table), dtype=float)[:, None]
    return PredictiveDistribution(posterior.predictor(noise=True), table, Scaling.none()).mean()


def _improves(new: FitResult, old: FitResult) -> bool:
    """Apply the rule of selection to two whole fits, in the user's units."""

    def scores(result: FitResult) -> Floats:
        rows, predictor = result.dataset.sample, left_out(result.posterior).predictor(noise=True)
        assert rows.number is not None
        log = log_density(predictor(rows.number[:, None].astype(float)), rows)
        return log - rows.intervals.is_point * np.log(result.dataset.units.y.scale)

    return improves(scores(new), scores(old), old.dataset.sample.weights)


def _earlier(job: Job) -> Posterior | None:
    return None if job.start is None else job.start.members[0].posterior


def _in_units_of(fits: Sequence[FitResult], dataset: Dataset) -> Dataset:
    """Rescale the dataset as its outputs' fits have done."""
    now, then = np.transpose([fit.dataset.units.y for fit in fits]), dataset.units.y
    return dataset.rescaled(Scaling(then.apply(now[0]), now[1] / then.scale))


def _joined(posterior: Posterior, dataset: Dataset, fits: Sequence[FitResult]) -> FitResult:
    """Take the first fit's settings and curve, with the other parts' bounds added."""
    (bound, curve, mixed), rest = fits[0].training, sum(own.training.bound for own in fits[1:])
    training = TrainingSummary(bound + rest, curve + rest, mixed)
    return fits[0]._replace(
        dataset=dataset, posterior=Ensemble.of_one(posterior), training=training
    )
