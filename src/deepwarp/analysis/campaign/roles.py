"""Which columns of a table of runs are inputs, which are results, and which are neither."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pandas as pd

from deepwarp.analysis.space.axes import Input
from deepwarp.analysis.space.conditions import Constraint, comparisons
from deepwarp.arguments import normalise_name
from deepwarp.data.cells import typed
from deepwarp.data.columns.kinds import Categorical, Datetime, Ignored, Numeric, infer_column
from deepwarp.data.columns.names import is_named_as_id
from deepwarp.data.files.tables import Table
from deepwarp.exceptions import Remedy

_FAILED = re.compile(r"fail(ed|ure)?\b.*", re.I | re.S)
_OWN_COLUMNS = re.compile(r"|column \d+|Unnamed: \d+|p_improve|p_feasible|why")
_NOTES = re.compile(r"(notes?|comments?|remarks?|status|date)", re.I)


class RunColumns(NamedTuple):
    inputs: dict[str, Input]  # each with the kind that its cells suggest
    results: list[str]
    counters: list[str]  # the columns of run numbers
    left_out: dict[str, str]  # each with its reason
    presumed: list[str]  # the inputs that only their position tells from results


def is_failed(table: Table, name: str) -> pd.Series:
    return typed.as_text(table.cells[name]).str.fullmatch(_FAILED).astype(bool)


def assign_roles(
    table: Table,
    goals: Sequence[str],
    constrained: Sequence[str],
    bounded: Collection[str],
    candidates: Table | None,
    complete: bool,
    dropped: Collection[str],
) -> RunColumns:
    """If the `bounded` columns are `complete`, no other is an input."""
    roles = RunColumns({}, list(goals), [], {}, [])
    measured, pending = _measured_columns(table, goals, candidates), _pending_cells(table, goals)
    for name in (name for name in table.columns if name not in goals):
        stem, _, end = name.rpartition("_")
        if name in bounded:
            roles.inputs[name] = Numeric()
        elif _OWN_COLUMNS.fullmatch(name) or (
            end in ("mean", "std") and stem in table.columns and name not in constrained
        ):
            continue
        elif name in constrained and (
            complete or name in measured or name in dropped or _is_blank(table, name, candidates)
        ):
            roles.results.append(name)
        elif name in dropped:
            roles.left_out[name] = "dropped"
        elif is_named_as_id(name) and name not in constrained:
            roles.left_out[name] = "ids"
            counts = typed.as_text(table.cells[name]).str.fullmatch(r"\d{0,15}").all()
            roles.counters.extend([name] * bool(counts))
        elif is_failed(table, name).any():
            roles.results.append(name)
        elif _NOTES.fullmatch(name.strip()) and name not in constrained:
            roles.left_out[name] = "notes"
        elif complete or name in measured:
            roles.left_out[name] = "not in the space" if complete else measured[name]
        elif isinstance(column := _column(table, name, candidates), Ignored):
            roles.left_out[name] = column.reason
        else:
            roles.inputs[name] = column
            roles.presumed.extend([name] * bool(pending.empty or not pending[name].all()))
    roles.results.extend(n for n in constrained if n not in (*table.columns, *goals))
    if not roles.inputs:
        left = "".join(f" {name!r} was left out ({why})." for name, why in roles.left_out.items())
        raise ValueError(f"There is no input to choose.{left} Give bounds for each, or candidates.")
    return roles


def check_unambiguous(table: Table, roles: RunColumns, constraints: Sequence[Constraint]) -> None:
    """An inequality may limit a result as well as an input, but only inputs are ever equal."""
    parts = [part for constraint in constraints for part in comparisons(constraint.condition)]
    equated = {name for part in parts if part.relation in ("==", "!=") for name in part.names}
    limited = {name for part in parts for name in part.names} - equated
    if len(roles.inputs) > 1 and (ambiguous := [n for n in roles.presumed if n in limited]):
        raise ValueError(
            f"{table.source} does not show whether {', '.join(map(repr, ambiguous))}, which a "
            "constraint limits, is set before a run or measured after it. Give bounds for each "
            f"that you set. For each that you measure, {Remedy.RESULT}."
        )


def _pending_cells(table: Table, goals: Sequence[str]) -> pd.DataFrame:
    """Which cells of each pending run are filled."""
    filled = pd.DataFrame({name: table.notna([name]) for name in table.columns})
    others = filled.drop(columns=list(goals), errors="ignore")
    return others[~filled.filter(goals).any(axis=1) & (others.mean(axis=1) >= 0.5)]


def _is_blank(table: Table, name: str, candidates: Table | None) -> bool:
    return candidates is None and not table.notna([name]).any()


def _measured_columns(
    table: Table, goals: Sequence[str], candidates: Table | None
) -> dict[str, str]:
    """The columns that are not set before a run, each with the evidence for that."""
    others = [name for name in table.columns if name not in goals]
    if candidates is not None:
        offered = set(map(normalise_name, candidates.columns))
        return {
            name: "not among the candidates"
            for name in others
            if normalise_name(name) not in offered
        }
    first = min((j for j, name in enumerate(table.columns) if name in goals), default=0)
    leads = not all(map(is_named_as_id, table.columns[:first]))
    measured = {name: "after a goal" for name in table.columns[first:] if leads}
    pending = _pending_cells(table, goals)
    empty = [name for name in others if len(pending) and not pending[name].any()]
    return dict.fromkeys(empty, "empty in the pending runs") | measured


def _column(table: Table, name: str, candidates: Table | None) -> Input | Ignored:
    """Words are levels, however many, unless no word is ever repeated."""
    if candidates is not None:
        table, name = candidates, candidates.find(name)
    if not table.holds_text(name) or isinstance(table.cells[name].dtype, pd.CategoricalDtype):
        column = infer_column(table, name)
        return Datetime(()) if isinstance(column, Datetime) else column
    cells = table.column(name, "text")
    if cells.isna().mean() > 0.5:
        return Ignored("mostly empty")
    if cells.dropna().is_unique and cells.count() > 3:
        return Ignored("names or ids; if they are levels, list them as its bounds")
    return Categorical(())
