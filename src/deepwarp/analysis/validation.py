"""Fits to some rows, scored on the others beside simple baselines."""

import warnings
from typing import Any, NamedTuple

import pandas as pd
from sklearn.base import clone

from deepwarp.analysis.effects import shuffling_costs
from deepwarp.analysis.scores import Estimate, baselines, by_row, estimate, summary
from deepwarp.analysis.splits import Split
from deepwarp.storage.tables import spread

OURS = "deep GP"
_SHUFFLED_CELLS, _SHUFFLED_ROWS = 20_000, 500  # the most, over all folds


class HeldOut(NamedTuple):
    """Each frame has a row for each row that was scored, under its position in the table."""

    split: Split
    scores: dict[str, pd.DataFrame]  # by model
    predictions: pd.DataFrame  # observed, mean, lower and upper
    costs: pd.DataFrame  # of shuffling each input, on some of the rows

    def summaries(self) -> dict[str, dict[str, Estimate]]:
        return {name: summary(rows, self._clusters(rows)) for name, rows in self.scores.items()}

    def lead(self, baseline: str, score: str) -> Estimate:
        """How much lower our score is than the baseline's, on the same rows."""
        gain = self.scores[baseline][score] - self.scores[OURS][score]
        return estimate(gain, self._clusters(gain))

    def importance(self) -> dict[str, Estimate]:
        """The most important input first."""
        found = {str(n): estimate(c, self._clusters(c)) for n, c in self.costs.items()}
        return dict(sorted(found.items(), key=lambda item: -item[1].value))

    def _clusters(self, rows: Any) -> Any:
        return None if self.split.clusters is None else self.split.clusters[rows.index]


def validate(model: Any, x: pd.DataFrame, y: pd.Series, split: Split, *, inputs: bool) -> HeldOut:
    """With `inputs`, their importance is measured too."""
    each = max(min(_SHUFFLED_CELLS // x.shape[1], _SHUFFLED_ROWS) // len(split.folds), 4)
    with warnings.catch_warnings(action="ignore"):  # the fit to all rows gives its own
        folds = [_fold(clone(model), x, y, *rows, each * inputs) for rows in split.folds]
    scores = {name: pd.concat([fold[0][name] for fold in folds]) for name in folds[0][0]}
    predictions, costs = (pd.concat([fold[part] for fold in folds]) for part in (1, 2))
    return HeldOut(split, scores, predictions, costs)


def _fold(model: Any, x: pd.DataFrame, y: pd.Series, train: Any, test: Any, shuffled: int) -> Any:
    model.fit(x.iloc[train], y.iloc[train])
    old, new = (model._rows(x.iloc[rows]).values for rows in (train, test))
    y_old, y_new = y.iloc[train].to_numpy(), y.iloc[test].to_numpy()
    ours, completed = model.predict_dist(x.iloc[test]), model._encoding.completed
    rivals = baselines(completed(old), y_old, completed(new))
    scores = {n: by_row(d, y_new).set_axis(test) for n, d in ({OURS: ours} | rivals).items()}
    lower, upper = ours.interval(0.95)
    predictions = {"observed": y_new, "mean": ours.mean(), "lower": lower, "upper": upper}
    some = spread(len(test), shuffled)
    costs = shuffling_costs(model, new[some], y_new[some], old, test[0]) if shuffled else None
    return scores, pd.DataFrame(predictions, test), pd.DataFrame(costs, test[some], x.columns)
