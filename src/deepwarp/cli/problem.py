"""From a table and the options of `fit` to inputs, a target and the rows to score on."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis import splits
from deepwarp.cli.survey import Survey, as_categories, listed, survey
from deepwarp.storage.tables import Table

_FEWEST_ROWS = 10  # below this, held-out scores say nothing

Names = list[str] | None


class Problem(NamedTuple):
    source: str
    survey: Survey
    y: pd.Series
    set_aside: int
    split: splits.Split | None

    def lines(self) -> list[str]:
        rows, inputs = self.survey.x.shape
        aside = f" {self.set_aside} row(s) without a target were set aside." * bool(self.set_aside)
        head = f"{self.source}: {rows} rows, {inputs} input(s), target {self.y.name!r}.{aside}"
        few = [f"No held-out scores: they need at least {_FEWEST_ROWS} rows."]
        return [head, *self.survey.lines(), *few * (rows < _FEWEST_ROWS)]


def with_target(table: Table, name: str) -> tuple[Table, pd.Series]:
    """The target, on the rows that have one. The table keeps all, to name any by its place."""
    y = table.column(name, "number")
    if y.isna().all():
        raise ValueError(f"{table.source} has no value of {name!r}. Name another --target.")
    return table._replace(kept=y.notna().to_numpy()), y.dropna().reset_index(drop=True)


def pose(
    table: Table,
    target: str,
    inputs: Names,
    drop: Names,
    categorical: Names,
    split: str | None,
    holdout: float | None,
    seed: int,
) -> Problem:
    if holdout is not None and not 0 <= holdout <= 0.5:
        raise ValueError(f"--holdout must lie between 0 and 0.5, got {holdout}.")
    way, _, by = (split or "random").partition(":")
    if (way, bool(by)) not in (("random", False), ("time", False), ("time", True), ("group", True)):
        raise ValueError(
            f"--split must be random, time, time:COLUMN or group:COLUMN; got {split!r}."
        )
    if target.isdecimal() and target not in table.columns and 0 < int(target) <= len(table.columns):
        target = table.columns[int(target) - 1]
    target, by = table.find(target), by and table.find(by)
    chosen, dropped = listed(table, inputs), listed(table, drop)
    if target in chosen:
        raise ValueError(f"--inputs lists the target, {target!r}. Take it out.")
    names = [name for name in chosen or table.columns if name not in (target, *dropped)]
    table, y = with_target(as_categories(table, listed(table, categorical)), target)
    # New rows will come from new groups, whose names tell the model nothing.
    spoken_for = {by: "the groups of --split"} if way == "group" and not chosen else {}
    found = survey(table, names, bool(chosen), spoken_for)
    scored = holdout != 0 and len(y) >= _FEWEST_ROWS
    held = _split(table, way, by, holdout, seed, len(y)) if scored else None
    return Problem(table.source, found, y, len(table.cells) - len(y), held)


def _split(
    table: Table, way: str, by: str, share: float | None, seed: int, n_rows: int
) -> splits.Split:
    if way == "random":
        return splits.at_random(n_rows, share, seed)
    if not by:
        return splits.by_time(np.arange(n_rows), share, "their order in the file")
    cells = table.column(by, "text" if way == "group" else None)
    if cells.isna().any():
        row = np.flatnonzero(table.kept)[int(cells.isna().argmax())]
        raise ValueError(
            f"{table.source}, {table.place(row)} has no {by!r}, which --split needs. Fill it in, "
            "or remove the row."
        )
    if way == "group":
        return splits.by_group(cells.to_numpy(), share, seed, repr(by))
    if cells.dtype.kind not in "fM":
        raise ValueError(f"--split time needs dates or numbers, but {by!r} holds text.")
    return splits.by_time(cells.to_numpy(), share, repr(by))
