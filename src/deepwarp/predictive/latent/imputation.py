"""Imputation by three models, which are stacked and calibrated by cross-validation.

The latent model follows curves, sparse factors know which columns are only noise, and ridge
regression finds the weak directions that a few dimensions cannot hold. Cross-validation hides
cells of the training rows in the pattern of the new row, and predicts them from the other folds.
"""

from collections.abc import Sequence
from functools import cached_property
from hashlib import sha1
from typing import NamedTuple, final

import numpy as np
from scipy.optimize import nnls
from scipy.stats import norm, t

from deepwarp.arrays import Floats, Index, Indices, Ints, Mask, Matrix
from deepwarp.core.parameters import Positive
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.mapping import Mapping
from deepwarp.models.collapsed.outputs import output_blocks
from deepwarp.models.collapsed.posterior import (
    Decoder,
    Levels,
    SparseMapping,
    output_positions,
    sparse_mapping,
)
from deepwarp.models.linear import Factors, Ridge
from deepwarp.predictive.latent.projection import Projector

FOLDS = 5
# Factor analysis takes this many rounds, and fewer as rounds times columns nears the second limit.
_FACTOR_ROUNDS, _FACTOR_WORK = (32, 80), 400_000
_BOOTSTRAP_DRAWS = 50
_COVERAGE = 0.95
_MIN_INFLATION = 0.9  # This floor on the mean square holds if a few large errors dominate it.
_PRIOR_CELLS = 6.0  # A column's variance factor is shrunk to its view's by this many cells.
_MAX_ABSENT_VIEWS = 5  # Only the widest views count as absent. Any other counts as scattered gaps.
# Cross-validation hides one of these shares of the cells, chosen by where a row's share of missing
# cells falls among the edges.
_HIDDEN_SHARES, _SHARE_EDGES = np.array([0, 0.125, 0.4]), (0, 0.25)
_MIN_HIDDEN_SHARE = 0.1  # This much is hidden beyond the training rows' own gaps.
_MAX_VALIDATION_ROWS, _MIN_ROWS = 320, 10
_PENALTY_COLUMNS = 500  # The ridge's penalties are compared on this many columns of a view.
_MAX_CELLS = 2**20  # This many cells are imputed at a time.


class TrainingRows(NamedTuple):
    """The distinct rows among the anchors, in the scaled columns that vary."""

    values: Matrix  # with the latent model's mean in each missing cell
    known: Mask
    anchors: Indices  # each row's position among the anchors
    design: Matrix  # the regressors removed from every column: a constant, and any covariates

    def cells(self, rows: Index = slice(None)) -> Floats:
        return np.where(self.known[rows], self.values[rows], np.nan)


@final
class FoldModels:
    """Refits the latent model and the factors to the training rows, or to all but one fold."""

    def __init__(
        self,
        training: TrainingRows,
        levels: Levels,
        anchors: Sequence[Normals],
        projector: Projector,
    ) -> None:
        self.training = training
        self.projector = projector
        self.views = output_positions(levels[0])
        self._mappings = levels[0]
        self._anchors = anchors
        self._factors = dict[int | None, Factors]()

    def projector_without(self, fold: int) -> Projector:
        """Refit q(u) without the fold. The kernels and the other rows' latents are kept."""
        at = self.training.anchors[rows := self._outside_fold(fold)]
        anchors = [Normals(layer.mean[at], layer.variance[at]) for layer in self._anchors]
        cells = self.training.cells(rows)
        lowest = [
            Decoder.of(_refit(mapping, anchors[0], cells[:, columns]))
            for mapping, columns in zip(self._mappings, self.views, strict=True)
        ]
        return self.projector.with_mappings(lowest, anchors)

    @cached_property
    def optimism(self) -> Floats:
        """For each imputer, the ratio of its errors on new rows to those on a held-out fold.

        The fold has influenced the other rows' latents, and the imputed cells in the ridge's table.
        """
        known = self.training.known
        by_view = (known[:, columns] for columns in self.views)
        gaps = np.mean(np.hstack([~view[view.any(axis=1)].ravel() for view in by_view]))
        of_latents = 1.02 + 0.25 * self._anchors[0].mean.shape[1] / len(known)
        return np.array([of_latents, 1, 1 / (1 - gaps**2)])

    @cached_property
    def inflation(self) -> Floats:
        """By column, the factor by which a regression on few cells inflates the variance."""
        return 1 + self._anchors[0].mean.shape[1] / np.maximum(self.training.known.sum(axis=0), 1)

    def factors_without(self, fold: int | None) -> Factors:
        """Fit from scratch, since in a wide table the other rows' scores would leak the fold."""
        if fold not in self._factors:
            cells = self.training.cells(self._outside_fold(fold))
            rounds = np.clip(_FACTOR_WORK // cells.shape[1], *_FACTOR_ROUNDS)
            rounds //= 1 if fold is None else 4
            self._factors[fold] = Factors.of(cells, self.views, rounds)
        return self._factors[fold]

    def _outside_fold(self, fold: int | None) -> Ints:
        return np.flatnonzero(np.arange(len(self.training.values)) % FOLDS != fold)


def row_hash(row: Floats) -> str:
    """A hash that is equal for rows with the same missing cells and seven equal digits."""
    return sha1(np.where(np.isnan(row), np.inf, row).astype(np.float32).tobytes()).hexdigest()


def _refit(mapping: SparseMapping, x: Normals, y: Floats) -> SparseMapping:
    """The mapping with the optimal q(u) for these rows."""
    shared = bool((mapping.noise == mapping.noise[0]).all())
    noise = Positive((mapping.noise[0] if shared else mapping.noise) / mapping.amplitude)
    unit = Mapping(mapping.layer.kernel, mapping.layer.inducing, noise)
    view = output_blocks(y / np.sqrt(mapping.amplitude), shared_noise=shared, may_impute=True)
    new = sparse_mapping(unit, x, view, None, mapping.outputs).layer
    layer = mapping.layer.replace(q_mean=new.q_mean, q_root=new.q_root)
    return mapping._replace(layer=layer)


class HeldOutErrors(NamedTuple):
    """The cross-validation errors in one view, with an entry for each hidden cell."""

    errors: Floats  # (cells, imputers)
    variance: Floats  # the latent model's predictive variance
    samples: Ints
    columns: Ints


class ViewStack(NamedTuple):
    """The stacking weights of the imputers for one view, and its calibration."""

    weights: Floats  # by imputer
    variance_factor: Floats  # the factor on each column's variance

    @classmethod
    def of(cls, parts: Sequence[HeldOutErrors], n_columns: int) -> "ViewStack":
        errors, variance, samples, columns = map(np.concatenate, zip(*parts, strict=True))
        weights = _stacking_weights(errors, samples)
        squares = (errors @ weights) ** 2 / variance
        total = np.bincount(columns, squares, n_columns) + _PRIOR_CELLS * (squares.mean() + 1e-12)
        count = np.bincount(columns, minlength=n_columns) + _PRIOR_CELLS
        # Each error is standardised by its column's factor, estimated without that cell.
        standardised = squares * (count - 1)[columns] / (total[columns] - squares)
        quantile = np.quantile(standardised, _COVERAGE, method="weibull")
        inflation = quantile / norm.ppf(0.5 + _COVERAGE / 2) ** 2
        return cls(weights, max(inflation, _MIN_INFLATION) * total / count)


def _stacking_weights(errors: Floats, samples: Ints) -> Floats:
    """The simplex weights of least squared error, averaged over a Bayesian bootstrap of rows."""
    products = np.array([[np.bincount(samples, a * b) for a in errors.T] for b in errors.T])
    count, found = len(products), []
    for shares in np.random.default_rng(0).exponential(size=(_BOOTSTRAP_DRAWS, products.shape[2])):
        gram = products @ shares
        root = np.linalg.cholesky(gram / (np.trace(gram) + 1e-300) + 1e-9 * np.eye(count))
        weights = nnls(root.T, np.linalg.solve(root, np.ones(count)))[0]
        found.append(weights / weights.sum())
    return np.mean(found, axis=0)


class _GapPattern(NamedTuple):
    """The views that a row lacks, and about which share of its other cells is missing."""

    absent: tuple[int, ...]
    share: float


def impute_rows(models: FoldModels, y: Floats, *, noise: bool) -> Normals:
    """The moments of each row's missing cells, which do not depend on the other rows in `y`."""
    by_pattern: dict[_GapPattern, list[int]] = {}
    for row, gaps in enumerate(np.isnan(y)):
        if gaps.any():
            by_pattern.setdefault(_gap_pattern(gaps, models.views), []).append(row)
    mean, variance = np.zeros((2, *y.shape))
    for pattern, rows in by_pattern.items():
        imputer, size = _PatternImputer(models, pattern), max(_MAX_CELLS // y.shape[1], 1)
        stacks, own = imputer.cross_validate(), imputer.positions(y[rows])
        for group in _by_fold(own):
            for block in np.split(group, range(size, len(group), size)):
                at = np.take(rows, block)
                mean[at], variance[at] = imputer.impute(y[at], own[block], stacks, noise=noise)
    return Normals(mean, variance)


def _gap_pattern(gaps: Mask, views: list[Ints]) -> _GapPattern:
    widest = np.argsort([-len(columns) for columns in views], kind="stable")[:_MAX_ABSENT_VIEWS]
    lacking = [v for v, columns in enumerate(views) if gaps[columns].all()]
    alone = [len(views[v]) for v in lacking] == [gaps.sum()]
    absent = tuple(v for v in lacking if alone or (v in widest and len(views[v]) > 1))
    rest = np.delete(gaps, [column for v in absent for column in views[v]])
    missing = rest.sum() / max(len(rest), 1)
    return _GapPattern(absent, _HIDDEN_SHARES[np.searchsorted(_SHARE_EDGES, missing)])


def _by_fold(own: Ints) -> list[Ints]:
    """Group rows by their fold. Those that are no training rows form a group of their own."""
    folds = np.where(own < 0, -1, own % FOLDS)
    return [np.flatnonzero(folds == fold) for fold in np.unique(folds)]


@final
class _PatternImputer:
    """The imputers for rows with one pattern of missing cells.

    `own` is each row's position among the training rows, or -1. No row is used to predict itself.
    """

    def __init__(self, models: FoldModels, pattern: _GapPattern) -> None:
        (values, known, _, design), views = models.training, models.views
        self._models, self._pattern, self._noise = models, pattern, models.projector.noise
        self._has = np.array([known[:, columns].any(axis=1) for columns in views])
        self._present = np.ones(len(self._noise), bool)
        for view in pattern.absent:
            self._present[views[view]] = False
        # A handful of cells cannot show that a column follows the others, so its variance is at
        # least that of the Student t interval of those cells alone.
        count = np.clip(known.sum(axis=0), 2, _MIN_ROWS)
        alone = (count + 1) / (count - 1) * (t.ppf(0.975, count - 1) / norm.ppf(0.975)) ** 2
        self._floor = alone * (count < _MIN_ROWS)
        self._ridges, shared = dict[int, tuple[Ridge, float]](), dict[bytes, Ridge]()
        for view in range(len(views)) if pattern.share else pattern.absent:
            if (has := self._has[view]).sum() >= _MIN_ROWS:
                if (key := has.tobytes()) not in shared:
                    shared[key] = Ridge(values[has], np.flatnonzero(self._present), design[has])
                columns = views[view][:: 1 + len(views[view]) // _PENALTY_COLUMNS]
                penalty = shared[key].best_penalty(columns, known[np.ix_(has, columns)])
                self._ridges[view] = shared[key], penalty

    def positions(self, y: Floats) -> Ints:
        kept = self._models.training.cells()[:, self._present]
        position = {row_hash(row): place for place, row in enumerate(kept)}
        return np.array([position.get(row_hash(row[self._present]), -1) for row in y])

    def impute(self, y: Floats, own: Ints, stacks: dict[int, ViewStack], *, noise: bool) -> Normals:
        """The stacked moments for rows of one fold."""
        models, latent = self._models, self._models.projector.moments(y)
        mean, variance = latent
        if stacks and own[0] >= 0:  # The mapping is overconfident near a training row.
            variance = models.projector_without(own[0] % FOLDS).moments(y).variance
        variance = variance + noise * self._noise
        predictions = self._predictions(y, own, mean, None) if stacks else {}
        for view, columns in enumerate(models.views):
            inflation = models.inflation[columns]
            if (stack := stacks.get(view)) is not None:
                mean[:, columns] = np.tensordot(stack.weights, predictions[view], 1)
                # The calibration already includes the median inflation.
                inflation = stack.variance_factor * np.maximum(inflation / np.median(inflation), 1)
            variance[:, columns] *= inflation
        return Normals(mean, np.maximum(variance, self._floor * bool(stacks)))

    def cross_validate(self) -> dict[int, ViewStack]:
        """The stack of each view that enough training rows have."""
        models, (rows, hidden) = self._models, self._validation_masks()
        held_out: dict[int, list[HeldOutErrors]] = {view: [] for view in self._ridges}
        for group in _by_fold(rows) if held_out else ():
            truth, fold = models.training.cells(own := rows[group]), rows[group[0]] % FOLDS
            y = np.where(hidden[group], np.nan, truth)
            mean, variance = models.projector_without(fold).moments(y)
            for view, predictions in self._predictions(y, own, mean, fold).items():
                columns = models.views[view]
                trial, place = np.nonzero((hidden[group] & ~np.isnan(truth))[:, columns])
                at = trial, columns[place]
                errors = (predictions[:, trial, place] - truth[at]).T * models.optimism
                expected = (variance + self._noise)[at]
                held_out[view].append(HeldOutErrors(errors, expected, own[trial], place))
        return {
            view: ViewStack.of(parts, len(models.views[view]))
            for view, parts in held_out.items()
            if sum(len(np.unique(part.samples)) for part in parts) >= _MIN_ROWS
        }

    def _validation_masks(self) -> tuple[Ints, Mask]:
        """Training rows, and the cells to hide in each. No cell is hidden twice."""
        (absent, share), known = self._pattern, self._models.training.known
        rng, given = np.random.default_rng(0), known[:, self._present]
        useful = self._has[list(absent)].any(axis=0) if absent else np.ones(len(known), bool)
        rows = rng.permutation(np.flatnonzero(useful & (given.any(axis=1) | (not given.size))))
        if len(rows := rows[:_MAX_VALIDATION_ROWS]) < _MIN_ROWS:
            return rows[:0], known[:0]
        uniform = rng.random((len(rows), known.shape[1]))
        share = share and max(share - np.mean(~given[rows]), _MIN_HIDDEN_SHARE)
        repeats = range(min(int(1 / share), _MAX_VALIDATION_ROWS // len(rows)) if share else 1)
        hidden = np.vstack([(k * share <= uniform) & (uniform < (k + 1) * share) for k in repeats])
        return np.tile(rows, len(repeats)), hidden | ~self._present

    def _predictions(
        self, y: Floats, own: Ints, latent: Floats, fold: int | None
    ) -> dict[int, Floats]:
        """All three imputers' predictions, by view. The ridge reads the others' mean in a gap."""
        factors, predictions = self._models.factors_without(fold).predict(y), {}
        rows = np.where(np.isnan(y), 0.5 * (latent + factors), y)
        for view, (ridge, penalty) in self._ridges.items():
            has, columns = self._has[view], self._models.views[view]
            position = np.append(np.where(has, np.cumsum(has) - 1, -1), -1)[own]
            of_ridge = ridge.predictor(rows, position)(columns, penalty)
            predictions[view] = np.stack([latent[:, columns], factors[:, columns], of_ridge])
        return predictions
