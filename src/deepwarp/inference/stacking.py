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
from deepwarp.inference.defaults import FEW_ROWS
from deepwarp.inference.targets import are_unbiased
from deepwarp.inference.validation import Validation, log_scores
from deepwarp.predictive.posterior import Ensemble, Member

_PRIOR_ROWS = 3.0  # The weights have a Dirichlet prior worth so many rows.
_INFLATION = 2.0  # Left-out errors are correlated, so a gap's standard error is multiplied by this.
_MIN_WEIGHT, _MIN_WEIGHT_IF_LONG = 0.02, 0.1  # A smaller weight is not worth a member's time.
_DRAWS = 128


class MixtureErrors(NamedTuple):
    """The averages over the rows from which a mixture's CRPS and squared error follow."""

    to_target: Floats  # For each model, this is the distance of a draw from the target.
    between: Floats  # For each pair of models, this is the distance between their draws.
    products: Floats  # For each pair, this is the product of the errors of their means.


def stack(
    candidates: Sequence[Candidate], job: Job, *, keep_deep: bool
) -> tuple[Ensemble, Candidate]:
    """Return the ensemble and its first member. Deep GPs come first, and then the heaviest."""
    is_deep = np.array([candidate.gp.is_deep for candidate in candidates])
    if is_deep.all():  # They differ only in their seed.
        return Ensemble(tuple(Member(c.gp, 1 / len(candidates)) for c in candidates)), candidates[0]
    validation, dataset = Validation.of(job.dataset), job.dataset.subsample()
    rows, left_out = validation.rows, [_left_out(candidate) for candidate in candidates]
    is_long = len(rows.y) > max(job.configuration.most_dense, FEW_ROWS)
    if validation.has_too_many_to_test or candidates[0].tested is not None:
        rows = rows.rows(tested := validation.test_rows())
        left_out = [_left_out(candidate, tested) for candidate in candidates]
    gps = [candidate.gp for candidate in candidates]
    scores = np.array([log_scores(gp, f, rows) for gp, f in zip(gps, left_out, strict=True)])
    marginals = [gp.observe(f, noise=True) for gp, f in zip(gps, left_out, strict=True)]

    eligible, errors = np.ones(len(gps), bool), None
    is_plain = not rows.sides.any() and not np.any(rows.stds > 0)
    means = np.array([own.moments()[0] for own in marginals if is_plain])
    if is_plain and rows.std is None:
        # A bias that is small beside the noise hardly shows in a score, but spoils every total.
        eligible = are_unbiased(rows.y[:, 0], means, rows.weights)
    if rows.std is not None and np.ptp(rows.y) <= 1e-6:
        eligible &= ~is_deep  # A deep GP would have learned that the function is flat.
    eligible |= ~eligible.any()
    if is_plain and eligible.sum() > 1:
        errors = _mixture_errors(list(compress(marginals, eligible)), means[eligible], rows)
    weights = np.zeros(len(gps))
    weights[eligible] = stacking_weights(scores[eligible], rows.weights, errors)

    kinds = np.array([str(gp.describe()) if gp.is_deep else "" for gp in gps])
    for kind in set(kinds[is_deep]):  # Deep GPs of one kind differ only by chance.
        weights[kinds == kind] = weights[kinds == kind].mean()
    floor = _MIN_WEIGHT / 4 * (keep_deep & is_deep)
    # Hidden layers have seen the rows that they are scored on, which flatters them on few rows.
    floor[np.argmin(is_deep)] = 2 * _MIN_WEIGHT * (is_deep.any() and not is_long)
    least = min(_MIN_WEIGHT_IF_LONG if is_long else _MIN_WEIGHT, weights.max())
    weights = np.maximum(weights * (weights >= least), floor)

    order = [k for k in np.lexsort((-weights * ~is_deep, ~is_deep)) if weights[k]]
    mean_scores = scores @ rows.weights / rows.total - dataset.log_jacobian / dataset.total
    tables = {k: _left_out_table(candidates[k], job, validation.group) for k in order}
    shares, mean_scores = (weights / weights.sum()).tolist(), mean_scores.tolist()
    members = (Member(gps[k], shares[k], mean_scores[k], tables[k]) for k in order)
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
    prior, rows = (
        _PRIOR_ROWS * np.exp(-0.5 * (gap / error / _INFLATION) ** 2) / total,
        weight / total,
    )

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


def _left_out(candidate: Candidate, rows: Ints | None = None) -> LatentMoments:
    assert candidate.left_out is not None
    if rows is None or candidate.tested is not None:
        return candidate.left_out
    return LatentMoments.from_array(candidate.left_out.to_array()[rows])


@np.errstate(over="ignore", invalid="ignore")
def _mixture_errors(
    marginals: Sequence[Marginals], means: Floats, rows: Observations
) -> MixtureErrors | None:
    """Return None if any model overflows, or predicts without any error."""
    y, weight = rows.y[:, 0], rows.weights / rows.total
    draws = [own.sample(_DRAWS, np.random.default_rng(0)) for own in marginals]
    others = [np.roll(own, 1, axis=0) for own in draws]
    between = np.array([[np.abs(a - b).mean(axis=0) @ weight for a in draws] for b in others])
    to_target = np.array([np.abs(own - y).mean(axis=0) @ weight for own in draws])
    errors = MixtureErrors(
        to_target, (between + between.T) / 2, (means - y) * weight @ (means - y).T
    )
    is_finite = all(np.isfinite(part).all() for part in errors)
    return errors if is_finite and np.diag(errors.products).all() else None


def _left_out_table(candidate: Candidate, job: Job, group: Ints) -> Floats | None:
    """Cover every row of the user's table. One that was not fitted gets its plain prediction."""
    numbers = job.dataset.sample.number
    if job.table is None or numbers is None or candidate.tested is not None:
        return None
    moments = (candidate.by_replicates or (lambda: _left_out(candidate)))().to_array()
    table = np.zeros((len(job.table), *moments.shape[1:]))
    table[numbers] = moments[group]
    if len(others := np.setdiff1d(np.arange(len(table)), numbers)):
        table[others] = candidate.gp.latent()(job.table[others]).to_array()
    return table
