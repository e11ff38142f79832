"""The report of `deepwarp fit`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from deepwarp.analysis.effects import at, is_discrete, sweep
from deepwarp.analysis.shapley import Explainer
from deepwarp.analysis.validation import OURS, HeldOut
from deepwarp.arrays import Floats
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.data.columns.kinds import Column, Datetime
from deepwarp.data.files.paths import PathLike
from deepwarp.estimators.classifier import DeepGPClassifier
from deepwarp.estimators.deep_gp import DeepGPEstimator
from deepwarp.estimators.supervised import encode_rows, fitted_of
from deepwarp.report import checks, class_checks, reasons, regression
from deepwarp.report.bins import edges_of
from deepwarp.report.maps import mapped
from deepwarp.report.page import canvas, drawing, picture, write_page
from deepwarp.report.style import INK, label, short
from deepwarp.runtime import limits

_SMALL = (4.4, 2.7)
_EFFECTS, _GRID = 6, 80


def write_fit_report(
    path: PathLike,
    model: DeepGPEstimator,
    x: pd.DataFrame,
    held: Mapping[str, HeldOut | None],
    source: str,
    columns: Mapping[str, tuple[str, int]],
    cautions: Sequence[str],
) -> None:
    """`held` is by target. `columns` has how each was read, and how many cells it lacks."""
    explainer = Explainer(model) if x.shape[1] <= limits.EXPLAINED else None
    with drawing():
        targets = [_target(model, x, explainer, k, *pair) for k, pair in enumerate(held.items())]
        inside = _of_layers(model, x) if fitted_of(model).is_deep else _of_warps(model, x)
    content = {"targets": targets, "columns": columns, "model": model} | inside
    write_page(path, "fit.html", source=source, cautions=list(dict.fromkeys(cautions)), **content)


def _of_layers(model: DeepGPEstimator, x: pd.DataFrame) -> dict[str, object]:
    from deepwarp.report.inside import flows  # which imports JAX

    deep = model.model_
    count = sum(flow is not None for flow in (*deep.flows, deep.target_warp))
    return {
        "flows": picture(flows(model, x, axes=canvas(count, _SMALL))) if count else None,
        "warps": None,
        "curve": picture(regression.training_curve(model, ax=canvas(1, _SMALL)[0])),
    }


def _of_warps(model: DeepGPEstimator, x: pd.DataFrame) -> dict[str, object]:
    warps = regression.exact_warps(model)
    drawn = any(warps) and picture(regression.draw_warps(canvas(1, _SMALL)[0], model, x, warps))
    return {"flows": None, "warps": drawn, "curve": None}


def _target(
    model: DeepGPEstimator,
    x: pd.DataFrame,
    explainer: Explainer | None,
    output: int,
    name: str,
    held: HeldOut | None,
) -> dict[str, object]:
    shown, scored, costs, maps = list(x.columns), None, {}, None
    if held is not None:
        costs = held.importance()
        leading = [column for column, (value, error) in costs.items() if value > 2 * (error or 0)]
        scored, shown = _scored(held, name) | {"leading": leading}, leading or list(costs)[:1]
    if not isinstance(model, DeepGPClassifier):
        importance = {column: cost.value for column, cost in costs.items()}
        maps = mapped(fitted_of(model), encode_rows(model, x).values, importance, output, name)
    return {
        "name": name,
        "maps": maps,
        "scored": scored,
        "ranking": None if held else reasons.leaning(model, x, output, name),
        "why": reasons.two_rows(model, x, explainer, output, name) if explainer else None,
        "effects": _effects(model, x, shown[:_EFFECTS], output, name),
    }


def _scored(held: HeldOut, target: str) -> dict[str, object]:
    rows, scores = held.predictions, held.summaries()
    costs = dict(list(held.importance().items())[: checks.RANKED])
    axes = {"agreement": canvas()[0], "honesty": canvas()[0]}
    axes["ranking"] = canvas(1, (7.5, 0.8 + 0.3 * len(costs)))[0]
    if "sure" in rows:
        class_checks.confusion(axes["agreement"], rows)
        class_checks.reliability(axes["honesty"], rows)
        checks.importance(axes["ranking"], costs, "rise in the probability of a wrong class")
        facts: dict[str, object] = {"sure": rows["sure"].mean()}
    else:
        axes |= {"by_size": canvas()[0], "by_row": canvas()[0]}
        checks.predicted_against_observed(axes["agreement"], rows, short(target))
        checks.calibration(axes["honesty"], held.scores[OURS]["level"])
        checks.residuals(axes["by_size"], rows, by_row=False)
        checks.residuals(axes["by_row"], rows, by_row=True)
        checks.importance(axes["ranking"], costs, f"rise in the average error of {short(target)}")
        facts = {"width": np.median(rows["upper"] - rows["lower"]) / 2}
    lead, error = held.lead("linear")
    facts |= {"method": held.split.method, "scores": scores, "ours": scores[OURS]}
    facts |= {
        "lead": lead / (scores["linear"][held.overall].value or 1),
        "decided": abs(lead) > 2 * (error or np.inf),
    }
    return facts | {name: picture(ax) for name, ax in axes.items()}


def _effects(
    model: DeepGPEstimator, x: pd.DataFrame, names: Sequence[str], output: int, target: str
) -> object:
    values, fitted = encode_rows(model, x).values, fitted_of(model)
    encoding = fitted.encoding
    axes = canvas(len(names), (3.0, 2.6) if len(names) > 2 else (4.4, 3.0))
    for number, (ax, name) in enumerate(zip(axes, names, strict=True)):
        j = encoding.names.index(name)
        column = encoding.columns[j]
        grid = sweep(encoding, values, j, _GRID)
        dots = is_discrete(encoding, j)
        ax.sharey(axes[0])
        if isinstance(model, DeepGPClassifier):
            p, along = (
                model.predict_proba(EncodedRows.of(grid)),
                regression.placed(column, grid[:, j]),
            )
            class_checks.probabilities(ax, along, p, model.classes_, dots=dots, named=not number)
            regression.name_ticks(ax, column, grid[:, j])
        else:
            distribution = at(fitted, grid, noise=False, output=output)
            regression.draw_effect(ax, column, grid[:, j], distribution, (0.95,))
        if not dots:
            _histogram(ax, column, values[:, j])
        side = "probability" if isinstance(model, DeepGPClassifier) else short(target, 26)
        label(ax, short(name), "" if number % 3 else side)
    return picture(axes)


def _histogram(ax: Axes, column: Column, values: Floats) -> None:
    """A low one along the foot of the Axes, whatever their vertical scale."""
    counts, edges = np.histogram(values[~np.isnan(values)], edges_of(values))
    foot = ax.inset_axes((0, 0, 1, 0.1), sharex=ax)
    heights = np.append(counts, 0)
    foot.fill_between(
        regression.placed(column, edges), heights, step="post", color=INK, alpha=0.2, lw=0
    )
    foot.set_ylim(bottom=0)
    foot.set_axis_off()
    if not isinstance(column, Datetime):
        ax.locator_params(axis="x", nbins=5)
