"""From arguments such as `groups` and `time` to the columns that have these roles."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from deepwarp.arguments import is_auto
from deepwarp.arrays import Floats
from deepwarp.data.columns.kinds import Column, Datetime, Ignored, Numeric
from deepwarp.data.columns.names import named_coordinates
from deepwarp.data.columns.roles import Exposure, Group, Roles
from deepwarp.data.files.tables import Table
from deepwarp.data.from_files import ColumnRoles
from deepwarp.data.observations import Observations
from deepwarp.data.screening.axes import find_coordinates, find_time
from deepwarp.data.screening.groups import MAX_GROUP_COLUMNS, find_groups
from deepwarp.data.streams import sample_size
from deepwarp.data.validation import reject_rows
from deepwarp.exceptions import warn
from deepwarp.inference.configuration import asks_for_deep_gp
from deepwarp.inference.defaults import FEW_INPUTS
from deepwarp.persistence.checkpoints import predates


def given_roles(table: Table, arguments: Mapping[str, object]) -> Roles:
    """Return the roles that the arguments name, without any that "auto" might find."""
    groups, exposure = arguments["groups"], arguments.get("exposure")
    if groups is None or is_auto(groups):
        groups = ()
    listed = groups if isinstance(groups, list | tuple | pd.Index) else [groups]
    if len(listed) > MAX_GROUP_COLUMNS:
        raise ValueError(
            f"groups lists {len(listed)} entries, but takes the names of at most "
            f"{MAX_GROUP_COLUMNS} columns of X. Put the ids in a column, and name it."
        )
    names = tuple(dict.fromkeys(table.named_by(key, "groups") for key in listed))
    roles = Roles(names, None if exposure is None else table.named_by(exposure, "exposure"))
    if roles.exposure in names:
        raise ValueError(f"{roles.exposure!r} is given as groups and as exposure. Choose one.")
    return roles


def finds_roles(arguments: Mapping[str, object]) -> bool:
    """Whether "auto" may give roles, which need exact GPs. An old checkpoint began without any."""
    return not (asks_for_deep_gp(arguments) or predates(arguments["checkpoint"], "groups"))


def id_candidates(names: Sequence[str], arguments: Mapping[str, object]) -> list[str]:
    """Return the columns among which groups="auto" looks for ids."""
    return _unclaimed(names, arguments) if is_auto(arguments["groups"]) else []


def _unclaimed(names: Sequence[str], arguments: Mapping[str, object]) -> list[str]:
    """Return the columns that "auto" may give a role, since no argument names them."""
    # A kernel that the user gave may name any column.
    if not (is_auto(arguments["kernel"]) and finds_roles(arguments)):
        return []
    keys = [arguments.get("exposure"), arguments["time"]]
    for given in (arguments[name] for name in ("monotone", "input_warp", "coordinates")):
        keys += list(given) if isinstance(given, Mapping | list | tuple) else []
    taken = {str(key).casefold() for key in keys if not (key is None or is_auto(key))}
    return [n for j, n in enumerate(names) if not taken & {n.casefold(), str(j)}]


def time_and_place(
    columns: Mapping[str, Column], cells: pd.DataFrame, arguments: Mapping[str, object], n_rows: int
) -> tuple[str | None, tuple[str, ...]]:
    """Return the column of times and those of coordinates, whether they are given or found."""
    table = Table("The table", pd.DataFrame(columns=list(columns)))
    used = [
        name
        for name in _unclaimed(list(columns), arguments)
        if type(columns[name]) in (Numeric, Datetime)
    ]
    # Only a sparse deep GP can learn from all rows of a table that is both long and wide.
    is_too_long = n_rows > sample_size(len(columns)) and len(columns) > FEW_INPUTS
    noise, warp = arguments.get("noise"), arguments["input_warp"]
    is_simulator = isinstance(noise, int | float) and noise == 0
    free = (
        {}
        if is_too_long or is_simulator or warp in ("log", "rank")
        else {n: columns[n] for n in used}
    )

    time, given = arguments["time"], arguments["coordinates"]
    if is_auto(given):
        place = find_coordinates(free, cells)
    elif given is None:
        place = ()
    elif isinstance(given, list | tuple | pd.Index) and len(given) == 2:
        place = tuple(table.named_by(key, "coordinates") for key in given)
        place = named_coordinates(place) or place
    else:
        raise ValueError(
            f"coordinates must list two columns, such as ('lon', 'lat'); got {given!r}."
        )
    if is_auto(time):
        ids = [name for name, column in columns.items() if isinstance(column, Group)]
        found = find_time(free, cells, [*ids, *place])
    else:
        found = None if time is None else table.named_by(time, "time")
    _check_axes(columns, cells, found, place)
    return found, place


def _check_axes(
    columns: Mapping[str, Column], cells: pd.DataFrame, time: str | None, place: tuple[str, ...]
) -> None:
    roles = [("coordinates", name) for name in place] + [("time", time or "")] * (time is not None)
    if len({name for _, name in roles}) < len(roles):
        raise ValueError("time and the two coordinates must each be another column.")
    for role, name in roles:
        kinds, takes = (
            ((Numeric, Datetime), "dates or numbers") if role == "time" else ((Numeric,), "numbers")
        )
        if type(column := columns[name]) not in kinds:
            verb = "is" if isinstance(column, Ignored) else "is read as"
            raise ValueError(
                f"{role} takes {takes}, and {name!r} {verb} {column}. Correct it, or name another."
            )
        if role == "time" and cells[name].nunique() < 2:
            raise ValueError(f"Every row has the same {name!r}, so it is no time. Give time=None.")


def found_groups(table: Table, names: list[str], y: Floats) -> tuple[str, ...]:
    """Find the ids among these columns, and say so."""
    if groups := find_groups(table, names, y):
        one = len(groups) == 1
        confirm = f"give groups={groups[0]!r}" if one else "name them as the groups"
        warn(
            f"{' and '.join(map(repr, groups))} seem{'s' * one} to hold the ids of groups, so each "
            "group gets its own level and curve, and a new id is a new group. To confirm this, "
            f"{confirm}. If they are no ids, give groups=None."
        )
    return groups


def file_roles(table: Table, arguments: Mapping[str, object], roles: ColumnRoles) -> ColumnRoles:
    """Add the roles of a file's inputs, whose ids must be known before any is left out."""
    inputs = table._replace(cells=table.cells[list(roles.inputs)])

    def find(sample: Table, names: Sequence[str], y: Floats) -> tuple[str, ...]:
        return found_groups(sample, id_candidates(names, arguments), y)

    return roles._replace(study=given_roles(inputs, arguments), find_groups=find)


def at_risk(table: Table, exposure: str, targets: Observations) -> Observations:
    """Give the rows without any exposure no weight, since their counts must be 0."""
    is_idle = Exposure().read(table, exposure)[0] == 0
    bad = is_idle[:, None] & (targets.y > 0)
    reject_rows(targets.y, bad, f"have a count but no {exposure!r}", "Correct one of the two")
    return targets.weighted(np.where(is_idle, 0, 1.0)) if is_idle.any() else targets
