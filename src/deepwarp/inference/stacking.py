"""How much say each model gets, from how well it predicts rows that are left out."""

from collections.abc import Sequence

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.components import Components
from deepwarp.core.marginals.continuous import Continuous
from deepwarp.core.marginals.mixture import Noise
from deepwarp.data.readings import Readings
from deepwarp.inference.base import Candidate, Job
from deepwarp.inference.efforts import FEW_ROWS
from deepwarp.inference.tails import keep_the_mean
from deepwarp.predictive.posterior import Ensemble, Member, Single

_WORST = -50.0  # log density of a row; only an outlier has less
_PRIOR_ROWS, _SWEEPS = 3.0, 60
_DOUBT = 2.0  # times the standard error of a gap, since rows that are left out err together
_DRAWS = 128
_LEAST, _LEAST_OF_LONG = 0.02, 0.1  # a weight that is worth a member's time
_SAFE = 0.04
_TESTED_SHARE, _MOST_TESTED = 0.25, 4096


def stacked(
    deep: Sequence[Candidate], shallow: Sequence[Candidate], job: Job, *, keep_deep: bool
) -> tuple[Ensemble, Candidate]:
    """With the first of its members. Deep GPs come first, and if kept they always have some say."""
    candidates = [*deep, *shallow]
    if not shallow:  # they differ only in their seed
        return Ensemble(tuple(Member(c.posterior, 1 / len(deep)) for c in deep)), deep[0]
    dataset = job.dataset.kept()
    (rows, group, _), whole = dataset.merged(), candidates
    long = len(rows.y) > job.outline.most_exact and len(rows.y) > FEW_ROWS
    if (deep and deep[0].tested is not None) or len(rows.y) > _MOST_TESTED:
        tested = rows_to_test(len(rows.y))
        rows, candidates = rows.rows(tested), [_narrowed(c, tested) for c in candidates]
    scores = np.array([_scores(candidate, rows) for candidate in candidates])
    sound = _keep_the_mean(candidates, rows)
    sound[: len(deep)] &= rows.std is None or np.ptp(rows.y) > 1e-6  # or it has learned a flat one
    weights = np.zeros(len(candidates))
    sound |= ~sound.any()
    distances = _distances([c for c, kept in zip(candidates, sound, strict=True) if kept], rows)
    weights[sound] = stacking_weights(scores[sound], rows.weights, distances)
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
    return candidate._replace(left_out=Components.unpacked(candidate.left_out.packed()[rows]))


def stacking_weights(scores: Floats, weight: Floats, distances: Floats | None = None) -> Floats:
    """Those of the mixture with the best log score (Yao et al. 2018), by EM.

    With `distances`, the log of its CRPS counts too, since the log score alone would give up much
    at the few large targets for a little at the many small ones.

    `scores` is (models, rows). A few imagined rows favour the models that do well on their own,
    since scores are rough, and a blend of near equals beats each of them.
    """
    densities, behind = (
        np.exp(scores - scores.max(axis=0)),
        scores - scores[np.argmax(scores @ weight)],
    )
    gap = behind @ weight
    error = np.sqrt((behind - gap[:, None] / weight.sum()) ** 2 @ weight) + 1
    imagined = _PRIOR_ROWS * np.exp(-0.5 * (gap / error / _DOUBT) ** 2)
    weights = np.full(len(scores), 1 / len(scores))
    for _ in range(_SWEEPS):
        weights = weights * (densities @ (weight / (weights @ densities))) + imagined
        if distances is not None:
            weights /= weights.sum()
            slope = distances[-1, :-1] - distances[:-1, :-1] @ weights
            crps = weights @ (distances[-1, :-1] + slope) / 2
            weights *= np.exp(np.clip((weights @ slope - slope) / crps, -3, 3))
        weights /= weights.sum()
    return weights


def _distances(candidates: Sequence[Candidate], rows: Readings) -> Floats | None:
    """The mean distance of one model's draws from another's. The last model is the targets."""
    if len(candidates) < 2 or rows.sides.any() or np.any(rows.stds > 0):
        return None
    draws = [_observed(c).sample(_DRAWS, np.random.default_rng(0)) for c in candidates]
    draws.append(np.broadcast_to(rows.y[:, 0], draws[0].shape))
    others = [np.roll(own, 1, axis=0) for own in draws]
    distances = np.array(
        [[np.abs(a - b).mean(axis=0) @ rows.weights for a in draws] for b in others]
    )
    return (
        (distances + distances.T) / 2
        if np.isfinite(distances).all() and distances[-1].any()
        else None
    )


def _observed(candidate: Candidate) -> Marginals:
    assert candidate.left_out is not None
    return candidate.posterior.observed(candidate.left_out, noise=True)


def log_scores(gp: Single, f: Components, rows: Readings) -> Floats:
    """The log density of each row under `f`, or its chance to lie beyond its bound."""
    own_noise = rows.std is not None and not getattr(gp, "counts", False)
    marginals, y, side = gp.observed(f, noise=not own_noise), rows.y[:, 0], rows.sides[:, 0]
    if own_noise and rows.stds.any():
        assert isinstance(marginals, Continuous)
        marginals = Continuous(marginals.latent, Noise.normal(rows.stds**2))
    log = marginals.logpdf(y)
    if side.any():
        beyond = np.where(side > 0, marginals.at_least(y), marginals.cdf(y))
        log = np.where(side == 0, log, np.log(np.maximum(beyond, 1e-300)))
    return np.fmax(log, _WORST)


def _scores(candidate: Candidate, rows: Readings) -> Floats:
    assert candidate.left_out is not None
    return log_scores(candidate.posterior, candidate.left_out, rows)


def _keep_the_mean(candidates: Sequence[Candidate], rows: Readings) -> Mask:
    """The log score would forgive a model that takes a skew or a second mode for outliers."""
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
    packed = candidate.left_out.packed()
    table = np.zeros((len(job.table), *packed.shape[1:]))
    table[numbers] = packed[group]
    if len(others := np.setdiff1d(np.arange(len(table)), numbers)):
        table[others] = candidate.posterior.source()(job.table[others]).packed()
    return table
