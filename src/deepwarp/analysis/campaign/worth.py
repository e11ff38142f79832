"""What a run is worth under each drawn function.

Along a direction w, a run's gains g over a corner reach s = min_k g_k / w_k. The hypervolume of a
set of runs is a constant times the mean, over all directions, of their greatest s^m (Golovin and
Zhang 2020). So with a few directions for each draw, the expected improvement in s^m is the noisy
expected hypervolume improvement, and for one goal it is the noisy expected improvement.
"""

from collections.abc import Sequence
from typing import NamedTuple, final

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from deepwarp.analysis.campaign.belief import Belief
from deepwarp.analysis.campaign.constraints import Constraint
from deepwarp.analysis.campaign.goals import Goal
from deepwarp.analysis.campaign.space import Space
from deepwarp.arrays import Floats, Index, Mask

_DIRECTIONS = 8  # for each draw
_MARGIN = 0.1  # of the runs' range, by which the corner lies behind their front
_PIECE = 2048
LEAST = -10.0


class Outlook(NamedTuple):
    """Of some runs, under each draw."""

    values: Floats
    gains: Floats  # (runs, goals, draws), over the corner; a compromise is one goal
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
class Worth:
    """The runs that are `done` set each goal's scale and corner. Only those that `count` compete."""

    def __init__(
        self,
        space: Space,
        belief: Belief,
        goals: Sequence[Goal],
        limits: Sequence[Constraint],
        done: Floats,
        count: Mask,
        rng: np.random.Generator,
    ) -> None:
        self._space, self._belief, self._goals, self._limits = space, belief, goals, limits
        gains, excesses = self._raw(done)
        self._usual = np.array([e[e > 0].mean() if e.any() else 1.0 for e in excesses])
        means = gains.mean(axis=2)
        self.scale = np.maximum(np.ptp(means, axis=0), gains.std(axis=2).mean(axis=0)) + 1e-300
        self._corner, self._weights = means.min(axis=0), None
        if goals[0].weight is not None:
            weights = np.array([goal.weight for goal in goals], float)
            self._weights = weights / weights.sum()
        elif len(goals) > 1 and (sound := count & (np.mean(sum(excesses, 0 * gains[:, 0]) == 0, axis=1) > 0.5)).any():
            self._corner = means[sound][is_on_front(means[sound])].min(axis=0)
        self._corner = self._corner - _MARGIN * self.scale
        self._directions = _directions(len(goals) if self._weights is None else 1, belief.count, rng)

    def outlook(self, values: Floats) -> Outlook:
        pieces = np.array_split(values, len(values) // _PIECE + 1)
        first, *others = map(self._outlook, pieces)
        return first.joined(*others)

    def __call__(self, outlook: Outlook) -> Floats:
        """(runs, directions times draws). A run that breaks a limit is worth less than nothing."""
        worth = self._along(outlook.gains, outlook.excess, self._directions)
        return worth.reshape(len(worth), self._directions[0].size)

    def under(self, outlook: Outlook, draw: int) -> Floats:
        """The same for one draw, along one of its directions."""
        own = (part[..., [draw]] for part in (outlook.gains, outlook.excess, self._directions[:, :1]))
        return self._along(*own)[:, 0, 0]

    def best(self, outlook: Outlook) -> Floats:
        """Of these runs, under each draw and along each direction."""
        pieces = (slice(k, k + 256) for k in range(0, len(outlook.values) + 1, 256))
        return np.max([self(outlook.some(s)).max(axis=0, initial=LEAST) for s in pieces], axis=0)

    def _along(self, gains: Floats, excess: Floats, directions: Floats) -> Floats:
        worth = gains[:, 0, None] / directions[0]
        if (n_goals := len(directions)) > 1:
            for k in range(1, n_goals):
                np.minimum(worth, gains[:, k, None] / directions[k], out=worth)
            worth = np.maximum(worth, 0) ** n_goals + np.clip(worth, -1, 0)
        if self._limits:
            worth = np.where(excess[:, None] > 0, np.minimum(worth, 0) - excess[:, None], worth)
        return np.maximum(worth, LEAST)

    def _raw(self, values: Floats) -> tuple[Floats, list[Floats]]:
        draws = self._belief.draws(values)
        named = {name: v[:, None] for name, v in self._space.by_name(values).items()} | draws
        gains = np.stack([goal.gain(draws[goal.name]) for goal in self._goals], axis=1)
        return gains, [np.nan_to_num(limit.condition.excess(named)) for limit in self._limits]

    def _outlook(self, values: Floats) -> Outlook:
        if not len(values):
            shape = (0, len(self._directions), self._belief.count)
            return Outlook(values, *(np.zeros(s, np.float32) for s in (shape, shape[::2], 0)))
        gains, excesses = self._raw(values)
        gains = (gains - self._corner[:, None]) / self.scale[:, None]
        if self._weights is not None:
            gains = (self._weights @ gains)[:, None]
        excess = sum(map(np.divide, excesses, self._usual), np.zeros(gains.shape[::2]))
        return Outlook(values, *(a.astype(np.float32) for a in (gains, excess)), self._belief.success(values))


def is_on_front(gains: Floats) -> Mask:
    """Whether no other row is as good in every goal, and better in one."""
    return np.array([not ((gains >= g).all(axis=1) & (gains > g).any(axis=1)).any() for g in gains])


def _directions(n_goals: int, n_draws: int, rng: np.random.Generator) -> Floats:
    """(goals, directions, draws), evenly over the positive part of the sphere."""
    if n_goals == 1:
        return np.ones((1, 1, n_draws), np.float32)
    w = ndtri(0.5 + qmc.Sobol(n_goals, rng=rng).random(_DIRECTIONS * n_draws).clip(1e-6) / 2)
    w /= np.linalg.norm(w, axis=1, keepdims=True)
    return np.ascontiguousarray(w.reshape(n_draws, _DIRECTIONS, n_goals).T, np.float32)
