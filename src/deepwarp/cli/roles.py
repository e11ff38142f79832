"""From the options of `deepwarp fit` to the role of each column."""

from collections.abc import Callable, Mapping

from deepwarp.arguments import is_auto
from deepwarp.cli.options import DataOptions, RoleOptions, event_column, listed_columns, two_columns
from deepwarp.data.cells.numerals import is_number
from deepwarp.data.files.tables import Table
from deepwarp.data.from_files import ColumnRoles
from deepwarp.estimators.roles import file_roles, given_roles, id_candidates
from deepwarp.exceptions import warn


def role_arguments(table: Table, options: RoleOptions) -> dict[str, object]:
    """Return the estimator's arguments for the roles that were given."""
    given = by_target(table, "monotone", options.monotone, str.strip)
    if isinstance(given.get("monotone"), str):
        raise ValueError("--monotone must look like dose=decreasing or dose=increasing.")
    if options.groups:
        is_none = [text.lower() for text in options.groups] == ["none"]
        given["groups"] = None if is_none else listed_columns(table, options.groups)
    if (time := options.time) is not None:
        given["time"] = None if time.lower() == "none" else table.find(time)
    if (pair := options.coordinates) is not None:
        given["coordinates"] = (
            None if pair.lower() == "none" else two_columns(table, pair, "--coordinates X,Y")
        )
    if options.exposure is not None:
        given["exposure"] = table.find(options.exposure)
    if options.order is not None:
        given["order"] = [label.strip() for label in options.order.split(",")]
    return given


def by_target(
    table: Table, name: str, texts: list[str] | None, read: Callable[[str], object]
) -> dict[str, object]:
    """Parse a repeated option that gives one value for all columns, or COLUMN=VALUE for each."""
    pairs = [text.rpartition("=")[::2] for text in texts or ()]
    values = {key and table.find(_by_position(table, key)): read(text) for key, text in pairs}
    if len(values) < len(pairs):
        warn(f"{name} was given again for the same column. The last counts.")
    if "" in values and len(values) > 1:
        raise ValueError(f"Give {name} either once for all, or as COLUMN=VALUE for each.")
    return {name: values.get("", values)} if values else {}


def column_roles(
    table: Table,
    targets: list[str],
    options: DataOptions,
    event: str | None,
    arguments: Mapping[str, object],
    held_out: str,
) -> ColumnRoles:
    """Whole groups by the column `held_out`, if there is one, are scored."""
    targets = listed_columns(table, [_by_position(table, name) for name in targets])
    chosen, dropped = listed_columns(table, options.inputs), listed_columns(table, options.drop)
    if both := [name for name in targets if name in chosen]:
        raise ValueError(f"--inputs lists the target, {both[0]!r}. Take it out.")
    inputs = [name for name in chosen or table.columns if name not in (*targets, *dropped)]
    known = float(options.noise) if options.noise and is_number(options.noise) else None
    weights, noise = (
        None if name is None else table.find(name)
        for name in (options.weights, options.noise if known is None else None)
    )
    reserved = dict[str, str]()
    if held_out in inputs and not chosen:
        repeats = table.cells[held_out].duplicated().any()
        if repeats and held_out in id_candidates([held_out], arguments):
            arguments = {**arguments, "groups": held_out}
        elif held_out not in given_roles(table, arguments).groups:
            # A model without groups could learn nothing from the names of new ones.
            reserved[held_out] = "the groups of --split"
    study, flag = given_roles(table, arguments), event_column(table, event)
    with_role = [*study.groups, *filter(None, [study.exposure])]
    for axes in (
        arguments[name] for name in ("time", "coordinates") if not is_auto(arguments[name])
    ):
        named = [axes] if isinstance(axes, str) else axes if isinstance(axes, list | tuple) else []
        with_role += [name for name in named if name in table.columns]
    if both := [name for name in with_role if name in (*targets, *dropped)]:
        raise ValueError(f"{both[0]!r} is a target or is dropped, so it can have no other role.")
    inputs += [name for name in with_role if name not in inputs]
    pairs = {weights: "--weights", noise: "--noise", flag and flag.name: "--event"}
    reserved |= {name: f"read by {by}" for name, by in pairs.items() if name is not None}
    categorical = listed_columns(table, options.categorical)
    categorical += targets * (not is_auto(arguments.get("order", "auto")))
    roles = ColumnRoles(targets, inputs, bool(chosen), categorical, weights, noise, known, reserved)
    return file_roles(table, arguments, roles._replace(event=flag))


def _by_position(table: Table, name: str) -> str:
    counted = name.isdecimal() and name not in table.columns and 0 < int(name) <= len(table.columns)
    return table.columns[int(name) - 1] if counted else name
