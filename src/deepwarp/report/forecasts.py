"""The fan of a forecast, and its backtests."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from deepwarp.analysis.effects import predict_at
from deepwarp.analysis.forecasts import future_rows
from deepwarp.analysis.space.inputs import as_cells
from deepwarp.analysis.validation import HeldOut
from deepwarp.arrays import Floats, Mask, evenly_spaced
from deepwarp.predictive.fitted import Fitted
from deepwarp.report.page import canvas, picture
from deepwarp.report.regression import as_axis_values, draw_effect
from deepwarp.report.style import INK, SERIES, label, shorten

_MAX_SERIES, _MAX_STEPS, _MAX_POINTS = 4, 240, 2000
_LEAD = 0.2  # The fan reaches this share of the series' length ahead.
_POOLED = 5  # Where rows have other inputs, they may be people, so averages of this many are drawn.


def draw_forecasts(
    fitted: Fitted, values: Floats, y: Floats, held: HeldOut | None, output: int, target: str
) -> dict[str, object] | None:
    """Draw the longest series, each with what was forecast of its late rows and with its future."""
    encoding = fitted.encoding
    if encoding.time is None or encoding.roles.exposure is not None:
        return None
    j, ids = encoding.names.index(encoding.time), encoding.is_id
    has_others, is_known = len(encoding.used) > 1 + ids.sum(), ~np.isnan(values[:, j] + y)
    keys, sizes = np.unique(values[is_known][:, ids], axis=0, return_counts=True)
    shown = keys[np.argsort(-sizes, kind="stable")[:_MAX_SERIES]]
    n_times = len(np.unique(values[is_known & (values[:, ids] == shown[0]).all(axis=1), j]))
    future = future_rows(fitted, count := int(np.clip(_LEAD * n_times, 3, _MAX_STEPS)))
    tested = (
        held
        if held is not None and held.split.unit == "later time" and "lower" in held.predictions
        else None
    )
    axes = canvas(len(shown), (9.0, 3.6 if len(shown) == 1 else 2.4), across=1)
    for ax, key in zip(axes, shown, strict=True):
        own = is_known & (values[:, ids] == key).all(axis=1)
        rows = np.flatnonzero(own)[np.argsort(values[own, j], kind="stable")][-_MAX_POINTS:]
        times, observed = _pooled(np.column_stack([values[rows, j], y[rows]]), has_others).T
        ax.plot(
            as_axis_values(encoding.columns[j], times),
            observed,
            color=INK,
            lw=0.8,
            label="observed",
        )
        if tested is not None:
            _draw_backtests(
                ax, fitted, values[:, j], tested, np.isin(range(len(y)), rows), has_others
            )
        ahead = future[(future[:, ids] == key).all(axis=1)]
        ahead = ahead[evenly_spaced(len(ahead), _MAX_STEPS // 4)] if has_others else ahead
        if len(ahead):
            draw_effect(
                ax, encoding.columns[j], ahead[:, j], predict_at(fitted, ahead, output=output)
            )
        names = as_cells(encoding, np.nan_to_num(values[rows[:1]])).iloc[0]
        levels = names[list(encoding.roles.groups)]
        label(
            ax,
            shorten(encoding.time) * (ax is axes[-1]),
            shorten(target),
            shorten(", ".join(levels), 60),
        )
    entries = dict(zip(*axes[0].get_legend_handles_labels()[::-1], strict=True))
    axes[0].figure.legend(
        entries.values(), entries, loc="outside upper center", ncols=6, frameon=False
    )
    facts = {
        "count": count,
        "n_series": len(keys),
        "n_shown": len(shown),
        "has_backtests": tested is not None,
    }
    return facts | {"picture": picture(axes), "pooled": _POOLED * has_others}


def _draw_backtests(
    ax: Axes, fitted: Fitted, times: Floats, held: HeldOut, shown: Mask, pooled: bool
) -> None:
    column = fitted.encoding.columns[fitted.encoding.names.index(fitted.encoding.time)]
    for _, test in held.split.folds:
        rows = held.predictions.index.intersection(pd.Index(test[shown[test]]))
        table = np.column_stack(
            [times[rows], held.predictions.loc[rows, ["mean", "lower", "upper"]]]
        )
        at, mean, lower, upper = _pooled(table[np.argsort(table[:, 0])], pooled).T
        along = as_axis_values(column, at)
        ax.fill_between(
            along, lower, upper, color=SERIES[1], alpha=0.3, lw=0, label="backtest, 95%"
        )
        ax.plot(along, mean, color=SERIES[3], lw=0.9)


def _pooled(table: Floats, is_wanted: bool) -> Floats:
    """Average runs of rows, and drop the first few that fill none."""
    size = _POOLED if is_wanted else 1
    return table[len(table) % size :].reshape(-1, size, table.shape[1]).mean(axis=1)
