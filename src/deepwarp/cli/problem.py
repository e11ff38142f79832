"""From a table and the options of `fit` to inputs, targets and the rows to score on."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.analysis import splits
from deepwarp.cli.options import listed_columns, two_columns
from deepwarp.data.cells.numerals import is_number
from deepwarp.data.columns.kinds import normalise_levels
from deepwarp.data.columns.profile import Profile
from deepwarp.data.dataset import replicate_groups
from deepwarp.data.files.reader import TableReader
from deepwarp.data.files.tables import Table
from deepwarp.data.from_files import ColumnRoles, complete_column, read_training_file
from deepwarp.data.streams import Stream
from deepwarp.exceptions import warn_of_unused
from deepwarp.inference.efforts import FEW_INPUTS

_MIN_ROWS = 10  # below this, held-out scores say nothing
_MAX_VALIDATION_ROWS = 20_000  # rows of a streamed table: more would take as long as the fit to all


class ColumnOptions(NamedTuple):
    """What the options say of the columns."""

    targets: list[str]
    inputs: list[str] | None
    drop: list[str] | None
    categorical: list[str] | None
    weights: str | None
    noise: str | None  # a number, or a column
    split: str | None


class TrainingSetup(NamedTuple):
    source: str
    survey: Profile  # of the stream's sample, to which the split also applies
    stream: Stream
    set_aside: int
    split: splits.Split | None

    @property
    def y(self) -> pd.Series | pd.DataFrame:
        """The sample's: a series, or a frame of several targets."""
        return self.stream.sample.y

    @property
    def targets(self) -> dict[str, pd.Series]:
        return dict(pd.DataFrame(self.y).items())

    @property
    def has_classes(self) -> bool:
        return self.y.ndim == 1 and not types.is_numeric_dtype(self.y)

    def lines(self) -> list[str]:
        (some, inputs), rows = self.survey.x.shape, self.stream.n_rows
        names = ", ".join(map(repr, self.targets))
        names += f" ({self.y.nunique()} classes)" if self.has_classes else ""
        aside = f" {self.set_aside} row(s) without a target were set aside." * bool(self.set_aside)
        head = f"{self.source}: {rows} rows, {inputs} input(s), target {names}.{aside}"
        few = [f"No held-out scores: they need at least {_MIN_ROWS} rows."]
        if some < rows:
            head += f" The columns, scores and report are those of a fair sample of {some} rows."
        return [head, *self.survey.lines(), *few * (rows < _MIN_ROWS)]


def set_up_training(
    source: TableReader,
    options: ColumnOptions,
    holdout: float | None,
    seed: int,
    *,
    finds_levels: bool,
) -> TrainingSetup:
    if holdout is not None and not 0 <= holdout <= 0.5:
        raise ValueError(f"--holdout must lie between 0 and 0.5, got {holdout}.")
    way, _, by = (options.split or "random").partition(":")
    if way not in (("time", "group", "blocks") if by else ("random", "time")):
        raise ValueError(
            "--split must be random, time, time:COLUMN, group:COLUMN or blocks:X,Y; got "
            f"{options.split!r}."
        )
    if holdout == 0 and options.split and way != "group":
        warn_of_unused("--split", "--holdout 0 scores no rows")
    places = two_columns(source.head, by, "--split blocks:X,Y") if way == "blocks" else None
    by = by if places else by and source.head.find(by)
    roles = _roles(source.head, options, by * (way == "group"))
    table, survey, stream, aside = read_training_file(
        source, roles._replace(finds_levels=finds_levels)
    )
    split, y = None, stream.sample.y
    if holdout != 0 and len(y) >= _MIN_ROWS:
        if way == "random":
            split = splits.at_random(replicate_groups(survey.x), holdout, seed)
        elif places:
            cells = np.column_stack(
                [complete_column(table, n, "number", "--split") for n in places]
            )
            split = splits.by_blocks(cells, holdout, seed, " and ".join(map(repr, places)))
        elif by:
            split = _split_by(table, way, by, holdout, seed)
        else:
            split = splits.by_time(np.arange(len(y)), holdout, "their order in the file")
    if split and stream.rest and survey.x.shape[1] > FEW_INPUTS:
        split = split.thinned(_MAX_VALIDATION_ROWS)
    return TrainingSetup(table.source, survey, stream, aside, split)


def by_target(
    table: Table, name: str, texts: list[str] | None, read: Callable[[str], object]
) -> dict[str, object]:
    """The argument, from one value for all columns or from some of the form COLUMN=VALUE."""
    pairs = [text.rpartition("=")[::2] for text in texts or ()]
    values = {key and table.find(_by_position(table, key)): read(text) for key, text in pairs}
    if len(values) < len(pairs):
        warnings.warn(f"{name} was given again for the same column. The last counts.", stacklevel=1)
    if "" in values and len(values) > 1:
        raise ValueError(f"Give {name} either once for all, or as COLUMN=VALUE for each.")
    return {name: values.get("", values)} if values else {}


def _roles(table: Table, options: ColumnOptions, groups: str) -> ColumnRoles:
    targets = listed_columns(table, [_by_position(table, name) for name in options.targets])
    chosen, dropped = listed_columns(table, options.inputs), listed_columns(table, options.drop)
    if both := [name for name in targets if name in chosen]:
        raise ValueError(f"--inputs lists the target, {both[0]!r}. Take it out.")
    inputs = [name for name in chosen or table.columns if name not in (*targets, *dropped)]
    known = float(options.noise) if options.noise and is_number(options.noise) else None
    weights, noise = (
        None if name is None else table.find(name)
        for name in (options.weights, options.noise if known is None else None)
    )
    # New rows will come from new groups, whose names tell the model nothing.
    spoken_for = {groups: "the groups of --split"} if groups and not chosen else {}
    pairs = ((weights, "read by --weights"), (noise, "read by --noise"))
    spoken_for |= {name: reason for name, reason in pairs if name is not None}
    categorical = listed_columns(table, options.categorical)
    return ColumnRoles(
        targets, inputs, bool(chosen), categorical, weights, noise, known, spoken_for
    )


def _by_position(table: Table, name: str) -> str:
    counted = name.isdecimal() and name not in table.columns and 0 < int(name) <= len(table.columns)
    return table.columns[int(name) - 1] if counted else name


def _split_by(table: Table, way: str, by: str, share: float | None, seed: int) -> splits.Split:
    cells = complete_column(table, by, "text" if way == "group" else None, "--split")
    if way == "group":
        return splits.by_group(normalise_levels(cells).to_numpy(), share, seed, repr(by))
    if cells.dtype.kind not in "fM":
        raise ValueError(f"--split time needs dates or numbers, but {by!r} holds text.")
    return splits.by_time(cells.to_numpy(), share, repr(by))
