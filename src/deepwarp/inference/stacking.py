"""How much say each model gets, from how well it predicts rows that are left out."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.families import ContinuousMarginals
from deepwarp.core.marginals.mixture import LatentMoments, Noise
from deepwarp.data.observations import Observations
from deepwarp.inference.base import Candidate, Job
from deepwarp.inference.efforts import FEW_ROWS
from deepwarp.inference.tails import keep_the_mean
from deepwarp.predictive.posterior import Ensemble, Member, Single

_WORST = -50.0  # log density of a row; only an outlier has less
_PRIOR_ROWS = 3.0
_DOUBT = 2.0  # times the standard error of a gap, since rows that are left out err together
_DRAWS = 128
_LEAST, _LEAST_OF_LONG = 0.02, 0.1  # a weight that is worth a member's time
_SAFE = 0.04
_TESTED_SHARE, _MOST_TESTED = 0.25, 4096


class MeanErrors(NamedTuple):
    """The means over the rows from which a mixture's CRPS and squared error follow."""

    to_target: Floats  # (models,): the distance of a draw from the target
    between: Floats  # (models, models): the distance between their draws
    products: Floats  # (models, models): the product of the errors of their means


def stacked(
    deep: Sequence[Candidate], shallow: Sequence[Candidate], job: Job, *, keep_deep: bool
) -> tuple[Ensemble, Candidate]:
    """With the first of its members. Deep GPs come first, and if kept they always have some say."""
    candidates = [*deep, *shallow]
    if not shallow:  # they differ only in their seed
        return Ensemble(tuple(Member(c.posterior, 1 / len(deep)) for c in deep)), deep[0]
    dataset = job.dataset.subsample()
    (rows, group, _), whole = dataset.distinct_rows(), candidates
    long = len(rows.y) > job.outline.most_exact and len(rows.y) > FEW_ROWS
    if (deep and deep[0].tested is not None) or len(rows.y) > _MOST_TESTED:
        tested = rows_to_test(len(rows.y))
        rows, candidates = rows.rows(tested), [_narrowed(c, tested) for c in candidates]
    scores = np.array([_scores(candidate, rows) for candidate in candidates])
    sound = _keep_the_mean(candidates, rows)
    sound[: len(deep)] &= rows.std is None or np.ptp(rows.y) > 1e-6  # or it has learned a flat one
    sound |= ~sound.any()
    weights, kept = np.zeros(len(candidates)), list(compress(candidates, sound))
    weights[sound] = stacking_weights(scores[sound], rows.weights, _errors(kept, rows))
    kinds = np.array([str(candidate.posterior.described()) for candidate in deep])
    for kind in set(kinds):  # deep GPs of one kind differ by chance, and what they share holds
        alike = np.flatnonzero(kinds == kind)
        weights[alike] = weights[alike].mean()
    is_exact = np.arange(len(candidates)) >= len(deep)
    floor = _LEAST / 4 * (keep_deep & ~is_exact)
    # Hidden layers have seen the rows that they are scored on, which tells if those are few.
    floor[len(deep)] = _SAFE * (bool(deep) and not long)
    least = min(_LEAST_OF_LONG if long else _LEAST, weights.max())
    weights = np.maximum(weights * (weights >= least), floor)
    order = [k for k in np.lexsort((-weights * is_exact, is_exact)) if weights[k]]
    in_units = scores @ rows.weights / rows.total - dataset.log_jacobian / dataset.total
    members = (
        Member(
            candidates[k].posterior,
            float(weights[k] / weights.sum()),
            float(in_units[k]),
            _table(whole[k], job, group),
        )
        for k in order
    )
    return Ensemble(tuple(members)), candidates[order[0]]


def rows_to_test(n_rows: int) -> Ints:
    """Of a long table's distinct rows, those on which its models are compared."""
    count = min(round(_TESTED_SHARE * n_rows), _MOST_TESTED)
    return np.sort(np.random.default_rng(0).permutation(n_rows)[:count])


def _narrowed(candidate: Candidate, rows: Ints) -> Candidate:
    if candidate.tested is not None or candidate.left_out is None:
        return candidate
    return candidate._replace(
        left_out=LatentMoments.from_array(candidate.left_out.to_array()[rows])
    )


def stacking_weights(scores: Floats, weight: Floats, errors: MeanErrors | None = None) -> Floats:
    """Those of the mixture with the best left-out scores (Yao et al. 2018).

    `scores` holds log densities, as (models, rows). With `errors`, the logarithms of the CRPS and
    the RMSE count too, since the log score would give up the mean for a sharper peak. A Dirichlet
    prior worth a few rows favours each model that is within chance of the best.
    """
    total, densities = weight.sum(), np.exp(scores - scores.max(axis=0))
    behind = scores - scores[np.argmax(scores @ weight)]
    gap = behind @ weight
    error = np.sqrt((behind - gap[:, None] / total) ** 2 @ weight) + 1
    prior = _PRIOR_ROWS * np.exp(-0.5 * (gap / error / _DOUBT) ** 2) / total
    rows = weight / total

    def loss(logits: Floats) -> tuple[float, Floats]:
        w = softmax(logits)
        value = -rows @ np.log(w @ densities) - prior @ np.log(w)
        slope = -densities @ (rows / (w @ densities)) - prior / w
        if errors is not None:
            crps = w @ errors.to_target - w @ errors.between @ w / 2
            square = w @ errors.products @ w
            value += np.log(crps) + np.log(square) / 2
            slope += (errors.to_target - errors.between @ w) / crps + errors.products @ w / square
        return value, w * (slope - w @ slope)

    start, limits = np.zeros(len(scores)), [(-10, 10)] * len(scores)
    return softmax(minimize(loss, start, method="L-BFGS-B", jac=True, bounds=limits, tol=1e-12).x)


@np.errstate(over="ignore", invalid="ignore")
def _errors(candidates: Sequence[Candidate], rows: Observations) -> MeanErrors | None:
    """None where the targets are not plain numbers, or are predicted without any error."""
    if len(candidates) < 2 or rows.sides.any() or np.any(rows.stds > 0):
        return None
    y, weight, each = rows.y[:, 0], rows.weights / rows.total, list(map(_observed, candidates))
    draws = [own.sample(_DRAWS, np.random.default_rng(0)) for own in each]
    others = [np.roll(own, 1, axis=0) for own in draws]
    between = np.array([[np.abs(a - b).mean(axis=0) @ weight for a in draws] for b in others])
    to_target = np.array([np.abs(own - y).mean(axis=0) @ weight for own in draws])
    misses = np.array([own.moments()[0] - y for own in each])
    errors = MeanErrors(to_target, (between + between.T) / 2, misses * weight @ misses.T)
    finite = all(np.isfinite(part).all() for part in errors)
    return errors if finite and np.diag(errors.products).all() else None


def _observed(candidate: Candidate) -> Marginals:
    assert candidate.left_out is not None
    return candidate.posterior.observed(candidate.left_out, noise=True)


def log_scores(gp: Single, f: LatentMoments, rows: Observations) -> Floats:
    """The log density of each row under `f`, or its chance to lie beyond its bound."""
    own_noise = rows.std is not None and not getattr(gp, "counts", False)
    marginals = gp.observed(f, noise=not own_noise)
    if own_noise and rows.stds.any():
        assert isinstance(marginals, ContinuousMarginals)
        marginals = ContinuousMarginals(marginals.latent, Noise.normal(rows.stds**2))
    return log_density(marginals, rows)


def log_density(marginals: Marginals, rows: Observations) -> Floats:
    y, side = rows.y[:, 0], rows.sides[:, 0]
    log = marginals.logpdf(y)
    if side.any():
        beyond = np.where(side > 0, marginals.at_least(y), marginals.cdf(y))
        log = np.where(side == 0, log, np.log(np.maximum(beyond, 1e-300)))
    return np.fmax(log, _WORST)


def _scores(candidate: Candidate, rows: Observations) -> Floats:
    assert candidate.left_out is not None
    return log_scores(candidate.posterior, candidate.left_out, rows)


def _keep_the_mean(candidates: Sequence[Candidate], rows: Observations) -> Mask:
    """A bias that is small beside the noise hardly shows in a score, but spoils every total."""
    if rows.sides.any() or rows.std is not None:
        return np.ones(len(candidates), bool)
    means = np.array([_observed(candidate).moments()[0] for candidate in candidates])
    return keep_the_mean(rows.y[:, 0], means, rows.weights)


def _table(candidate: Candidate, job: Job, group: Ints) -> Floats | None:
    """For every row of the user's table. One that it was not fitted to has its plain prediction."""
    numbers = job.dataset.sample.number
    if job.table is None or numbers is None or candidate.left_out is None:
        return None
    if candidate.tested is not None:
        return None
    apart = candidate.left_out if candidate.by_setting is None else candidate.by_setting()
    packed = apart.to_array()
    table = np.zeros((len(job.table), *packed.shape[1:]))
    table[numbers] = packed[group]
    if len(others := np.setdiff1d(np.arange(len(table)), numbers)):
        table[others] = candidate.posterior.source()(job.table[others]).to_array()
    return table
