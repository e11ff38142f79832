"""`deepwarp suggest`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deepwarp.cli.options import (
    BoundsOption,
    Event,
    Force,
    OutputPath,
    Raw,
    ReportPath,
    Seed,
    Target,
    Texts,
    check_count,
    event_column,
    listed_columns,
    option,
    parse_bounds,
    parse_numbers,
)
from deepwarp.cli.outputs import PAGE, TABLE, OutputFiles
from deepwarp.cli.terminal import recording_warnings
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.runtime import limits

if TYPE_CHECKING:
    import pandas as pd

    from deepwarp.analysis.campaign.sheet import RunTable
    from deepwarp.analysis.campaign.state import Campaign, CampaignSpec
    from deepwarp.analysis.space.file import SpaceFile


def suggest(
    *,
    source: Annotated[
        Path | None,
        typer.Argument(
            metavar="[RUNS|MODEL]",
            help="The table of runs, or a file from `deepwarp fit`. None, for a first plate.",
            show_default=False,
        ),
    ] = None,
    count: Annotated[int, typer.Option("--count", "-n", metavar="N", min=1, help="Runs.")] = 1,
    maximize: Annotated[Texts, option("A result to raise. May repeat.", "COLUMN")] = None,
    minimize: Annotated[Texts, option("A result to lower. May repeat.", "COLUMN")] = None,
    match: Annotated[Texts, option("A value to hit. May repeat.", "COLUMN=VALUE")] = None,
    weight: Annotated[Texts, option("Of each goal, for a compromise.", "COLUMN=NUMBER")] = None,
    space: Annotated[Path | None, option("Inputs, goals and constraints.", "FILE.toml")] = None,
    bounds: BoundsOption = None,
    constraint: Annotated[Texts, option("Such as 'a + b <= 1'. May repeat.", "TEXT")] = None,
    drop: Annotated[Texts, option("A column of the runs that is no input.", "COLUMN")] = None,
    candidates: Annotated[Path | None, option("Choose among these rows.", "TABLE")] = None,
    pending: Annotated[Path | None, option("More runs that are under way.", "TABLE")] = None,
    failed: Annotated[Path | None, option("More runs that gave no result.", "TABLE")] = None,
    event: Event = None,
    goal: Annotated[
        str, typer.Option(metavar="NAME", help="For --target: learn, minimize or maximize.")
    ] = "learn",
    target: Target = None,
    method: Annotated[str | None, option("For an optimum: ei or thompson.", "NAME")] = None,
    cost: Annotated[
        str | None, option("Of each source; the dearest counts.", "COLUMN=A:1,B:20")
    ] = None,
    rounds_left: Annotated[int | None, option("Batches to go, this one included.", "N")] = None,
    output: OutputPath = Path("-"),
    report: ReportPath = None,
    seed: Seed = 0,
    raw: Raw = False,
    force: Force = False,
    read_options: ReadOptions,
) -> None:
    """Choose the next runs, and say why: Bayesian optimisation from a spreadsheet.

    In the table of runs, a row with an empty result is under way, and one whose result says
    "failed" teaches where runs fail. A result such as <0.15 is censored. The picks come in the
    table's own columns, to be pasted below it.

    Several goals mean their Pareto front, unless each has a --weight.

    An input without --bounds keeps the range or the levels that it has had. Flags add to --space,
    and overrule it.
    """
    check_count("-n", count, limits.PICKS)
    from deepwarp.analysis.campaign import reasons, suggestions
    from deepwarp.analysis.campaign.batches import next_batch
    from deepwarp.analysis.campaign.state import CampaignSpec
    from deepwarp.analysis.space.file import SpaceFile, read_space
    from deepwarp.arguments import as_count, as_generator
    from deepwarp.report.progress import summary

    outputs = OutputFiles("suggest", force, {"-o": (output, TABLE), "--report": (report, PAGE)})

    with recording_warnings() as noted:
        file = SpaceFile({}, {}, {}, []) if space is None else read_space(space, read_options)
        paths = {"candidates": candidates, "pending": pending, "failed": failed}
        outputs.check([source, space, *paths.values(), *file.tables])
        goals = _goals(maximize, minimize, match)
        if goals and (goal != "learn" or target):
            raise ValueError("Give --goal and --target, or --maximize and its like, but not both.")
        weights = dict[str, object](parse_numbers("--weight", weight, "cost=2"))
        if not goals and goal == "learn" and not target:
            goals, weights = file.goals, file.weights | weights
        request = CampaignSpec(
            goal=goals or goal,
            weights=weights or None,
            output=target,
            censored=event,
            costs=file.costs if cost is None else _parse_costs(cost),
            bounds=file.inputs | parse_bounds(bounds),
            constraints=[*file.constraints, *(constraint or ())],
        )
        given = {name: path for name, path in paths.items() if path}
        campaign, sheet, request = _campaign(source, request, given, read_options, file, drop)
        rounds = None if rounds_left is None else as_count(rounds_left, "--rounds-left")
        strategy = suggestions.strategy(campaign, method or "auto", rounds)
        batch = next_batch(campaign, count, rng := as_generator(seed), strategy)
    picks = suggestions.as_rows(campaign, batch, request.candidates).reset_index(drop=True)
    why, status = reasons.assess(campaign, batch, rng)
    if sheet is not None:
        rows = sheet.as_new_rows(sheet.with_percent_signs(picks)).assign(
            **reasons.round_reasons(why) if source else {}
        )
    else:
        rows = _with_reasons(picks, reasons.round_reasons(why) if goals else why, named=bool(goals))
    outputs.write_table("-o", rows, raw=raw)
    lines = summary(campaign, sheet, status)
    for line in lines + [f"Wrote {len(rows)} rows to {output}."] * (output != Path("-")):
        outputs.say(line)
    if report is not None:
        from deepwarp.report.campaign_report import write_campaign_report

        with outputs.writing("--report") as path:
            write_campaign_report(path, campaign, batch, why, status, lines, noted)


def _with_reasons(picks: "pd.DataFrame", why: "pd.DataFrame", *, named: bool) -> "pd.DataFrame":
    """Append the reasons. Without a `named` goal, they keep the first release's column names."""
    from deepwarp.cli.models import with_columns

    if named:
        return with_columns(picks, dict(why.items()))
    more = dict(why.iloc[:, 2:].items()) if "p_improve" in why else {}
    return with_columns(picks, {"mean": why.iloc[:, 0], "std": why.iloc[:, 1]}, more)


def _parse_costs(text: str) -> dict[str, object]:
    name, _, listed = text.rpartition("=")
    try:
        pairs = [part.rsplit(":", 1) for part in listed.split(",")]
        return {name.strip(): {level.strip(): float(cost) for level, cost in pairs}}
    except ValueError:
        raise ValueError(
            f"--cost must look like source=simulator:1,lab:20; got {text!r}."
        ) from None


def _goals(maximize: Texts, minimize: Texts, match: Texts) -> dict[str, object]:
    ways = {"maximize": maximize, "minimize": minimize}
    goals: list[tuple[str, object]] = [(n, way) for way, names in ways.items() for n in names or ()]
    goals += parse_numbers("--match", match, "ph=7").items()
    if len(dict(goals)) < len(goals):
        raise ValueError("A result is given two goals. Give each one.")
    return dict(goals)


def _campaign(
    source: Path | None,
    request: "CampaignSpec",
    paths: dict[str, Path],
    read_options: ReadOptions,
    file: "SpaceFile",
    drop: Texts,
) -> "tuple[Campaign, RunTable | None, CampaignSpec]":
    """Return the campaign, its sheet if it has one, and the request with its tables read."""
    from deepwarp.analysis.campaign.reasons import WHYS
    from deepwarp.analysis.campaign.sheet import from_table
    from deepwarp.analysis.campaign.state import from_model
    from deepwarp.cli.models import load_regressor
    from deepwarp.data.files.reader import read_table
    from deepwarp.estimators.trained import expected_format
    from deepwarp.exceptions import warn_of_unused
    from deepwarp.persistence.archive import is_archive

    def with_tables(options: ReadOptions, names: list[str]) -> "CampaignSpec":
        tables = {name: read_table(path, options, names) for name, path in paths.items()}
        return request._replace(**tables)

    if source is not None and (source.suffix == ".dw" or (source.is_file() and is_archive(source))):
        if drop:
            warn_of_unused("--drop", "a model's inputs are settled")
        request = with_tables(*expected_format(model := load_regressor(source), read_options))
        return from_model(model, request), None, request
    results = list(request.goal) if isinstance(request.goal, dict) else [str(request.output or "")]
    names = [name for name in (*results, *file.inputs) if name]
    runs_options = read_options._replace(trailing_labels=WHYS)
    table = read_table(source, runs_options, names) if source else None
    request = with_tables(read_options, table.columns if table else names)
    request = request._replace(censored=table and event_column(table, request.censored))
    columns = table or request.candidates
    if drop and columns is None:
        warn_of_unused("--drop", "there is no table")
    dropped = listed_columns(columns, drop) if columns else []
    return *from_table(table, request, complete=bool(file.inputs), dropped=dropped), request
