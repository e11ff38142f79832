"""The report of `deepwarp fit`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from deepwarp.analysis.effects import at, is_discrete, sweep
from deepwarp.analysis.validation import OURS, HeldOut
from deepwarp.report import checks, regression
from deepwarp.report.page import canvas, drawing, picture, write_page
from deepwarp.report.style import INK, label, short
from deepwarp.storage.files import PathLike
from deepwarp.storage.tables import spread

_RANKED, _EFFECTS, _GRID, _RUG = 15, 6, 80, 300


def write_fit_report(
    path: PathLike,
    model: Any,
    x: pd.DataFrame,
    y: pd.Series,
    held: HeldOut | None,
    source: str,
    columns: Mapping[str, tuple[str, int]],
    cautions: Sequence[str],
) -> None:
    """`columns` has, for each column of the file, how it was read and how many cells it lacks."""
    target, leading, scored = str(y.name), list(x.columns), None
    with drawing():
        if held is not None:
            costs = held.importance()
            leading = [n for n, (value, error) in costs.items() if value > 2 * (error or 0)]
            scored = _scored(held, target) | {"leading": leading}
            leading = leading or list(costs)[:1]
        pictures = {"effects": _effects(model, x, leading[:_EFFECTS], target), "flows": None}
        flows = sum(flow is not None for flow in (*model.model_.flows, model.model_.target_warp))
        if flows:
            pictures["flows"] = picture(regression.flows(model, x, axes=canvas(flows, (3.0, 2.7))))
        pictures["curve"] = picture(regression.training_curve(model, ax=canvas(1, (4.4, 2.7))[0]))
    write_page(
        path,
        "fit.html",
        target=target,
        source=source,
        cautions=list(dict.fromkeys(cautions)),
        scored=scored,
        columns=columns,
        model=model,
        **pictures,
    )


def _scored(held: HeldOut, target: str) -> dict[str, Any]:
    rows, scores = held.predictions, held.summaries()
    costs = dict(list(held.importance().items())[:_RANKED])
    agreement, honesty, by_size, by_row = (canvas()[0] for _ in range(4))
    checks.predicted_against_observed(agreement, rows, short(target))
    checks.calibration(honesty, held.scores[OURS]["level"])
    checks.residuals(by_size, rows, by_row=False)
    checks.residuals(by_row, rows, by_row=True)
    (ranking,) = canvas(1, (7.5, 0.8 + 0.3 * len(costs)))
    checks.importance(ranking, costs, f"rise in the average error of {short(target)}")
    drawn = {"agreement": agreement, "honesty": honesty, "by_size": by_size, "by_row": by_row}
    lead, error = held.lead("linear", "crps")
    return {name: picture(ax) for name, ax in (drawn | {"ranking": ranking}).items()} | {
        "method": held.split.method,
        "scores": scores,
        "ours": scores[OURS],
        "width": float(np.median(rows["upper"] - rows["lower"]) / 2),
        "lead": lead / scores["linear"]["crps"].value,
        "clear": abs(lead) > 2 * (error or np.inf),
    }


def _effects(model: Any, x: pd.DataFrame, names: Sequence[str], target: str) -> dict[str, Any]:
    values, encoding = model._rows(x).values, model._encoding
    axes = canvas(len(names), (3.0, 2.6) if len(names) > 2 else (4.4, 3.0))
    for number, (ax, name) in enumerate(zip(axes, names, strict=True)):
        j = encoding.names.index(name)
        grid = sweep(model, values, j, _GRID)
        ax.sharey(axes[0])
        along = regression.draw_effect(
            ax, encoding.columns[j], grid[:, j], at(model, grid, noise=False), (0.95,)
        )
        if not is_discrete(model, j):
            rug = along(values[spread(len(values), _RUG), j])
            style = {"color": INK, "alpha": 0.25, "transform": ax.get_xaxis_transform()}
            ax.plot(rug, np.full(len(rug), 0.02), "|", markersize=5, scaley=False, **style)
        label(ax, short(name), "" if number % 3 else short(target, 26))
    return picture(axes)
