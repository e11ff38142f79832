"""Which inputs a model leans on, and why two of its predictions are what they are."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from deepwarp.analysis.effects import shuffling_costs
from deepwarp.analysis.scores import estimate
from deepwarp.analysis.shapley import Explainer
from deepwarp.arrays import Floats, evenly_spaced
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.estimators.classifier import DeepGPClassifier
from deepwarp.estimators.deep_gp import DeepGPEstimator
from deepwarp.estimators.supervised import encode_rows, fitted_of
from deepwarp.predictive.distribution import of_output
from deepwarp.report import checks
from deepwarp.report.page import canvas, picture
from deepwarp.report.style import BLUE, GREY, INK, SERIES, label, short
from deepwarp.report.wording import plain

_CELLS = 4000  # that are shuffled
_ROWS = 300  # among which two are chosen
_STEPS = 7


def leaning(model: DeepGPEstimator, x: pd.DataFrame, output: int, target: str) -> object:
    """Without held-out rows: how far the predictions move with each input."""
    values = encode_rows(model, x).values
    some = values[evenly_spaced(len(values), max(_CELLS // values.shape[1], 4))]
    before = _predicted(model, EncodedRows.of(some), output)
    moves = shuffling_costs(
        lambda rows: np.abs(_predicted(model, EncodedRows.of(rows), output) - before).max(axis=1),
        some,
        values,
        0,
    )
    each = {name: estimate(pd.Series(own), None) for name, own in zip(x, moves.T, strict=True)}
    costs = dict(sorted(each.items(), key=lambda item: -item[1].value)[: checks.RANKED])
    (ax,) = canvas(1, (7.5, 0.8 + 0.3 * len(costs)))
    checks.importance(ax, costs, f"average change in the prediction of {short(target)}")
    return picture(ax)


def two_rows(
    model: DeepGPEstimator, x: pd.DataFrame, explainer: Explainer, output: int, target: str
) -> list[dict[str, object]]:
    """A row that is predicted low, and one that is predicted high."""
    places, by_class = evenly_spaced(len(x), _ROWS), isinstance(model, DeepGPClassifier)
    order = np.argsort(_predicted(model, encode_rows(model, x.iloc[places]), output)[:, 0])
    pair = x.iloc[places[order[[len(order) // 10, -1 - len(order) // 10]]]]
    rows = encode_rows(model, pair)
    table = explainer(rows).frame(None if by_class else output)
    what = [f"probability of {c}" for c in model.predict(rows)] if by_class else [target] * 2
    shown = []
    for (_, cells), (_, row), name in zip(pair.iterrows(), table.iterrows(), what, strict=True):
        contributions = row.iloc[: len(cells)].set_axis(cells.index)
        _waterfall(ax := canvas()[0], row["base"], contributions, cells, name)
        facts = {"what": name, "mean": row["base"] + contributions.sum(), "picture": picture(ax)}
        shown.append(facts | dict(row.iloc[len(cells) :]))
    return shown


def _predicted(model: DeepGPEstimator, rows: EncodedRows, output: int) -> Floats:
    """(rows, 1) means, or (rows, classes) probabilities."""
    if isinstance(model, DeepGPClassifier):
        return model.predict_proba(rows)
    return of_output(fitted_of(model).distribution(rows), output).mean()[:, None]


def _waterfall(
    ax: Axes, base: float, contributions: pd.Series, cells: pd.Series, what: str
) -> None:
    """From the average down to the row's prediction, the largest step first."""
    steps = contributions.sort_values(key=np.abs, ascending=False)
    names = [f"{short(str(name), 20)} = {_written(cells[name])}" for name in steps.index]
    if len(steps) > _STEPS + 1:
        names[_STEPS:] = [f"{len(steps) - _STEPS} other inputs"]
        steps = pd.Series([*steps.iloc[:_STEPS], steps.iloc[_STEPS:].sum()])
    sizes, places = steps.to_numpy(np.float64), np.arange(len(steps))
    ends = base + np.cumsum(sizes)
    ax.barh(places, sizes, 0.62, ends - sizes, color=np.where(sizes > 0, BLUE, SERIES[3]))
    ax.vlines(ends[:-1], places[:-1] - 0.31, places[1:] + 0.31, color=GREY, lw=0.6)
    for place, size in enumerate(sizes):
        text = "+" * int(size > 0) + plain(size, 2).replace("-", "\u2212")
        ax.text(1.01, place, text, va="center", transform=ax.get_yaxis_transform(), color=INK)
    ax.axvline(base, color=GREY, lw=0.9, ls="--")
    ax.axvline(ends[-1], color=INK, lw=0.9)
    ax.set_yticks(places, names, parse_math=False)
    ax.invert_yaxis()
    ax.use_sticky_edges = False
    ax.locator_params(axis="x", nbins=4)
    ax.tick_params(axis="y", length=0)
    label(ax, short(what, 34), "")


def _written(cell: object) -> str:
    if pd.isna(cell):
        return "missing"
    text = f"{cell:.6g}" if isinstance(cell, float) else str(cell).removesuffix(" 00:00:00")
    return short(text, 16)
