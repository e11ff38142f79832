"""Where a campaign stands, in words."""

from collections.abc import Iterable

import pandas as pd

from deepwarp.analysis.campaign.reasons import CampaignStatus
from deepwarp.analysis.campaign.sheet import RunTable
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.report.wording import plain

_MAX_NAMED, _MAX_RUNS = 20, 8


def summary(campaign: Campaign, sheet: RunTable | None, status: CampaignStatus | None) -> list[str]:
    lines = [] if sheet is None else _describe_table(campaign, sheet)
    if status is None:
        had = "Too few results differ for a model, so the" if len(campaign.done) else "The"
        return [*lines, f"{had} picks fill the space."]
    if not campaign.seeks_optimum:
        return lines
    if not (count := len(status.best)):
        return [*lines, "No run so far lies in the space and is likely to keep the limits."]
    if campaign.seeks_front:
        lines.append(f"On the front so far, by the model: {count} run(s).")
        lines += [f"  {_describe_run(campaign, status, k)}" for k in range(min(count, _MAX_RUNS))]
        lines += ["  ..."] * (count > _MAX_RUNS)
    else:
        lines.append(f"Best so far, by the model: {_describe_run(campaign, status, 0)}")
    verdict = "Little is left to gain" if status.has_converged else "There is more to gain"
    whole = "the best possible hypervolume" if campaign.seeks_front else "the results' range"
    return [*lines, f"{verdict}: about {status.regret:.1%} of {whole}, by the model."]


def as_text(cell: object) -> str:
    return "" if pd.isna(cell) else f"{cell:.10g}" if isinstance(cell, float) else str(cell)


def as_probability(share: float) -> str:
    """Format a share of posterior draws, which are too few to show certainty."""
    return "over 99%" if share > 0.99 else f"{share:.0%}"


def _describe_table(campaign: Campaign, sheet: RunTable) -> list[str]:
    kinds = {"done": campaign.done, "pending": campaign.pending, "failed": campaign.failed}
    counts = ", ".join(f"{len(rows)} {kind}" for kind, rows in kinds.items() if len(rows))
    outside = (~campaign.region.contains(campaign.done, recorded=True)).sum()
    where = "Outside the space" if campaign.sources is None else "Cheap or outside the space"
    beside = f" {where}, so only to learn from: {outside}." * bool(outside)
    left_out = [f"{name} ({reason})" for name, reason in sheet.roles.left_out.items()]
    lines = [f"Runs: {counts}.{beside}"] * bool(counts)
    lines.append(f"Inputs: {_join(campaign.space.inputs)}.")
    if campaign.shared:
        shared = (campaign.space.encoding.names[j] for j in campaign.shared)
        lines.append(f"The same in every pick: {_join(shared)}.")
    lines += [f"Computed: {_join(campaign.formulas)}."] * bool(campaign.formulas)
    lines += [f"Left out: {_join(left_out)}."] * bool(left_out)
    aims = [*map(str, campaign.goals), *(limit.text for limit in campaign.limits)]
    return lines + [f"Goals: {_join(aims)}."] * bool(aims)


def _describe_run(campaign: Campaign, status: CampaignStatus, k: int) -> str:
    row = status.best[k]
    inputs = campaign.space.to_frame(campaign.done[[row]])
    where = _join(f"{name}={as_text(cells.iloc[0])}" for name, cells in inputs.items())
    measured = {} if campaign.measured is None else dict(campaign.measured.iloc[row])
    results = (
        f"{name} {plain(mean[k], 4)} ± {plain(std[k], 2)}"
        + (f" (measured: {as_text(measured[name]) or 'none'})" if measured else "")
        for name, (mean, std) in status.predictions.items()
        if name in campaign.results
    )
    computed = [
        f"{name} {own[0]:.6g}" for name, own in campaign.computed(campaign.done[[row]]).items()
    ]
    place = "" if campaign.measured is None else f"row {campaign.measured.index[row] + 1}, "
    text = f"{place}{where}: {', '.join([*results, *computed])}."
    if broken := broken_limits(campaign, row):
        text += f" As measured, it broke {_join(map(repr, broken))}."
    chance = f" Its chance to keep the limits is {as_probability(status.p_within_limits[k])}."
    return text + chance * bool(campaign.limits)


def broken_limits(campaign: Campaign, row: int) -> list[str]:
    """The limits that a finished run broke, as it was measured."""
    violations = {} if campaign.measured is None else campaign.violations(campaign.measured)
    return [text for text, violation in violations.items() if violation[row] > 0]


def _join(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:_MAX_NAMED]) + ", ..." * (len(names) > _MAX_NAMED)
