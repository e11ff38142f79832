"""Why each run was picked, and where the campaign stands."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.search import Batch, Insight
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.analysis.campaign.worth import Outlook, is_on_front
from deepwarp.arrays import Floats, Ints, Mask

WHYS = EXPLORE, EXPLOIT = "explore", "exploit"
_NEAR = 0.05  # of the runs' range
_LITTLE = 0.02


class Standing(NamedTuple):
    best: Ints  # among the runs that are done: the best by the model, or those on its front
    predictions: dict[str, tuple[Floats, Floats]]  # at those
    room: float  # what the best of all runs can be expected to add, as a share

    @property
    def is_nearly_over(self) -> bool:
        return self.room < _LITTLE


def reasons(campaign: Campaign, batch: Batch) -> pd.DataFrame:
    """A row for each pick. Without a model, every pick explores, and no more can be said."""
    if (insight := batch.insight) is None:
        return pd.DataFrame({"why": [EXPLORE] * len(batch.values)})
    predictions, picks, columns = insight.belief.predictions(batch.values), insight.picks, {}
    for name in campaign.results:
        columns[f"{name}_mean"], columns[f"{name}_std"] = predictions[name]
    exploits = np.zeros(len(batch.values), bool)
    if campaign.goals[0].sign:
        columns["p_improve"] = _chance_to_improve(insight)
        exploits = _exploits(picks, insight.rivals.some(_leaders(insight)))
    why = np.where(exploits, EXPLOIT, EXPLORE)
    return pd.DataFrame(columns | {"p_feasible": picks.feasible, "why": why})


def shortened(why: pd.DataFrame) -> pd.DataFrame:
    """The reasons, to the digits that mean something."""
    rounded = {name: why[name].round(3) for name in ("p_improve", "p_feasible") if name in why}
    for name in (name.removesuffix("_std") for name in why if name.endswith("_std")):
        places = 2 - int(np.floor(np.log10(max(why[f"{name}_std"].min(), 1e-280))))
        rounded |= {own: why[own].round(places) for own in (f"{name}_mean", f"{name}_std")}
    return why.assign(**rounded)


def standing(campaign: Campaign, insight: Insight) -> Standing:
    """The room is a share of the runs' range or, of several goals, of their hypervolume."""
    best, worth = insight.rows[_leaders(insight)], insight.worth
    if not len(best):
        return Standing(best, {}, np.inf)
    now, likely = worth.best(insight.rivals), insight.pool.success >= insight.pool.success.max() / 2
    room = np.maximum(worth.best(insight.pool.some(likely)) - np.maximum(now, 0), 0).mean()
    unit = np.maximum(now, 1e-30).mean() if campaign.seeks_front else 1.0
    return Standing(best, insight.belief.predictions(campaign.done[best]), float(room / unit))


def _leaders(insight: Insight) -> Ints:
    """Of the rivals that likely keep the limits, those that no other is expected to beat."""
    sound = np.flatnonzero(insight.rivals.is_sound)
    expected = insight.rivals.expected[sound]
    leaders = np.flatnonzero(is_on_front(expected))
    return sound[leaders[np.argsort(-expected[leaders, 0])]]


def _exploits(picks: Outlook, leaders: Outlook) -> Mask:
    """Whether each would be about as good as the best, even if it came out a deviation short."""
    theirs, ours = (runs.expected - runs.gains.std(axis=2) for runs in (leaders, picks))
    beaten = np.any((theirs > ours[:, None] + _NEAR).all(axis=2), axis=1)
    return ~beaten & picks.is_sound & bool(len(theirs))


def _chance_to_improve(insight: Insight) -> Floats:
    """That a pick is feasible, and that no feasible run is as good in every goal."""
    rivals, picks = insight.rivals, insight.picks
    sound, chances = rivals.excess == 0, []
    for gains, excess in zip(picks.gains, picks.excess, strict=True):
        beaten = ((rivals.gains >= gains).all(axis=1) & sound).any(axis=0)
        chances.append(np.mean(~beaten & (excess == 0)))
    return picks.success * chances
