"""Monte Carlo acquisition functions, and the rules that fill a batch by them.

Along a direction w, objectives g over a reference point have the scalarisation s = min_k g_k / w_k.
The hypervolume of a set of runs is a constant times the mean, over all directions, of their
greatest s^m (Golovin and Zhang 2020). So with a few directions for each posterior draw, the
expected improvement in s^m is the noisy expected hypervolume improvement, and for one goal it is
the noisy expected improvement.

Each rule yields one pick after another, and reads the mask `allowed` anew for every pick.
"""

from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple, cast, final

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from deepwarp.analysis.campaign.state import Campaign
from deepwarp.analysis.campaign.surrogate import Surrogate
from deepwarp.arrays import Floats, Index, Ints, Mask

_DIRECTIONS = 8  # for each draw
_MARGIN, _MIN_MARGIN = 0.1, 0.02  # of the front's range, and of the runs' range
_SLOPE_BEHIND, _MIN_UTILITY = 0.01, -10.0  # the utility behind the reference point, and its floor
_SAMPLED_ROWS, _SCORED_ROWS = 2048, 128  # runs at a time
_EXHAUSTED = 1e-3  # of the first pick's expected improvement


class RunSamples(NamedTuple):
    """Some runs, with their objectives and violations under each posterior draw."""

    values: Floats
    objectives: Floats  # (runs, goals, draws), from 0 to about 1; a weighted sum is one goal
    violation: Floats  # (runs, draws), of the limits on results
    p_success: Floats

    def take(self, index: Index) -> "RunSamples":
        return RunSamples(*(part[index] for part in self))

    def append(self, other: "RunSamples") -> "RunSamples":
        return RunSamples(*map(np.concatenate, zip(self, other, strict=True)))

    @property
    def p_within_limits(self) -> Floats:
        return np.mean(self.violation == 0, axis=1)

    @property
    def p_feasible(self) -> Floats:
        return self.p_success * self.p_within_limits

    @property
    def mean(self) -> Floats:
        """The objectives' posterior means, (runs, goals)."""
        return self.objectives.mean(axis=2, dtype=np.float64)


@final
class ObjectiveSampler:
    """Maps runs to their `RunSamples`. Each goal is normalised by its range in the `known` runs."""

    def __init__(
        self, campaign: Campaign, surrogate: Surrogate, known: Floats, temperature: float = 1.0
    ) -> None:
        """The goals' draws lie `temperature` times as far from their mean as the model has them."""
        self._temperature = temperature
        self._campaign, self._surrogate, goals = campaign, surrogate, campaign.goals
        objectives, violations = self._unscaled(known)
        objectives = objectives[np.isfinite(objectives).all(axis=(1, 2))]
        if not len(objectives):
            raise ValueError("A goal's formula has no value in any run. Check what it divides by.")
        self._violation_scales = [v[v > 0].mean() if v.any() else 1.0 for v in violations]
        means, std = objectives.mean(axis=2), objectives.std(axis=2).mean(axis=0)
        self._worst, self.scale = means.min(axis=0), np.maximum(np.ptp(means, axis=0), std)
        # A formula may be equal in all runs.
        self.scale[self.scale <= 1e-12 * np.abs(self._worst)] = 1.0
        weights = np.array([[goal.weight for goal in goals]], float)
        self._mixing = np.eye(len(goals)) if goals[0].weight is None else weights / weights.sum()

    def __call__(self, values: Floats) -> RunSamples:
        shape = (len(values), len(self._mixing), self._surrogate.n_draws)
        objectives = cast(Floats, np.empty(shape, np.float32))  # float32 halves the memory.
        violation, p_success = np.zeros_like(objectives[:, 0]), np.empty(len(values))
        for start in range(0, len(values), _SAMPLED_ROWS):
            raw, violations = self._unscaled(values[rows := slice(start, start + _SAMPLED_ROWS)])
            with np.errstate(invalid="ignore"):
                raw += (self._temperature - 1) * (raw - raw.mean(axis=2, keepdims=True))
            scaled = (raw - self._worst[:, None]) / self.scale[:, None]
            # A run in which a goal's formula has no value is worse than any other.
            objectives[rows] = self._mixing @ np.where(np.isfinite(scaled), scaled, _MIN_UTILITY)
            violation[rows] = sum(map(np.divide, violations, self._violation_scales))
            p_success[rows] = self._surrogate.p_success(values[rows])
        return RunSamples(values, objectives, violation, p_success)

    def _unscaled(self, values: Floats) -> tuple[Floats, list[Floats]]:
        campaign, draws = self._campaign, self._surrogate.draws(values)
        for name, exact in campaign.computed(values).items():
            draws[name] = np.broadcast_to(exact[:, None], (len(values), self._surrogate.n_draws))
        named = {name: v[:, None] for name, v in campaign.space.by_name(values).items()} | draws
        objectives = np.stack([goal.objective(draws[goal.name]) for goal in campaign.goals], axis=1)
        return objectives, [np.nan_to_num(c.condition.violation(named)) for c in campaign.limits]


class Scalarisation(NamedTuple):
    """The utility s^m of a run, under each draw and along each of that draw's directions."""

    reference: Floats  # (goals, 1)
    directions: Floats  # (goals, directions, draws)

    @classmethod
    def of(cls, runs: RunSamples, rng: np.random.Generator) -> "Scalarisation":
        """The reference point lies a little behind the expected Pareto front of these runs."""
        _, n_goals, n_draws = runs.objectives.shape
        if n_goals == 1:
            return cls(np.full((1, 1), -_MARGIN, np.float32), np.ones((1, 1, n_draws), np.float32))
        means = runs.mean[likely] if (likely := runs.p_within_limits > 0.5).any() else runs.mean
        front = means[is_non_dominated(means)]
        margin = np.maximum(_MARGIN * np.ptp(front, axis=0), _MIN_MARGIN)
        w = ndtri(0.5 + qmc.Sobol(n_goals, rng=rng).random(_DIRECTIONS * n_draws).clip(1e-6) / 2)
        w *= (np.ptp(front, axis=0) + 2 * margin) / np.linalg.norm(w, axis=1, keepdims=True)
        reference, w = front.min(axis=0) - margin, w.reshape(n_draws, _DIRECTIONS, n_goals).T
        return cls(reference[:, None].astype(np.float32), np.ascontiguousarray(w, np.float32))

    def __call__(self, runs: RunSamples) -> Floats:
        """The utilities, (runs, directions * draws). They are negative where a limit is broken."""
        g, violation = (runs.objectives - self.reference)[:, :, None], runs.violation[:, None]
        utility = g[:, 0] / self.directions[0]
        if (n_goals := len(self.reference)) > 1:
            for k in range(1, n_goals):
                np.minimum(utility, g[:, k] / self.directions[k], out=utility)
            utility = np.maximum(utility, 0) ** n_goals + _SLOPE_BEHIND * np.minimum(utility, 0)
        if violation.any():
            utility = np.where(violation > 0, np.minimum(utility, 0) - violation, utility)
        return np.maximum(utility, _MIN_UTILITY).reshape(len(utility), self.directions[0].size)

    def best(self, runs: RunSamples) -> Floats:
        """The greatest utility among these runs, under each draw and along each direction."""
        pieces = (runs.take(slice(k, k + 256)) for k in range(0, len(runs.values) + 1, 256))
        return np.max([self(piece).max(axis=0, initial=_MIN_UTILITY) for piece in pieces], axis=0)

    def regret(self, runs: RunSamples, pool: RunSamples) -> float:
        """What the pool's best would add to `runs`, relative to the range or the hypervolume."""
        now, likely = np.maximum(self.best(runs), 0), pool.p_success >= pool.p_success.max() / 2
        gain = np.maximum(self.best(pool.take(likely)) - now, 0).mean()
        return float(gain / (now.mean() + gain + 1e-30) if len(self.reference) > 1 else gain)


def is_non_dominated(objectives: Floats) -> Mask:
    """Whether no other row is as good in every goal. Of equal rows, only the first counts."""
    on_front = np.zeros(len(objectives), bool)
    left = np.argsort(-objectives.sum(axis=1), kind="stable")
    while len(left):
        on_front[left[0]] = True
        left = left[(objectives[left] > objectives[left[0]]).any(axis=1)]
    return on_front


def expected_improvement(
    utility: Scalarisation, pool: RunSamples, best: Floats, rows: Ints | None = None
) -> Floats:
    """Each run's mean improvement on `best`, times its squared probability of success."""
    rows = np.arange(len(pool.values)) if rows is None else rows
    pieces = np.array_split(rows, len(rows) // _SCORED_ROWS + 1)
    gains = [np.maximum(utility(pool.take(piece)) - best, 0).mean(axis=1) for piece in pieces]
    return np.concatenate(gains) * pool.p_success[rows] ** 2


def greedy_improvement(
    utility: Scalarisation, pool: RunSamples, best: Floats, alone: Floats, allowed: Mask
) -> Iterator[int]:
    """Each pick adds most to the batch's expected improvement. `alone` is that of single runs.

    A run's gain only falls as the batch grows, so few need recomputing (lazy greedy, Minoux 1978).
    A long batch starts afresh once it has left nothing to gain.
    """
    while alone[allowed].any():
        gain, batch, first = alone.copy(), best, alone[allowed].max()
        stale = np.zeros(len(gain), bool)
        while gain[pick := _argmax(gain, allowed)] > _EXHAUSTED * first:
            if stale[pick]:
                rows = np.flatnonzero(stale & allowed)
                rows = rows[np.argsort(-gain[rows])[:_SCORED_ROWS]]
                gain[rows], stale[rows] = expected_improvement(utility, pool, batch, rows), False
                continue
            yield pick
            batch, stale[:] = np.maximum(batch, utility(pool.take(np.array([pick])))[0]), True
    # No draw shows an improvement, so take the runs that fall the fewest deviations short of one.
    worst = pool.objectives.min(axis=1) - pool.violation
    z_score = (worst.mean(axis=1) - worst.max()) / (worst.std(axis=1) + 1e-30)
    while True:
        yield _argmax(z_score, allowed)


def thompson_sampling(utility: Scalarisation, pool: RunSamples, allowed: Mask) -> Iterator[int]:
    """Each pick is the best run under a draw of its own, along that draw's first direction."""
    for k in cycle(range(pool.objectives.shape[2])):
        draw = pool._replace(objectives=pool.objectives[..., [k]], violation=pool.violation[:, [k]])
        along_one = utility._replace(directions=utility.directions[:, :1, [k]])
        yield _argmax(along_one(draw)[:, 0], allowed)


def variance_reduction(
    pool: RunSamples, pending: RunSamples, noise: Floats, allowed: Mask
) -> Iterator[int]:
    """Each pick lowers the posterior variance most, summed over the pool (Cohn 1996)."""
    root, count = pool.append(pending).objectives[:, 0].astype(np.float64), len(pool.values)
    root = (root - root.mean(axis=1, keepdims=True)) / np.sqrt(root.shape[1] - 1)
    noise = np.pad(noise, (0, len(root) - count), constant_values=np.median(noise))
    noise += 1e-9 * np.mean(root**2) + 1e-300

    def observe(row: int) -> None:
        seen, total = root[row].copy(), root[row] @ root[row] + noise[row]
        root[:] -= np.outer(root @ seen, seen) / (total + np.sqrt(total * noise[row]))

    for row in range(count, len(root)):
        observe(row)
    while True:
        points = root[:count]
        gain = np.sum(points @ (points.T @ points) * points, axis=1)
        gain /= np.sum(points**2, axis=1) + noise[:count]
        yield (pick := _argmax(gain * pool.p_feasible, allowed))
        observe(pick)


def _argmax(scores: Floats, allowed: Mask) -> int:
    return int(np.flatnonzero(allowed)[scores[allowed].argmax()])
