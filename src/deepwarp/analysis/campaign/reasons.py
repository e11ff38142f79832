"""Why each run was picked, and where the campaign stands."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.acquisition import ObjectiveSampler, RunSamples, is_non_dominated
from deepwarp.analysis.campaign.batches import Proposal
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.analysis.campaign.surrogate import Surrogate
from deepwarp.arrays import Floats, Ints, Mask

WHYS = EXPLORE, EXPLOIT = "explore", "exploit"
_TOLERANCE = 0.05  # of the runs' range, by which an exploiting pick may trail the best
_SMALL_REGRET = 0.02


class CampaignStatus(NamedTuple):
    best: Ints  # the finished runs that are best by the model, or on its Pareto front
    predictions: dict[str, tuple[Floats, Floats]]  # each result's mean and std at those runs
    p_within_limits: Floats  # for those runs, without measurement noise
    regret: float  # expected, as a share of the results' range or of the hypervolume

    @property
    def has_converged(self) -> bool:
        return self.regret < _SMALL_REGRET


def assess(
    campaign: Campaign, batch: Proposal, rng: np.random.Generator
) -> tuple[pd.DataFrame, CampaignStatus | None]:
    """A row of reasons for each pick, from the models themselves and not the optimisation prior."""
    if batch.baseline is None:
        return pd.DataFrame({"why": [EXPLORE] * len(batch.values)}), None
    goals, runs = campaign.goals, campaign.done[batch.baseline]
    surrogate = Surrogate(campaign.models, batch.failure_model, goals, campaign.limits, rng)
    sampler = ObjectiveSampler(campaign, surrogate, runs if len(runs) else batch.values)
    # A cheap run stands for its dear twin, whose result is the one that counts.
    twins = batch.values if campaign.sources is None else campaign.sources.variants(batch.values)[0]
    picks, baseline, columns = sampler(twins), sampler(runs), {}
    best, predictions = _incumbents(baseline), surrogate.predictions(batch.values)
    for name in campaign.results:
        columns[f"{name}_mean"], columns[f"{name}_std"] = predictions[name]
    if campaign.seeks_optimum:
        columns["p_improve"] = _probability_of_improvement(picks, baseline)
    why = np.where(_exploits(picks, baseline.take(best)) & campaign.seeks_optimum, EXPLOIT, EXPLORE)
    at_best = surrogate.predictions(runs[best]) if len(best) else {}
    status = CampaignStatus(
        batch.baseline[best], at_best, baseline.p_within_limits[best], batch.regret()
    )
    return pd.DataFrame(columns | {"p_feasible": picks.p_feasible, "why": why}), status


def round_reasons(why: pd.DataFrame) -> pd.DataFrame:
    """Round the reasons to their significant digits."""
    rounded = {name: why[name].round(3) for name in ("p_improve", "p_feasible") if name in why}
    for name in (name.removesuffix("_std") for name in why if name.endswith("_std")):
        places = 2 - int(np.floor(np.log10(max(why[f"{name}_std"].min(), 1e-280))))
        rounded |= {own: why[own].round(places) for own in (f"{name}_mean", f"{name}_std")}
    return why.assign(**rounded)


def _incumbents(baseline: RunSamples) -> Ints:
    """The expected Pareto front of the runs that likely keep the limits, by the first goal."""
    likely = np.flatnonzero(baseline.p_within_limits > 0.5)
    front = likely[is_non_dominated(baseline.mean[likely])]
    return front[np.argsort(-baseline.mean[front, 0])]


def _exploits(picks: RunSamples, incumbents: RunSamples) -> Mask:
    """Whether each pick's lower confidence bound is about as high as the incumbents'."""
    theirs, ours = (runs.mean - runs.objectives.std(axis=2) for runs in (incumbents, picks))
    dominated = np.any((theirs > ours[:, None] + _TOLERANCE).all(axis=2), axis=1)
    return ~dominated & (picks.p_within_limits > 0.5) & bool(len(theirs))


def _probability_of_improvement(picks: RunSamples, baseline: RunSamples) -> Floats:
    """The probability that a pick is feasible, and that no feasible run dominates it."""
    within, chances = baseline.violation == 0, []
    for objectives, violation in zip(picks.objectives, picks.violation, strict=True):
        dominated = ((baseline.objectives >= objectives).all(axis=1) & within).any(axis=0)
        chances.append(np.mean(~dominated & (violation == 0)))
    return picks.p_success * chances
