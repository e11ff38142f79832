"""Cross-validation of a model, beside simple baselines."""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from deepwarp.analysis.effects import permutation_importance, predict_at
from deepwarp.analysis.scores import (
    Estimate,
    auc_scores,
    censored_scores,
    class_baselines,
    class_codes,
    class_scores,
    estimate,
    regression_baselines,
    row_scores,
    summary,
)
from deepwarp.analysis.splits import Clusters, Split
from deepwarp.arrays import Floats, Ints, evenly_spaced
from deepwarp.data.columns.encoding import EncodedRows, Encoding
from deepwarp.data.streams import Chunk, take_rows
from deepwarp.estimators.base import configure_subfit, parallel_fits
from deepwarp.estimators.classifier import DeepGPClassifier
from deepwarp.estimators.supervised import Supervised
from deepwarp.estimators.trained import encode_rows, fitted_of
from deepwarp.persistence.codec import checksum
from deepwarp.predictive.distribution import of_output
from deepwarp.training import jobs

_Fold = tuple[dict[str, pd.DataFrame], pd.DataFrame, pd.DataFrame]  # as in `HeldOut`

OURS = "deepwarp"
_MAX_INDICATORS = 256
_PERMUTED_CELLS, _PERMUTED_ROWS = 20_000, 500  # at most, over all folds


class HeldOut(NamedTuple):
    """Each frame has a row for each row that was scored, under its position in the table."""

    split: Split
    scores: dict[str, pd.DataFrame]  # by model
    predictions: pd.DataFrame  # observed, mean, lower and upper; or observed, predicted and sure
    costs: pd.DataFrame  # the permutation importance of each input, on some of the rows

    @property
    def overall(self) -> str:
        """The score by which models are compared."""
        return next(name for name in ("crps", "brier", "nll") if name in self.scores[OURS])

    def summaries(self) -> dict[str, dict[str, Estimate]]:
        return {name: summary(rows, self._clusters(rows)) for name, rows in self.scores.items()}

    def lead(self, baseline: str) -> Estimate:
        """How much lower our overall score is than the baseline's, on the same rows."""
        gain = self.scores[baseline][self.overall] - self.scores[OURS][self.overall]
        return estimate(gain, self._clusters(gain))

    def importance(self) -> dict[str, Estimate]:
        """Each input's permutation importance, the greatest first."""
        costs = {str(n): estimate(c, self._clusters(c)) for n, c in self.costs.items()}
        return dict(sorted(costs.items(), key=lambda item: -item[1].value))

    def _clusters(self, rows: pd.DataFrame | pd.Series) -> Clusters:
        return None if self.split.clusters is None else self.split.clusters[rows.index]


class UnfittableFoldError(ValueError):
    pass


def validate(model: Supervised, rows: Chunk, split: Split, *, inputs: bool) -> list[HeldOut | None]:
    """Each output's scores, or None if no held-out row has it. `inputs` adds their importance."""
    each = max(min(_PERMUTED_CELLS // rows.x.shape[1], _PERMUTED_ROWS) // len(split.folds), 4)
    n_jobs, folds = parallel_fits(model, len(split.folds)), []
    for train, test in split.folds:
        twin = clone(model)
        configure_subfit(twin, f"fold-{checksum(train):08x}", side_by_side=n_jobs > 1)
        folds.append(partial(_fit_fold, twin, rows, train, test, each * inputs))
    with warnings.catch_warnings(action="ignore"):  # The fit to all rows gives its own.
        by_fold = jobs.run_all(folds, n_jobs, model.verbose)
    by_output = [[fold for fold in folds if fold] for folds in zip(*by_fold, strict=True)]
    return [_concatenate(split, folds) if folds else None for folds in by_output]


def _fit_fold(
    model: Supervised, rows: Chunk, train: Ints, test: Ints, n_permuted: int
) -> list[_Fold | None]:
    """Fit to the `train` rows, and score each output on the `test` rows that have it."""
    if np.ndim(noise := getattr(model, "noise", 0)):
        model.set_params(noise=take_rows(noise, train))
    flags = {} if rows.censored is None else {"censored": rows.censored[train]}
    try:
        model.fit(rows.x.iloc[train], rows.y.iloc[train], take_rows(rows.weight, train), **flags)
    except ValueError as error:
        raise UnfittableFoldError(
            f"Once some rows are held out, the rest cannot be fitted: {error}"
        ) from None
    by_output = []
    for k, (_, y) in enumerate(pd.DataFrame(rows.y).items()):
        old, new = (index[y.iloc[index].notna()] for index in (train, test))
        sides = rows.censored[:, k] if flags and rows.censored[:, k].any() else None
        fold = _score(model, rows.x, y, sides, k, old, new, n_permuted) if len(new) else None
        by_output.append(fold)
    return by_output


def _concatenate(split: Split, folds: list[_Fold]) -> HeldOut:
    scores, predictions, costs = zip(*folds, strict=True)
    by_model = {name: pd.concat([fold[name] for fold in scores]) for name in scores[0]}
    return HeldOut(split, by_model, pd.concat(predictions), pd.concat(costs))


def _score(
    model: Supervised,
    x: pd.DataFrame,
    y: pd.Series,
    sides: Floats | None,
    output: int,
    train: Ints,
    test: Ints,
    n_permuted: int,
) -> _Fold:
    fitted, some = fitted_of(model), evenly_spaced(len(test), n_permuted)
    old, new = (encode_rows(model, x.iloc[rows]) for rows in (train, test))
    quick = fitted.for_summaries(old.values)
    x_old, x_new = (
        _linear_features(fitted.encoding, rows.values, new.values) for rows in (old, new)
    )
    y_old, y_new = y.iloc[train].to_numpy(), y.iloc[test].to_numpy()
    if isinstance(model, DeepGPClassifier):
        known, truth = (class_codes(model.classes_, labels) for labels in (y_old, y_new))
        models = {OURS: (p := fitted.probabilities(new))} | class_baselines(x_old, known, x_new)
        scores = {name: class_scores(predicted, truth) for name, predicted in models.items()}
        for name, predicted in models.items() if len(model.classes_) == 2 else ():
            scores[name]["auc"] = auc_scores(predicted[:, -1], truth)
        shown = {"predicted": model.classes_[p.argmax(axis=1)], "sure": p.max(axis=1)}

        def errors(copies: Floats) -> Floats:
            p = quick.probabilities(EncodedRows.of(np.vstack([*copies])))
            scored = class_scores(p, np.tile(truth[some], len(copies)))
            return -np.exp(-scored["log_loss"].to_numpy()).reshape(len(copies), -1)
    else:
        ours = of_output(fitted.distribution(new), output)
        baselines = regression_baselines(x_old, y_old, x_new, take_rows(sides, train))
        scores = {
            name: row_scores(p, y_new) if sides is None else censored_scores(p, y_new, sides[test])
            for name, p in ({OURS: ours} | baselines).items()
        }
        lower, upper = ours.interval(0.95)
        shown = {"mean": ours.mean(), "lower": lower, "upper": upper}

        def errors(copies: Floats) -> Floats:
            means = predict_at(quick, np.vstack([*copies]), output=output).mean()
            misses = y_new[some] - means.reshape(len(copies), -1)
            # A prediction on the right side of a censored target has no error that is known.
            return np.abs(misses) * (sides is None or misses * sides[test[some]] >= 0)

    costs = (
        permutation_importance(errors, new.values[some], old.values, test[0])
        if n_permuted
        else None
    )
    return (
        {name: rows.set_axis(test) for name, rows in scores.items()},
        pd.DataFrame({"observed": y_new} | shown, test),
        pd.DataFrame(costs, test[some], x.columns).drop(columns=[*fitted.encoding.roles.groups]),
    )


def _linear_features(encoding: Encoding, values: Floats, scored: Floats) -> Floats:
    """A linear model gets an indicator for each known group that is scored, in place of the ids."""
    parts = [encoding.transform(np.where(encoding.is_id, 0, values))]
    for j in np.flatnonzero(encoding.is_id):
        known = np.unique(scored[scored[:, j] <= encoding.high[j], j])
        parts.append(1.0 * (values[:, [j]] == known[:_MAX_INDICATORS]))
    return np.hstack(parts)
