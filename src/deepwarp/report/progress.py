"""Where a campaign stands, in words."""

from collections.abc import Iterable

import pandas as pd

from deepwarp.analysis.campaign.reasons import Standing
from deepwarp.analysis.campaign.sheet import Sheet
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.report.wording import plain

_MOST_NAMED, _MOST_RUNS = 20, 8


def summary(campaign: Campaign, sheet: Sheet | None, standing: Standing | None) -> list[str]:
    lines = [] if sheet is None else _of_sheet(campaign, sheet)
    if standing is None:
        had = "Too few results differ for a model, so the" if len(campaign.done) else "The"
        return [*lines, f"{had} picks fill the space."]
    if not campaign.goals[0].sign:
        return lines
    if not len(standing.best):
        return [*lines, "No run so far lies in the space and is likely to keep the limits."]
    if campaign.seeks_front:
        lines.append(f"On the front so far, by the model: {len(standing.best)} run(s).")
        lines += [
            f"  {_run(campaign, standing, k)}" for k in range(len(standing.best))[:_MOST_RUNS]
        ]
        lines += ["  ..."] * (len(standing.best) > _MOST_RUNS)
    else:
        lines.append(f"Best so far, by the model: {_run(campaign, standing, 0)}")
    return [*lines, outlook(campaign, standing)]


def outlook(campaign: Campaign, standing: Standing) -> str:
    verdict = "Little is left to gain" if standing.is_nearly_over else "There is more to gain"
    whole = "the best possible hypervolume" if campaign.seeks_front else "the results' range"
    return f"{verdict}: about {standing.room:.1%} of {whole}, by the model."


def as_text(cell: object) -> str:
    return "" if pd.isna(cell) else f"{cell:.10g}" if isinstance(cell, float) else str(cell)


def as_chance(share: float) -> str:
    """Of drawn functions, which are too few to show certainty."""
    return "over 99%" if share > 0.99 else f"{share:.0%}"


def _of_sheet(campaign: Campaign, sheet: Sheet) -> list[str]:
    kinds = {"done": campaign.done, "pending": campaign.pending, "failed": campaign.failed}
    counts = ", ".join(f"{len(rows)} {kind}" for kind, rows in kinds.items() if len(rows))
    outside = (~campaign.region.held(campaign.done)).sum()
    beside = f" Outside the space, so only to learn from: {outside}." * bool(outside)
    left_out = [f"{name} ({reason})" for name, reason in sheet.roles.left_out.items()]
    lines = [f"Runs: {counts}.{beside}"] * bool(counts)
    lines.append(f"Inputs: {_listed(campaign.space.inputs)}.")
    lines += [f"Left out: {_listed(left_out)}."] * bool(left_out)
    aims = [*map(str, campaign.goals), *(limit.text for limit in campaign.limits)]
    return lines + [f"Goals: {_listed(aims)}."] * bool(aims)


def _run(campaign: Campaign, standing: Standing, k: int) -> str:
    row = standing.best[k]
    inputs = campaign.space.frame(campaign.done[[row]])
    where = _listed(f"{name}={as_text(cells.iloc[0])}" for name, cells in inputs.items())
    measured = {} if campaign.measured is None else dict(campaign.measured.iloc[row])
    results = (
        f"{name} {plain(mean[k], 4)} ± {plain(std[k], 2)}"
        + (f" (measured: {as_text(measured[name]) or 'none'})" if measured else "")
        for name, (mean, std) in standing.predictions.items()
        if name in campaign.results
    )
    place = "" if campaign.measured is None else f"row {campaign.measured.index[row] + 1}, "
    text = f"{place}{where}: {', '.join(results)}."
    if broken := broken_limits(campaign, row):
        text += f" As measured, it broke {_listed(map(repr, broken))}."
    chance = f" Its chance to keep the limits is {as_chance(standing.chances[k])}."
    return text + chance * bool(campaign.limits)


def broken_limits(campaign: Campaign, row: int) -> list[str]:
    """Those that a run that is done broke, by its readings."""
    if campaign.measured is None:
        return []
    named = campaign.space.by_name(campaign.done[[row]])
    named |= {name: cells.to_numpy() for name, cells in campaign.measured.iloc[[row]].items()}
    return [limit.text for limit in campaign.limits if limit.condition.excess(named)[0] > 0]


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
