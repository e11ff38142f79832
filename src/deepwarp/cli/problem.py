"""From a table and the options of `fit` to inputs, targets and the rows to score on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.analysis import splits
from deepwarp.cli.survey import Survey, as_categories, listed, survey
from deepwarp.estimators.columns import as_levels
from deepwarp.storage.numerals import is_number
from deepwarp.storage.tables import Kind, Table

_FEWEST_ROWS = 10  # below this, held-out scores say nothing


class Roles(NamedTuple):
    """What the options say of the columns."""

    targets: list[str]
    inputs: list[str] | None
    drop: list[str] | None
    categorical: list[str] | None
    weights: str | None
    noise: str | None  # a number, or a column
    split: str | None


class Problem(NamedTuple):
    source: str
    survey: Survey
    y: Any  # a series, or a frame of several targets
    weight: Any
    noise: Any
    set_aside: int
    split: splits.Split | None

    @property
    def targets(self) -> dict[str, pd.Series]:
        return dict(pd.DataFrame(self.y).items())

    @property
    def has_classes(self) -> bool:
        return self.y.ndim == 1 and not types.is_numeric_dtype(self.y)

    def lines(self) -> list[str]:
        (rows, inputs), names = self.survey.x.shape, ", ".join(map(repr, self.targets))
        names += f" ({self.y.nunique()} classes)" if self.has_classes else ""
        aside = f" {self.set_aside} row(s) without a target were set aside." * bool(self.set_aside)
        head = f"{self.source}: {rows} rows, {inputs} input(s), target {names}.{aside}"
        few = [f"No held-out scores: they need at least {_FEWEST_ROWS} rows."]
        return [head, *self.survey.lines(), *few * (rows < _FEWEST_ROWS)]


def with_targets(
    table: Table, names: Sequence[str], kind: Kind | None
) -> tuple[Table, pd.DataFrame]:
    """The targets, on the rows that have any. The table keeps all, to name any by its place."""
    y = {}
    for name in names:
        cells = table.column(
            name, kind or ("text" if types.is_bool_dtype(table.cells[name]) else None)
        )
        if cells.isna().all():
            raise ValueError(f"{table.source} has no value of {name!r}. Name another --target.")
        if cells.dtype.kind == "M":
            raise ValueError(
                f"The target {name!r} holds dates. Give it as a number, such as of days."
            )
        y[name] = cells if cells.dtype.kind == "f" else as_levels(cells)
    kept = (frame := pd.DataFrame(y)).notna().any(axis=1).to_numpy()
    return table._replace(kept=kept), frame[kept].reset_index(drop=True)


def pose(table: Table, roles: Roles, holdout: float | None, seed: int) -> Problem:
    if holdout is not None and not 0 <= holdout <= 0.5:
        raise ValueError(f"--holdout must lie between 0 and 0.5, got {holdout}.")
    way, _, by = (roles.split or "random").partition(":")
    if (way, bool(by)) not in (("random", False), ("time", False), ("time", True), ("group", True)):
        raise ValueError(
            f"--split must be random, time, time:COLUMN or group:COLUMN; got {roles.split!r}."
        )
    targets = listed(table, [_by_position(table, name) for name in roles.targets])
    by, chosen, dropped = (
        by and table.find(by),
        listed(table, roles.inputs),
        listed(table, roles.drop),
    )
    if both := [name for name in targets if name in chosen]:
        raise ValueError(f"--inputs lists the target, {both[0]!r}. Take it out.")
    names = [name for name in chosen or table.columns if name not in (*targets, *dropped)]
    table = as_categories(table, listed(table, roles.categorical))
    table, y = with_targets(table, targets, "number" if len(targets) > 1 else None)
    # New rows will come from new groups, whose names tell the model nothing.
    spoken_for = {by: "the groups of --split"} if way == "group" and not chosen else {}
    known: Any = float(roles.noise) if roles.noise and is_number(roles.noise) else None
    own = {"--weights": None, "--noise": known}
    for flag, name in (
        ("--weights", roles.weights),
        ("--noise", roles.noise if known is None else None),
    ):
        if name is not None:
            own[flag] = _whole(table, name := table.find(name), "number", flag).to_numpy()
            spoken_for[name] = f"read by {flag}"
    found = survey(table, names, bool(chosen), spoken_for)
    held = (
        _split(table, way, by, holdout, seed) if holdout != 0 and len(y) >= _FEWEST_ROWS else None
    )
    y = y if len(targets) > 1 else y[targets[0]]
    return Problem(
        table.source, found, y, own["--weights"], own["--noise"], len(table.cells) - len(y), held
    )


def _by_position(table: Table, name: str) -> str:
    counted = name.isdecimal() and name not in table.columns and 0 < int(name) <= len(table.columns)
    return table.columns[int(name) - 1] if counted else name


def _whole(table: Table, name: str, kind: Kind | None, flag: str) -> pd.Series:
    if (cells := table.column(name, kind)).isna().any():
        row = np.flatnonzero(table.kept)[int(cells.isna().argmax())]
        raise ValueError(
            f"{table.source}, {table.place(row)} has no {name!r}, which {flag} needs. Fill it in, "
            "or remove the row."
        )
    return cells


def _split(table: Table, way: str, by: str, share: float | None, seed: int) -> splits.Split:
    if way == "random":
        return splits.at_random(int(table.kept.sum()), share, seed)
    if not by:
        return splits.by_time(np.arange(table.kept.sum()), share, "their order in the file")
    cells = _whole(table, by, "text" if way == "group" else None, "--split")
    if way == "group":
        return splits.by_group(as_levels(cells).to_numpy(), share, seed, repr(by))
    if cells.dtype.kind not in "fM":
        raise ValueError(f"--split time needs dates or numbers, but {by!r} holds text.")
    return splits.by_time(cells.to_numpy(), share, repr(by))
