"""From a file to inputs and targets, in the same way for the command and for `fit(path)`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.data.cells.parser import Kind
from deepwarp.data.columns.kinds import normalise_levels
from deepwarp.data.columns.profile import Profile, as_categories, profile_columns
from deepwarp.data.files.reader import TableReader
from deepwarp.data.files.tables import Table
from deepwarp.data.screening.leakage import leakage_warnings
from deepwarp.data.streams import Chunk, Stream, sample_file
from deepwarp.exceptions import warn


class ColumnRoles(NamedTuple):
    """What is said of a file's columns, each by its name there."""

    targets: Sequence[str]
    inputs: Sequence[str]
    chosen: bool = False  # whether the inputs were asked for by name, and so all stay
    categorical: Sequence[str] = ()
    weights: str | None = None
    noise: str | None = None
    known: object = None  # the noise, if no column has it
    spoken_for: Mapping[str, str] = MappingProxyType({})  # inputs to leave out, and why
    finds_levels: bool = True  # whether a long file's sample gets a row of each rare one


class TrainingFile(NamedTuple):
    table: Table  # the stream's sample, with all columns
    survey: Profile
    stream: Stream
    n_set_aside: int  # rows without a target


def read_training_file(
    source: TableReader, roles: ColumnRoles, kind: Kind | None = None
) -> TrainingFile:
    """Without a `kind`, the cells of a single target decide whether it holds numbers or classes."""
    inputs = roles.inputs if source.is_long and roles.finds_levels else ()
    worded = [name for name in inputs if name in roles.categorical or source.head.holds_text(name)]
    sample, names = sample_file(source, roles.targets, worded, roles.categorical), roles.targets
    declared = as_categories(sample.table, roles.categorical)
    table, targets = extract_targets(declared, names, "number" if len(names) > 1 else kind)
    if empty := [name for name in names if targets[name].isna().all()]:
        raise no_target_error(table.source, empty[0])
    y = targets if len(names) > 1 else targets[names[0]]
    levels = list(y.unique()) if y.ndim == 1 and not types.is_numeric_dtype(y) else None
    table = table.with_more_levels() if roles.finds_levels else table
    surveyed = profile_columns(table, roles.inputs, roles.chosen, roles.spoken_for)
    for leak in (
        leak for _, column in targets.items() for leak in leakage_warnings(surveyed.x, column)
    ):
        warn(leak)

    def rest() -> Iterator[Chunk]:
        for block in sample.blocks():
            block = block._replace(cells=block.cells[~block.cells.index.isin(table.cells.index)])
            block, more = extract_targets(block, names, "text" if levels else "number", levels)
            if len(more):
                yield _chunk(block, block, more if y.ndim == 2 else more[names[0]], roles)

    first = _chunk(table, surveyed.x, y, roles)
    if first.weight is not None:  # a level that only rows of weight zero have is not the model's
        used = surveyed.x[first.weight > 0].select_dtypes("category")
        for name, cells in used.items():
            surveyed.x[name] = surveyed.x[name].cat.set_categories(sorted(cells.dropna().unique()))
    width = None if table.has_header else len(table.columns)
    stream = Stream(first, rest if sample.is_partial else None, sample.count(y), width)
    stream = stream._replace(dialect=table.dialect_of([*surveyed.x, *names]))
    return TrainingFile(table, surveyed, stream, sample.n_rows - stream.n_rows)


def extract_targets(
    table: Table, names: Sequence[str], kind: Kind | None, levels: Sequence[str] | None = None
) -> tuple[Table, pd.DataFrame]:
    """The targets, on the rows that have any. The table keeps all, to name any by its place."""
    y = {}
    if (others := table.witnesses) is not None:  # a row that is set aside may hold anything
        usable = table._replace(cells=others).notna(names, as_numbers=kind == "number")
        table = table._replace(witnesses=others[usable])
    for name in names:
        wanted = kind or ("text" if types.is_bool_dtype(table.cells[name]) else None)
        if (cells := table.column(name, wanted, levels or ())).dtype.kind == "M":
            raise ValueError(
                f"The target {name!r} holds dates. Give it as a number, such as of days."
            )
        y[name] = cells if cells.dtype.kind == "f" else normalise_levels(cells, levels)
    kept = (frame := pd.DataFrame(y)).notna().any(axis=1).to_numpy()
    return table._replace(kept=kept), frame[kept].reset_index(drop=True)


def no_target_error(source: str, name: str) -> ValueError:
    return ValueError(f"{source} has no value of {name!r}. Name another target.")


def complete_column(table: Table, name: str, kind: Kind | None, purpose: str) -> pd.Series:
    if (cells := table.column(name, kind)).isna().any():
        raise ValueError(
            f"{table.source}, {_locate(table, int(cells.isna().argmax()))} has no {name!r}, which "
            f"{purpose} needs. Fill it in, or remove the row."
        )
    return cells


def _chunk(
    table: Table, x: Table | pd.DataFrame, y: pd.DataFrame | pd.Series, roles: ColumnRoles
) -> Chunk:
    weight, std = (
        None if name is None else complete_column(table, name, "number", purpose).to_numpy()
        for name, purpose in ((roles.weights, "a row's weight"), (roles.noise, "a row's noise"))
    )
    return Chunk(
        x,
        y,
        weight,
        roles.known if std is None else std,
        partial(_locate, table) if table.counted_by else None,
    )


def _locate(table: Table, row: int) -> str:
    """Of a row among those that are kept."""
    return table.place(row if table.kept is None else int(np.flatnonzero(table.kept)[row]))
