"""Fits to some rows, scored on the others beside simple baselines."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from deepwarp.analysis import classes
from deepwarp.analysis.effects import at, shuffling_costs
from deepwarp.analysis.scores import Estimate, baselines, by_row, estimate, summary
from deepwarp.analysis.splits import Split
from deepwarp.arrays import Floats
from deepwarp.data.columns.encoding import Rows
from deepwarp.data.files.tables import spread
from deepwarp.estimators.running import as_one_of_many, at_a_time
from deepwarp.persistence.checkpoints import checksum
from deepwarp.training import jobs

OURS = "deep GP"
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
        found = {str(n): estimate(c, self._clusters(c)) for n, c in self.costs.items()}
        return dict(sorted(found.items(), key=lambda item: -item[1].value))

    def _clusters(self, rows: Any) -> Any:
        return None if self.split.clusters is None else self.split.clusters[rows.index]


def validate(
    model: Any, x: pd.DataFrame, y: Any, split: Split, weight: Any = None, *, inputs: bool
) -> list[HeldOut | None]:
    """For each output, or None if no held-out row has it. `inputs` asks for their importance."""
    each = max(min(_SHUFFLED_CELLS // x.shape[1], _SHUFFLED_ROWS) // len(split.folds), 4)
    n_jobs, folds = at_a_time(model, len(split.folds)), []
    for train, test in split.folds:
        own = as_one_of_many(clone(model), f"fold-{checksum(train):08x}", side_by_side=n_jobs > 1)
        folds.append(partial(_fold, own, x, y, weight, train, test, each * inputs))
    with warnings.catch_warnings(action="ignore"):  # the fit to all rows gives its own
        by_fold = jobs.each(folds, n_jobs, model.verbose)
    parts = ([found for found in own if found] for own in zip(*by_fold, strict=True))
    return [_joined(split, found) if found else None for found in parts]


def _fold(
    model: Any, x: pd.DataFrame, y: Any, weight: Any, train: Any, test: Any, shuffled: int
) -> list[Any]:
    """For each output, what `_scored` gives, or None."""
    fitted, found = _fitted(model, x, y, weight, train), []
    for output, (_, own) in enumerate(pd.DataFrame(y).items()):
        old, new = (rows[own.iloc[rows].notna()] for rows in (train, test))
        found.append(_scored(fitted, x, own, output, old, new, shuffled) if len(new) else None)
    return found


def _fitted(model: Any, x: pd.DataFrame, y: Any, weight: Any, rows: Any) -> Any:
    if np.ndim(getattr(model, "noise", 0)):
        model.noise = model.noise[rows]
    try:
        return model.fit(x.iloc[rows], y.iloc[rows], None if weight is None else weight[rows])
    except ValueError as error:
        raise ValueError(
            f"Once some rows are held out, the rest cannot be fitted: {error} --holdout 0 skips "
            "the scoring."
        ) from None


def _joined(split: Split, folds: list[Any]) -> HeldOut:
    scores = {name: pd.concat([fold[0][name] for fold in folds]) for name in folds[0][0]}
    return HeldOut(split, scores, *(pd.concat([fold[part] for fold in folds]) for part in (1, 2)))


def _scored(
    model: Any, x: pd.DataFrame, y: pd.Series, output: int, train: Any, test: Any, shuffled: int
) -> Any:
    old, new = (model._rows(x.iloc[rows]) for rows in (train, test))
    x_old, x_new = (model._encoding.completed(rows.values) for rows in (old, new))
    y_old, y_new, some = (
        y.iloc[train].to_numpy(),
        y.iloc[test].to_numpy(),
        spread(len(test), shuffled),
    )
    if is_classifier(model):
        known, truth = (classes.positions(model.classes_, own) for own in (y_old, y_new))
        p = model.predict_proba(new)
        rivals: dict[str, Any] = {OURS: p} | classes.baselines(x_old, known, x_new)
        scores = {name: classes.by_row(own, truth) for name, own in rivals.items()}
        shown = {"predicted": model.classes_[p.argmax(axis=1)], "sure": p.max(axis=1)}

        def errors(values: Floats) -> Floats:
            own = classes.by_row(model.predict_proba(Rows.of(values)), truth[some])
            return -np.exp(-own["log_loss"].to_numpy())
    else:
        ours = model.predict_dist(new)._output(output)
        rivals = {OURS: ours} | baselines(x_old, y_old, x_new)
        scores = {name: by_row(own, y_new) for name, own in rivals.items()}
        lower, upper = ours.interval(0.95)
        shown = {"mean": ours.mean(), "lower": lower, "upper": upper}

        def errors(values: Floats) -> Floats:
            return np.abs(at(model, values, output=output).mean() - y_new[some])

    costs = shuffling_costs(errors, new.values[some], old.values, test[0]) if shuffled else None
    scores = {name: own.set_axis(test) for name, own in scores.items()}
    predictions = pd.DataFrame({"observed": y_new} | shown, test)
    return scores, predictions, pd.DataFrame(costs, test[some], x.columns)
