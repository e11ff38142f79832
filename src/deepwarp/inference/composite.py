"""Models that are put together from several fits: classes, hurdles, experts and many outputs."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from deepwarp.arrays import Floats, Mask, evenly_spaced
from deepwarp.core.flows.inputs import next_group
from deepwarp.core.flows.targets import LOG, CutPoints, PowerWarp
from deepwarp.core.kernels import Feature
from deepwarp.core.likelihoods import Gaussian, Known
from deepwarp.data.dataset import Dataset
from deepwarp.data.observations import Observations
from deepwarp.data.scaling import Scaling
from deepwarp.exceptions import warn
from deepwarp.inference.base import FitResult, Job, TrainingSummary
from deepwarp.inference.classes import combine
from deepwarp.inference.configuration import OutputSpec, joined_settings, with_auto_depth
from deepwarp.inference.targets import WARP_MARGIN, Extremes, point_mass_indicators
from deepwarp.inference.validation import improves, log_density
from deepwarp.predictive.autoregressive import MAX_AUXILIARIES, AutoregressiveOutput
from deepwarp.predictive.distribution import PredictiveDistribution
from deepwarp.predictive.hurdles import PROBIT_NOISE, Hurdle, MixtureOfExperts, probit
from deepwarp.predictive.members import has_left_out, loo_posterior
from deepwarp.predictive.ordinal import CumulativeLink
from deepwarp.predictive.posterior import Ensemble, IndependentOutputs, Posterior

Fit = Callable[[Job], FitResult]  # It fits each part.

_CHECKED = 1024  # A finished part is checked at this many rows.


def fit_one_vs_rest(job: Job, fit: Fit) -> FitResult:
    dataset, frequencies = job.dataset.subsample(), job.configuration.task.class_frequencies
    assert frequencies is not None
    rows = dataset.sample.weighted(dataset.discount)
    rows = rows._replace(row_index=np.arange(len(rows.y)))  # The fits then keep left-out moments.
    numbered = job._replace(dataset=dataset.of_rows(rows), all_inputs=rows.x)
    depth = "exact" if job.configuration.may_deepen else "never"
    fits = [
        fit(_probit_job(numbered, rows.y[:, 0] == k).configured(depth=depth))
        for k in ([1] if len(frequencies) == 2 else range(len(frequencies)))
    ]
    posterior = combine(tuple(part.posterior for part in fits), rows, job)
    result = _joined(posterior, job.dataset, fits)
    if posterior.pool is not None and posterior.pool.forest is not None:
        return result._replace(settings=with_auto_depth(result.settings))
    return result


def fit_cumulative_link(job: Job, fit: Fit) -> FitResult:
    """Regress on the ranks of the classes, each of which is a rounded latent value."""
    dataset, task = job.dataset.subsample(), job.configuration.task
    ranks, frequencies = task.ranks, task.class_frequencies
    assert ranks is not None and frequencies is not None
    rows = dataset.sample.weighted(dataset.discount)
    rank, last = 1.0 * ranks[rows.y.astype(int)], len(ranks) - 1
    depth = "exact" if job.configuration.may_deepen else "never"
    if last == 1:
        latent_job = _probit_job(job._replace(dataset=dataset), rank[:, 0] == 1)
    else:
        sides = 1.0 * (rank == last) - (rank == 0)
        rows = rows._replace(y=rank, side=sides, rounding=np.full(len(rank), 0.5))
        shares = np.cumsum(frequencies[np.argsort(ranks)])
        output = OutputSpec(Gaussian(), warp=CutPoints.of(ndtri(shares[:-1] / shares[-1])))
        task = task._replace(class_frequencies=None, ranks=None)
        latent_job = job._replace(dataset=dataset.of_rows(rows)).configured(
            task=task, outputs=(output,)
        )
    latent = fit(latent_job.configured(depth=depth))
    return _joined(CumulativeLink(latent.posterior, ranks), job.dataset, [latent])


def fit_hurdle(job: Job, fit: Fit) -> FitResult:
    """Model the lower point mass apart or, if there is none, the upper one."""
    units, rows = job.dataset.units, job.dataset.sample
    assert units.point_masses is not None
    low, high = units.point_masses[0]
    side, value = (1, high) if low is None else (-1, low)
    remaining_masses = None if low is None else ((None, high),)
    on_mass, earlier = rows.sides[:, 0] == side, _earlier(job)
    # A kernel that the user gave is laid out for the table's own columns, so it gets no more.
    inputs = rows.x * [not feature.role for feature in job.layout.features]
    controls = () if job.configuration.kernel else point_mass_indicators(inputs, on_mass)
    layout = job.layout._replace(flows=job.layout.flows + controls)
    gate = fit(_probit_job(job._replace(layout=layout), on_mass))
    off_mass = job.dataset.where(lambda rows: rows.sides[:, 0] != side)
    off_mass = off_mass._replace(units=units._replace(point_masses=remaining_masses))
    start = earlier.rest if isinstance(earlier, Hurdle) else job.start
    rest = fit(job._replace(dataset=off_mass, start=start))
    dataset = _in_units_of([rest], job.dataset)
    value = float(dataset.units.y.apply(np.array(value)))
    hurdle = Hurdle(
        gate.posterior, rest.posterior, value, side, _exceedance_probability(rest, value, side)
    )
    return _joined(hurdle, dataset, [rest, gate])


def fit_extremes(job: Job, fit: Fit) -> FitResult:
    """Fit a mixture of two experts, and keep it if it beats one model of all rows."""
    (output,), dataset = job.configuration.outputs, job.dataset
    extremes, *others = output.extremes
    rescaled = dataset.rescaled(Scaling.of(dataset.sample.y[:, 0]))
    single_job = job.configured(outputs=(output._replace(extremes=()),))
    single_job = single_job._replace(dataset=rescaled, start=None)
    job = job.configured(outputs=(output._replace(extremes=tuple(others)),))
    is_extreme = _are_extreme(extremes, dataset, dataset.sample)
    gate, bulk_x = fit(_probit_job(job, is_extreme)), dataset.sample.x[~is_extreme]
    bulk_x = bulk_x[evenly_spaced(len(bulk_x), _CHECKED)]
    # A moderate step that the inputs explain is a jump of the function, which hidden layers model.
    if not extremes.is_gross and probit(gate.posterior)(bulk_x)[0].mean() < is_extreme.mean() / 2:
        return fit(job if others else single_job)
    mixture = _fit_experts(job._replace(context=job.context.substage("usual")), extremes, gate, fit)
    if has_left_out(mixture.posterior):
        single = fit(single_job.configured(depth="never"))
        if not _improves(mixture, single):
            return single if job.configuration.depth == "never" else fit(single_job)
    means = mixture.posterior.predictor(noise=True)(bulk_x).moments()[0]
    if extremes.include(mixture.dataset.units.y.undo(means)).mean() > 0.5:
        warn(
            f"{is_extreme.sum()} of {len(is_extreme)} targets lie "
            f"{'above' if extremes.side > 0 else 'below'} {extremes.threshold:.3g}, far from all "
            "others. The predicted mean includes them, and the median is a usual value. If they "
            "are mistakes, drop those rows."
        )
    return mixture


def fit_each_output(job: Job, fit: Fit) -> FitResult:
    """Fit each output alone. One with missing values takes others as inputs, if that pays."""
    earlier, jobs = _earlier(job), []
    for output, configuration in enumerate(job.configuration.by_output):
        start = earlier.outputs[output] if isinstance(earlier, IndependentOutputs) else None
        dataset, context = job.dataset.output(output), job.context.substage(f"output-{output}")
        jobs.append(
            Job(dataset, configuration, job.layout, job.all_inputs, start, context, job.seed)
        )
    fits = alone = list(map(fit, jobs))
    measured = ~np.isnan(job.dataset.sample.y)
    roles = set(job.configuration.task.roles) - {"time", "coordinates"}
    may_borrow = job.configuration.kernel is None and not roles
    if job.all_inputs is not None and may_borrow and not measured.all():
        means = np.column_stack([_left_out_means(part.posterior, job.all_inputs) for part in alone])
        # Only an output that was measured in rows where another was not has anything to add.
        adds = measured.T @ ~measured
        fits = [
            _with_auxiliaries(part, k, alone, means, np.flatnonzero(adds[:, k]).tolist(), fit)
            for k, part in enumerate(jobs)
        ]
    posterior = IndependentOutputs(tuple(part.posterior for part in fits))
    return _joined(posterior, _in_units_of(fits, job.dataset), fits)._replace(
        settings=joined_settings([part.settings for part in fits], job.configuration.task.outputs),
        has_biased_mean=np.concatenate([part.has_biased_mean for part in fits]),
    )


def _probit_job(job: Job, is_positive: Mask) -> Job:
    """An event is a noisy observation of f that lies above 0."""
    rows, side = job.dataset.sample.weighted(job.dataset.discount), 2.0 * is_positive[:, None] - 1
    std: Floats = np.full_like(side, np.sqrt(PROBIT_NOISE))
    dataset = job.dataset.of_rows(rows._replace(y=0 * side, side=side, std=std))
    units = dataset.units._replace(y=Scaling.none(), bounds=None, point_masses=None)
    task = job.configuration.task._replace(class_frequencies=None, ranks=None)
    job = job.configured(task=task, outputs=(OutputSpec(Known()),), exact=True, depth="never")
    return job._replace(dataset=dataset._replace(units=units), start=None)


def _exceedance_probability(rest: FitResult, value: float, side: int) -> float:
    """Return the probability that a target can pass the point mass, by the rule of succession.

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
        far = far.with_pseudo_variance(np.abs(far.sample.y[0] - threshold) / 2)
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
    assert job.all_inputs is not None and rows.row_index is not None
    ranks = rankdata(np.column_stack([rows.y, means[rows.row_index][:, others]]), axis=0)
    ranks -= ranks.mean(axis=0)
    spearman = np.abs(ranks[:, 0] @ ranks[:, 1:]) / (np.linalg.norm(ranks[:, 1:], axis=0) + 1e-300)
    others = [others[k] for k in sorted(np.argsort(-spearman, kind="stable")[:MAX_AUXILIARIES])]
    scaling, more = Scaling.of(means[:, others]), (0, len(others))
    all_inputs = np.hstack([job.all_inputs, scaling.apply(means[:, others])])
    features = layout.features + [Feature(str(k), next_group(layout.features) + k) for k in others]
    wider = job.configured(depth="never")._replace(
        dataset=job.dataset._replace(sample=rows._replace(x=all_inputs[rows.row_index])),
        layout=layout._replace(
            features=features,
            origin=np.pad(layout.origin, more),
            may_warp=np.pad(layout.may_warp, more),
        ),
        all_inputs=all_inputs,
        start=None,
    )
    if not _improves(found := fit(wider), alone[output]):
        return alone[output]
    auxiliaries = tuple(alone[k].posterior for k in others)
    autoregressive = AutoregressiveOutput(found.posterior, auxiliaries, tuple(others), scaling)
    return found._replace(posterior=Ensemble.of_one(autoregressive))


def _left_out_means(posterior: Ensemble, all_inputs: Floats) -> Floats:
    """Leave each row out if possible, so that the means err there as they will at a new row."""
    if has_left_out(posterior):
        posterior, all_inputs = (
            loo_posterior(posterior),
            np.arange(len(all_inputs), dtype=float)[:, None],
        )
    return PredictiveDistribution(
        posterior.predictor(noise=True), all_inputs, Scaling.none()
    ).mean()


def _improves(new: FitResult, old: FitResult) -> bool:
    """Apply the rule of selection to two whole fits, in the user's units."""

    def scores(result: FitResult) -> Floats:
        rows, predictor = (
            result.dataset.sample,
            loo_posterior(result.posterior).predictor(noise=True),
        )
        assert rows.row_index is not None
        log = log_density(predictor(rows.row_index[:, None].astype(float)), rows)
        return log - rows.intervals.is_point * np.log(result.dataset.units.y.scale)

    return improves(scores(new), scores(old), old.dataset.sample.weights)


def _earlier(job: Job) -> Posterior | None:
    return None if job.start is None else job.start.members[0].posterior


def _in_units_of(fits: Sequence[FitResult], dataset: Dataset) -> Dataset:
    """Rescale the dataset as its outputs' fits have done."""
    (centre, scale), current = np.transpose([fit.dataset.units.y for fit in fits]), dataset.units.y
    return dataset.rescaled(Scaling(current.apply(centre), scale / current.scale))


def _joined(posterior: Posterior, dataset: Dataset, fits: Sequence[FitResult]) -> FitResult:
    """Take the first fit's settings and curve, with the other parts' bounds added."""
    (bound, curve, mixed), rest = fits[0].training, sum(part.training.bound for part in fits[1:])
    training = TrainingSummary(bound + rest, curve + rest, mixed)
    settings = fits[0].settings
    if settings["n_members"] == 0 and any(part.settings["n_members"] == "auto" for part in fits):
        settings = with_auto_depth(settings)
    return fits[0]._replace(
        dataset=dataset, posterior=Ensemble.of_one(posterior), training=training, settings=settings
    )
