"""What a row lacks, from three guesses that are stacked and calibrated in a rehearsal.

The latent model follows curves, sparse factors know which columns to leave alone, and ridge
regression finds the weak directions that a few dimensions cannot hold. The rehearsal hides the
like of the row's gaps in training rows, and guesses them from the other rows.
"""

from typing import NamedTuple, final

import numpy as np
from scipy.stats import norm, t

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.linear.ridge import Ridge
from deepwarp.predictive.latent.blends import Blend, Misses
from deepwarp.predictive.latent.precedents import FOLDS, Learner, hash_of

_BLOCKS = 5  # the widest views, whose absence is rehearsed as such. Others count as gaps.
_SHARES = np.array([0, 0.125, 0.4])  # of the other cells, which a rehearsal leaves missing
_EDGES = (0, 0.25)  # between the rows that each of those stands for
_LEAST_HIDDEN = 0.1  # beyond the gaps that the training rows have anyway
_TRIALS, _FEWEST = 320, 10  # rows
_COLUMNS = 500  # of a view, on which penalties are compared
_CELLS = 2**20  # that are guessed at a time


class Task(NamedTuple):
    absent: tuple[int, ...]  # views
    share: float


def completed(learner: Learner, y: Floats, *, noise: bool) -> Normals:
    """The moments of each row's gaps. A row's answer does not depend on the other rows."""
    by_task: dict[Task, list[int]] = {}
    for row, gaps in enumerate(np.isnan(y)):
        if gaps.any():
            by_task.setdefault(_task(gaps, learner.views), []).append(row)
    mean, variance = np.zeros((2, *y.shape))
    for task, rows in by_task.items():
        solver, size = _Solver(learner, task), max(_CELLS // y.shape[1], 1)
        blends, own = solver.rehearse(), solver.places(y[rows])
        for group in _by_fold(own):
            for block in np.split(group, range(size, len(group), size)):
                at = np.take(rows, block)
                mean[at], variance[at] = solver.answer(y[at], own[block], blends, noise=noise)
    return Normals(mean, variance)


def _task(gaps: Mask, views: list[Ints]) -> Task:
    widest = np.argsort([-len(columns) for columns in views], kind="stable")[:_BLOCKS]
    lacking = [v for v, columns in enumerate(views) if gaps[columns].all()]
    alone = [len(views[v]) for v in lacking] == [gaps.sum()]
    absent = tuple(v for v in lacking if alone or (v in widest and len(views[v]) > 1))
    rest = np.delete(gaps, [column for v in absent for column in views[v]])
    return Task(absent, _SHARES[np.searchsorted(_EDGES, rest.sum() / max(len(rest), 1))])


def _by_fold(own: Ints) -> list[Ints]:
    """Rows that are no precedents make a group of their own."""
    folds = np.where(own < 0, -1, own % FOLDS)
    return [np.flatnonzero(folds == fold) for fold in np.unique(folds)]


@final
class _Solver:
    """`own` is each row's place among the precedents, or -1. No row may vouch for itself."""

    def __init__(self, learner: Learner, task: Task) -> None:
        (values, known, _, design), views = learner.precedents, learner.views
        self._learner, self._task, self._noise = learner, task, learner.search.noise
        self._has = np.array([known[:, columns].any(axis=1) for columns in views])
        self._present = np.ones(len(self._noise), bool)
        for view in task.absent:
            self._present[views[view]] = False
        # Of a column with a handful of cells, nothing shows that it follows the others.
        count = np.clip(known.sum(axis=0), 2, _FEWEST)
        alone = (count + 1) / (count - 1) * (t.ppf(0.975, count - 1) / norm.ppf(0.975)) ** 2
        self._floor = alone * (count < _FEWEST)
        self._ridges, shared = dict[int, tuple[Ridge, float]](), dict[bytes, Ridge]()
        for view in range(len(views)) if task.share else task.absent:
            if (has := self._has[view]).sum() >= _FEWEST:
                if (key := has.tobytes()) not in shared:
                    shared[key] = Ridge(values[has], np.flatnonzero(self._present), design[has])
                columns = views[view][:: 1 + len(views[view]) // _COLUMNS]
                penalty = shared[key].best_penalty(columns, known[np.ix_(has, columns)])
                self._ridges[view] = shared[key], penalty

    def places(self, y: Floats) -> Ints:
        kept = self._learner.precedents.cells()[:, self._present]
        places = {hash_of(row): place for place, row in enumerate(kept)}
        return np.array([places.get(hash_of(row[self._present]), -1) for row in y])

    def answer(self, y: Floats, own: Ints, blends: dict[int, Blend], *, noise: bool) -> Normals:
        """For rows of one fold."""
        learner, latent = self._learner, self._learner.search.moments(y)
        mean, variance = latent
        if blends and own[0] >= 0:  # the mapping is too sure of itself near a training row
            variance = learner.search_without(own[0] % FOLDS).moments(y).variance
        variance = variance + noise * self._noise
        three = self._guesses(y, own, mean, None) if blends else {}
        for view, columns in enumerate(learner.views):
            doubt = learner.doubt[columns]
            if (blend := blends.get(view)) is not None:  # which has met the usual doubt
                mean[:, columns] = np.tensordot(blend.weights, three[view], 1)
                doubt = blend.stretch * np.maximum(doubt / np.median(doubt), 1)
            variance[:, columns] *= doubt
        return Normals(mean, np.maximum(variance, self._floor * bool(blends)))

    def rehearse(self) -> dict[int, Blend]:
        """For each view that enough rows have."""
        learner, (rows, hidden) = self._learner, self._trials()
        misses: dict[int, list[Misses]] = {view: [] for view in self._ridges}
        for group in _by_fold(rows) if misses else ():
            truth, fold = learner.precedents.cells(own := rows[group]), rows[group[0]] % FOLDS
            y = np.where(hidden[group], np.nan, truth)
            mean, variance = learner.search_without(fold).moments(y)
            for view, guesses in self._guesses(y, own, mean, fold).items():
                columns = learner.views[view]
                trial, place = np.nonzero((hidden[group] & ~np.isnan(truth))[:, columns])
                at = trial, columns[place]
                errors = (guesses[:, trial, place] - truth[at]).T * learner.optimism
                misses[view].append(Misses(errors, (variance + self._noise)[at], own[trial], place))
        return {
            view: Blend.of(parts, len(learner.views[view]))
            for view, parts in misses.items()
            if sum(len(np.unique(part.samples)) for part in parts) >= _FEWEST
        }

    def _trials(self) -> tuple[Ints, Mask]:
        """Precedents, and their cells to hide. None is hidden twice."""
        (absent, share), known = self._task, self._learner.precedents.known
        rng, given = np.random.default_rng(0), known[:, self._present]
        useful = self._has[list(absent)].any(axis=0) if absent else np.ones(len(known), bool)
        rows = rng.permutation(np.flatnonzero(useful & (given.any(axis=1) | (not given.size))))
        if len(rows := rows[:_TRIALS]) < _FEWEST:
            return rows[:0], known[:0]
        luck = rng.random((len(rows), known.shape[1]))
        share = share and max(share - np.mean(~given[rows]), _LEAST_HIDDEN)
        turns = range(min(int(1 / share), _TRIALS // len(rows)) if share else 1)
        hidden = np.vstack([(k * share <= luck) & (luck < (k + 1) * share) for k in turns])
        return np.tile(rows, len(turns)), hidden | ~self._present

    def _guesses(self, y: Floats, own: Ints, latent: Floats, fold: int | None) -> dict[int, Floats]:
        """By view, all three. For the ridge, the other two stand in the gaps."""
        factors, guesses = self._learner.factors_without(fold).predict(y), {}
        rows = np.where(np.isnan(y), 0.5 * (latent + factors), y)
        for view, (ridge, penalty) in self._ridges.items():
            has, columns = self._has[view], self._learner.views[view]
            places = np.append(np.where(has, np.cumsum(has) - 1, -1), -1)[own]
            lines = ridge.predictor(rows, places)(columns, penalty)
            guesses[view] = np.stack([latent[:, columns], factors[:, columns], lines])
        return guesses
