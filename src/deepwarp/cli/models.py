"""A saved model, and the columns of a new table that it reads."""

import warnings
from pathlib import Path
from typing import Any

from deepwarp.estimators.encoding import Rows
from deepwarp.estimators.frames import sentinels
from deepwarp.estimators.loading import load
from deepwarp.storage.reading import Reading, read_table
from deepwarp.storage.tables import Table


def load_regressor(path: Path) -> Any:
    """A model that predicts one column."""
    model = load(path)
    if not hasattr(model, "predict_dist"):
        raise ValueError(f"{path} holds an embedding. Use it with `deepwarp embed --model`.")
    if model._posterior.y_scaling.scale.ndim:
        raise ValueError(f"{path} predicts a table of outputs. Open it in Python with load().")
    return model


def table_for(model: Any, path: Path, reading: Reading) -> Table:
    """What marked a gap in training still does."""
    reading = reading._replace(missing=reading.missing + sentinels(model.missing_values))
    names = list(getattr(model, "feature_names_in_", ()))
    if names and model._unnamed_width is None and reading.header is None:
        reading = reading._replace(header=all(map(str.isdecimal, names)) or None)
    return read_table(path, reading, names)


def model_inputs(model: Any, table: Table, target: str | None) -> Rows:
    """By name or, if the model knows no names, all columns but the target."""
    names, width = table.columns, model._unnamed_width
    if not hasattr(model, "feature_names_in_"):
        names = [name for name in names if name != target]
        if len(names) != model.n_features_in_:
            raise ValueError(
                f"The model was fitted to {model.n_features_in_} unnamed columns, but "
                f"{table.source} has {len(names)}. Give just those columns, in the same order."
            )
        table = table._replace(cells=table.cells[names].set_axis(model._encoding.names, axis=1))
    elif width is not None and not table.has_header and len(names) != width:
        if len(names) != width - 1:
            raise ValueError(
                f"The model was fitted to {width} columns without a header, but {table.source} has "
                f"{len(names)}. Give the same columns in the same order, with the target or not."
            )
        names = [str(j) for j in range(1, width + 1) if str(j) != model.target_name_]
        table = table._replace(cells=table.cells.set_axis(names, axis=1))
    return model._rows(table)


def warn_of_flags(flags: Any, more: str) -> None:
    if count := sum(map(bool, flags)):
        warnings.warn(
            f"{count} of {len(flags)} rows have a missing cell, an unseen category or an input "
            f"outside the training range. {more}",
            stacklevel=1,
        )
