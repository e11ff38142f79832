"""Figures of a classifier."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats
from deepwarp.report.style import BLUE, GREY, INK, SERIES, label, legend, short

_MOST_CLASSES, _BINS = 12, 8


def confusion(ax: Axes, rows: pd.DataFrame) -> None:
    """Of the most common classes."""
    names = sorted(rows["observed"].value_counts().index[:_MOST_CLASSES])
    counts = pd.crosstab(rows["observed"], rows["predicted"])
    counts = counts.reindex(index=names, columns=names, fill_value=0)
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    places = np.arange(len(names))
    ax.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1.1)
    for (i, j), count in np.ndenumerate(counts):
        colour = "white" if shares[i, j] > 0.6 else INK
        ax.text(j, i, str(count or ""), color=colour, ha="center", va="center")
    shown = [short(name, 12) for name in names]
    ax.set_xticks(places, shown, parse_math=False, rotation=35 * (len("".join(shown)) > 30))
    ax.set_yticks(places, shown, parse_math=False)
    ax.invert_yaxis()
    label(ax, "predicted", "observed")


def reliability(ax: Axes, rows: pd.DataFrame) -> None:
    """How often the predicted class was right, in groups of like confidence."""
    right = rows["observed"] == rows["predicted"]
    bins = pd.cut(rows["sure"], _BINS)
    sure, hits = (column.groupby(bins, observed=True) for column in (rows["sure"], right))
    error = 2 * np.sqrt(sure.mean() * (1 - sure.mean()) / sure.size())
    ax.errorbar(sure.mean(), hits.mean(), error, fmt="o", color=BLUE, elinewidth=1)
    low = min(sure.mean().min(), 0.9)
    ax.plot([low, 1], [low, 1], color=GREY, lw=0.9, zorder=0)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.set_ylim(max(ax.get_ylim()[0], -0.02), 1.02)
    label(ax, "how sure it was", "how often it was right")


def probabilities(
    ax: Axes, along: ArrayLike, p: Floats, classes: np.ndarray, *, dots: bool, named: bool
) -> None:
    """Of the classes that get likeliest."""
    shown = np.sort(np.argsort(-p.max(axis=0))[: len(SERIES)])
    marker = "o" if dots else "-"
    lines = [ax.plot(along, p[:, c], marker, color=SERIES[c % len(SERIES)])[0] for c in shown]
    ax.set_ylim(-0.05, 1.03)
    if named:
        legend(ax, lines, classes[shown])
