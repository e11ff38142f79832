"""A saved model, and the columns of a new table that it reads."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from deepwarp.estimators.encoding import Rows
from deepwarp.estimators.frames import sentinels
from deepwarp.estimators.loading import load
from deepwarp.storage.reading import Reading, read_table
from deepwarp.storage.tables import Table


def load_model(path: Path) -> Any:
    """A model that predicts."""
    if not hasattr(model := load(path), "predict"):
        raise ValueError(f"{path} holds an embedding. Use it with `deepwarp embed --model`.")
    return model


def target_names(model: Any) -> list[str]:
    """Empty if the model does not know them."""
    names = model.target_name_ or ()
    return [names] if isinstance(names, str) else list(names)


def remembering(model: Any, reading: Reading) -> Reading:
    """What marked a gap in training still does."""
    marks = () if model is None else sentinels(model.missing_values)
    return reading._replace(missing=reading.missing + marks)


def table_for(model: Any, path: Path, reading: Reading) -> Table:
    reading = remembering(model, reading)
    names = list(getattr(model, "feature_names_in_", ()))
    if names and model._unnamed_width is None and reading.header is None:
        reading = reading._replace(header=all(map(str.isdecimal, names)) or None)
    return read_table(path, reading, names)


def model_inputs(model: Any, table: Table, targets: Sequence[str] = ()) -> Rows:
    """By name or, if the model knows no names, all columns but the targets."""
    targets = targets or target_names(model)
    names, width = table.columns, model._unnamed_width
    if not hasattr(model, "feature_names_in_"):
        names = [name for name in names if name not in targets]
        if len(names) != model.n_features_in_:
            raise ValueError(
                f"The model was fitted to {model.n_features_in_} unnamed columns, but "
                f"{table.source} has {len(names)}. Give just those columns, in the same order."
            )
        table = table._replace(cells=table.cells[names].set_axis(model._encoding.names, axis=1))
    elif width is not None and not table.has_header and len(names) != width:
        if len(names) != width - len(targets):
            raise ValueError(
                f"The model was fitted to {width} columns without a header, but {table.source} has "
                f"{len(names)}. Give the same columns in the same order, with the target or not."
            )
        names = [str(j) for j in range(1, width + 1) if str(j) not in targets]
        table = table._replace(cells=table.cells.set_axis(names, axis=1))
    return model._rows(table)


def with_columns(cells: Any, *groups: dict[str, Any]) -> Any:
    """The table with ours after it. A group of ours whose name is taken gets a prefix."""
    for group in groups:
        while taken := [name for name in group if name in cells.columns]:
            group = {f"predicted_{name}": values for name, values in group.items()}
            warnings.warn(
                f"The table has a column {taken[0]!r}, so ours are {list(group)[:5]}.", stacklevel=1
            )
        cells = pd.concat([cells, pd.DataFrame(group, cells.index)], axis=1)
    return cells


def warn_of_flags(flags: Any, more: str) -> None:
    if count := sum(map(bool, flags)):
        warnings.warn(
            f"{count} of {len(flags)} rows have a missing cell, an unseen category or an input "
            f"outside the training range. {more}",
            stacklevel=1,
        )
