"""Stacking: the weights of the candidates, from how well their mixture predicts left-out rows."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from deepwarp.arrays import Floats, Ints
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.data.observations import Observations
from deepwarp.inference.base import Candidate, Job
from deepwarp.inference.defaults import MAX_DENSE_ROWS
from deepwarp.inference.targets import are_unbiased
from deepwarp.inference.validation import Validation, log_scores
from deepwarp.predictive.posterior import Ensemble, Member

_PRIOR_ROWS = 3.0  # This is the concentration of the weights' Dirichlet prior.
_INFLATION = 2.0  # Left-out errors are correlated, so a gap's standard error is multiplied by this.
_MIN_WEIGHT, _MIN_WEIGHT_IF_LARGE = 0.02, 0.1  # A smaller weight is not worth a member's time.
# A deep GP that was asked for stays. So does the best exact GP beside it, on a small table, since
# hidden layers have seen the rows that they are scored on.
_DEEP_FLOOR, _EXACT_FLOOR = 0.005, 0.04
_DRAWS = 128


class MixtureErrors(NamedTuple):
    """The averages over the rows from which a mixture's CRPS and squared error follow."""

    to_target: Floats  # For each model, this is the distance of a draw from the target.
    between: Floats  # For each pair of models, this is the distance between their draws.
    products: Floats  # For each pair, this is the product of the errors of their means.


def stack(
    candidates: Sequence[Candidate], job: Job, *, keep_deep: bool
) -> tuple[Ensemble, Candidate]:
    """Return the ensemble and its first member. Deep GPs come first, and the others by weight."""
    is_deep = np.array([candidate.gp.is_deep for candidate in candidates])
    if is_deep.all():  # They differ only in their seed.
        return Ensemble(tuple(Member(c.gp, 1 / len(candidates)) for c in candidates)), candidates[0]
    validation, dataset = Validation.of(job.dataset), job.dataset.subsample()
    rows, moments = validation.rows, [_cv_moments(candidate) for candidate in candidates]
    is_large = len(rows.y) > max(job.configuration.max_dense_rows, MAX_DENSE_ROWS)
    tested = np.arange(len(rows.y))
    if validation.has_too_many_to_test or candidates[0].test_rows is not None:
        rows = rows.rows(tested := validation.test_rows())
        moments = [_cv_moments(candidate, tested) for candidate in candidates]
    n_scored = len(rows.y)
    if blocked := candidates[0].blocked:
        # Half of the weight goes to rows that were left out alone, and half to those in blocks.
        parts = [tested, *(part.rows for part in blocked)]
        shares = [0.5, *[0.5 / len(blocked)] * len(blocked)]
        factors = [
            np.full(len(part), share * n_scored / len(part))
            for share, part in zip(shares, parts, strict=True)
        ]
        rows = validation.rows.rows(np.concatenate(parts)).weighted(np.concatenate(factors))
        tables = (
            [f, *(part.moments for part in c.blocked)]
            for f, c in zip(moments, candidates, strict=True)
        )
        moments = [
            LatentMoments.from_array(np.concatenate([f.to_array() for f in each]))
            for each in tables
        ]
    gps = [candidate.gp for candidate in candidates]
    scores = np.array([log_scores(gp, f, rows) for gp, f in zip(gps, moments, strict=True)])
    marginals = [gp.observe(f, noise=True) for gp, f in zip(gps, moments, strict=True)]

    eligible, errors = np.ones(len(gps), bool), None
    if rows.std is not None and np.ptp(rows.y) <= 1e-6:
        eligible = ~is_deep  # A deep GP would have learned that the function is flat.
    # Errors of the mean say little where a target is censored, or has a noise of its own.
    if not rows.sides.any() and not np.any(rows.stds > 0):
        means = np.array([member.moments()[0] for member in marginals])
        if rows.std is None:
            # A bias that is small beside the noise hardly shows in a score, but spoils every total.
            alone = slice(n_scored)  # The errors of a block share their sign by chance.
            unbiased = are_unbiased(
                rows.y[alone, 0], means[:, alone], validation.rows.weights[tested]
            )
            eligible = unbiased if unbiased.any() else eligible
        if eligible.sum() > 1:
            errors = _mixture_errors(list(compress(marginals, eligible)), means[eligible], rows)
    weights = np.zeros(len(gps))
    weights[eligible] = stacking_weights(scores[eligible], rows.weights, errors)

    kinds = np.array([str(gp.describe()) if gp.is_deep else "" for gp in gps])
    for kind in set(kinds[is_deep]):  # Deep GPs of one kind differ only by chance.
        weights[kinds == kind] = weights[kinds == kind].mean()
    floor = np.where(is_deep & keep_deep, _DEEP_FLOOR, 0)
    if is_deep.any() and not is_large:
        floor[np.flatnonzero(~is_deep)[0]] = _EXACT_FLOOR
    least = min(_MIN_WEIGHT_IF_LARGE if is_large else _MIN_WEIGHT, weights.max())
    weights = np.maximum(weights * (weights >= least), floor)

    kept = np.flatnonzero(weights).tolist()
    order = sorted(kept, key=lambda k: -np.inf if is_deep[k] else -weights[k])
    mean_scores = np.average(scores[:, :n_scored], 1, rows.weights[:n_scored])
    mean_scores -= dataset.log_jacobian / dataset.total
    left_out = {k: _loo_moments(candidates[k], job, validation.group) for k in order}
    shares, mean_scores = (weights / weights.sum()).tolist(), mean_scores.tolist()
    members = (Member(gps[k], shares[k], mean_scores[k], left_out[k]) for k in order)
    return Ensemble(tuple(members)), candidates[order[0]]


def stacking_weights(scores: Floats, weight: Floats, errors: MixtureErrors | None = None) -> Floats:
    """Return the weights of the mixture with the best left-out scores (Yao et al. 2018).

    `scores` holds log densities, as (models, rows). With `errors`, the logarithms of the CRPS and
    the RMSE count too, since the log score would give up the mean for a sharper peak. The prior
    favours each model that is within chance of the best.
    """
    total, densities = weight.sum(), np.exp(scores - scores.max(axis=0))
    behind = scores - scores[np.argmax(scores @ weight)]
    gap = behind @ weight
    error = np.sqrt((behind - gap[:, None] / total) ** 2 @ weight) + 1
    prior = _PRIOR_ROWS * np.exp(-0.5 * (gap / error / _INFLATION) ** 2) / total
    rows = weight / total

    def loss(logits: Floats) -> tuple[float, Floats]:
        w = softmax(logits)
        value = -rows @ np.log(w @ densities) - prior @ np.log(w)
        gradient = -densities @ (rows / (w @ densities)) - prior / w
        if errors is not None:
            crps = w @ errors.to_target - w @ errors.between @ w / 2
            square = w @ errors.products @ w
            value += np.log(crps) + np.log(square) / 2
            gradient += (
                errors.to_target - errors.between @ w
            ) / crps + errors.products @ w / square
        return value, w * (gradient - w @ gradient)

    start, limits = np.zeros(len(scores)), [(-10, 10)] * len(scores)
    return softmax(minimize(loss, start, method="L-BFGS-B", jac=True, bounds=limits, tol=1e-12).x)


def _cv_moments(candidate: Candidate, rows: Ints | None = None) -> LatentMoments:
    assert candidate.cv_moments is not None
    if rows is None or candidate.test_rows is not None:
        return candidate.cv_moments
    return candidate.cv_moments.rows(rows)


@np.errstate(over="ignore", invalid="ignore")
def _mixture_errors(
    marginals: Sequence[Marginals], means: Floats, rows: Observations
) -> MixtureErrors | None:
    """Return None if any model overflows, or predicts without any error."""
    y, weight = rows.y[:, 0], rows.weights / rows.total
    draws = [model.sample(_DRAWS, np.random.default_rng(0)) for model in marginals]
    others = [np.roll(a, 1, axis=0) for a in draws]
    between = np.array([[np.abs(a - b).mean(axis=0) @ weight for a in draws] for b in others])
    to_target = np.array([np.abs(a - y).mean(axis=0) @ weight for a in draws])
    errors = MixtureErrors(
        to_target, (between + between.T) / 2, (means - y) * weight @ (means - y).T
    )
    is_finite = all(np.isfinite(part).all() for part in errors)
    return errors if is_finite and np.diag(errors.products).all() else None


def _loo_moments(candidate: Candidate, job: Job, group: Ints) -> Floats | None:
    """Return the moments at every row of the user's table, with each fitted one left out."""
    numbers = job.dataset.sample.row_index
    if job.all_inputs is None or numbers is None or candidate.test_rows is not None:
        return None
    moments = (candidate.leave_replicates_out or (lambda: _cv_moments(candidate)))().to_array()
    table = np.zeros((len(job.all_inputs), *moments.shape[1:]))
    table[numbers] = moments[group]
    if len(others := np.setdiff1d(np.arange(len(table)), numbers)):
        table[others] = candidate.gp.latent()(job.all_inputs[others]).to_array()
    return table
