"""Which columns of a table of runs are inputs, which are results, and which are neither."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.bounds import Input
from deepwarp.data.columns.kinds import Categorical, Dated, Ignored, Numeric, column_of
from deepwarp.data.columns.survey import is_named_as_id
from deepwarp.data.files import typed
from deepwarp.data.files.tables import Table, folded

_FAILED = re.compile(r"fail(ed|ure)?\b.*", re.I | re.S)
_REASON = re.compile(r"|column \d+|Unnamed: \d+|p_improve|p_feasible|why")
_NOTES = re.compile(r"(notes?|comments?|remarks?|status|date)", re.I)


class Roles(NamedTuple):
    inputs: dict[str, Input]  # each as the table would have it read
    results: list[str]
    counters: list[str]  # that number the runs
    left_out: dict[str, str]  # with the reason


def is_failed(table: Table, name: str) -> pd.Series:
    return typed.as_text(table.cells[name]).str.fullmatch(_FAILED).astype(bool)


def roles_of(
    table: Table,
    goals: Sequence[str],
    constrained: Sequence[str],
    bounded: Collection[str],
    candidates: Table | None,
    complete: bool,
    dropped: Collection[str],
) -> Roles:
    """A column without bounds is a result if it stands after a goal, or is empty when they are."""
    roles, places = Roles({}, list(goals), [], {}), {n: j for j, n in enumerate(table.columns)}
    first = min((places[goal] for goal in goals if goal in places), default=len(places))
    waiting = np.ones(len(table.cells), bool)
    for goal in places.keys() & goals:
        waiting &= ~table.has_any([goal], as_numbers=True) | is_failed(table, goal).to_numpy()
    offered = None if candidates is None else set(map(folded, candidates.columns))
    for name in (name for name in table.columns if name not in goals):
        stem, _, end = name.rpartition("_")
        if name in bounded:
            roles.inputs[name] = Numeric()
        elif _REASON.fullmatch(name) or (end in ("mean", "std") and stem in (*goals, *constrained)):
            continue
        elif name in dropped:
            roles.left_out[name] = "dropped"
        elif is_named_as_id(name) and name not in constrained:
            roles.left_out[name] = "ids"
            counts = typed.as_text(table.cells[name]).str.fullmatch(r"\d{0,15}").all()
            roles.counters.extend([name] * bool(counts))
        elif (
            complete
            or (offered is not None and folded(name) not in offered)
            or (offered is None and places[name] > first and roles.inputs)
            or is_failed(table, name).any()
            or (waiting.any() and not table.has_any([name])[waiting].any())
        ):
            if name in constrained or is_failed(table, name).any():
                roles.results.append(name)
            else:
                roles.left_out[name] = "not in the space" if complete else "a result or a note"
        elif isinstance(column := _column(table, name, candidates), Ignored):
            roles.left_out[name] = column.reason
        else:
            roles.inputs[name] = column
    roles.results.extend(n for n in constrained if n not in places and n not in roles.results)
    if not roles.inputs:
        left = "".join(f" {name!r} was left out ({why})." for name, why in roles.left_out.items())
        raise ValueError(f"There is no input to choose.{left} Give bounds for each, or candidates.")
    return roles


def _column(table: Table, name: str, candidates: Table | None) -> Input | Ignored:
    """Words are levels, however many, unless no word is ever repeated."""
    if candidates is not None:
        table, name = candidates, candidates.find(name)
    if _NOTES.fullmatch(name.strip()):
        return Ignored("notes")
    if not table.has_words(name) or isinstance(table.cells[name].dtype, pd.CategoricalDtype):
        column = column_of(table, name)
        return Dated(()) if isinstance(column, Dated) else column
    cells = table.column(name, "text")
    if cells.isna().mean() > 0.5:
        return Ignored("mostly empty")
    if cells.dropna().is_unique and cells.count() > 3:
        return Ignored("names or ids; if they are levels, list them as its bounds")
    return Categorical(())
