"""What a run is worth under each drawn function.

Along a direction w, a run's gains g over a corner reach s = min_k g_k / w_k. The hypervolume of a
set of runs is a constant times the mean, over all directions, of their greatest s^m (Golovin and
Zhang 2020). So with a few directions for each draw, the expected improvement in s^m is the noisy
expected hypervolume improvement, and for one goal it is the noisy expected improvement.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast, final

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from deepwarp.analysis.campaign.belief import Belief
from deepwarp.analysis.campaign.goals import Goal
from deepwarp.analysis.space.constraints import Constraint
from deepwarp.analysis.space.inputs import Space
from deepwarp.arrays import Floats, Index, Mask

_DIRECTIONS = 8  # for each draw
_MARGIN, _LEAST_MARGIN = 0.1, 0.02  # of the front's range, and of the runs'
_PIECE = 2048
_BEHIND, _LEAST = 0.01, -10.0  # the slope of the worth behind the corner, and its floor


class Outlook(NamedTuple):
    """Of some runs, under each draw."""

    values: Floats
    gains: Floats  # (runs, goals, draws), from 0 to about 1; a compromise is one goal
    excess: Floats  # (runs, draws), over the limits on results
    success: Floats  # the chance of any result

    def some(self, index: Index) -> "Outlook":
        return Outlook(*(part[index] for part in self))

    def joined(self, *others: "Outlook") -> "Outlook":
        return Outlook(*map(np.concatenate, zip(self, *others, strict=True)))

    @property
    def feasible(self) -> Floats:
        """The chance that a run succeeds and keeps the limits."""
        return self.success * np.mean(self.excess == 0, axis=1)

    @property
    def is_sound(self) -> Mask:
        """Whether it more likely keeps the limits than not."""
        return np.mean(self.excess == 0, axis=1) > 0.5

    @property
    def expected(self) -> Floats:
        """(runs, goals)."""
        return self.gains.mean(axis=2, dtype=np.float64)


@final
class Judge:
    """From runs to their outlook. Each goal is taken over its range in the `known` runs."""

    def __init__(
        self,
        space: Space,
        belief: Belief,
        goals: Sequence[Goal],
        limits: Sequence[Constraint],
        known: Floats,
    ) -> None:
        self._space, self._belief, self._goals, self._limits = space, belief, goals, limits
        gains, excesses = self._raw(known)
        self._usual = [excess[excess > 0].mean() if excess.any() else 1.0 for excess in excesses]
        means, doubt = gains.mean(axis=2), gains.std(axis=2).mean(axis=0)
        self._worst, self.scale = (
            means.min(axis=0),
            np.maximum(np.ptp(means, axis=0), doubt) + 1e-300,
        )
        weights = np.array([goal.weight for goal in goals], float)
        self._mixing = (
            np.eye(len(goals)) if goals[0].weight is None else weights[None] / weights.sum()
        )

    def __call__(self, values: Floats) -> Outlook:
        shape = (len(values), len(self._mixing), self._belief.count)
        gains = cast(Floats, np.empty(shape, np.float32))  # which halves the memory
        outlook = Outlook(values, gains, np.zeros_like(gains[:, 0]), np.empty(len(values)))
        for start in range(0, len(values), _PIECE):
            raw, excesses = self._raw(values[rows := slice(start, start + _PIECE)])
            gains[rows] = self._mixing @ ((raw - self._worst[:, None]) / self.scale[:, None])
            outlook.excess[rows] = sum(map(np.divide, excesses, self._usual))
            outlook.success[rows] = self._belief.success(values[rows])
        return outlook

    def _raw(self, values: Floats) -> tuple[Floats, list[Floats]]:
        draws = self._belief.draws(values)
        named = {name: v[:, None] for name, v in self._space.by_name(values).items()} | draws
        gains = np.stack([goal.gain(draws[goal.name]) for goal in self._goals], axis=1)
        return gains, [np.nan_to_num(limit.condition.excess(named)) for limit in self._limits]


class Worth(NamedTuple):
    corner: Floats  # (goals, 1)
    directions: Floats  # (goals, directions, draws)

    @classmethod
    def of(cls, runs: Outlook, rng: np.random.Generator) -> "Worth":
        """The corner lies a little behind the front that these runs are expected to have."""
        _, n_goals, n_draws = runs.gains.shape
        if n_goals == 1:
            return cls(np.full((1, 1), -_MARGIN, np.float32), np.ones((1, 1, n_draws), np.float32))
        expected = runs.expected[runs.is_sound] if runs.is_sound.any() else runs.expected
        front = expected[is_on_front(expected)]
        margin = np.maximum(_MARGIN * np.ptp(front, axis=0), _LEAST_MARGIN)
        w = ndtri(0.5 + qmc.Sobol(n_goals, rng=rng).random(_DIRECTIONS * n_draws).clip(1e-6) / 2)
        w *= (np.ptp(front, axis=0) + 2 * margin) / np.linalg.norm(w, axis=1, keepdims=True)
        corner, directions = front.min(axis=0) - margin, w.reshape(n_draws, _DIRECTIONS, n_goals).T
        return cls(corner[:, None].astype(np.float32), np.ascontiguousarray(directions, np.float32))

    def __call__(self, runs: Outlook) -> Floats:
        """(runs, directions times draws). A run that breaks a limit is worth less than nothing."""
        gains, excess = (runs.gains - self.corner)[:, :, None], runs.excess[:, None]
        worth = gains[:, 0] / self.directions[0]
        if (n_goals := len(self.corner)) > 1:
            for k in range(1, n_goals):
                np.minimum(worth, gains[:, k] / self.directions[k], out=worth)
            worth = np.maximum(worth, 0) ** n_goals + _BEHIND * np.minimum(worth, 0)
        if excess.any():
            worth = np.where(excess > 0, np.minimum(worth, 0) - excess, worth)
        return np.maximum(worth, _LEAST).reshape(len(worth), self.directions[0].size)

    def under(self, runs: Outlook, draw: int) -> Floats:
        """The same for one draw, along one of its directions."""
        own = runs._replace(gains=runs.gains[..., [draw]], excess=runs.excess[:, [draw]])
        return self._replace(directions=self.directions[:, :1, [draw]])(own)[:, 0]

    def best(self, runs: Outlook) -> Floats:
        """Of these runs, under each draw and along each direction."""
        pieces = (slice(k, k + 256) for k in range(0, len(runs.values) + 1, 256))
        return np.max([self(runs.some(s)).max(axis=0, initial=_LEAST) for s in pieces], axis=0)

    def room(self, runs: Outlook, pool: Outlook) -> float:
        """What the best of the pool would add: of one goal's range, or of their hypervolume."""
        now, likely = np.maximum(self.best(runs), 0), pool.success >= pool.success.max() / 2
        gain = np.maximum(self.best(pool.some(likely)) - now, 0).mean()
        return float(gain / (now.mean() + gain + 1e-30) if len(self.corner) > 1 else gain)


def is_on_front(gains: Floats) -> Mask:
    """Whether no other row is as good in every goal. Of equal rows, the first is."""
    on_front, left = np.zeros(len(gains), bool), np.argsort(-gains.sum(axis=1), kind="stable")
    while len(left):
        on_front[left[0]] = True
        left = left[(gains[left] > gains[left[0]]).any(axis=1)]
    return on_front
