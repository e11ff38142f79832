"""A file's columns as an estimator's inputs and targets."""

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.base import is_classifier

from deepwarp.data.columns.kinds import as_levels
from deepwarp.data.files.paths import PathLike
from deepwarp.data.files.reading import Reading
from deepwarp.data.files.sources import Source
from deepwarp.data.files.tables import Kind, Table
from deepwarp.data.frames import sentinels
from deepwarp.data.sampling import Sample, sampled
from deepwarp.data.streams import Part, Stream


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def target_names(model: Any) -> list[str]:
    """Empty if the model does not know them."""
    names = model.target_name_ or ()
    return [names] if isinstance(names, str) else list(names)


def remembering(model: Any, reading: Reading) -> Reading:
    """What marked a gap in training still does."""
    marks = () if model is None else sentinels(model.missing_values)
    return reading._replace(missing=reading.missing + marks)


def new_rows(model: Any, path: PathLike, reading: Reading) -> Sample:
    """A file for a fitted model to read."""
    return sampled(Source(path, *expectations(model, reading)))


def expectations(model: Any, reading: Reading) -> tuple[Reading, list[str]]:
    """How a fitted model reads a file, and the columns that it will ask for."""
    reading = remembering(model, reading)
    names = list(getattr(model, "feature_names_in_", ()))
    if names and model._unnamed_width is None and reading.header is None:
        reading = reading._replace(header=all(map(str.isdecimal, names)) or None)
    return reading, names


def as_in_training(model: Any, table: Table, targets: Sequence[str] = ()) -> Table:
    """The inputs go by name or, if the model knows no names, are all columns but the targets."""
    targets = targets or target_names(model)
    names, width = table.columns, model._unnamed_width
    if not hasattr(model, "feature_names_in_"):
        names = [name for name in names if name not in targets]
        if len(names) != model.n_features_in_:
            raise ValueError(
                f"The model was fitted to {model.n_features_in_} unnamed columns, but "
                f"{table.source} has {len(names)}. Give just those columns, in the same order."
            )
        return table.renamed(names, model._encoding.names)
    if width is not None and not table.has_header and len(names) != width:
        if len(names) != width - len(targets):
            raise ValueError(
                f"The model was fitted to {width} columns without a header, but {table.source} has "
                f"{len(names)}. Give the same columns in the same order, with the target or not."
            )
        return table.renamed(names, [str(j) for j in range(1, width + 1) if str(j) not in targets])
    return table


def with_targets(
    table: Table, names: Sequence[str], kind: Kind | None, levels: Sequence[str] | None = None
) -> tuple[Table, pd.DataFrame]:
    """The targets, on the rows that have any. The table keeps all, to name any by its place."""
    y = {}
    if (others := table.witnesses) is not None:  # a row that is set aside may hold anything
        usable = table._replace(cells=others).has_any(names, as_numbers=kind == "number")
        table = table._replace(witnesses=others[usable])
    for name in names:
        own = kind or ("text" if types.is_bool_dtype(table.cells[name]) else None)
        if (cells := table.column(name, own)).dtype.kind == "M":
            raise ValueError(
                f"The target {name!r} holds dates. Give it as a number, such as of days."
            )
        y[name] = cells if cells.dtype.kind == "f" else as_levels(cells, levels)
    kept = (frame := pd.DataFrame(y)).notna().any(axis=1).to_numpy()
    return table._replace(kept=kept), frame[kept].reset_index(drop=True)


def no_target(source: str, name: str) -> ValueError:
    return ValueError(f"{source} has no value of {name!r}. Name another --target.")


def training_targets(
    table: Table, names: Sequence[str], kind: Kind | None = None
) -> tuple[Table, Any]:
    """The same with a series for one target, and an error for one that has no value."""
    table, y = with_targets(table, names, "number" if len(names) > 1 else kind)
    if empty := [name for name in names if y[name].isna().all()]:
        raise no_target(table.source, empty[0])
    return table, y if len(names) > 1 else y[names[0]]


def without_gaps(table: Table, name: str, kind: Kind | None, purpose: str) -> pd.Series:
    if (cells := table.column(name, kind)).isna().any():
        row = np.flatnonzero(table.kept)[int(cells.isna().argmax())]
        raise ValueError(
            f"{table.source}, {table.place(row)} has no {name!r}, which {purpose} needs. Fill it "
            "in, or remove the row."
        )
    return cells


def file_stream(
    sample: Sample,
    table: Table,
    x: Any,
    y: Any,
    weights: str | None,
    noise: Any,
    noise_column: str | None = None,
) -> Stream:
    """`table`, `x` and `y` are the sample's. `weights` names a column."""

    def part(own: Table, inputs: Any, targets: Any) -> Part:
        weight, std = (
            None if name is None else without_gaps(own, name, "number", purpose).to_numpy()
            for name, purpose in ((weights, "a row's weight"), (noise_column, "a row's noise"))
        )
        rows = np.flatnonzero(own.kept)
        place = (lambda row: own.place(int(rows[row]))) if own.counted_by else None
        return Part(inputs, targets, weight, noise if std is None else std, place)

    names = list(pd.DataFrame(y).columns)
    worded = y.ndim == 1 and not types.is_numeric_dtype(y)
    levels = list(y.unique()) if worded else None

    def rest() -> Iterator[Part]:
        for block in sample.blocks():
            block = block._replace(cells=block.cells[~block.cells.index.isin(table.cells.index)])
            own, targets = with_targets(block, names, "text" if worded else "number", levels)
            if len(targets):
                yield part(own, own, targets if y.ndim == 2 else targets[names[0]])

    width = None if table.has_header else len(table.columns)
    return Stream(part(table, x, y), rest if sample.is_partial else None, sample.count(y), width)


def path_stream(estimator: Any, whole: Part) -> Stream:
    """For `fit(path, "target")`. Every column that is not spoken for is an input."""
    path, target, weights, noise, _ = whole
    names = [target] if isinstance(target, str) else target
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        raise ValueError("With a file for X, y names its target column: fit('runs.csv', 'yield').")
    if not isinstance(weights, str | None) or np.ndim(noise):
        raise ValueError(
            "With a file for X, sample_weight names a column, and noise is one number."
        )
    source = Source(path, remembering(estimator, Reading()), names)
    names, weights = [source.head.find(n) for n in names], weights and source.head.find(weights)
    sample = sampled(source, names)
    table, y = training_targets(sample.table, names, None if is_classifier(estimator) else "number")
    if is_classifier(estimator) and y.ndim == 1 and y.dtype.kind == "f" and not (y % 1).any():
        y = y.astype(np.int64)
    if aside := sample.n_rows - sample.count(y):
        warnings.warn(f"{aside} row(s) without a target were set aside.", stacklevel=1)
    # A column without a name is a data frame's index.
    if not (inputs := [name for name in table.columns if name not in (*names, weights, "")]):
        raise ValueError(f"{source.name} has no column left to learn from. Add inputs.")
    x = table._replace(cells=table.cells.loc[table.kept, inputs], kept=None)
    return file_stream(sample, table, x, y, weights, noise)
