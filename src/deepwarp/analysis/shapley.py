"""Why a prediction is what it is: Shapley values of the mean, by source column.

A column's value is what it adds as the columns of a training row are swapped for the given row's,
one by one, on average over the training rows and the orders (Štrumbelj and Kononenko 2014).
"""

from collections.abc import Callable
from typing import NamedTuple, final

import numpy as np
import pandas as pd

from deepwarp.analysis.outputs import output_named
from deepwarp.arrays import Floats, Frame, Ints, evenly_spaced
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.data.scaling import Scaling
from deepwarp.estimators.supervised import Supervised
from deepwarp.estimators.trained import Trained, encode_rows, fitted_of
from deepwarp.runtime import limits
from deepwarp.runtime.progress import DELAY, progress_bar

SUMMARIES = ("base", "noise_std", "model_std")
_N_BACKGROUND = (8, 32)  # the fewest and the most background rows
# These budgets of predictions, for each row and once, limit the background when inputs are many.
_ROW_BUDGET, _SETUP_BUDGET = 1024, 8192
_BLOCK_SIZE = 2**21  # numbers in the mixed rows that are held at a time
_BATCH = 50  # rows at a time


def explain(model: Supervised, X: Frame, *, output: object = None) -> pd.DataFrame:
    """Each column's contribution to each row's prediction: Shapley (SHAP) values of the mean.

    Parameters
    ----------
    model : a fitted regressor or classifier
    X : rows, as for `predict`
    output : name or position, default=None
        Which of a regressor's several outputs. Of a classifier, the class whose probability is
        explained; by default that is each row's predicted class.

    Returns
    -------
    DataFrame
        A column for each of the model's, in the target's units, and then `base`, the average
        prediction over training rows. Together they add up to the prediction. A regressor adds
        `noise_std` and `model_std`: the parts of the predictive standard deviation that come from
        noise and from a lack of data. Their squares add up to its square.
    """
    if not isinstance(model, Supervised):
        raise ValueError(f"explain needs a regressor or classifier, not a {type(model).__name__}.")
    fitted, rows = fitted_of(model), encode_rows(model, X)
    find = _class_named if hasattr(model, "classes_") else output_named
    chosen = find(model, output)
    limits.as_draws(len(rows.values), "X", rows.values.shape[1] * fitted.units.n_outputs)
    explainer, parts, count = Explainer(model), [], len(rows.values)
    with progress_bar(count, model.verbose, "row", "Explaining", DELAY) as bar:
        for start in range(0, count, _BATCH):
            parts.append(explainer(rows.take(slice(start, start + _BATCH))).frame(chosen))
            bar.update(len(parts[-1]))
    table = pd.concat(parts, ignore_index=True)
    names = [f"{name} (input)" if name in SUMMARIES else name for name in fitted.encoding.names]
    table = table.set_axis([*names, *table.columns[len(names) :]], axis=1)
    return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table


def _class_named(model: Supervised, label: object) -> int | None:
    if label is not None and str(label) not in map(str, model.classes_):
        raise ValueError(f"output must be one of {model.classes_.tolist()}; got {label!r}.")
    return None if label is None else [*map(str, model.classes_)].index(str(label))


class Explanation(NamedTuple):
    """Each field's last axis runs over the outputs, or over the classes."""

    contributions: Floats  # (rows, columns, outputs)
    base: Floats
    stds: tuple[Floats, ...]  # of the noise and of the model; none for classes

    def frame(self, output: int | None) -> pd.DataFrame:
        """One output's contributions, then `SUMMARIES`. None picks a row's likeliest class."""
        rows, totals = np.arange(len(self.contributions)), self.contributions.sum(1) + self.base
        own = totals.argmax(axis=1) if output is None else np.full(len(rows), output)
        summaries = (self.base[own], *(std[rows, own] for std in self.stds))
        table = pd.DataFrame(self.contributions[rows, :, own])
        return table.assign(**dict(zip(SUMMARIES, summaries, strict=False)))


@final
class Explainer:
    """Explains a row against a few background rows, and those once against the training rows.

    Since each order of the columns is also run backwards, the values of an additive function are
    exact. No row's values depend on the other rows that are asked about.
    """

    def __init__(self, model: Trained) -> None:
        self._fitted, self._by_class = fitted_of(model), hasattr(model, "classes_")
        encoding = self._fitted.encoding
        if (count := len(encoding.used)) > limits.EXPLAINED:
            raise ValueError(
                f"The model has {count:,} inputs, and explanations take at most "
                f"{limits.EXPLAINED:,}. Fit one to fewer, such as their principal components."
            )
        if (gaps := encoding.gaps) is None:
            raise ValueError("This model keeps no training rows to compare with. Fit it again.")
        training = gaps.transform(np.where(gaps.known, gaps.donors, np.nan))
        self._mean = self._fitted.expectation(of_classes=self._by_class)
        self._owner = np.searchsorted(encoding.used, gaps.owners)
        means = self._mean(training)
        kept = _representatives(
            training, means, max(_SETUP_BUDGET // (2 * count), _N_BACKGROUND[1])
        )[0]
        training, self._base = training[kept], means[kept].mean(axis=0)
        wanted = int(np.clip(_ROW_BUDGET // (2 * count), *_N_BACKGROUND))
        chosen, groups = _representatives(training, means[kept], wanted)
        self._background, sizes = training[chosen], list(map(len, groups))
        self._weights, rng = np.divide(sizes, len(training)), np.random.default_rng(0)
        self._orders = np.array([rng.permutation(count) for _ in groups])
        own = np.repeat(np.arange(len(groups)), sizes)
        self._offset = self._contributions(training[np.concatenate(groups)], own).mean(axis=0)

    def __call__(self, rows: EncodedRows) -> Explanation:
        encoding, each = self._fitted.encoding, np.arange(len(self._weights))
        x, stds = encoding.transform(rows.values), tuple[Floats, ...]()
        pairs = self._contributions(np.repeat(x, len(each), axis=0), np.tile(each, len(x)))
        values = np.zeros((*rows.values.shape, len(self._base)))
        by_row = pairs.reshape(len(x), len(each), *pairs.shape[1:])
        values[:, encoding.used] = np.einsum("s,rsco->rco", self._weights, by_row) - self._offset
        if self._by_class:
            predicted = self._fitted.probabilities(rows)
        else:
            own = self._fitted.distribution(rows)
            moments = own.mean(), np.sqrt(own.noise_var()), np.sqrt(own.model_var())
            predicted, *both = (moment.reshape(len(x), -1) for moment in moments)
            stds = tuple(both)
        # Missing cells took their likeliest values above. They share what is left to explain.
        gaps = np.isnan(rows.values)
        shares = gaps / np.maximum(gaps.sum(axis=1, keepdims=True), 1)
        values += shares[..., None] * (predicted - self._base - values.sum(axis=1))[:, None]
        return Explanation(values, self._base, stds)

    def _contributions(self, x: Floats, background: Ints) -> Floats:
        """Explain each row against one background row. The shape is (rows, columns, outputs)."""
        return along_orders(
            self._mean, x, self._background[background], self._orders[background], self._owner
        )


def along_orders(
    f: Callable[[Floats], Floats], x: Floats, start: Floats, orders: Ints, owner: Ints
) -> Floats:
    """What each column adds to `f` between `start` and `x`, averaged over an order and its reverse.

    `owner` gives each feature's column.
    """
    count, gains = orders.shape[1], []
    size = max(_BLOCK_SIZE // (2 * count * x.shape[1]), 1)
    for first in range(0, len(x), size):
        some = slice(first, first + size)
        swapped = orders[some, None, owner] < np.arange(count)[:, None]
        # The reverse order passes through the complement of each row of the forward one.
        mixed = np.where([swapped, ~swapped], x[some, None], start[some, None])
        forward, backward = f(mixed.reshape(-1, x.shape[1])).reshape(*mixed.shape[:3], -1)
        steps = np.diff(forward - backward, axis=1, append=(backward - forward)[:, :1]) / 2
        gains.append(np.take_along_axis(steps, orders[some, :, None], axis=1))
    return np.concatenate(gains)


def _representatives(x: Floats, means: Floats, count: int) -> tuple[list[int], list[Ints]]:
    """A row from each group of similar predictions, and the groups.

    They are chosen so that the features keep their means and variances, as in kernel herding.
    """
    cuts = evenly_spaced(len(x) + 1, count + 1)[1:-1]
    groups = np.split(np.argsort(means[:, 0]), cuts)
    z = Scaling.of(x).apply(x)
    z = np.hstack([z, (z**2 - (z**2).mean(axis=0)) / 3])
    chosen = [group[0] for group in groups]
    excess = sum(len(group) * z[row] for group, row in zip(groups, chosen, strict=True))
    for k, group in [*enumerate(groups)] * 4:
        options = excess + len(group) * (z[group] - z[chosen[k]])
        best = np.square(options).sum(axis=1).argmin()
        chosen[k], excess = group[best], options[best]
    return chosen, groups
