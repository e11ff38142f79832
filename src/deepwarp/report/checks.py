"""Figures of held-out predictions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy.stats import binom

from deepwarp.analysis.scores import Estimate
from deepwarp.arrays import Floats
from deepwarp.report.bins import binned, counted
from deepwarp.report.style import BLUE, GREY, INK, SERIES, label, short

RANKED = 15  # inputs
_MISS = SERIES[3]
_AREAS = 14.0, 90.0  # of a dot, in square points: the most for one row, and the most of all


def predicted_against_observed(ax: Axes, rows: pd.DataFrame, target: str) -> None:
    observed, mean = binned(rows[["observed", "mean"]]).T
    bars = rows[["lower", "upper"]].groupby(observed).mean()
    ax.vlines(bars.index, *binned(bars).T, color=BLUE, alpha=0.18, lw=2)
    _dots(ax, observed, mean, rows)
    low, high = np.min(rows[["observed", "mean"]].values), np.max(rows[["observed", "mean"]].values)
    if low < high:
        ends = low - 0.06 * (high - low), high + 0.06 * (high - low)
        ax.plot(ends, ends, color=GREY, lw=0.9, zorder=0)
        ax.set(xlim=ends, ylim=ends)
    label(ax, f"observed {target}", "predicted")
    for handle in ax.legend(frameon=False, loc="upper left", handletextpad=0).legend_handles:
        handle.set(sizes=_AREAS[:1])  # type: ignore[union-attr]


def calibration(ax: Axes, levels: pd.Series) -> None:
    """`levels` are the quantiles at which the targets fell."""
    promised = np.linspace(0, 1, 41)
    held = (np.abs(levels.to_numpy()[:, None] - 0.5) <= promised / 2).mean(axis=0)
    chance = np.divide(binom.interval(0.95, len(levels), promised), len(levels))
    ax.fill_between(promised, *chance, color=GREY, alpha=0.22, lw=0, label="what chance allows")
    ax.plot(promised, held, color=BLUE, lw=2, label="this model")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    label(ax, "what an interval promises", "what it held")
    ax.legend(frameon=False, loc="upper left")


def residuals(ax: Axes, rows: pd.DataFrame, *, by_row: bool) -> None:
    along = rows.index + 1 if by_row else rows["mean"]
    _dots(ax, binned(along), binned(rows["observed"] - rows["mean"]), rows)
    ax.axhline(0, color=GREY, lw=0.9, zorder=0)
    label(ax, "row" if by_row else "predicted", "observed \u2212 predicted")


def importance(ax: Axes, costs: Mapping[str, Estimate], meaning: str) -> None:
    values, errors = zip(*((value, error or 0) for value, error in costs.values()), strict=True)
    clear = [BLUE if v > 2 * e else "#c3ccd6" for v, e in zip(values, errors, strict=True)]
    bars = {"ecolor": INK, "elinewidth": 0.9}
    ax.barh(range(len(costs)), values, 0.66, xerr=errors, color=clear, error_kw=bars)
    ax.set_yticks(range(len(costs)), [*map(short, costs)], parse_math=False)
    ax.invert_yaxis()
    ax.tick_params(axis="y", length=0)
    label(ax, meaning, "")


def _dots(ax: Axes, x: Floats, y: Floats, rows: pd.DataFrame) -> None:
    """A dot for each bin, with an area by its rows. Those outside their intervals lie on top."""
    outside = ~rows["observed"].between(rows["lower"], rows["upper"]).to_numpy()
    every, missed = counted(x, y), counted(x[outside], y[outside])
    area = min(_AREAS[0], _AREAS[1] / every[2].max())
    for (*place, counts), colour, name in ((every, BLUE, "inside"), (missed, _MISS, "outside")):
        sizes = np.maximum(area * counts, 4)
        ax.scatter(place[0], place[1], sizes, colour, lw=0, label=f"{name} its 95% interval")
