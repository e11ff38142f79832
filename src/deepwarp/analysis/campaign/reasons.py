"""Why each run was picked, and where the campaign stands."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.belief import Belief
from deepwarp.analysis.campaign.search import Batch
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.analysis.campaign.worth import Judge, Outlook, is_on_front
from deepwarp.arrays import Floats, Ints, Mask

WHYS = EXPLORE, EXPLOIT = "explore", "exploit"
_NEAR = 0.05  # of the runs' range
_LITTLE = 0.02


class Standing(NamedTuple):
    best: Ints  # among the runs that are done: the best by the model, or those on its front
    predictions: dict[str, tuple[Floats, Floats]]  # at those
    chances: Floats  # that each of those keeps the limits, but for the noise in measuring it
    room: float  # what the best of all runs can be expected to add, as a share

    @property
    def is_nearly_over(self) -> bool:
        return self.room < _LITTLE


def assessed(
    campaign: Campaign, batch: Batch, rng: np.random.Generator
) -> tuple[pd.DataFrame, Standing | None]:
    """A row of reasons for each pick, by the models as they predict. Without any, all explore."""
    if (insight := batch.insight) is None:
        return pd.DataFrame({"why": [EXPLORE] * len(batch.values)}), None
    belief, runs = (
        Belief(campaign, insight.failures, rng, wary=False),
        campaign.done[insight.rivals],
    )
    known = runs if len(runs) else batch.values
    judge = Judge(campaign.space, belief, campaign.goals, campaign.limits, known)
    picks, rivals, columns = judge(batch.values), judge(runs), {}
    leaders, predictions = _leaders(rivals), belief.predictions(batch.values)
    for name in campaign.results:
        columns[f"{name}_mean"], columns[f"{name}_std"] = predictions[name]
    if seeks := bool(campaign.goals[0].sign):
        columns["p_improve"] = _chance_to_improve(picks, rivals)
    why = np.where(_exploits(picks, rivals.some(leaders)) & seeks, EXPLOIT, EXPLORE)
    best = belief.predictions(runs[leaders]) if len(leaders) else {}
    chances = np.mean(rivals.excess[leaders] == 0, axis=1)
    standing = Standing(insight.rivals[leaders], best, chances, insight.room())
    return pd.DataFrame(columns | {"p_feasible": picks.feasible, "why": why}), standing


def shortened(why: pd.DataFrame) -> pd.DataFrame:
    """The reasons, to the digits that mean something."""
    rounded = {name: why[name].round(3) for name in ("p_improve", "p_feasible") if name in why}
    for name in (name.removesuffix("_std") for name in why if name.endswith("_std")):
        places = 2 - int(np.floor(np.log10(max(why[f"{name}_std"].min(), 1e-280))))
        rounded |= {own: why[own].round(places) for own in (f"{name}_mean", f"{name}_std")}
    return why.assign(**rounded)


def _leaders(rivals: Outlook) -> Ints:
    """Of the rivals that likely keep the limits, those that no other is expected to beat."""
    sound = np.flatnonzero(rivals.is_sound)
    expected = rivals.expected[sound]
    leaders = np.flatnonzero(is_on_front(expected))
    return sound[leaders[np.argsort(-expected[leaders, 0])]]


def _exploits(picks: Outlook, leaders: Outlook) -> Mask:
    """Whether each would be about as good as the best, even if it came out a deviation short."""
    theirs, ours = (runs.expected - runs.gains.std(axis=2) for runs in (leaders, picks))
    beaten = np.any((theirs > ours[:, None] + _NEAR).all(axis=2), axis=1)
    return ~beaten & picks.is_sound & bool(len(theirs))


def _chance_to_improve(picks: Outlook, rivals: Outlook) -> Floats:
    """That a pick is feasible, and that no feasible run is as good in every goal."""
    sound, chances = rivals.excess == 0, []
    for gains, excess in zip(picks.gains, picks.excess, strict=True):
        beaten = ((rivals.gains >= gains).all(axis=1) & sound).any(axis=0)
        chances.append(np.mean(~beaten & (excess == 0)))
    return picks.success * chances
