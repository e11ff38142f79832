"""The inputs and targets of a training file, for both the command and `fit(path)`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.arrays import Floats
from deepwarp.data.cells.parser import Kind
from deepwarp.data.censoring import (
    EventColumn,
    combined_sides,
    read_flags,
    with_sides,
    without_signs,
)
from deepwarp.data.columns.kinds import normalise_levels
from deepwarp.data.columns.profile import Profile, as_categories, profile_columns
from deepwarp.data.columns.roles import Roles
from deepwarp.data.files.reader import TableReader
from deepwarp.data.files.tables import Table
from deepwarp.data.screening.leakage import leakage_warnings
from deepwarp.data.streams import Chunk, Stream, sample_file
from deepwarp.exceptions import warn


class ColumnRoles(NamedTuple):
    """The role of each of a file's columns, by its name there."""

    targets: Sequence[str]
    inputs: Sequence[str]
    explicit: bool = False  # whether the user named the inputs, so that none is dropped
    categorical: Sequence[str] = ()
    weights: str | None = None
    noise: str | None = None
    noise_std: object = None  # the known noise, if no column holds it
    reserved: Mapping[str, str] = MappingProxyType({})  # inputs to leave out, and why
    finds_levels: bool = True  # whether a long file's sample gets a row of each rare level
    study: Roles = Roles()
    # Given the table, its inputs and a number for each target, this returns more columns of ids.
    find_groups: Callable[[Table, Sequence[str], Floats], tuple[str, ...]] = lambda *_: ()
    censored: str | None = None  # a column of flags, as `fit` takes them
    event: EventColumn | None = None


class Targets(NamedTuple):
    table: Table  # masked to the rows that have a target
    y: pd.DataFrame
    sides: Floats | None  # as far as cells such as <0.15 or a column of events show them


class TrainingFile(NamedTuple):
    table: Table  # the stream's sample, with all columns
    profile: Profile
    stream: Stream
    n_unlabelled: int  # rows without a target


def read_training_file(
    reader: TableReader, roles: ColumnRoles, kind: Kind | None = None
) -> TrainingFile:
    """Read a sample of the file, choose its inputs, and stream the other rows.

    Without a `kind`, the cells of a single target decide whether it holds numbers or classes.
    """
    inputs = roles.inputs if reader.is_long and roles.finds_levels else ()
    textual = [name for name in inputs if name in roles.categorical or reader.head.holds_text(name)]
    sample, names = sample_file(reader, roles.targets, textual, roles.categorical), roles.targets
    declared = as_categories(sample.table, roles.categorical)
    kind = "number" if len(names) > 1 else kind
    table, targets, sides = extract_targets(declared, names, kind, event=roles.event)
    if roles.event is not None and np.all(sides):
        raise ValueError(f"{roles.event.name!r} marks no event in any row. Check which value does.")
    if empty := [name for name in names if targets[name].isna().all()]:
        raise no_target_error(table.source, empty[0])
    y = targets if len(names) > 1 else targets[names[0]]
    levels = list(y.unique()) if y.ndim == 1 and not types.is_numeric_dtype(y) else None
    table = table.with_more_levels() if roles.finds_levels else table
    study = roles.study
    if not (study.groups or sample.is_partial):
        first_target = targets[names[0]]
        numbers = pd.factorize(y, sort=True)[0] if levels else first_target.to_numpy()
        free = [name for name in roles.inputs if name not in roles.reserved]
        study = study._replace(groups=roles.find_groups(table, free, 1.0 * numbers))
    profile = profile_columns(table, roles.inputs, roles.explicit, roles.reserved, roles=study)
    for name in names:
        for message in leakage_warnings(profile.x, targets[name]):
            warn(message)

    def rest() -> Iterator[Chunk]:
        for block in sample.blocks():
            block = block._replace(cells=block.cells[~block.cells.index.isin(table.cells.index)])
            wanted: Kind = "text" if levels else "number"
            block, more, more_sides = extract_targets(block, names, wanted, levels, roles.event)
            if len(more):
                yield _chunk(
                    block, block, more if y.ndim == 2 else more[names[0]], more_sides, roles
                )

    first = _chunk(table, profile.x, y, sides, roles)
    # The model must not know a level that only rows of weight zero have.
    if first.weight is not None:
        used = profile.x[first.weight > 0].select_dtypes("category")
        for name, cells in used.items():
            profile.x[name] = profile.x[name].cat.set_categories(sorted(cells.dropna().unique()))
    width = None if table.has_header else len(table.columns)
    stream = Stream(first, rest if sample.is_partial else None, sample.count(y), width)
    stream = stream._replace(
        dialect=table.infer_dialect([*profile.x, *names]), groups=study.groups, event=roles.event
    )
    return TrainingFile(table, profile, stream, sample.n_rows - stream.n_rows)


def extract_targets(
    table: Table,
    names: Sequence[str],
    kind: Kind | None,
    levels: Sequence[str] | None = None,
    event: EventColumn | None = None,
) -> Targets:
    """Parse the targets, and mask the table to the rows that have one.

    The other rows stay in the table, so that errors can name a row by its place in the file.
    """
    y, sides = {}, np.zeros((len(table.cells), len(names)))
    for k, name in enumerate(() if kind == "text" else names):
        table, sides[:, k] = without_signs(table, name, is_number=kind == "number")
    if (others := table.context_rows) is not None:  # A row without a target may hold anything.
        usable = table._replace(cells=others).notna(names, as_numbers=kind == "number")
        table = table._replace(context_rows=others[usable])
    for k, name in enumerate(names):
        wanted = kind or ("text" if types.is_bool_dtype(table.cells[name]) else None)
        if (cells := table.column(name, wanted, levels or ())).dtype.kind == "M":
            raise ValueError(
                f"The target {name!r} holds dates. Give it as a number, such as of days."
            )
        if cells.dtype.kind == "f":
            values, sides[:, k] = with_sides(cells.to_numpy(), sides[:, k])
            y[name] = pd.Series(values, cells.index)
        else:
            y[name] = normalise_levels(cells, levels)
    kept = (frame := pd.DataFrame(y)).notna().any(axis=1).to_numpy()
    table, frame = table._replace(row_mask=kept), frame[kept].reset_index(drop=True)
    if event is None:
        return Targets(table, frame, sides[kept] if sides.any() else None)
    if len(names) > 1 or frame[names[0]].dtype.kind != "f":
        raise ValueError("A column of events needs one target, which is the time of the event.")
    return Targets(table, frame, combined_sides(event.sides(table), sides[kept], frame.to_numpy()))


def no_target_error(source: str, name: str) -> ValueError:
    return ValueError(f"{source} has no value of {name!r}. Name another target.")


def complete_column(table: Table, name: str, kind: Kind | None, purpose: str) -> pd.Series:
    """Return a column that must have a value in every row."""
    if (cells := table.column(name, kind)).isna().any():
        raise ValueError(
            f"{table.source}, {table.locate_unmasked(int(cells.isna().argmax()))} has no {name!r}, "
            f"which {purpose} needs. Fill it in, or remove the row."
        )
    return cells


def _chunk(
    table: Table,
    x: Table | pd.DataFrame,
    y: pd.DataFrame | pd.Series,
    sides: Floats | None,
    roles: ColumnRoles,
) -> Chunk:
    weight, std = (
        None if name is None else complete_column(table, name, "number", purpose).to_numpy()
        for name, purpose in ((roles.weights, "a row's weight"), (roles.noise, "a row's noise"))
    )
    if roles.censored is not None:
        sides = combined_sides(read_flags(table, roles.censored), sides, pd.DataFrame(y).to_numpy())
    locate = table.locate_unmasked if table.index_unit else None
    return Chunk(x, y, weight, roles.noise_std if std is None else std, locate, sides)
