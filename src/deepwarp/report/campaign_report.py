"""The report of `deepwarp suggest`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.reasons import Standing
from deepwarp.analysis.campaign.search import Batch
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.arrays import Floats, Mask
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.data.files.paths import PathLike
from deepwarp.report import campaigns
from deepwarp.report.page import canvas, drawing, picture, write_page
from deepwarp.report.progress import as_chance, as_text, broken_limits
from deepwarp.report.wording import plain

Column = tuple[object, Iterable[str]]  # a heading and its cells

_MOST_PAIRS, _MOST_INPUTS, _MOST_ROWS = 6, 18, 400


def write_campaign_report(
    path: PathLike,
    campaign: Campaign,
    batch: Batch,
    why: pd.DataFrame,
    standing: Standing | None,
    summary: Sequence[str],
    cautions: Sequence[str],
) -> None:
    runs, pictures = _results(campaign), {}
    with drawing():
        if len(runs) and campaign.measured is not None:
            axes = canvas(
                len(campaign.goals), (4.4 + 3.6 * (len(campaign.goals) == 1), 3.3), across=2
            )
            first = len(campaign.pending) + len(campaign.failed) + len(runs) + 1
            for ax, goal in zip(axes, campaign.goals, strict=True):
                campaigns.progress(ax, goal, runs[goal.name], _counts(campaign, runs), why, first)
            pictures["progress"] = picture(axes)
        pairs = list(islice(combinations([goal.name for goal in campaign.goals], 2), _MOST_PAIRS))
        if pairs and standing is not None:
            axes = canvas(len(pairs), (4.4, 3.6) if len(pairs) > 1 else (6.4, 4.2), across=2)
            for ax, pair in zip(axes, pairs, strict=True):
                campaigns.front(ax, list(pair), runs, standing.best, why)
            pictures["front"] = picture(axes)
        columns = list(campaign.space.axes)[:_MOST_INPUTS]
        for ax, j in zip(axes := canvas(len(columns), (3.0, 1.9)), columns, strict=True):
            campaigns.places(ax, campaign, batch.values, j)
        pictures["places"] = picture(axes)
    best = None
    if standing is not None and len(standing.best) and campaign.goals[0].sign:
        ends = {
            f"{n}_{k}": v
            for n, own in standing.predictions.items()
            for k, v in zip(("mean", "std"), own, strict=True)
        }
        more = _readings(campaign, standing)
        best = _table(campaign, campaign.done[standing.best], pd.DataFrame(ends), more)
    content = {"picks": _table(campaign, batch.values, why), "best": best, "pictures": pictures}
    lines = [line for line in summary if not line.startswith(("  ", "On the front", "Best so far"))]
    told = {"summary": lines, "cautions": list(dict.fromkeys(cautions))}
    write_page(path, "campaign.html", campaign=campaign, n=len(why), **content, **told)


def _results(campaign: Campaign) -> pd.DataFrame:
    """Of the runs that are done: as measured or, where only a model is known, as it has them."""
    if campaign.measured is not None or not campaign.models or not len(campaign.done):
        return pd.DataFrame(campaign.measured, columns=campaign.results)
    (model,) = campaign.models
    return pd.DataFrame(
        model.by_result(model.fitted.distribution(EncodedRows.of(campaign.done)).mean())
    )


def _counts(campaign: Campaign, runs: pd.DataFrame) -> Mask:
    named = campaign.space.by_name(campaign.done) | {n: runs[n].to_numpy() for n in runs}
    kept = [limit.condition.excess(named) == 0 for limit in campaign.limits]
    return np.all([campaign.region.held(campaign.done), *kept], axis=0)


def _readings(campaign: Campaign, standing: Standing) -> Iterator[Column]:
    """Of the best runs: what was measured, and how they stand to the limits."""
    if campaign.measured is not None:
        for name, cells in campaign.measured.iloc[standing.best].items():
            yield f"{name}, measured", map(as_text, cells)
    if campaign.limits:
        yield "Keeps the limits", map(as_chance, standing.chances)
    if any(broken := [", ".join(broken_limits(campaign, row)) for row in standing.best]):
        yield "Broke, as measured", broken


def _table(
    campaign: Campaign, values: Floats, why: pd.DataFrame, more: Iterable[Column] = ()
) -> list[list[str]]:
    """With its heading as the first row."""
    columns: list[Column] = []
    if campaign.models and "why" in why:
        columns.append(("Why", why["why"]))
    columns += [(n, map(as_text, cells)) for n, cells in campaign.space.frame(values).items()]
    for name in campaign.results:
        if f"{name}_mean" in why:
            pairs = zip(why[f"{name}_mean"], why[f"{name}_std"], strict=True)
            columns.append((name, (f"{plain(m)} ± {plain(s, 2)}" for m, s in pairs)))
    chances = {"p_improve": "Improves", "p_feasible": "Feasible"}
    columns += [(title, map("{:.0%}".format, why[k])) for k, title in chances.items() if k in why]
    rows = zip(*([str(title), *cells] for title, cells in (*columns, *more)), strict=True)
    return list(map(list, islice(rows, _MOST_ROWS + 1)))
