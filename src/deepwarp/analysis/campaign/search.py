"""The next batch: a pool of feasible runs is refined around the best, and a rule picks from it."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign import acquisition
from deepwarp.analysis.campaign.acquisition import ObjectiveSampler, RunSamples, Scalarisation
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.analysis.campaign.surrogate import ResponseModel, Surrogate
from deepwarp.analysis.space import design
from deepwarp.arrays import Floats, Ints, Mask

_GLOBAL, _LOCAL, _GENERATIONS = 1024, 512, 4  # runs in the first pool, and in each generation
_MAX_CENTRES = 24  # picks around which the pool is refined
_MAX_CANDIDATES = 20_000  # More candidates than this are subsampled.
_MAX_BASELINE = 2048  # finished runs that a pick has to beat
_MIN_DISTANCE = 0.02  # in the unit cube, between the picks of a batch
_FAILURE_RADIUS = 0.25  # of the space's diagonal

Rule = Callable[[Mask], Iterator[int]]


class Proposal(NamedTuple):
    """The picks and, if models chose them, what `assess` needs from the search."""

    values: Floats
    rows: Ints | None  # the picks' positions among the candidates
    baseline: Ints | None = None  # the positions of the finished runs that a pick has to beat
    failure_model: ResponseModel | None = None
    regret: Callable[[], float] = lambda: np.nan  # computed only on demand


def next_batch(campaign: Campaign, n: int, rng: np.random.Generator, *, thompson: bool) -> Proposal:
    rows = None
    if (values := campaign.candidates) is not None:
        rows = np.flatnonzero(campaign.region.contains(values))
        values = values[rows := np.sort(rng.permutation(rows)[:_MAX_CANDIDATES])]
    else:
        size = max(_GLOBAL, 4 * n) if campaign.models else design.pool_size(n)
        values = campaign.region.sample(size, rng)
    if campaign.models:
        return _by_models(campaign, values, rows, n, rng, thompson=thompson)
    return _by_design(campaign, values, rows, n, rng)


def _by_design(
    campaign: Campaign, values: Floats, rows: Ints | None, n: int, rng: np.random.Generator
) -> Proposal:
    earlier = np.vstack([campaign.done, campaign.pending, campaign.failed])
    new = ~campaign.space.isin(values, earlier) & ~pd.DataFrame(values).duplicated().to_numpy()
    if new.sum() < n:
        raise _too_few(new.sum(), n)
    earlier = earlier[campaign.region.contains(earlier, recorded=True)]
    if rows is None:
        return Proposal(
            design.choose_from_region(campaign.region, values[new], earlier, n, rng), None
        )
    chosen = design.choose_from_candidates(campaign.space, values[new], earlier, n, rng)
    return Proposal(values[new][chosen], rows[new][chosen])


def _by_models(
    campaign: Campaign,
    values: Floats,
    rows: Ints | None,
    n: int,
    rng: np.random.Generator,
    *,
    thompson: bool,
) -> Proposal:
    region, done, goals = campaign.region, campaign.done, campaign.goals
    failure_model = _fit_failure_model(campaign)
    searched = region.space if campaign.seeks_optimum else None
    surrogate = Surrogate(campaign.models, failure_model, goals, campaign.limits, rng, searched)
    # Runs outside the region, and those that would fail again, inform the models but set no record.
    runs = _best_runs(campaign)
    usable = surrogate.p_usable(done[runs])
    inside = region.contains(done[runs], recorded=True)
    records = runs[inside & (usable >= usable.max(initial=0) / 2)]
    known = done[runs] if len(done) else values[:_MAX_BASELINE]  # The oldest files keep no runs.
    sampler = ObjectiveSampler(campaign, surrogate, known)
    under_way = campaign.pending[region.contains(campaign.pending, recorded=True)]
    baseline, pending, pool = map(sampler, (done[records], under_way, values))
    utility = Scalarisation.of(baseline.append(pool), rng)
    best = utility.best(baseline.append(pending))
    improvement = partial(acquisition.expected_improvement, utility)
    alone = improvement(pool, best)

    def rule() -> Rule:
        if not campaign.seeks_optimum:
            noise = surrogate.noise_variance(pool.values, goals[0].name) / sampler.scale**2
            return partial(acquisition.variance_reduction, pool, pending, noise)
        if thompson:
            return partial(acquisition.thompson_sampling, utility, pool)
        return partial(acquisition.greedy_improvement, utility, pool, best, alone)

    refines = campaign.candidates is None and campaign.seeks_optimum and region.size > len(values)
    for generation in range(_GENERATIONS if refines else 0):
        centres = pool.values[_picks(campaign, pool, rule(), min(max(n, 4), _MAX_CENTRES))]
        if not generation:  # Also search around finished runs that are nearly best in some draws.
            leading = np.argsort(-improvement(baseline, 0.9 * best))[: len(centres) // 2]
            centres = np.vstack([centres, baseline.values[leading]])
        near = region.perturb(rng.choice(centres, _LOCAL), rng) if len(centres) else centres
        more = sampler(near[~region.space.isin(near, pool.values)])
        pool, alone = pool.append(more), np.append(alone, improvement(more, best))
    if len(chosen := _picks(campaign, pool, rule(), n)) < n:
        raise _too_few(len(chosen), n)
    rows, regret = None if rows is None else rows[chosen], partial(utility.regret, baseline, pool)
    return Proposal(pool.values[chosen], rows, records, failure_model, regret)


def _best_runs(campaign: Campaign) -> Ints:
    """The positions of all finished runs or, of very many, of the best in some goal."""
    if len(campaign.done) <= _MAX_BASELINE or campaign.measured is None:
        return np.arange(len(campaign.done))
    objectives = pd.DataFrame(
        {g.name: g.objective(campaign.measured[g.name]) for g in campaign.goals}
    )
    return np.sort(np.argsort(-objectives.rank().max(axis=1).to_numpy())[:_MAX_BASELINE])


def _fit_failure_model(campaign: Campaign) -> ResponseModel | None:
    done = campaign.done[~campaign.space.isin(campaign.done, campaign.failed)]
    if not (len(campaign.failed) and len(done)):
        return None
    from deepwarp.estimators.classifier import DeepGPClassifier

    labels = pd.Series(np.repeat([0, 1], [len(done), len(campaign.failed)]))
    runs, classifier = np.vstack([done, campaign.failed]), DeepGPClassifier()
    with warnings.catch_warnings(action="ignore"):  # The classifier would warn of rare classes.
        return ResponseModel.fit(classifier, campaign.space, runs, labels)


def _picks(campaign: Campaign, pool: RunSamples, rule: Rule, n: int) -> list[int]:
    """Up to `n` picks. While possible, none repeats a run or lies near a failure or a pick."""
    space, values = campaign.space, pool.values
    is_done, to_failed = campaign.is_done(values), _distance_to(campaign, values, campaign.failed)
    risky = to_failed < _FAILURE_RADIUS * np.sqrt(len(space.axes))
    risky[risky] = to_failed[risky] < _distance_to(campaign, values[risky], campaign.done)
    risky |= (to_failed < _MIN_DISTANCE) | (pool.p_success < pool.p_success.max(initial=0) / 2)
    free = ~space.isin(values, np.vstack([campaign.pending, campaign.failed]))
    free &= ~(is_done & campaign.is_noise_free)
    distance, allowed = _distance_to(campaign, values, campaign.pending), free.copy()
    picks, chosen = rule(allowed), list[int]()
    while len(chosen) < n and free.any():
        penalty = 4 * is_done + 2 * risky + (distance <= _MIN_DISTANCE)
        allowed[:] = free & (penalty == penalty[free].min())
        chosen.append(next(picks))
        distance = np.minimum(distance, _distance_to(campaign, values, values[chosen[-1:]]))
        free &= ~space.isin(values, values[chosen[-1:]])
    return chosen


def _distance_to(campaign: Campaign, values: Floats, others: Floats) -> Floats:
    pieces = np.array_split(others, len(others) // 256 + 1)
    each = (campaign.space.distances(values, some).min(axis=1, initial=np.inf) for some in pieces)
    return np.min(list(each), axis=0)


def _too_few(count: int, n: int) -> ValueError:
    return ValueError(
        f"Only {count} distinct row(s) are left to suggest, beside the pending, failed and "
        f"finished runs. Widen the choice, or ask for fewer than {n}."
    )
