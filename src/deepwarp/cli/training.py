"""The steps of `deepwarp fit`: the training data, the estimator, and its held-out scores."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.analysis import splits
from deepwarp.analysis.validation import HeldOut, UnfittableFoldError, validate
from deepwarp.arguments import is_auto
from deepwarp.cli.diagnostics import score_warnings
from deepwarp.cli.options import DataOptions, RoleOptions, event_column, listed_columns, two_columns
from deepwarp.cli.terminal import print_scores, say
from deepwarp.data.cells.numerals import is_number
from deepwarp.data.columns.kinds import normalise_levels
from deepwarp.data.columns.profile import Profile
from deepwarp.data.dataset import replicate_groups
from deepwarp.data.files.reader import TableReader
from deepwarp.data.files.tables import Table
from deepwarp.data.from_files import ColumnRoles, complete_column, read_training_file
from deepwarp.data.streams import Stream
from deepwarp.estimators.classifier import DeepGPClassifier
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.estimators.roles import file_roles, given_roles, id_candidates
from deepwarp.estimators.supervised import Supervised
from deepwarp.exceptions import warn, warn_of_unused
from deepwarp.inference.defaults import FEW_INPUTS
from deepwarp.report.wording import plain

_MIN_ROWS = 10  # With fewer rows, held-out scores say nothing.
_MAX_VALIDATION_ROWS = 20_000  # Validating on more rows would take as long as the fit to all.


class TrainingSetup(NamedTuple):
    source: str
    profile: Profile  # of the stream's sample, as is the split
    stream: Stream
    n_unlabelled: int
    split: splits.Split | None
    within_groups: (
        splits.Split | None
    )  # This holds out rows of known groups, if `split` has new ones.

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
    roles = _roles(reader.head, targets, options, event, arguments, column * (method == "group"))
    table, profile, stream, n_unlabelled = read_training_file(
        reader, roles._replace(finds_levels=finds_levels)
    )
    split, within, y, groups = None, None, stream.sample.y, stream.groups or ()
    if groups and not options.split and profile.x[groups[0]].nunique() > 1:
        method, column = "group", groups[0]
    if holdout != 0 and len(y) >= _MIN_ROWS:
        if method == "group" and column in groups:
            within = splits.at_random(replicate_groups(profile.x), holdout, seed)
            within = within._replace(method=f"new rows of known groups: {within.method}")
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
    return TrainingSetup(table.source, profile, stream, n_unlabelled, split, within)


def role_arguments(table: Table, options: RoleOptions) -> dict[str, object]:
    """Return the estimator's arguments for the roles that were given."""
    given = by_target(table, "monotone", options.monotone, str.strip)
    if isinstance(given.get("monotone"), str):
        raise ValueError("--monotone must look like dose=decreasing or dose=increasing.")
    if options.groups:
        is_none = [text.lower() for text in options.groups] == ["none"]
        given["groups"] = None if is_none else listed_columns(table, options.groups)
    if options.exposure is not None:
        given["exposure"] = table.find(options.exposure)
    if options.order is not None:
        given["order"] = [label.strip() for label in options.order.split(",")]
    return given


def by_target(
    table: Table, name: str, texts: list[str] | None, read: Callable[[str], object]
) -> dict[str, object]:
    """Parse a repeated option that gives one value for all columns, or COLUMN=VALUE for each."""
    pairs = [text.rpartition("=")[::2] for text in texts or ()]
    values = {key and table.find(_by_position(table, key)): read(text) for key, text in pairs}
    if len(values) < len(pairs):
        warn(f"{name} was given again for the same column. The last counts.")
    if "" in values and len(values) > 1:
        raise ValueError(f"Give {name} either once for all, or as COLUMN=VALUE for each.")
    return {name: values.get("", values)} if values else {}


def _roles(
    table: Table,
    targets: list[str],
    options: DataOptions,
    event: str | None,
    arguments: Mapping[str, object],
    held_out: str,
) -> ColumnRoles:
    """Whole groups by the column `held_out`, if there is one, are scored."""
    targets = listed_columns(table, [_by_position(table, name) for name in targets])
    chosen, dropped = listed_columns(table, options.inputs), listed_columns(table, options.drop)
    if both := [name for name in targets if name in chosen]:
        raise ValueError(f"--inputs lists the target, {both[0]!r}. Take it out.")
    inputs = [name for name in chosen or table.columns if name not in (*targets, *dropped)]
    known = float(options.noise) if options.noise and is_number(options.noise) else None
    weights, noise = (
        None if name is None else table.find(name)
        for name in (options.weights, options.noise if known is None else None)
    )
    reserved = dict[str, str]()
    if held_out in inputs and not chosen:
        repeats = table.cells[held_out].duplicated().any()
        if repeats and held_out in id_candidates([held_out], arguments):
            arguments = {**arguments, "groups": held_out}
        elif held_out not in given_roles(table, arguments).groups:
            # A model without groups could learn nothing from the names of new ones.
            reserved[held_out] = "the groups of --split"
    study, flag = given_roles(table, arguments), event_column(table, event)
    with_role = [*study.groups, *filter(None, [study.exposure])]
    if both := [name for name in with_role if name in (*targets, *dropped)]:
        raise ValueError(f"{both[0]!r} is a target or is dropped, so it can have no other role.")
    inputs += [name for name in with_role if name not in inputs]
    pairs = {weights: "--weights", noise: "--noise", flag and flag.name: "--event"}
    reserved |= {name: f"read by {by}" for name, by in pairs.items() if name is not None}
    categorical = listed_columns(table, options.categorical)
    categorical += targets * (not is_auto(arguments.get("order", "auto")))
    roles = ColumnRoles(targets, inputs, bool(chosen), categorical, weights, noise, known, reserved)
    return file_roles(table, arguments, roles._replace(event=flag))


def _by_position(table: Table, name: str) -> str:
    counted = name.isdecimal() and name not in table.columns and 0 < int(name) <= len(table.columns)
    return table.columns[int(name) - 1] if counted else name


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
