"""From a table and the options of `fit` to inputs, targets and the rows to score on."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.analysis import splits
from deepwarp.cli.survey import Survey, as_categories, listed, survey
from deepwarp.data.columns.kinds import as_levels
from deepwarp.data.copies import sources
from deepwarp.data.files.numerals import is_number
from deepwarp.data.files.sources import Source
from deepwarp.data.files.tables import Table
from deepwarp.data.from_files import file_stream, training_targets, without_gaps
from deepwarp.data.sampling import sampled
from deepwarp.data.streams import Stream
from deepwarp.unused import warn_of_unused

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
    survey: Survey  # of the stream's sample, to which the split also applies
    stream: Stream
    n_rows: int  # with a target
    set_aside: int
    split: splits.Split | None

    @property
    def y(self) -> Any:
        """The sample's: a series, or a frame of several targets."""
        return self.stream.sample.y

    @property
    def targets(self) -> dict[str, pd.Series]:
        return dict(pd.DataFrame(self.y).items())

    @property
    def has_classes(self) -> bool:
        return self.y.ndim == 1 and not types.is_numeric_dtype(self.y)

    def lines(self) -> list[str]:
        (some, inputs), rows = self.survey.x.shape, self.n_rows
        names = ", ".join(map(repr, self.targets))
        names += f" ({self.y.nunique()} classes)" if self.has_classes else ""
        aside = f" {self.set_aside} row(s) without a target were set aside." * bool(self.set_aside)
        head = f"{self.source}: {rows} rows, {inputs} input(s), target {names}.{aside}"
        few = [f"No held-out scores: they need at least {_FEWEST_ROWS} rows."]
        if some < rows:
            head += f" The columns, scores and report are those of a fair sample of {some} rows."
        return [head, *self.survey.lines(), *few * (rows < _FEWEST_ROWS)]


def pose(source: Source, roles: Roles, holdout: float | None, seed: int) -> Problem:
    if holdout is not None and not 0 <= holdout <= 0.5:
        raise ValueError(f"--holdout must lie between 0 and 0.5, got {holdout}.")
    way, _, by = (roles.split or "random").partition(":")
    if (way, bool(by)) not in (("random", False), ("time", False), ("time", True), ("group", True)):
        raise ValueError(
            f"--split must be random, time, time:COLUMN or group:COLUMN; got {roles.split!r}."
        )
    if holdout == 0 and roles.split and way != "group":
        warn_of_unused("--split", "--holdout 0 scores no rows")
    table = source.head
    targets = listed(table, [_by_position(table, name) for name in roles.targets])
    by, chosen, dropped = (
        by and table.find(by),
        listed(table, roles.inputs),
        listed(table, roles.drop),
    )
    if both := [name for name in targets if name in chosen]:
        raise ValueError(f"--inputs lists the target, {both[0]!r}. Take it out.")
    names = [name for name in chosen or table.columns if name not in (*targets, *dropped)]
    declared = listed(table, roles.categorical)
    known: Any = float(roles.noise) if roles.noise and is_number(roles.noise) else None
    weights, noise = (
        None if name is None else table.find(name)
        for name in (roles.weights, roles.noise if known is None else None)
    )
    sample = sampled(source, targets)
    table, y = training_targets(as_categories(sample.table, declared), targets)
    # New rows will come from new groups, whose names tell the model nothing.
    spoken_for = {by: "the groups of --split"} if way == "group" and not chosen else {}
    pairs = ((weights, "read by --weights"), (noise, "read by --noise"))
    spoken_for |= {name: reason for name, reason in pairs if name is not None}
    found = survey(table, names, bool(chosen), spoken_for)
    stream = file_stream(sample, table, found.x, y, weights, known, noise)
    held = None
    if holdout != 0 and len(y) >= _FEWEST_ROWS:
        held = (
            splits.at_random(sources(found.x, pd.DataFrame(y)), holdout, seed)
            if way == "random"
            else _split(table, way, by, holdout, seed)
        )
    n_rows = sample.count(y)
    return Problem(table.source, found, stream, n_rows, sample.n_rows - n_rows, held)


def _by_position(table: Table, name: str) -> str:
    counted = name.isdecimal() and name not in table.columns and 0 < int(name) <= len(table.columns)
    return table.columns[int(name) - 1] if counted else name


def _split(table: Table, way: str, by: str, share: float | None, seed: int) -> splits.Split:
    if not by:
        return splits.by_time(np.arange(table.kept.sum()), share, "their order in the file")
    cells = without_gaps(table, by, "text" if way == "group" else None, "--split")
    if way == "group":
        return splits.by_group(as_levels(cells).to_numpy(), share, seed, repr(by))
    if cells.dtype.kind not in "fM":
        raise ValueError(f"--split time needs dates or numbers, but {by!r} holds text.")
    return splits.by_time(cells.to_numpy(), share, repr(by))
