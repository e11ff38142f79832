"""The report of `deepwarp suggest`, with its tables and figures."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container
from matplotlib.ticker import MaxNLocator

from deepwarp.analysis.campaign.batches import Proposal
from deepwarp.analysis.campaign.goals import Goal
from deepwarp.analysis.campaign.reasons import CampaignStatus
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.analysis.space.axes import Range
from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.data.columns.kinds import Numeric
from deepwarp.data.files.paths import PathLike
from deepwarp.report.page import canvas, drawing, picture, write_page
from deepwarp.report.progress import as_probability, as_text, broken_limits
from deepwarp.report.response import left_out_picture, response_pictures
from deepwarp.report.style import BLUE, GREY, INK, SERIES, label, shorten
from deepwarp.report.wording import plain

Column = tuple[object, Iterable[str]]  # a heading and its cells

_MAX_PAIRS, _MAX_INPUTS, _MAX_ROWS = 6, 18, 400
Handles = dict[str, Artist | Container]

_PICK = SERIES[1]
_Z = 1.96
_MAX_TICKS = 12


def write_campaign_report(
    path: PathLike,
    campaign: Campaign,
    batch: Proposal,
    why: pd.DataFrame,
    status: CampaignStatus | None,
    summary: Sequence[str],
    cautions: Sequence[str],
) -> None:
    with drawing():
        pictures = _pictures(campaign, batch, why, status)
    best = None
    if status is not None and len(status.best) and campaign.seeks_optimum:
        predicted = pd.DataFrame()
        for name, (mean, std) in status.predictions.items():
            predicted[f"{name}_mean"], predicted[f"{name}_std"] = mean, std
        best = _table(
            campaign, campaign.done[status.best], predicted, _measurements(campaign, status)
        )
    content = {"picks": _table(campaign, batch.values, why), "best": best, "pictures": pictures}
    lines = [line for line in summary if not line.startswith(("  ", "On the front", "Best so far"))]
    write_page(
        path, "campaign.html", cautions, campaign=campaign, n=len(why), summary=lines, **content
    )


def _pictures(
    campaign: Campaign, batch: Proposal, why: pd.DataFrame, status: CampaignStatus | None
) -> dict[str, object]:
    runs, goals, pictures = _results(campaign), campaign.goals, dict[str, object]()
    for name, exact in campaign.computed(batch.values).items() if status is not None else ():
        why = why.assign(**{f"{name}_mean": exact, f"{name}_std": 0.0})
    if len(runs) and campaign.measured is not None:
        axes = canvas(len(goals), (4.4 + 3.6 * (len(goals) == 1), 3.3), across=2)
        first = len(campaign.pending) + len(campaign.failed) + len(runs) + 1
        within = [violation == 0 for violation in campaign.violations(runs).values()]
        eligible = np.all([campaign.region.contains(campaign.done, recorded=True), *within], axis=0)
        for ax, goal in zip(axes, goals, strict=True):
            _draw_progress(ax, goal, runs[goal.name], eligible, why, first)
        pictures["progress"] = picture(axes)
    pairs = list(islice(combinations([goal.name for goal in goals], 2), _MAX_PAIRS))
    if pairs and status is not None:
        axes = canvas(len(pairs), (4.4, 3.6) if len(pairs) > 1 else (6.4, 4.2), across=2)
        for ax, pair in zip(axes, pairs, strict=True):
            _draw_front(ax, list(pair), runs, status.best, why)
        pictures["front"] = picture(axes)
    if status is not None and campaign.models:
        # The slices pass through the best run, or a pick if no run counts yet.
        centre = (
            campaign.done[status.best[0]]
            if len(status.best) and campaign.seeks_optimum
            else batch.values[0]
        )
        centre = np.where(np.isnan(centre), batch.values[0], centre)
        pictures["responses"] = response_pictures(campaign, batch.values, centre)
        pictures["left_out"] = left_out_picture(campaign)
    columns = list(campaign.space.axes)[:_MAX_INPUTS]
    for ax, j in zip(axes := canvas(len(columns), (3.0, 1.9)), columns, strict=True):
        _draw_input(ax, campaign, batch.values, j)
    return pictures | {"places": picture(axes)}


def _results(campaign: Campaign) -> pd.DataFrame:
    """The finished runs' results: as measured or, if only a model is known, as it predicts."""
    if campaign.measured is not None or not campaign.models or not len(campaign.done):
        return pd.DataFrame(campaign.measured, columns=[*campaign.results, *campaign.formulas])
    (model,) = campaign.models
    means = model.fitted.distribution(EncodedRows.of(campaign.done)).mean()
    return pd.DataFrame(model.by_result(means) | campaign.computed(campaign.done))


def _measurements(campaign: Campaign, status: CampaignStatus) -> Iterator[Column]:
    """Columns for the best runs: what was measured, and whether they keep the limits."""
    if campaign.measured is not None:
        for name, cells in campaign.measured[campaign.results].iloc[status.best].items():
            yield f"{name}, measured", map(as_text, cells)
    if campaign.limits:
        yield "Keeps the limits", map(as_probability, status.p_within_limits)
    if any(broken := [", ".join(broken_limits(campaign, row)) for row in status.best]):
        yield "Broke, as measured", broken


def _table(
    campaign: Campaign, values: Floats, why: pd.DataFrame, more: Iterable[Column] = ()
) -> list[list[str]]:
    """The cells of a table of runs, with the headings in the first row."""
    columns: list[Column] = []
    if campaign.models and "why" in why:
        columns.append(("Why", why["why"]))
    columns += [(n, map(as_text, cells)) for n, cells in campaign.space.to_frame(values).items()]
    columns += [
        (name, map("{:.6g}".format, own)) for name, own in campaign.computed(values).items()
    ]
    for name in campaign.results:
        if f"{name}_mean" in why:
            pairs = zip(why[f"{name}_mean"], why[f"{name}_std"], strict=True)
            columns.append((name, (f"{plain(m)} ± {plain(s, 2)}" for m, s in pairs)))
    chances = {"p_improve": "Improves", "p_feasible": "Feasible"}
    columns += [(title, map("{:.0%}".format, why[k])) for k, title in chances.items() if k in why]
    rows = zip(*([str(title), *cells] for title, cells in (*columns, *more)), strict=True)
    return list(map(list, islice(rows, _MAX_ROWS + 1)))


def _draw_progress(
    ax: Axes, goal: Goal, y: pd.Series, eligible: Mask, why: pd.DataFrame, first: int
) -> None:
    """Draw the results by row, the running best of the `eligible` ones, and then the picks."""
    rows = y.index.to_numpy() + 1
    objective = np.where(eligible, goal.objective(y.to_numpy()), np.nan)
    shown: Handles = {"Measured": ax.scatter(rows[eligible], y[eligible], 14, BLUE)}
    if not eligible.all():
        shown["Does not count"] = ax.plot(rows[~eligible], y[~eligible], "x", c=GREY, ms=4)[0]
    if goal.sign and (records := objective == np.fmax.accumulate(objective)).any():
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


def _draw_front(
    ax: Axes, pair: list[str], runs: pd.DataFrame, best: Ints, why: pd.DataFrame
) -> None:
    """Draw two goals against each other."""
    x, y = (runs[name].to_numpy() for name in pair)
    (x_mean, x_std), (y_mean, y_std) = ((why[f"{n}_mean"], why[f"{n}_std"]) for n in pair)
    shown: Handles = {
        "Runs": ax.scatter(x, y, 14, GREY),
        "On the front": ax.scatter(x[best], y[best], 30, BLUE, zorder=3),
        "Next": ax.errorbar(x_mean, y_mean, _Z * y_std, _Z * x_std, "D", c=_PICK, ms=4, lw=0.5),
    }
    label(ax, *pair)
    _legend_above(ax, shown)


def _draw_input(ax: Axes, campaign: Campaign, picks: Floats, j: int) -> None:
    """Draw one input of every run, in a strip for each kind of run."""
    space = campaign.space
    kinds = {"Done": campaign.done, "Failed": campaign.failed, "Pending": campaign.pending}
    kinds = {name: rows for name, rows in (kinds | {"Next": picks}).items() if len(rows)}
    colours = {"Done": BLUE, "Failed": INK, "Pending": GREY, "Next": _PICK}
    for place, (name, rows) in enumerate(kinds.items()):
        offsets = (np.arange(len(rows)) * 0.618 % 1 - 0.5) * 0.55
        ax.scatter(
            np.where(space.absent(rows), np.nan, rows)[:, j],
            offsets - place,
            12,
            colours[name],
            alpha=0.8,
            lw=0,
        )
    ax.set_yticks(-np.arange(len(kinds)), list(kinds))
    ax.set_ylim(0.4 - len(kinds), 0.6)
    name, axis = space.encoding.names[j], space.axes[j]
    if isinstance(axis, Range) and axis.log:
        ax.set_xscale("log")
    if not isinstance(space.inputs[name], Numeric):
        seen = np.unique(np.concatenate([rows[:, j] for rows in kinds.values()]))
        seen = seen[~np.isnan(seen)][:: 1 + (len(seen) - 1) // _MAX_TICKS]
        ticks = np.repeat(picks[:1], len(seen), axis=0)
        ticks[:, j] = seen
        texts = [shorten(str(cell), 10) for cell in space.to_frame(ticks)[name]]
        ax.set_xticks(seen, texts, parse_math=False, rotation=90 * (sum(map(len, texts)) > 28))
    label(ax, name, "")


def _legend_above(ax: Axes, shown: Handles) -> None:
    look = {"frameon": False, "fontsize": "small", "columnspacing": 1, "handletextpad": 0.3}
    ax.legend(shown.values(), shown, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, **look)
