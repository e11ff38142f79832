"""A saved model, and the columns of a new table that it reads."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from deepwarp.data.columns.encoding import Rows
from deepwarp.data.files.tables import Table
from deepwarp.data.from_files import as_in_training
from deepwarp.estimators.loading import load
from deepwarp.predictive.distribution import KEPT_ROWS


def load_model(path: Path) -> Any:
    """A model that predicts."""
    if not hasattr(model := load(path), "predict"):
        raise ValueError(f"{path} holds an embedding. Use it with `deepwarp embed --model`.")
    return model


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


def model_inputs(model: Any, table: Table, targets: Sequence[str] = ()) -> Rows:
    return model._rows(as_in_training(model, table, targets))


def pieces(n_rows: int) -> Iterator[slice]:
    """So few rows that each question about them finds their distribution still worked out."""
    return (slice(start, start + KEPT_ROWS) for start in range(0, n_rows, KEPT_ROWS))


def warn_of_flags(count: int, n_rows: int, more: str) -> None:
    if count:
        warnings.warn(
            f"{count} of {n_rows} rows have a missing cell, an unseen category or an input "
            f"outside the training range. {more}",
            stacklevel=1,
        )
