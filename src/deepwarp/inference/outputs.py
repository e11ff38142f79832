"""Several outputs, each fitted alone. One with gaps borrows from others if that pays."""

import numpy as np
from scipy.stats import rankdata

from deepwarp.arrays import Floats
from deepwarp.data.scaling import Scaling
from deepwarp.inference.base import Job, Result, in_units_of, summed
from deepwarp.inference.comparison import improves, is_comparable
from deepwarp.inference.configuration import joined_settings
from deepwarp.inference.events import Fit
from deepwarp.predictive.borrowing import MOST_AUXILIARIES, Borrowing
from deepwarp.predictive.distribution import PredictiveDistribution
from deepwarp.predictive.members import has_left_out, left_out
from deepwarp.predictive.posterior import Ensemble, SideBySide


def side_by_side(job: Job, fit: Fit) -> Result:
    earlier, jobs = job.start and job.start.members[0].posterior, []
    for output, outline in enumerate(job.outline.alone):
        start = earlier.outputs[output] if isinstance(earlier, SideBySide) else None
        own = job._replace(dataset=job.dataset.output(output), outline=outline, start=start)
        jobs.append(own._replace(context=job.context.substage(f"output-{output}")))
    fits = alone = list(map(fit, jobs))
    measured = ~np.isnan(job.dataset.sample.y)
    if job.table is not None and not measured.all():
        means = np.column_stack([_means(own.posterior, job.table) for own in alone])
        # Only an output that was measured in rows where another was not has anything to add.
        adds = measured.T @ ~measured
        fits = [
            _borrowing(own, k, alone, means, np.flatnonzero(adds[:, k]).tolist(), fit)
            for k, own in enumerate(jobs)
        ]
    settings = joined_settings([own.settings for own in fits], job.outline.task.outputs)
    posterior = Ensemble.of_one(SideBySide(tuple(own.posterior for own in fits)))
    missed = np.concatenate([own.missed_means for own in fits])
    return Result(in_units_of(fits, job.dataset), posterior, summed(fits), settings, missed)


def _borrowing(
    job: Job, output: int, alone: list[Result], means: Floats, others: list[int], fit: Fit
) -> Result:
    """Its fit with the `means` of the most similar `others` as inputs, if that is better."""
    rows = job.dataset.sample
    if not others or not is_comparable(alone[output]) or (rows.stds == 0).any():
        return alone[output]
    assert job.table is not None and rows.number is not None
    ranks = rankdata(np.column_stack([rows.y, means[rows.number][:, others]]), axis=0)
    ranks -= ranks.mean(axis=0)
    likeness = np.abs(ranks[:, 0] @ ranks[:, 1:]) / (np.linalg.norm(ranks[:, 1:], axis=0) + 1e-300)
    others = [others[k] for k in sorted(np.argsort(-likeness, kind="stable")[:MOST_AUXILIARIES])]
    scaling = Scaling.of(means[:, others])
    table = np.hstack([job.table, scaling.apply(means[:, others])])
    wider = job._replace(
        dataset=job.dataset._replace(sample=rows._replace(x=table[rows.number])),
        outline=job.outline._replace(depth="never"),
        layout=job.layout.with_more(len(others)),
        table=table,
        start=None,
    )
    if not improves(found := fit(wider), alone[output]):
        return alone[output]
    theirs = tuple(alone[k].posterior for k in others)
    borrowing = Borrowing(found.posterior, theirs, tuple(others), scaling)
    return found._replace(posterior=Ensemble.of_one(borrowing))


def _means(posterior: Ensemble, table: Floats) -> Floats:
    """At each row, left out if that can be, so that they err there as they will at a new row."""
    if has_left_out(posterior):
        posterior, table = left_out(posterior), np.arange(len(table), dtype=float)[:, None]
    return PredictiveDistribution(posterior.predictor(noise=True), table, Scaling.none()).mean()
