"""Figures of held-out predictions.

They show rows as counts in coarse bins: a report is sent on, and exact marks could be read back.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike
from scipy.stats import binom

from deepwarp.analysis.scores import Estimate
from deepwarp.arrays import Floats
from deepwarp.report.page import canvas
from deepwarp.report.style import BLUE, GREY, INK, SERIES, label, legend, shorten

_MAX_RANKED = 15  # inputs in a chart of importance
_MISS = SERIES[3]
_AREAS = 14.0, 90.0  # in square points: the largest dot for one row, and for any bin
_MAX_CLASSES, _CONFIDENCE_BINS = 12, 8
_BINS = 24  # along an axis


def predicted_against_observed(ax: Axes, rows: pd.DataFrame, target: str) -> None:
    observed, mean = bin_centres(rows[["observed", "mean"]]).T
    bars = rows[["lower", "upper"]].groupby(observed).mean()
    ax.vlines(bars.index, *bin_centres(bars).T, color=BLUE, alpha=0.18, lw=2)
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
    """Draw actual against nominal coverage, from the targets' probability integral transforms."""
    nominal = np.linspace(0, 1, 41)
    coverage = (np.abs(levels.to_numpy()[:, None] - 0.5) <= nominal / 2).mean(axis=0)
    chance = np.divide(binom.interval(0.95, len(levels), nominal), len(levels))
    ax.fill_between(nominal, *chance, color=GREY, alpha=0.22, lw=0, label="what chance allows")
    ax.plot(nominal, coverage, color=BLUE, lw=2, label="this model")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    label(ax, "what an interval promises", "what it held")
    ax.legend(frameon=False, loc="upper left")


def residuals(ax: Axes, rows: pd.DataFrame, *, by_row: bool) -> None:
    along = rows.index + 1 if by_row else rows["mean"]
    _dots(ax, bin_centres(along), bin_centres(rows["observed"] - rows["mean"]), rows)
    ax.axhline(0, color=GREY, lw=0.9, zorder=0)
    label(ax, "row" if by_row else "predicted", "observed \u2212 predicted")


def importance(costs: Mapping[str, Estimate], meaning: str) -> Axes:
    """Draw a bar for each of the most important inputs, on new Axes of a fitting height."""
    costs = dict(sorted(costs.items(), key=lambda item: -item[1].value)[:_MAX_RANKED])
    (ax,) = canvas(1, (7.5, 0.8 + 0.3 * len(costs)))
    values, errors = zip(*((value, error or 0) for value, error in costs.values()), strict=True)
    clear = [BLUE if v > 2 * e else "#c3ccd6" for v, e in zip(values, errors, strict=True)]
    bars = {"ecolor": INK, "elinewidth": 0.9}
    ax.barh(range(len(costs)), values, 0.66, xerr=errors, color=clear, error_kw=bars)
    ax.set_yticks(range(len(costs)), [*map(shorten, costs)], parse_math=False)
    ax.invert_yaxis()
    ax.tick_params(axis="y", length=0)
    label(ax, meaning, "")
    return ax


def _dots(ax: Axes, x: Floats, y: Floats, rows: pd.DataFrame) -> None:
    """Draw a dot for each bin, sized by its count. Rows outside their intervals lie on top."""
    outside = ~rows["observed"].between(rows["lower"], rows["upper"]).to_numpy()
    every, missed = count_points(x, y), count_points(x[outside], y[outside])
    area = min(_AREAS[0], _AREAS[1] / every[2].max())
    for (*place, counts), colour, name in ((every, BLUE, "inside"), (missed, _MISS, "outside")):
        sizes = np.maximum(area * counts, 4)
        ax.scatter(place[0], place[1], sizes, colour, lw=0, label=f"{name} its 95% interval")


def confusion(ax: Axes, rows: pd.DataFrame) -> None:
    """Draw the confusion matrix of the most common classes."""
    names = sorted(rows["observed"].value_counts().index[:_MAX_CLASSES])
    counts = pd.crosstab(rows["observed"], rows["predicted"])
    counts = counts.reindex(index=names, columns=names, fill_value=0)
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    places = np.arange(len(names))
    ax.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1.1)
    for (i, j), count in np.ndenumerate(counts):
        colour = "white" if shares[i, j] > 0.6 else INK
        ax.text(j, i, str(count or ""), color=colour, ha="center", va="center")
    shown = [shorten(name, 12) for name in names]
    ax.set_xticks(places, shown, parse_math=False, rotation=35 * (len("".join(shown)) > 30))
    ax.set_yticks(places, shown, parse_math=False)
    ax.invert_yaxis()
    label(ax, "predicted", "observed")


def reliability(ax: Axes, rows: pd.DataFrame) -> None:
    """Draw how often the predicted class was right, in bins of its probability."""
    right = rows["observed"] == rows["predicted"]
    bins = pd.cut(rows["sure"], _CONFIDENCE_BINS)
    confidence, hits = (column.groupby(bins, observed=True) for column in (rows["sure"], right))
    error = 2 * np.sqrt(confidence.mean() * (1 - confidence.mean()) / confidence.size())
    ax.errorbar(confidence.mean(), hits.mean(), error, fmt="o", color=BLUE, elinewidth=1)
    low = min(confidence.mean().min(), 0.9)
    ax.plot([low, 1], [low, 1], color=GREY, lw=0.9, zorder=0)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.set_ylim(max(ax.get_ylim()[0], -0.02), 1.02)
    label(ax, "how sure it was", "how often it was right")


def probabilities(
    ax: Axes, along: ArrayLike, p: Floats, classes: np.ndarray, *, dots: bool, named: bool
) -> None:
    """Draw the probabilities of the classes that reach the highest ones."""
    shown = np.sort(np.argsort(-p.max(axis=0))[: len(SERIES)])
    marker = "o" if dots else "-"
    lines = [ax.plot(along, p[:, c], marker, color=SERIES[c % len(SERIES)])[0] for c in shown]
    ax.set_ylim(-0.05, 1.03)
    if named:
        legend(ax, lines, classes[shown])


def bin_edges(values: Floats) -> Floats:
    """The edges of equal bins. NumPy's own function refuses a range that is all but empty."""
    return np.linspace(np.nanmin(values), np.nanmax(values), _BINS + 1)


def bin_centres(values: ArrayLike) -> Floats:
    """Move each value to the middle of its bin."""
    edges = bin_edges(values := np.asarray(values, np.float64))
    return ((edges[:-1] + edges[1:]) / 2)[np.digitize(values, edges[1:-1])]


def count_points(x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """The distinct points and their counts, in an order that reveals nothing of the rows'."""
    points, counts = np.unique(np.column_stack([x, y]), axis=0, return_counts=True)
    return points[:, 0], points[:, 1], counts.astype(np.float64)
