"""The rows that `deepwarp predict` is asked about: those of a table, or a grid."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis import maps
from deepwarp.cli.models import pieces
from deepwarp.cli.reading import two_columns
from deepwarp.cli.terminal import say
from deepwarp.data.columns.encoding import Rows
from deepwarp.data.columns.kinds import Dated, Numeric
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.tables import Table
from deepwarp.estimators.supervised import Supervised, fitted_of, new_file, table_rows
from deepwarp.unused import warn_of_unused

_SIDE, _LONGEST_SIDE = 100, 3000


class Asked(NamedTuple):
    n_rows: int
    # So many rows at a time, as they are written and as the model reads them.
    pieces: Callable[[int], Iterator[tuple[pd.DataFrame, Rows]]]


def of_table(model: Supervised, path: Path, reading: ReadOptions) -> Asked:
    rows = new_file(model, path, reading)

    def each(size: int) -> Iterator[tuple[pd.DataFrame, Rows]]:
        for block in rows.blocks() if rows.source.is_long else ():  # a bad cell is found at once
            table_rows(model, block)
        for block in rows.blocks():
            inputs = table_rows(model, block)
            for piece in pieces(len(block.cells), size):
                yield block.cells.iloc[piece], inputs.some(piece)

    return Asked(rows.n_rows, each)


def of_grid(model: Supervised, text: str, reading: ReadOptions) -> Asked:
    """From X,Y or X,Y:N."""
    if reading != ReadOptions():
        warn_of_unused("An option for reading a table", "--grid reads none")
    names, _, side = text.rpartition(":")
    if not (names and side.strip().lstrip("-").isdecimal()):
        names, side = text, str(_SIDE)
    if not 2 <= (count := int(side)) <= _LONGEST_SIDE:
        raise ValueError(f"--grid takes from 2 to {_LONGEST_SIDE} points a side; got {count}.")
    fitted = fitted_of(model)
    encoding = fitted.encoding
    inputs = pd.DataFrame(columns=[encoding.names[j] for j in encoding.used])
    pair = two_columns(Table("The model", inputs), names, "--grid X,Y or --grid X,Y:200")
    axes = [encoding.names.index(name) for name in pair]
    for name, j in zip(pair, axes, strict=True):
        if not isinstance(column := encoding.columns[j], Numeric | Dated):
            raise ValueError(f"--grid needs numbers or dates, but {name!r} holds {column}.")
        if encoding.gaps is None:
            raise ValueError("This model does not know its inputs' range. Fit it again.")
    held = maps.as_cells(encoding, maps.grid(fitted, axes, count, np.arange(1))).drop(columns=pair)
    if held.size:
        shown = ", ".join(f"{name}={cells[0]}" for name, cells in held.iloc[:, :8].items())
        say(f"Held at typical values: {shown}{', ...' * (held.size > 8)}.", aside=True)

    def each(size: int) -> Iterator[tuple[pd.DataFrame, Rows]]:
        for start in range(0, count**2, size):
            values = maps.grid(fitted, axes, count, np.arange(start, min(start + size, count**2)))
            yield maps.as_cells(encoding, values)[[*pair, *held]], Rows.of(values)

    return Asked(count**2, each)
