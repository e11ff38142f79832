"""The report of `deepwarp fit`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from deepwarp.analysis.effects import is_discrete, permutation_importance, predict_at, sweep
from deepwarp.analysis.mixtures import Mixture
from deepwarp.analysis.scores import estimate
from deepwarp.analysis.shapley import Explainer
from deepwarp.analysis.validation import OURS, HeldOut
from deepwarp.arrays import Floats, evenly_spaced
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.data.columns.kinds import Column, Datetime
from deepwarp.data.files.paths import PathLike
from deepwarp.data.streams import Chunk
from deepwarp.estimators.classifier import DeepGPClassifier
from deepwarp.estimators.deep_gp import DeepGPEstimator
from deepwarp.estimators.supervised import for_summaries
from deepwarp.estimators.trained import encode_rows, fitted_of
from deepwarp.predictive.distribution import of_output
from deepwarp.report import diagnostics, hidden, regression, studies
from deepwarp.report.diagnostics import bin_edges
from deepwarp.report.forecasts import draw_forecasts
from deepwarp.report.maps import draw_maps
from deepwarp.report.page import canvas, drawing, picture, write_page
from deepwarp.report.style import BLUE, GREY, INK, SERIES, label, shorten
from deepwarp.report.wording import HEADINGS, plain
from deepwarp.runtime import limits

_SMALL = (4.4, 2.7)
_EFFECTS, _GRID = 6, 80
_PERMUTED_CELLS = 4000
_EXAMPLE_POOL = 300  # rows, among which two are chosen to be explained
_WATERFALL_STEPS = 7


def write_fit_report(
    path: PathLike,
    model: DeepGPEstimator,
    rows: Chunk,
    held: Mapping[str, HeldOut | None],
    known: Mapping[str, HeldOut | None],
    source: str,
    columns: Mapping[str, tuple[str, int]],
    cautions: Sequence[str],
) -> None:
    """`held` is by target, as is `known` for single rows, where `held` is for whole blocks.

    `columns` has how each column was read, and its missing cells.
    """
    x = rows.x
    quick = for_summaries(model, encode_rows(model, x))
    explainer = Explainer(quick) if x.shape[1] <= limits.EXPLAINED else None
    with drawing():
        targets = [
            _target_section(model, quick, x, explainer, k, name, scored)
            | _study_section(model, rows, k, name, known[name])
            | {"forecast": _forecast_section(quick, rows, k, name, scored)}
            for k, (name, scored) in enumerate(held.items())
        ]
        inside = _layer_pictures(model, x) if fitted_of(model).is_deep else _warp_pictures(model, x)
        inside["layers"] = _hidden_picture(model, x)
    content = {"targets": targets, "columns": columns, "model": model} | inside
    write_page(path, "fit.html", cautions, source=source, **content)


def _layer_pictures(model: DeepGPEstimator, x: pd.DataFrame) -> dict[str, object]:
    from deepwarp.report.inside import flows  # This imports JAX.

    deep = model.model_
    count = sum(flow is not None for flow in (*deep.flows, deep.target_warp))
    return {
        "flows": picture(flows(model, x, axes=canvas(count, _SMALL))) if count else None,
        "warps": None,
        "curve": picture(regression.training_curve(model, ax=canvas(1, _SMALL)[0])),
    }


def _hidden_picture(model: DeepGPEstimator, x: pd.DataFrame) -> object:
    if not hidden.deep_members(fitted := fitted_of(model)):
        return None
    scaled = fitted.scaled(fitted.encoding.transform(encode_rows(model, x).values))
    return picture(hidden.draw_layers(canvas(2, _SMALL), fitted, scaled))


def _warp_pictures(model: DeepGPEstimator, x: pd.DataFrame) -> dict[str, object]:
    warps = regression.exact_warps(model)
    drawn = any(warps) and picture(regression.draw_warps(canvas(1, _SMALL)[0], model, x, warps))
    return {"flows": None, "warps": drawn, "curve": None}


def _target_section(
    model: DeepGPEstimator,
    quick: DeepGPEstimator,
    x: pd.DataFrame,
    explainer: Explainer | None,
    output: int,
    name: str,
    held: HeldOut | None,
) -> dict[str, object]:
    encoding = fitted_of(model).encoding
    with_role = [*encoding.roles.groups, encoding.roles.exposure]
    if not isinstance(model, DeepGPClassifier):  # The forecast and the map show these.
        with_role += [encoding.time, *encoding.coordinates]
    shown = [name for name in x if name not in with_role]
    scored, costs, maps = None, {}, None
    if held is not None:
        costs = held.importance()
        leading = [column for column, (value, error) in costs.items() if value > 2 * (error or 0)]
        scored = _validation_section(held, name) | {"leading": leading}
        ranked = [name for name in costs if name in shown]
        shown = [name for name in ranked if name in leading] or ranked[:1]
    if not isinstance(model, DeepGPClassifier):
        importance = {column: cost.value for column, cost in costs.items()}
        maps = draw_maps(fitted_of(quick), encode_rows(model, x).values, importance, output, name)
    return {
        "name": name,
        "maps": maps,
        "has_mixture": Mixture.find(encoding, encode_rows(model, x).values) is not None,
        "scored": scored,
        "ranking": None if held else _sensitivity(quick, x, output, name),
        "why": _explain_two_rows(quick, x, explainer, output, name) if explainer else None,
        "effects": shown and _draw_effects(model, x, shown[:_EFFECTS], output, name),
    }


def _forecast_section(
    model: DeepGPEstimator, rows: Chunk, output: int, name: str, held: HeldOut | None
) -> dict[str, object] | None:
    if isinstance(model, DeepGPClassifier):
        return None
    y = pd.DataFrame(rows.y).iloc[:, output].to_numpy()
    return draw_forecasts(
        fitted_of(model), encode_rows(model, rows.x).values, y, held, output, name
    )


def _study_section(
    model: DeepGPEstimator, rows: Chunk, output: int, name: str, known: HeldOut | None
) -> dict[str, object]:
    fitted, values = fitted_of(model), encode_rows(model, rows.x).values
    section = dict[str, object].fromkeys(["shares", "spread", "survival"])
    section["known"] = known and {"method": known.split.method, "scores": known.summaries()}
    if fitted.encoding.roles.groups:
        components = model.variance_components_
        if components.index.nlevels > 1:
            components = components.loc[components.index.unique(0)[output]]
        studies.variance_shares(ax := canvas()[0], components)
        section |= {"shares": picture(ax), "components": components}
        along = studies.time_axis(fitted, values)
        if along is not None and not isinstance(model, DeepGPClassifier):
            studies.spread_of_groups(ax := canvas()[0], fitted, values, along, output, name)
            section["spread"] = picture(ax)
    if rows.censored is not None and (sides := rows.censored[:, output]).any():
        y = pd.DataFrame(rows.y).iloc[:, output].to_numpy()
        studies.survival(
            ax := canvas()[0], fitted.for_summaries(values), values, y, sides, output, name
        )
        section["survival"] = picture(ax)
    return section


def _validation_section(held: HeldOut, target: str) -> dict[str, object]:
    rows, scores = held.predictions, held.summaries()
    axes = {"agreement": canvas()[0], "honesty": canvas()[0]}
    if "sure" in rows:
        diagnostics.confusion(axes["agreement"], rows)
        diagnostics.reliability(axes["honesty"], rows)
        meaning = "rise in the probability of a wrong class"
        facts: dict[str, object] = {"sure": rows["sure"].mean()}
    elif "rmse" not in scores[OURS]:  # A censored target has no error to draw.
        diagnostics.calibration(axes["honesty"], held.scores[OURS]["level"])
        del axes["agreement"]
        meaning = f"rise in the average known error of {shorten(target)}"
        facts = {"width": np.median(rows["upper"] - rows["lower"]) / 2}
    else:
        axes |= {"by_size": canvas()[0], "by_row": canvas()[0]}
        diagnostics.predicted_against_observed(axes["agreement"], rows, shorten(target))
        diagnostics.calibration(axes["honesty"], held.scores[OURS]["level"])
        diagnostics.residuals(axes["by_size"], rows, by_row=False)
        diagnostics.residuals(axes["by_row"], rows, by_row=True)
        meaning = f"rise in the average error of {shorten(target)}"
        facts = {"width": np.median(rows["upper"] - rows["lower"]) / 2}
    if costs := held.importance():
        axes["ranking"] = diagnostics.importance(costs, meaning)
    (lead, error), linear = held.lead("linear"), scores["linear"][held.overall].value
    facts |= {
        "unit": held.split.unit,
        "method": held.split.method,
        "scores": scores,
        "ours": scores[OURS],
    }
    facts |= {
        "lead": -np.expm1(-lead) if held.overall == "nll" else lead / (linear or 1),
        "overall": HEADINGS[held.overall],
        "decided": abs(lead) > 2 * (error or np.inf),
    }
    return facts | {name: picture(ax) for name, ax in axes.items()}


def _draw_effects(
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
            p = model.predict_proba(EncodedRows.of(grid))
            along = regression.as_axis_values(column, grid[:, j])
            diagnostics.probabilities(ax, along, p, model.classes_, dots=dots, named=not number)
            regression.name_ticks(ax, column, grid[:, j])
        else:
            distribution = predict_at(fitted, grid, noise=False, output=output)
            regression.draw_effect(ax, column, grid[:, j], distribution, (0.95,))
        if not dots:
            _histogram(ax, column, values[:, j])
        side = "probability" if isinstance(model, DeepGPClassifier) else shorten(target, 26)
        label(ax, shorten(name), "" if number % 3 else side)
    return picture(axes)


def _histogram(ax: Axes, column: Column, values: Floats) -> None:
    """Draw a low histogram along the foot of the Axes, whatever their vertical scale."""
    counts, edges = np.histogram(values[~np.isnan(values)], bin_edges(values))
    foot = ax.inset_axes((0, 0, 1, 0.1), sharex=ax)
    heights = np.append(counts, 0)
    foot.fill_between(
        regression.as_axis_values(column, edges), heights, step="post", color=INK, alpha=0.2, lw=0
    )
    foot.set_ylim(bottom=0)
    foot.set_axis_off()
    if not isinstance(column, Datetime):
        ax.locator_params(axis="x", nbins=5)


def _sensitivity(model: DeepGPEstimator, x: pd.DataFrame, output: int, target: str) -> object:
    """Chart how far the predictions move with each input, for a fit without held-out rows."""
    values = encode_rows(model, x).values
    some = values[evenly_spaced(len(values), max(_PERMUTED_CELLS // values.shape[1], 4))]
    before = _predict(model, EncodedRows.of(some), output)

    def change(copies: Floats) -> Floats:
        after = _predict(model, EncodedRows.of(np.vstack([*copies])), output)
        return np.abs(after.reshape(len(copies), *before.shape) - before).max(axis=2)

    moves = dict(
        zip(x, map(estimate, permutation_importance(change, some, values, 0).T), strict=True)
    )
    meaning = f"average change in the prediction of {shorten(target)}"
    return picture(diagnostics.importance(moves, meaning))


def _explain_two_rows(
    model: DeepGPEstimator, x: pd.DataFrame, explainer: Explainer, output: int, target: str
) -> list[dict[str, object]]:
    """Chart the Shapley values of a row that is predicted low, and of one predicted high."""
    exposure, by_class = (
        fitted_of(model).encoding.roles.exposure,
        isinstance(model, DeepGPClassifier),
    )
    x = x if exposure is None else x[x[exposure] > 0]
    places = evenly_spaced(len(x), _EXAMPLE_POOL)
    order = np.argsort(_predict(model, encode_rows(model, x.iloc[places]), output)[:, 0])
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


def _predict(model: DeepGPEstimator, rows: EncodedRows, output: int) -> Floats:
    """The means, (rows, 1), or the class probabilities, (rows, classes)."""
    if isinstance(model, DeepGPClassifier):
        return model.predict_proba(rows)
    return of_output(fitted_of(model).distribution(rows), output).mean()[:, None]


def _waterfall(
    ax: Axes, base: float, contributions: pd.Series, cells: pd.Series, what: str
) -> None:
    """Draw the steps from the average prediction to the row's, the largest first."""
    steps = contributions.sort_values(key=np.abs, ascending=False)
    names = [f"{shorten(str(name), 20)} = {_format_cell(cells[name])}" for name in steps.index]
    if len(steps) > _WATERFALL_STEPS + 1:
        names[_WATERFALL_STEPS:] = [f"{len(steps) - _WATERFALL_STEPS} other inputs"]
        steps = pd.Series([*steps.iloc[:_WATERFALL_STEPS], steps.iloc[_WATERFALL_STEPS:].sum()])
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
    label(ax, shorten(what, 34), "")


def _format_cell(cell: object) -> str:
    if pd.isna(cell):
        return "missing"
    text = f"{cell:.6g}" if isinstance(cell, float) else str(cell).removesuffix(" 00:00:00")
    return shorten(text, 16)
