"""The search by models: a pool of runs is refined around the best, and a rule picks from it."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, final

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign import acquisition
from deepwarp.analysis.campaign.acquisition import ObjectiveSampler, RunSamples, Scalarisation
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.analysis.campaign.surrogate import ResponseModel, Surrogate
from deepwarp.analysis.space.region import FeasibleRegion
from deepwarp.arrays import Floats, Ints, Mask

_LOCAL, _GENERATIONS = 512, 4  # runs in each generation, and their number
_MAX_CENTRES = 24  # picks around which the pool is refined
_MAX_BASELINE = 2048  # finished runs that a pick has to beat
_MIN_DISTANCE = 0.02  # in the unit cube, between the picks of a batch
_MAX_CROWD, _CROWD_RADIUS = 2, 0.1  # So many picks may lie within this distance of another.
_FAILURE_RADIUS = 0.25  # of the space's diagonal
_LAST_TEMPERATURE, _MAX_TEMPERATURE = 0.7, 1.5

Rule = Callable[[Mask], Iterator[int]]


class Strategy(NamedTuple):
    thompson: bool = False
    rounds_left: int | None = None

    @property
    def temperature(self) -> float:
        """The factor on the goals' uncertainty. What a run teaches pays only in later rounds."""
        if self.rounds_left is None:
            return 1.0
        return min(_LAST_TEMPERATURE * self.rounds_left**0.5, _MAX_TEMPERATURE)


class Pool(NamedTuple):
    runs: RunSamples
    alone: Floats  # This is each run's expected improvement, if it were the only pick.


@final
class Search:
    def __init__(
        self, campaign: Campaign, values: Floats, rng: np.random.Generator, strategy: Strategy
    ) -> None:
        """The `values` are a sample of the region, and become the first pool."""
        region, done, goals = campaign.region, campaign.done, campaign.goals
        self._campaign, self._rng, self._strategy = campaign, rng, strategy
        self.failure_model = _fit_failure_model(campaign)
        searched = region.space if campaign.seeks_optimum else None
        self.surrogate = Surrogate(
            campaign.models, self.failure_model, goals, campaign.limits, rng, searched
        )
        # Runs that lie outside the region or would fail again inform the models but set no record.
        runs = _best_runs(campaign)
        usable, inside = (
            self.surrogate.p_usable(done[runs]),
            region.contains(done[runs], recorded=True),
        )
        self.records = runs[inside & (usable >= usable.max(initial=0) / 2)]
        known = (
            done[runs] if len(done) else values[:_MAX_BASELINE]
        )  # The oldest files keep no runs.
        self._sampler = ObjectiveSampler(
            campaign, self.surrogate, known, strategy.temperature if campaign.seeks_optimum else 1.0
        )
        pending = (
            campaign.pending
            if campaign.sources is None
            else campaign.sources.variants(campaign.pending)[0]
        )
        under_way = pending[region.contains(pending, recorded=True)]
        self._baseline, self._pending, first = map(
            self._sampler, (done[self.records], under_way, values)
        )
        self._utility = Scalarisation.of(self._baseline.append(first), rng)
        self._best = self._utility.best(self._baseline.append(self._pending))
        self.first = Pool(first, acquisition.expected_improvement(self._utility, first, self._best))

    def pool(self, values: Floats) -> Pool:
        runs = self._sampler(values)
        return Pool(runs, acquisition.expected_improvement(self._utility, runs, self._best))

    def refined(
        self, pool: Pool, region: FeasibleRegion, n: int, generations: int = _GENERATIONS
    ) -> Pool:
        """Add runs near those that would be picked, and then near the new picks."""
        refines = self._campaign.seeks_optimum and region.size > len(pool.alone)
        for generation in range(generations if refines else 0):
            centres = pool.runs.values[self.picks(pool, min(max(n, 4), _MAX_CENTRES))]
            if (
                not generation
            ):  # Also search around finished runs that are nearly best in some draws.
                gains = acquisition.expected_improvement(
                    self._utility, self._baseline, 0.9 * self._best
                )
                centres = np.vstack(
                    [centres, self._baseline.values[np.argsort(-gains)[: len(centres) // 2]]]
                )
            near = (
                region.perturb(self._rng.choice(centres, _LOCAL), self._rng)
                if len(centres)
                else centres
            )
            more = self.pool(near[~region.space.isin(near, pool.runs.values)])
            pool = Pool(pool.runs.append(more.runs), np.append(pool.alone, more.alone))
        return pool

    def gain(self, runs: RunSamples) -> float:
        """Return what these runs are worth together: their improvement, or else their variance."""
        if not self._campaign.seeks_optimum:
            return float(runs.objectives.var(axis=2).sum())
        return float(
            np.maximum(self._utility.best(runs) - self._best, 0).mean() * runs.p_success.mean() ** 2
        )

    def regret(self, pool: Pool) -> float:
        return self._utility.regret(self._baseline, pool.runs)

    def picks(self, pool: Pool, n: int) -> list[int]:
        """Up to `n` picks. While possible, none is a repeat, near a failure or in a crowd."""
        campaign, values, p_success = self._campaign, pool.runs.values, pool.runs.p_success
        space, distance_to = campaign.space, partial(_distance_to, campaign)
        is_done, to_failed = campaign.is_done(values), distance_to(values, campaign.failed)
        risky = to_failed < _FAILURE_RADIUS * np.sqrt(len(space.axes))
        risky[risky] = to_failed[risky] < distance_to(values[risky], campaign.done)
        risky |= (to_failed < _MIN_DISTANCE) | (p_success < p_success.max(initial=0) / 2)
        free = ~space.isin(values, np.vstack([campaign.pending, campaign.failed]))
        free &= ~(is_done & campaign.is_noise_free)
        distance, allowed, crowd = (
            distance_to(values, campaign.pending),
            free.copy(),
            np.zeros(len(free)),
        )
        picks, chosen = self._rule(pool)(allowed), list[int]()
        while len(chosen) < n and free.any():
            penalty = (
                8 * is_done + 4 * risky + 2 * (distance <= _MIN_DISTANCE) + (crowd >= _MAX_CROWD)
            )
            allowed[:] = free & (penalty == penalty[free].min())
            chosen.append(next(picks))
            to_pick = distance_to(values, values[chosen[-1:]])
            distance, crowd = np.minimum(distance, to_pick), crowd + (to_pick < _CROWD_RADIUS)
            free &= ~space.isin(values, values[chosen[-1:]])
        return chosen

    def _rule(self, pool: Pool) -> Rule:
        runs, campaign = pool.runs, self._campaign
        if not campaign.seeks_optimum:
            noise = self.surrogate.noise_variance(runs.values, campaign.goals[0].name)
            return partial(
                acquisition.variance_reduction, runs, self._pending, noise / self._sampler.scale**2
            )
        if self._strategy.thompson:
            return partial(acquisition.thompson_sampling, self._utility, runs)
        return partial(acquisition.greedy_improvement, self._utility, runs, self._best, pool.alone)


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


def _distance_to(campaign: Campaign, values: Floats, others: Floats) -> Floats:
    pieces = np.array_split(others, len(others) // 256 + 1)
    each = (campaign.space.distances(values, some).min(axis=1, initial=np.inf) for some in pieces)
    return np.min(list(each), axis=0)
