"""Fits to some rows, scored on the others beside simple baselines."""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from deepwarp.analysis import classes
from deepwarp.analysis.effects import at, shuffling_costs
from deepwarp.analysis.scores import Estimate, baselines, by_row, estimate, summary
from deepwarp.analysis.splits import Clusters, Split
from deepwarp.arrays import Floats, Ints, evenly_spaced
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.data.streams import Chunk, take_rows
from deepwarp.estimators.base import configure_subfit, parallel_fits
from deepwarp.estimators.classifier import DeepGPClassifier
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.estimators.supervised import Supervised, encode_rows, fitted_of
from deepwarp.persistence.codec import checksum
from deepwarp.predictive.distribution import of_output
from deepwarp.training import jobs

OURS = "deepwarp"
_SHUFFLED_CELLS, _SHUFFLED_ROWS = 20_000, 500  # the most, over all folds


class HeldOut(NamedTuple):
    """Each frame has a row for each row that was scored, under its position in the table."""

    split: Split
    scores: dict[str, pd.DataFrame]  # by model
    predictions: pd.DataFrame  # observed, mean, lower and upper; or observed, predicted and sure
    costs: pd.DataFrame  # of shuffling each input, on some of the rows

    @property
    def overall(self) -> str:
        """The score by which models are compared."""
        return "crps" if "crps" in self.scores[OURS] else "brier"

    def summaries(self) -> dict[str, dict[str, Estimate]]:
        return {name: summary(rows, self._clusters(rows)) for name, rows in self.scores.items()}

    def lead(self, baseline: str) -> Estimate:
        """How much lower our overall score is than the baseline's, on the same rows."""
        gain = self.scores[baseline][self.overall] - self.scores[OURS][self.overall]
        return estimate(gain, self._clusters(gain))

    def importance(self) -> dict[str, Estimate]:
        """The most important input first."""
        costs = {str(n): estimate(c, self._clusters(c)) for n, c in self.costs.items()}
        return dict(sorted(costs.items(), key=lambda item: -item[1].value))

    def _clusters(self, rows: pd.DataFrame | pd.Series) -> Clusters:
        return None if self.split.clusters is None else self.split.clusters[rows.index]


class _Fold(NamedTuple):
    """The last three fields of `HeldOut`, for one fold."""

    scores: dict[str, pd.DataFrame]
    predictions: pd.DataFrame
    costs: pd.DataFrame


class UnfittableFoldError(ValueError):
    pass


def validate(
    model: DeepGPRegressor | DeepGPClassifier, rows: Chunk, split: Split, *, inputs: bool
) -> list[HeldOut | None]:
    """For each output, or None if no held-out row has it. `inputs` asks for their importance."""
    each = max(min(_SHUFFLED_CELLS // rows.x.shape[1], _SHUFFLED_ROWS) // len(split.folds), 4)
    n_jobs, folds = parallel_fits(model, len(split.folds)), []
    for train, test in split.folds:
        configure_subfit(
            twin := clone(model), f"fold-{checksum(train):08x}", side_by_side=n_jobs > 1
        )
        folds.append(partial(_fold, twin, rows, train, test, each * inputs))
    with warnings.catch_warnings(action="ignore"):  # the fit to all rows gives its own
        by_fold = jobs.run_all(folds, n_jobs, model.verbose)
    by_output = ([fold for fold in folds if fold] for folds in zip(*by_fold, strict=True))
    return [_joined(split, folds) if folds else None for folds in by_output]


def _fold(
    model: DeepGPRegressor | DeepGPClassifier, rows: Chunk, train: Ints, test: Ints, shuffled: int
) -> list[_Fold | None]:
    """By output."""
    if np.ndim(noise := getattr(model, "noise", 0)):
        model.set_params(noise=take_rows(noise, train))
    try:
        model.fit(rows.x.iloc[train], rows.y.iloc[train], take_rows(rows.weight, train))
    except ValueError as error:
        raise UnfittableFoldError(
            f"Once some rows are held out, the rest cannot be fitted: {error}"
        ) from None
    by_output = []
    for output, (_, y) in enumerate(pd.DataFrame(rows.y).items()):
        old, new = (index[y.iloc[index].notna()] for index in (train, test))
        by_output.append(
            _scored(model, rows.x, y, output, old, new, shuffled) if len(new) else None
        )
    return by_output


def _joined(split: Split, folds: list[_Fold]) -> HeldOut:
    scores, predictions, costs = zip(*folds, strict=True)
    by_model = {name: pd.concat([fold[name] for fold in scores]) for name in scores[0]}
    return HeldOut(split, by_model, pd.concat(predictions), pd.concat(costs))


def _scored(
    model: Supervised,
    x: pd.DataFrame,
    y: pd.Series,
    output: int,
    train: Ints,
    test: Ints,
    shuffled: int,
) -> _Fold:
    fitted, some = fitted_of(model), evenly_spaced(len(test), shuffled)
    old, new = (encode_rows(model, x.iloc[rows]) for rows in (train, test))
    x_old, x_new = (fitted.encoding.transform(rows.values) for rows in (old, new))
    y_old, y_new = y.iloc[train].to_numpy(), y.iloc[test].to_numpy()
    if isinstance(model, DeepGPClassifier):
        known, truth = (classes.positions(model.classes_, labels) for labels in (y_old, y_new))
        rivals = {OURS: (p := fitted.probabilities(new))} | classes.baselines(x_old, known, x_new)
        scores = {name: classes.by_row(rival, truth) for name, rival in rivals.items()}
        shown = {"predicted": model.classes_[p.argmax(axis=1)], "sure": p.max(axis=1)}

        def errors(values: Floats) -> Floats:
            scored = classes.by_row(fitted.probabilities(EncodedRows.of(values)), truth[some])
            return -np.exp(-scored["log_loss"].to_numpy())
    else:
        ours = of_output(fitted.distribution(new), output)
        distributions = {OURS: ours} | baselines(x_old, y_old, x_new)
        scores = {name: by_row(rival, y_new) for name, rival in distributions.items()}
        lower, upper = ours.interval(0.95)
        shown = {"mean": ours.mean(), "lower": lower, "upper": upper}

        def errors(values: Floats) -> Floats:
            return np.abs(at(fitted, values, output=output).mean() - y_new[some])

    costs = shuffling_costs(errors, new.values[some], old.values, test[0]) if shuffled else None
    return _Fold(
        {name: rows.set_axis(test) for name, rows in scores.items()},
        pd.DataFrame({"observed": y_new} | shown, test),
        pd.DataFrame(costs, test[some], x.columns),
    )
