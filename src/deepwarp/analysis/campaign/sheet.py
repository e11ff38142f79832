"""A table of runs as a campaign: its inputs and results, and which runs are done."""

import re
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.goals import Goal, goals_of
from deepwarp.analysis.campaign.results import with_runs
from deepwarp.analysis.campaign.roles import Roles, refuse_doubtful, roles_of
from deepwarp.analysis.campaign.screening import warn_of_gaps, without_codes
from deepwarp.analysis.campaign.state import Campaign, Request
from deepwarp.analysis.space.axes import Range
from deepwarp.analysis.space.bounds import Input, column_for
from deepwarp.analysis.space.grammar import as_texts, parsed, words_of
from deepwarp.analysis.space.inputs import Space, space_of
from deepwarp.arguments import normalise_name
from deepwarp.arrays import Frame
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Categorical
from deepwarp.data.files.dialect import Dialect
from deepwarp.data.files.tables import Table
from deepwarp.data.validation import as_table

MOST_RUNS = 20_000


class Sheet(NamedTuple):
    table: Table
    roles: Roles

    def with_percent_signs(self, picks: pd.DataFrame) -> pd.DataFrame:
        """As the table has them. Pasted into a cell formatted so, a plain 42 would be 4,200%."""
        names = [name for name in picks.select_dtypes("number") if name in self.roles.inputs]
        units = dict(self.table.dialect_of(names).units)
        signed = (name for name in names if units.get(normalise_name(name)) == "%")
        return picks.assign(**{name: picks[name].map("{:.15g}%".format) for name in signed})

    def continued(self, picks: pd.DataFrame) -> pd.DataFrame:
        """The picks in the table's own columns, with no results, and with any run numbers."""
        picks = picks.rename(columns=lambda name: _found(self.table, str(name)) or name)
        own = dict.fromkeys([*self.table.columns, *picks.columns, *self.roles.results])
        rows = picks.drop(columns=self.roles.results, errors="ignore").reindex(columns=list(own))
        for name in self.roles.counters:
            if name not in picks:
                last = np.nanmax(self.table.column(name, "number").to_numpy(), initial=0)
                rows[name] = int(last) + 1 + np.arange(len(rows))
        return rows


def of_sheet(
    table: Table | None, request: Request, *, complete: bool = False, dropped: Collection[str] = ()
) -> tuple[Campaign, Sheet]:
    """If the bounds are `complete`, no other column is an input."""
    tables = {k: t for k, t in request.tables(_as_table).items() if isinstance(t, Table)}
    candidates, bounds = tables.get("candidates"), _by_name(request.bounds)
    texts, is_new = as_texts(request.constraints), table is None
    if table is None:
        names = [*(candidates.columns if candidates else ()), *bounds]
        table = Table("The space", pd.DataFrame(columns=list(dict.fromkeys(names))))
    if len(table.cells) > MOST_RUNS:
        raise ValueError(
            f"{table.source} has {len(table.cells):,} runs, and the limit is {MOST_RUNS:,}. Fit a "
            "model to it, and suggest from that."
        )
    bounds = {table.find(name): spec for name, spec in bounds.items()}
    goals = _goals(table, request, is_new=is_new)
    if both := [goal.name for goal in goals if goal.name in bounds]:
        raise ValueError(
            f"{both[0]!r} has a goal, so it is a result, and takes no bounds. Limit it with a "
            f"constraint, such as '{both[0]} <= 5'."
        )
    named = _named(table, texts, bounds, is_new=is_new)
    roles = roles_of(table, [g.name for g in goals], named, bounds, candidates, complete, dropped)
    table = without_codes(table, roles, bounds)
    encoding = _encoding(table, roles.inputs, bounds, candidates)
    space = _on_whole_numbers(space_of(encoding, bounds, [table, *tables.values()]), table)
    constraints = [parsed(text, space.inputs, roles.results) for text in texts]
    if candidates is None:  # whose columns show which are the inputs
        refuse_doubtful(table, roles, constraints)
    warn_of_gaps(table, space)
    campaign = Campaign.of(space, goals, constraints, dict(tables))
    return campaign if is_new else with_runs(campaign, table, roles), Sheet(table, roles)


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


def _goals(table: Table, request: Request, *, is_new: bool) -> tuple[Goal, ...]:
    if not isinstance(request.goal, Mapping) and request.output is None:
        if is_new:
            goals_of(request.goal, None, request.weights, str)  # which checks them
            return ()
        raise ValueError(
            f"Say which column of {table.source} is the result, and what it should be, as in "
            "goal={'yield': 'maximize'}."
        )

    def named(key: object) -> str:
        return _found(table, str(key)) or str(key) if is_new else table.find(str(key))

    return goals_of(request.goal, request.output, request.weights, named)


def _found(table: Table, word: str) -> str | None:
    same = (name for name in table.columns if normalise_name(name) == normalise_name(word))
    return word if word in table.columns else next(same, None)


def _named(table: Table, texts: list[str], bounds: Collection[str], *, is_new: bool) -> list[str]:
    """The columns in the constraints. Before any run, one that names no input names a result."""
    named = []
    for text in texts:
        words = words_of(text, table.columns)
        named += (found := [name for word in words if (name := _found(table, word))])
        slips = any(
            get_close_matches(normalise_name(w), map(normalise_name, bounds), cutoff=0.7)
            for w in words
        )
        if is_new and not found and not slips and re.search("[<>\u2264\u2265]", text):
            named += words
    return list(dict.fromkeys(named))


def _encoding(
    table: Table,
    inputs: Mapping[str, Input],
    bounds: Mapping[str, object],
    candidates: Table | None,
) -> Encoding:
    """Each category starts with the levels that may be picked, unless its bounds tell them."""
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


def _on_whole_numbers(space: Space, table: Table) -> Space:
    """An input without bounds that has only had whole numbers keeps to them."""
    axes, values = dict(space.axes), space.encoding.read(table).values
    for j, axis in space.axes.items():
        if j not in space.bounded and isinstance(axis, Range) and len(values):
            whole = not np.nansum(values[:, j] % 1) and axis.low % 1 == axis.high % 1 == 0
            axes[j] = axis._replace(step=float(whole))
    return space._replace(axes=axes)
