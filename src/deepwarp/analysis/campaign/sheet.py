"""A table of runs as a campaign: its space, its finished runs, and a model of each result."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.naming import NamedGoals, constrained_columns, find_column
from deepwarp.analysis.campaign.roles import RunColumns, assign_roles, check_unambiguous, is_failed
from deepwarp.analysis.campaign.state import Campaign, CampaignSpec
from deepwarp.analysis.campaign.surrogate import ResponseModel
from deepwarp.analysis.mixtures import Mixture
from deepwarp.analysis.space.axes import Input, Range, axis_for, column_for
from deepwarp.analysis.space.constraints import as_texts, parse_rules
from deepwarp.analysis.space.inputs import Space, make_space
from deepwarp.arguments import normalise_name
from deepwarp.arrays import Floats, Frame
from deepwarp.data.cells.parser import NA_VALUES
from deepwarp.data.censoring import EventColumn, checked_flags, read_flags, without_signs
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Categorical, Numeric
from deepwarp.data.files.dialect import Dialect
from deepwarp.data.files.tables import Table
from deepwarp.data.screening.leakage import leakage_warnings
from deepwarp.data.validation import as_table, describe_sentinel, likely_sentinels
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.exceptions import warn

_MAX_RUNS = 20_000
_MIN_RESULTS = 3  # With fewer numbers for some result, the picks fill the space.


class RunTable(NamedTuple):
    table: Table
    roles: RunColumns

    def with_percent_signs(self, picks: pd.DataFrame) -> pd.DataFrame:
        """Add the table's % signs. Pasted into a percentage cell, a plain 42 would be 4,200%."""
        names = [name for name in picks.select_dtypes("number") if name in self.roles.inputs]
        units = dict(self.table.infer_dialect(names).units)
        signed = (name for name in names if units.get(normalise_name(name)) == "%")
        return picks.assign(**{name: picks[name].map("{:.15g}%".format) for name in signed})

    def as_new_rows(self, picks: pd.DataFrame) -> pd.DataFrame:
        """The picks in the table's own columns, with empty results and the next run numbers."""
        picks = picks.rename(columns=lambda name: find_column(self.table, str(name)) or name)
        own = dict.fromkeys([*self.table.columns, *picks.columns, *self.roles.results])
        rows = picks.drop(columns=self.roles.results, errors="ignore").reindex(columns=list(own))
        for name in self.roles.counters:
            if name not in picks:
                last = np.nanmax(self.table.column(name, "number").to_numpy(), initial=0)
                rows[name] = int(last) + 1 + np.arange(len(rows))
        return rows


def from_table(
    table: Table | None,
    request: CampaignSpec,
    *,
    complete: bool = False,
    dropped: Collection[str] = (),
) -> tuple[Campaign, RunTable]:
    """If the bounds are `complete`, no other column is an input."""
    tables = {k: t for k, t in request.tables(_as_table).items() if isinstance(t, Table)}
    candidates, bounds = tables.get("candidates"), _by_name(request.bounds)
    texts, is_new = as_texts(request.constraints), table is None
    if table is None:
        names = [*(candidates.columns if candidates else ()), *bounds]
        table = Table("The space", pd.DataFrame(columns=list(dict.fromkeys(names))))
    if len(table.cells) > _MAX_RUNS:
        raise ValueError(
            f"{table.source} has {len(table.cells):,} runs, and the limit is {_MAX_RUNS:,}. Fit a "
            "model to it, and suggest from that."
        )
    bounds = {table.find(name): spec for name, spec in bounds.items()}
    inputs = [*bounds, *(candidates.columns if candidates else ())]
    no_inputs = [n for n in table.columns if n in dropped or (complete and n not in inputs)]
    naming = NamedGoals.of(table, request, inputs, no_inputs, is_new=is_new)
    goals, measured = naming.goals, naming.measured
    if both := [goal.name for goal in goals if goal.name in bounds]:
        raise ValueError(
            f"{both[0]!r} has a goal, so it is a result, and takes no bounds. Limit it with a "
            f"constraint, such as '{both[0]} <= 5'."
        )
    named = constrained_columns(table, texts, bounds, is_new=is_new)
    named = [name for name in named if not naming.is_computed(name)]
    flags, flag_column = _censoring(table, request.censored, measured)
    computed = list(filter(naming.is_computed, table.columns))
    others = table._replace(cells=table.cells.drop(columns=[*flag_column, *computed]))
    roles = assign_roles(others, measured, named, bounds, candidates, complete, dropped)
    sides = {}
    for name in (name for name in roles.results if name in table.columns):
        table, codes = without_signs(table, name, is_number=True)
        sides[name] = np.sign(codes)
    if flags is not None:
        sides[measured[0]] = np.where(flags, flags, sides[measured[0]])
    table = _mask_gap_codes(table, roles, bounds)
    encoding = _encoding(table, roles.inputs, bounds, candidates)
    space = _keep_integers(make_space(encoding, bounds, [table, *tables.values()]), table)
    results = [*roles.results, *computed, *(goal.name for goal in goals)]
    results = [name for name in results if name not in naming.written]
    rules = parse_rules(texts, space.inputs, results, naming.written)
    if candidates is None:  # Otherwise their columns show which are the inputs.
        check_unambiguous(table, roles, rules.constraints)
    campaign = Campaign.of(space, goals, rules, dict(tables), request.costs)
    _warn_of_gaps(table, campaign.space)
    return campaign if is_new else _add_runs(campaign, table, roles, sides), RunTable(table, roles)


def _censoring(table: Table, given: Frame, goals: Sequence[str]) -> tuple[Floats | None, list[str]]:
    """Return the side of the goal in each run that has a result, and any column that tells it."""
    if given is None:
        return None, []
    if len(goals) != 1 or goals[0] not in table.columns:
        raise ValueError("Flags of censoring need runs with one goal. Else write results as >600.")
    has_result = table.notna([goals[0]], as_numbers=True) & ~is_failed(table, goals[0])
    sides, done = np.zeros(len(table.cells)), table._replace(row_mask=has_result.to_numpy())
    if isinstance(given, EventColumn):
        sides[has_result] = given.sides(done)
        return sides, [given.name]
    column = [table.find(given)] if isinstance(given, str) else []
    flags = read_flags(table, column[0]) if column else given
    return checked_flags(flags, np.where(has_result, 0, np.nan)[:, None])[:, 0], column


def _as_table(rows: Frame, name: str) -> Table:
    return rows if isinstance(rows, Table) else as_table(pd.DataFrame(rows), name, ())


def _by_name(bounds: object) -> dict[str, object]:
    if isinstance(bounds, Sequence | np.ndarray) and not isinstance(bounds, str):
        bounds = dict(enumerate(bounds))
    if not isinstance(bounds, Mapping | None):
        raise ValueError(
            f"bounds must be a dict by input, as in {{'temp': (20, 90)}}; got {bounds!r}."
        )
    return {k if isinstance(k, str) else f"x{k}": spec for k, spec in (bounds or {}).items()}


def _encoding(
    table: Table,
    inputs: Mapping[str, Input],
    bounds: Mapping[str, object],
    candidates: Table | None,
) -> Encoding:
    """The inputs' encoding. Without bounds, levels and ranges come from runs and candidates."""
    columns, ends = list[Input](), np.zeros((2, len(inputs)))
    for j, (name, column) in enumerate(inputs.items()):
        tables = [(own, own.find(name)) for own in (table, candidates) if own is not None]
        if name in bounds:
            column = column_for(name, bounds[name])
        elif isinstance(column, Categorical):
            for own, there in tables:
                column = column.with_untried(own.column(there, "text").dropna().unique())
        else:
            values = np.concatenate([column.read(*own)[0] for own in tables])
            ends[:, j] = np.nanmin(values), np.nanmax(values)
        columns.append(column)
    return Encoding(tuple(inputs), tuple(columns), ends[0], ends[1], None, Dialect())


def _keep_integers(space: Space, table: Table) -> Space:
    """An input without bounds that has only had whole numbers keeps to them."""
    axes, values = dict(space.axes), space.encoding.read(table).values
    for j, axis in space.axes.items():
        if j not in space.bounded and isinstance(axis, Range) and len(values):
            whole = not np.nansum(values[:, j] % 1) and axis.low % 1 == axis.high % 1 == 0
            axes[j] = axis._replace(step=float(whole))
    return space._replace(axes=axes)


def _add_runs(
    campaign: Campaign, table: Table, roles: RunColumns, sides: Mapping[str, Floats]
) -> Campaign:
    """A model learns from every number, even in a run that failed or lacks another result."""
    cells = campaign.space.encoding.read(table).values
    values, blank = campaign.space.canonical(cells), np.isnan(cells).all(axis=1)
    goals = [goal.name for goal in campaign.goals if goal.name in campaign.results]
    goals = goals or campaign.results
    marks = pd.DataFrame(
        {name: is_failed(table, name) for name in roles.results}, table.cells.index
    )
    readable = table._replace(cells=table.cells.assign(**table.cells[roles.results].mask(marks)))
    results = pd.DataFrame(
        {name: _numbers(readable, name) for name in campaign.results}, range(len(values))
    )
    failed = marks.any(axis=1).to_numpy()
    done = results[goals].notna().all(axis=1).to_numpy() & ~failed & ~(blank & (not goals))
    campaign = campaign._replace(
        done=values[done],
        pending=np.vstack([campaign.pending, values[~(done | failed | blank)]]),
        failed=np.vstack([campaign.failed, values[failed]]),
        measured=results.assign(**campaign.computed(values))[done],
    )
    _warn_of_mixture(campaign)
    for goal in goals:
        _warn_of_leaks(table, roles, results[goal])
    # Censored results alone show no scale, so they do not count as numbers here.
    exact = results.mask(pd.DataFrame(sides, results.index, results.columns).fillna(0) != 0)
    if (counts := exact.count()).min() < _MIN_RESULTS <= counts.max():
        warn(
            f"{counts.idxmin()!r} has fewer than {_MIN_RESULTS} numbers, so the picks only fill "
            "the space. Measure it, or take it out of the goals and constraints."
        )
    if not goals or counts.min() < _MIN_RESULTS or results[goals].nunique().max() < 2:
        return campaign
    models = (
        _fit(campaign.space, values[y.notna()], y.dropna(), sides[name][y.notna()])
        for name, y in results.items()
    )
    return campaign._replace(models=tuple(models), is_informed=True)


def _warn_of_mixture(campaign: Campaign) -> None:
    """Inputs with the same sum in every run are likely a mixture, which needs a constraint."""
    named = {name for own in campaign.region.constraints for name in own.condition.names}
    encoding = campaign.space.encoding
    mixture = Mixture.find(encoding, campaign.done)
    parts = [] if mixture is None else [encoding.names[j] for j in mixture.columns]
    if mixture is not None and campaign.candidates is None and not named & {*parts}:
        text = f"{' + '.join(parts)} == {mixture.total:.4g}"
        warn(f"Every run has had {text}, but the picks will not. Make it a constraint.")


def _numbers(table: Table, name: str) -> Floats:
    try:
        return table.column(name, "number").to_numpy()
    except ValueError as error:
        fault, remedy, _ = str(error).partition(" Correct it or")
        raise ValueError(
            fault + " A result is a number, empty, or 'failed'." * bool(remedy)
        ) from None


def _fit(space: Space, values: Floats, y: pd.Series, sides: Floats) -> ResponseModel:
    """Pass on only the warning of outliers. Others advise arguments that `suggest` lacks."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = ResponseModel.fit(DeepGPRegressor(), space, values, y, censored=sides)
    remedy = "Correct it or, if it is real, give the result's logarithm."
    for warning in caught:
        if outliers := re.match(r"Left out \d+ row.*?\.(?= If)", str(warning.message)):
            warn(f"{y.name!r}: {outliers[0]} {remedy}")
    return model


def _mask_gap_codes(table: Table, roles: RunColumns, bounds: Mapping[str, object]) -> Table:
    """A search would chase a code such as -999, so it is a gap unless the bounds allow it."""
    kinds = roles.inputs | {name: column_for(name, spec) for name, spec in bounds.items()}
    names = [name for name, kind in kinds.items() if type(kind) is Numeric]
    for name in (*names, *(name for name in roles.results if name in table.columns)):
        filled = table.notna([name], as_numbers=True)
        values = np.where(filled, table.coerce_numbers([name])[:, 0], np.nan)
        for code in likely_sentinels(values):
            if name in bounds and axis_for(name, Numeric(), bounds[name]).contains(
                np.array([code])
            ):
                continue
            failed = "Write 'failed' where a run gave no result. " * (name in roles.results)
            warn(
                f"{describe_sentinel(name, values, code)} It was read as an empty cell. {failed}If "
                f"the number is real, write it as {code + np.sign(code) * 1e-3:.15g}."
            )
            cells = table.cells[name].mask(values == code)
            table = table._replace(cells=table.cells.assign(**{name: cells}))
    return table


def _warn_of_gaps(table: Table, space: Space) -> None:
    """A run is seldom made without knowing its level, so a cell such as NA may be a level."""
    for name, column in space.inputs.items():
        if isinstance(column, Categorical):
            written = table.column(name, "text", NA_VALUES)
            values = space.canonical(space.encoding.read(table).values)
            if len(lost := written[np.isnan(values[:, space.encoding.names.index(name)])].dropna()):
                warn(
                    f"{name!r} is {lost.iloc[0]!r} in {len(lost)} run(s), which was read as an "
                    "empty cell. If it is a level, list it with the others in the input's bounds."
                )


def _warn_of_leaks(table: Table, roles: RunColumns, y: pd.Series) -> None:
    """A column that was taken for an input may be another measure of the goal."""
    numbers = [name for name in roles.presumed if type(roles.inputs[name]) is Numeric]
    x = pd.DataFrame({name: table.column(name, "number").to_numpy() for name in numbers})
    for leak in leakage_warnings(x, y) if numbers else ():
        warn(leak)
