"""Figures of how a study was run: the spread between its groups, and its survival curve."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy import stats

from deepwarp.analysis.effects import predict_at, sweep
from deepwarp.arrays import Floats, evenly_spaced
from deepwarp.data.columns.kinds import Datetime, Numeric
from deepwarp.predictive.fitted import Fitted
from deepwarp.report.regression import as_axis_values, name_ticks
from deepwarp.report.style import BLUE, GREY, INK, SERIES, label, shorten
from deepwarp.report.wording import plain

_GRID, _TIMES, _ROWS = 60, 24, 1000


def variance_shares(ax: Axes, components: pd.DataFrame) -> None:
    places = np.arange(len(components))
    ax.barh(places, components["share"], 0.6, color=[SERIES[1]] * (len(places) - 1) + [GREY])
    for place, (std, share) in enumerate(components.to_numpy()):
        ax.text(share + 0.02, place, f"± {plain(std, 2)}", va="center", color=INK)
    ax.set_yticks(places, [shorten(name, 24) for name in components.index], parse_math=False)
    ax.set(xlim=(0, 1.25), xticks=[0, 0.5, 1], ylim=(len(places) - 0.2, -0.8))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.tick_params(axis="y", length=0)
    label(ax, "share of the variance that the inputs leave", "")


def time_axis(fitted: Fitted, values: Floats) -> int | None:
    """Return the column of numbers or dates that varies most within the groups."""
    columns, ids = fitted.encoding.columns, values[:, fitted.encoding.is_id.argmax()]
    cells = pd.DataFrame(values)[
        [j for j, c in enumerate(columns) if type(c) in (Numeric, Datetime)]
    ]
    within = (cells - cells.groupby(ids).transform("mean")).var() / cells.var()
    return int(within.idxmax()) if within.max() > 1e-9 else None


def spread_of_groups(
    ax: Axes, fitted: Fitted, values: Floats, column: int, output: int, target: str
) -> None:
    """Draw the population's curve, inside the bands of a new group's curve and of its rows."""
    encoding = fitted.encoding
    population = sweep(encoding, values, column, _GRID)
    new = np.where(encoding.is_id, np.nan, population)
    along = as_axis_values(encoding.columns[column], population[:, column])
    bands = (
        (new, True, GREY, 0.25, "a new group's rows"),
        (new, False, SERIES[1], 0.4, "a new group's curve"),
        (population, False, BLUE, 0.5, "the population's curve"),
    )
    for rows, noise, colour, alpha, name in bands:
        found = predict_at(fitted, rows, noise=noise, output=output)
        ax.fill_between(along, *found.interval(0.95), color=colour, alpha=alpha, lw=0, label=name)
    ax.plot(along, found.mean(), color=BLUE)
    name_ticks(ax, encoding.columns[column], along)
    label(ax, shorten(encoding.names[column]), shorten(target))
    ax.legend(frameon=False, fontsize="small")


def survival(
    ax: Axes, fitted: Fitted, values: Floats, y: Floats, sides: Floats, output: int, target: str
) -> None:
    """Draw the model's share of rows beyond each value, within Kaplan and Meier's band.

    Their estimate takes censoring from one side, so any from the rarer side is left out.
    """
    side = 1 if sides.sum() >= 0 else -1
    kept = (sides != -side) & ~np.isnan(y)
    curve = stats.ecdf(stats.CensoredData.right_censored(side * y[kept], sides[kept] != 0)).sf
    at = np.linspace(np.quantile(y[kept], 0.01), np.quantile(y[kept], 0.99), _TIMES)
    low, high = (end.evaluate(side * at) for end in curve.confidence_interval())
    rows = values[kept][evenly_spaced(kept.sum(), _ROWS)]
    below = predict_at(fitted, rows, output=output).cdf(at[:, None]).mean(axis=1)
    ax.fill_between(at, low, high, color=GREY, alpha=0.3, lw=0, label="Kaplan-Meier, 95% band")
    ax.plot(at, 1 - below if side > 0 else below, color=BLUE, lw=2, label="this model")
    ax.set_ylim(0, 1.02)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    label(ax, shorten(target), "share above" if side > 0 else "share below")
    ax.legend(frameon=False)
