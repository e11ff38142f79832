"""The steps of `deepwarp fit`: the training data, the estimator, and its held-out scores."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.analysis import splits
from deepwarp.analysis.validation import HeldOut, UnfittableFoldError, validate
from deepwarp.cli.diagnostics import score_warnings
from deepwarp.cli.options import DataOptions, two_columns
from deepwarp.cli.roles import column_roles
from deepwarp.cli.terminal import print_scores, say
from deepwarp.data.columns.kinds import normalise_levels
from deepwarp.data.columns.profile import Profile
from deepwarp.data.dataset import replicate_groups
from deepwarp.data.files.reader import TableReader
from deepwarp.data.files.tables import Table
from deepwarp.data.from_files import complete_column, read_training_file
from deepwarp.data.streams import Stream
from deepwarp.estimators.classifier import DeepGPClassifier
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.estimators.roles import time_and_place
from deepwarp.estimators.supervised import Supervised
from deepwarp.exceptions import warn, warn_of_unused
from deepwarp.inference.defaults import FEW_INPUTS
from deepwarp.report.wording import plain

_MIN_ROWS = 10  # With fewer rows, held-out scores say nothing.
_SINGLE_ROWS = {
    "group": "new rows of known groups",
    "time": "gaps between known times",
    "blocks": "places between known ones",
}
_MAX_VALIDATION_ROWS = 20_000  # Validating on more rows would take as long as the fit to all.


class TrainingSetup(NamedTuple):
    source: str
    profile: Profile  # of the stream's sample, as is the split
    stream: Stream
    n_unlabelled: int
    split: splits.Split | None
    # If `split` holds out groups, later rows or blocks for the model's role, this holds out rows.
    single_rows: splits.Split | None
    time: str | None
    coordinates: tuple[str, ...]

    @property
    def y(self) -> pd.Series | pd.DataFrame:
        """The sample's targets: a series, or a frame if there are several."""
        return self.stream.sample.y

    @property
    def targets(self) -> dict[str, pd.Series]:
        return dict(pd.DataFrame(self.y).items())

    @property
    def has_classes(self) -> bool:
        return self.y.ndim == 1 and not types.is_numeric_dtype(self.y)

    def lines(self) -> list[str]:
        (some, inputs), rows = self.profile.x.shape, self.stream.n_rows
        names = ", ".join(map(repr, self.targets))
        names += f" ({self.y.nunique()} classes)" if self.has_classes else ""
        count = self.n_unlabelled
        skipped = f" {count} row(s) without a target were set aside." if count else ""
        head = f"{self.source}: {rows} rows, {inputs} input(s), target {names}.{skipped}"
        few = [f"No held-out scores: they need at least {_MIN_ROWS} rows."]
        if some < rows:
            head += f" The columns, scores and report are those of a fair sample of {some} rows."
        lines = self.profile.lines()
        lines += [f"  {'time:':12}{self.time}"] * (self.time is not None)
        lines += [f"  {'place:':12}{', '.join(self.coordinates)}"] * bool(self.coordinates)
        if (sides := self.stream.sample.censored) is not None:
            counts = {"below": np.sum(sides < 0), "above": np.sum(sides > 0)}
            parts = [
                f"{n} with the truth {side} the value given" for side, n in counts.items() if n
            ]
            lines += [f"  {'censored:':12}{', '.join(parts)}"] * bool(parts)
        return [head, *lines, *few * (rows < _MIN_ROWS)]


def set_up_training(
    reader: TableReader,
    targets: list[str],
    options: DataOptions,
    event: str | None,
    arguments: Mapping[str, object],
    *,
    finds_levels: bool,
) -> TrainingSetup:
    holdout, seed = options.holdout, options.seed
    if holdout is not None and not 0 <= holdout <= 0.5:
        raise ValueError(f"--holdout must lie between 0 and 0.5, got {holdout}.")
    method, _, column = (options.split or "random").partition(":")
    if method not in (("time", "group", "blocks") if column else ("random", "time")):
        raise ValueError(
            "--split must be random, time, time:COLUMN, group:COLUMN or blocks:X,Y; got "
            f"{options.split!r}."
        )
    if holdout == 0 and options.split and method != "group":
        warn_of_unused("--split", "--holdout 0 scores no rows")
    places = two_columns(reader.head, column, "--split blocks:X,Y") if method == "blocks" else None
    column = column if places else column and reader.head.find(column)
    held_out = column * (method == "group")
    roles = column_roles(reader.head, targets, options, event, arguments, held_out)
    table, profile, stream, n_unlabelled = read_training_file(
        reader, roles._replace(finds_levels=finds_levels)
    )
    split, within, y, groups = None, None, stream.sample.y, stream.groups or ()
    time, coordinates = time_and_place(profile.columns, profile.x, arguments, stream.n_rows)
    if not options.split and time is not None and profile.x[time].notna().all():
        method, column = "time", time
    elif not options.split and groups and profile.x[groups[0]].nunique() > 1:
        method, column = "group", groups[0]
    elif not options.split and coordinates and profile.x[list(coordinates)].notna().all(axis=None):
        method, places = "blocks", list(coordinates)
    if holdout != 0 and len(y) >= _MIN_ROWS:
        has_role = {
            "group": column in groups,
            "time": column == time,
            "blocks": {*(places or ())} == {*coordinates},
        }
        if has_role.get(method):
            within = splits.at_random(replicate_groups(profile.x), holdout, seed)
            within = within._replace(method=f"{_SINGLE_ROWS[method]}: {within.method}")
        if method == "random":
            split = splits.at_random(replicate_groups(profile.x), holdout, seed)
        elif places:
            cells = np.column_stack(
                [complete_column(table, n, "number", "--split") for n in places]
            )
            split = splits.by_blocks(cells, holdout, seed, " and ".join(map(repr, places)))
        elif column:
            split = _split_by(table, method, column, holdout, seed)
        else:
            split = splits.by_time(np.arange(len(y)), holdout, "their order in the file")
    if split and stream.rest and profile.x.shape[1] > FEW_INPUTS:
        split, within = (s and s.thinned(_MAX_VALIDATION_ROWS) for s in (split, within))
    return TrainingSetup(
        table.source, profile, stream, n_unlabelled, split, within, time, coordinates
    )


def _split_by(
    table: Table, method: str, column: str, share: float | None, seed: int
) -> splits.Split:
    cells = complete_column(table, column, "text" if method == "group" else None, "--split")
    if method == "group":
        return splits.by_group(normalise_levels(cells).to_numpy(), share, seed, repr(column))
    if cells.dtype.kind not in "fM":
        raise ValueError(f"--split time needs dates or numbers, but {column!r} holds text.")
    return splits.by_time(cells.to_numpy(), share, repr(column))


def score_held_out(
    model: DeepGPRegressor | DeepGPClassifier,
    setup: TrainingSetup,
    split: splits.Split | None,
    *,
    inputs: bool,
) -> dict[str, HeldOut | None]:
    """Print the held-out scores, and return them by target."""
    if split is None:
        return dict.fromkeys(setup.targets)
    try:
        by_output = validate(model, setup.stream.sample, split, inputs=inputs)
    except UnfittableFoldError as error:
        raise ValueError(f"{error} --holdout 0 skips the scoring.") from None
    held = dict(zip(setup.targets, by_output, strict=True))
    say(f"Scores on {split.method}")
    best = "but for accuracy and AUC" if setup.has_classes else "and coverage should be near 95%"
    say(f"(± a standard error; lower is better, {best}):")
    for name, scored in held.items():
        if scored is not None:
            print_scores(scored.summaries(), name if len(held) > 1 else "")
            for text in score_warnings(scored):
                warn(f"{name}: " * (len(held) > 1) + text)
    return held


def say_separate_models(model: DeepGPRegressor | DeepGPClassifier) -> None:
    members = model.members_.reindex(columns=["output", "modelled_apart"], fill_value="")
    for output, values in members.drop_duplicates().itertuples(index=False):
        if values:
            say(f"{output}: " * bool(output) + f"Targets of {values} have a model of their own.")


def say_variances(model: DeepGPRegressor | DeepGPClassifier) -> None:
    if hasattr(model, "variance_components_"):
        scale = ", on the probit scale" * isinstance(model, DeepGPClassifier)
        say(f"What the inputs leave unexplained (standard deviation{scale}, share of variance):")
        for source, (std, share) in model.variance_components_.iterrows():
            say(f"  {', '.join(map(str, np.ravel(source)))}: {plain(std)}, {share:.0%}")


def make_estimator(
    has_classes: bool, earlier: Supervised | None, given: dict[str, object]
) -> DeepGPRegressor | DeepGPClassifier:
    if earlier is not None and (has_classes or not isinstance(earlier, DeepGPRegressor)):
        raise ValueError(
            "--warm-start takes a model of numbers from `deepwarp fit`, and a like target."
        )
    model = DeepGPClassifier() if has_classes else DeepGPRegressor()
    if foreign := [name for name in given if name not in model.get_params()]:
        kind = "classes" if has_classes else "numbers"
        raise ValueError(f"--{foreign[0].replace('_', '-')} does not apply to a target of {kind}.")
    if earlier is not None:
        return earlier.set_params(warm_start=True, **given)
    return model.set_params(**given)
