"""The choice of a file's input columns, and the summary of it that the command prints."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats
from deepwarp.data.cells.parser import NA_VALUES
from deepwarp.data.columns.kinds import (
    Boolean,
    Categorical,
    Column,
    Datetime,
    Ignored,
    Numeric,
    infer_column,
)
from deepwarp.data.columns.names import is_named_as_id
from deepwarp.data.columns.roles import Exposure, Group, Roles
from deepwarp.data.files.tables import Table
from deepwarp.exceptions import Remedy, warn

_TITLES = {Numeric: "numbers", Categorical: "categories", Boolean: "yes or no", Datetime: "dates"}
_TITLES |= {Group: "groups", Exposure: "exposure"}
_MAX_LISTED = 24


class Profile(NamedTuple):
    """The parsed input columns, and the kind of every column that was considered."""

    x: pd.DataFrame
    columns: dict[str, Column]

    def lines(self) -> list[str]:
        lines = []
        for kind, title in (*_TITLES.items(), (Ignored, "left out")):
            entries = [
                self._describe(n) for n, column in self.columns.items() if type(column) is kind
            ]
            more = f" and {len(entries) - _MAX_LISTED} more" * (len(entries) > _MAX_LISTED)
            text, start = ", ".join(entries[:_MAX_LISTED]) + more, f"  {title + ':':12}"
            lines += textwrap.wrap(text, 100, initial_indent=start, subsequent_indent=" " * 14)
        return lines

    def n_missing(self, name: str) -> int:
        return int(self.x[name].isna().sum()) if name in self.x else 0

    def _describe(self, name: str) -> str:
        column, notes = self.columns[name], list[str]()
        if isinstance(column, Categorical):
            notes.append(str(len(column.levels)))
        elif isinstance(column, Datetime):
            notes += [f"with {' and '.join(column.cycles)}"] * bool(column.cycles)
        elif isinstance(column, Ignored):
            notes.append(column.reason)
        notes += [f"{self.n_missing(name)} missing"] * bool(self.n_missing(name))
        return (name[:40] or "the unnamed column") + f" ({', '.join(notes)})" * bool(notes)


def as_categories(table: Table, names: Sequence[str]) -> Table:
    """Declare columns categorical. NA and its like are then levels, except among numeric codes."""
    declared = {
        name: table.column(name, "text", NA_VALUES if table.holds_text(name) else ()).astype(
            "category"
        )
        for name in names
    }
    return table._replace(cells=table.cells.assign(**declared)) if names else table


def profile_columns(
    table: Table,
    names: Sequence[str],
    explicit: bool,
    reserved: Mapping[str, str],
    keep_constant: bool = False,
    roles: Roles = Roles(),  # noqa: B008
) -> Profile:
    """Parse the columns `names`, and leave out row ids, constants and the `reserved` ones.

    Columns that the user named are `explicit`, and stay even if they look like row ids. A latent
    model sets `keep_constant`, since it reconstructs every column.
    """
    x, columns = {}, dict[str, Column]()
    plain = table.plain_numbers(names) if keep_constant else {}
    for name in names:
        if name in plain and _is_measurement(name, plain[name]):
            x[name], columns[name] = plain[name], Numeric()
            continue
        if (role := roles.column(table, name)) is not None:
            x[name], columns[name] = table.column(name, role.kind), role
            continue
        column = Ignored(reserved[name]) if name in reserved else infer_column(table, name)
        if not isinstance(column, Ignored):
            is_text = isinstance(column, Boolean | Categorical)
            cells = table.column(name, "text").astype("category") if is_text else table.column(name)
            optional = not explicit and (is_text or not keep_constant)
            if optional and cells.nunique(dropna=False) == 1 < min(len(names), len(cells)):
                column = Ignored("the same in every row")
            elif not explicit and isinstance(column, Numeric) and _is_id(table, cells, len(names)):
                column = Ignored("row ids")
            else:
                x[name] = cells
        elif explicit:
            raise ValueError(
                f"The inputs list {name!r}, which is {column.reason}. Take it out or, if it holds "
                f"categories, declare them with {Remedy.CATEGORY}."
            )
        columns[name] = column
    if not x:
        left = "".join(f" {name!r} is {column}." for name, column in list(columns.items())[:5])
        raise ValueError(f"{table.source} has no column left to learn from.{left}")
    return Profile(pd.DataFrame(x).reset_index(drop=True), columns)


def _is_measurement(name: str, cells: Floats) -> bool:
    """Check cheaply that a numeric column is neither empty nor a row id."""
    span = np.fmax.reduce(cells) - np.fmin.reduce(cells)
    return span >= 0 and span != len(cells) - 1 and not is_named_as_id(name)


def _is_id(table: Table, cells: pd.Series, n_columns: int) -> bool:
    name = str(cells.name)
    if n_columns == 1 or not (cells.is_unique and (cells % 1 == 0).all()):
        return False
    if is_named_as_id(name):
        return True
    # The index of a sample holds each row's place in the file.
    places = cells.index if table.index_unit else pd.RangeIndex(len(cells))
    first_line = 1 + table.has_header if table.index_unit == "line" else 0
    if len(cells) >= 20 and set(cells - places.to_numpy() + first_line) in ({0}, {1}):
        if name.isdecimal():
            return True
        warn(f"{name!r} just counts the rows. If it is only an id, {Remedy.DROP}.")
    return False
