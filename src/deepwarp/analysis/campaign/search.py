"""The next batch: a pool of allowed runs, grown around the promising ones, and picks from it."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign import rules
from deepwarp.analysis.campaign.belief import Belief
from deepwarp.analysis.campaign.model import Model
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.analysis.campaign.worth import Judge, Outlook, Worth
from deepwarp.analysis.space import design
from deepwarp.arrays import Floats, Ints, Mask

_SPREAD, _LOCAL, _GENERATIONS = 1024, 512, 4  # runs from all over, and runs near the best
_MOST_FOLLOWED = 24  # picks, around which the pool grows
_MOST_CANDIDATES = 20_000  # more are sampled
_MOST_RUNS = 2048  # that a pick has to beat
_APART = 0.02  # in the unit cube, between the picks of a batch
_DOOMED = 0.25  # of the space's diagonal, around a failure

Rule = Callable[[Mask], Iterator[int]]


class Insight(NamedTuple):
    """What the search has learned, beside its picks."""

    failures: Model | None
    rivals: Ints  # among the runs that are done, those that a pick has to beat
    room: Callable[[], float]  # what the best of all runs can be expected to add to them


class Batch(NamedTuple):
    values: Floats
    rows: Ints | None  # among the candidates
    insight: Insight | None = None


def next_batch(campaign: Campaign, n: int, rng: np.random.Generator, *, thompson: bool) -> Batch:
    rows = None
    if (values := campaign.candidates) is not None:
        rows = np.flatnonzero(campaign.region.holds(values))
        values = values[rows := np.sort(rng.permutation(rows)[:_MOST_CANDIDATES])]
    elif campaign.models:
        values = campaign.region.spread(max(_SPREAD, 4 * n), rng)
    else:
        values = campaign.region.spread(design.pool_size(n), rng)
    if campaign.models:
        return _by_models(campaign, values, rows, n, rng, thompson=thompson)
    return _by_design(campaign, values, rows, n, rng)


def _by_design(
    campaign: Campaign, values: Floats, rows: Ints | None, n: int, rng: np.random.Generator
) -> Batch:
    earlier = np.vstack([campaign.done, campaign.pending, campaign.failed])
    new = ~campaign.space.among(values, earlier) & ~pd.DataFrame(values).duplicated().to_numpy()
    if new.sum() < n:
        raise _too_few(new.sum(), n)
    earlier = earlier[campaign.region.held(earlier)]
    if rows is None:
        return Batch(design.anywhere(campaign.region, values[new], earlier, n, rng), None)
    chosen = design.among_candidates(campaign.space, values[new], earlier, n, rng)
    return Batch(values[new][chosen], rows[new][chosen])


def _by_models(
    campaign: Campaign,
    values: Floats,
    rows: Ints | None,
    n: int,
    rng: np.random.Generator,
    *,
    thompson: bool,
) -> Batch:
    region, done, goals = campaign.region, campaign.done, campaign.goals
    seeks = bool(goals[0].sign)
    belief = Belief(campaign, failures := _failures(campaign), rng, wary=seeks)
    some = _notable(campaign)
    count = region.held(done[some])  # runs of another campaign teach, but are no rivals
    usable = belief.usable(done[some])
    count &= usable >= usable.max(initial=0) / 2  # Nor are those that would fail again.
    known = done[some] if len(done) else values[:_MOST_RUNS]  # the first files kept no runs
    judge = Judge(region.space, belief, goals, campaign.limits, known)
    pending = campaign.pending[region.held(campaign.pending)]
    rivals, waiting, pool = map(judge, (done[some[count]], pending, values))
    worth = Worth.of(rivals.joined(pool), rng)
    best = worth.best(rivals.joined(waiting))
    alone = rules.improvement(worth, pool, best)

    def rule() -> Rule:
        if not goals[0].sign:
            noise = belief.noise(pool.values, goals[0].name) / judge.scale**2
            return partial(rules.most_telling, pool, waiting, noise)
        if thompson:
            return partial(rules.best_draws, worth, pool)
        return partial(rules.most_promising, worth, pool, best, alone)

    grows = campaign.candidates is None and seeks and region.size > len(values)
    for generation in range(_GENERATIONS if grows else 0):
        centres = pool.values[_picks(campaign, pool, rule(), min(max(n, 4), _MOST_FOLLOWED))]
        if not generation:
            close = rules.improvement(worth, rivals, 0.9 * best)  # to the best, under some draw
            leading = np.argsort(-close)[: len(centres) // 2]
            centres = np.vstack([centres, rivals.values[leading]])
        near = region.near(rng.choice(centres, _LOCAL), rng) if len(centres) else centres
        more = judge(near[~region.space.among(near, pool.values)])
        pool, alone = pool.joined(more), np.append(alone, rules.improvement(worth, more, best))
    if len(chosen := _picks(campaign, pool, rule(), n)) < n:
        raise _too_few(len(chosen), n)
    insight = Insight(failures, some[count], partial(worth.room, rivals, pool))
    return Batch(pool.values[chosen], None if rows is None else rows[chosen], insight)


def _notable(campaign: Campaign) -> Ints:
    """The runs that are done or, of very many, those that did best in some goal."""
    if len(campaign.done) <= _MOST_RUNS or campaign.measured is None:
        return np.arange(len(campaign.done))
    gains = pd.DataFrame({g.name: g.gain(campaign.measured[g.name]) for g in campaign.goals})
    return np.sort(np.argsort(-gains.rank().max(axis=1).to_numpy())[:_MOST_RUNS])


def _failures(campaign: Campaign) -> Model | None:
    done = campaign.done[~campaign.space.among(campaign.done, campaign.failed)]
    if not (len(campaign.failed) and len(done)):
        return None
    from deepwarp.estimators.classifier import DeepGPClassifier

    labels = pd.Series(np.repeat([0, 1], [len(done), len(campaign.failed)]))
    runs, classifier = np.vstack([done, campaign.failed]), DeepGPClassifier()
    with warnings.catch_warnings(action="ignore"):  # of rare classes
        return Model.fit(classifier, campaign.space, runs, labels)


def _picks(campaign: Campaign, pool: Outlook, rule: Rule, n: int) -> list[int]:
    """Up to `n`. While there is a choice, none is a repeat, or near a failure or another pick."""
    space, values = campaign.space, pool.values
    is_done, to_lost = campaign.is_done(values), _nearest(campaign, values, campaign.failed)
    doomed = to_lost < _DOOMED * np.sqrt(len(space.axes))
    doomed[doomed] = to_lost[doomed] < _nearest(campaign, values[doomed], campaign.done)
    doomed |= (to_lost < _APART) | (pool.success < pool.success.max(initial=0) / 2)
    free = ~space.among(values, np.vstack([campaign.pending, campaign.failed]))
    free &= ~(is_done & campaign.is_noise_free)
    distance, allowed = _nearest(campaign, values, campaign.pending), free.copy()
    picks, chosen = rule(allowed), list[int]()
    while len(chosen) < n and free.any():
        faults = 4 * is_done + 2 * doomed + (distance <= _APART)
        allowed[:] = free & (faults == faults[free].min())
        chosen.append(next(picks))
        distance = np.minimum(distance, _nearest(campaign, values, values[chosen[-1:]]))
        free &= ~space.among(values, values[chosen[-1:]])
    return chosen


def _nearest(campaign: Campaign, values: Floats, others: Floats) -> Floats:
    pieces = np.array_split(others, len(others) // 256 + 1)
    each = (campaign.space.distances(values, some).min(axis=1, initial=np.inf) for some in pieces)
    return np.min(list(each), axis=0)


def _too_few(count: int, n: int) -> ValueError:
    return ValueError(
        f"Only {count} distinct row(s) are left to suggest, beside the pending, failed and "
        f"finished runs. Widen the choice, or ask for fewer than {n}."
    )
