"""Figures of a campaign: its progress, its front, and where the picks lie."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container
from matplotlib.ticker import MaxNLocator

from deepwarp.analysis.campaign.goals import Goal
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.analysis.space.axes import Range
from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.data.columns.kinds import Numeric
from deepwarp.report.style import BLUE, GREY, INK, SERIES, label, short

Handles = dict[str, Artist | Container]

_PICK, _FAILED = SERIES[1], INK
_Z = 1.96
_MOST_TICKS = 12


def progress(
    ax: Axes, goal: Goal, y: pd.Series, counts: Mask, why: pd.DataFrame, first: int
) -> None:
    """The results by row, of which only those that `count` can be the best; then the picks."""
    rows, gains = y.index.to_numpy() + 1, np.where(counts, goal.gain(y.to_numpy()), np.nan)
    shown: Handles = {"Measured": ax.scatter(rows[counts], y[counts], 14, BLUE)}
    if not counts.all():
        shown["Does not count"] = ax.plot(rows[~counts], y[~counts], "x", c=GREY, ms=4)[0]
    if goal.sign and (records := gains == np.fmax.accumulate(gains)).any():
        steps = np.append(rows[records], rows[-1]), np.append(y[records], y[records].iloc[-1])
        shown["Best so far"] = ax.step(*steps, INK, lw=1, where="post")[0]
    if goal.target is not None:
        ax.axhline(goal.target, color=GREY, ls="--", lw=1)
    if f"{goal.name}_mean" in why:
        mean, std = why[f"{goal.name}_mean"], why[f"{goal.name}_std"]
        shown["Next"] = ax.errorbar(
            first + why.index, mean, _Z * std, fmt="D", c=_PICK, ms=4, lw=0.8
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    label(ax, "Row", goal.name)
    _legend_above(ax, shown)


def front(ax: Axes, pair: list[str], runs: pd.DataFrame, best: Ints, why: pd.DataFrame) -> None:
    """Two goals against each other."""
    x, y = (runs[name].to_numpy() for name in pair)
    (x_mean, x_std), (y_mean, y_std) = ((why[f"{n}_mean"], why[f"{n}_std"]) for n in pair)
    shown: Handles = {
        "Runs": ax.scatter(x, y, 14, GREY),
        "On the front": ax.scatter(x[best], y[best], 30, BLUE, zorder=3),
        "Next": ax.errorbar(x_mean, y_mean, _Z * y_std, _Z * x_std, "D", c=_PICK, ms=4, lw=0.5),
    }
    label(ax, *pair)
    _legend_above(ax, shown)


def places(ax: Axes, campaign: Campaign, picks: Floats, j: int) -> None:
    """One input of every run, in a row for each kind of run."""
    space = campaign.space
    kinds = {"Done": campaign.done, "Failed": campaign.failed, "Pending": campaign.pending}
    kinds = {name: rows for name, rows in (kinds | {"Next": picks}).items() if len(rows)}
    colours = {"Done": BLUE, "Failed": _FAILED, "Pending": GREY, "Next": _PICK}
    for place, (name, rows) in enumerate(kinds.items()):
        offsets = (np.arange(len(rows)) * 0.618 % 1 - 0.5) * 0.55
        ax.scatter(rows[:, j], offsets - place, 12, colours[name], alpha=0.8, lw=0)
    ax.set_yticks(-np.arange(len(kinds)), list(kinds))
    ax.set_ylim(0.4 - len(kinds), 0.6)
    name, axis = space.encoding.names[j], space.axes[j]
    if isinstance(axis, Range) and axis.log:
        ax.set_xscale("log")
    if not isinstance(space.inputs[name], Numeric):
        seen = np.unique(np.concatenate([rows[:, j] for rows in kinds.values()]))
        seen = seen[~np.isnan(seen)][:: 1 + (len(seen) - 1) // _MOST_TICKS]
        ticks = np.repeat(picks[:1], len(seen), axis=0)
        ticks[:, j] = seen
        texts = [short(str(cell), 10) for cell in space.frame(ticks)[name]]
        ax.set_xticks(seen, texts, parse_math=False, rotation=90 * (sum(map(len, texts)) > 28))
    label(ax, name, "")


def _legend_above(ax: Axes, shown: Handles) -> None:
    look = {"frameon": False, "fontsize": "small", "columnspacing": 1, "handletextpad": 0.3}
    ax.legend(shown.values(), shown, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, **look)
