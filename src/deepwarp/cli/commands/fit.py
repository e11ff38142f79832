"""`deepwarp fit`."""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deepwarp.cli.cache import use_compilation_cache
from deepwarp.cli.options import (
    CheckpointPath,
    Devices,
    Force,
    Jobs,
    ReportPath,
    Seed,
    TablePath,
    option,
    parse_value,
    reads_tables,
    run_options,
)
from deepwarp.cli.outputs import MODEL, PAGE, OutputFiles
from deepwarp.cli.terminal import print_scores, recording_warnings, say, silent

if TYPE_CHECKING:
    from deepwarp.analysis.validation import HeldOut
    from deepwarp.cli.problem import TrainingSetup
    from deepwarp.data.files.dialect import ReadOptions
    from deepwarp.estimators.classifier import DeepGPClassifier
    from deepwarp.estimators.regressor import DeepGPRegressor
    from deepwarp.estimators.supervised import Supervised


@reads_tables
def fit(
    reading: "ReadOptions",
    table: TablePath,
    target: Annotated[
        list[str], option("To predict, by name or position from 1. May repeat.", "COLUMN")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model.")
    ],
    report: ReportPath = None,
    drop: Annotated[list[str] | None, option("Leave a column out. May repeat.", "COLUMN")] = None,
    inputs: Annotated[list[str] | None, option("Use only these columns.", "A,B,...")] = None,
    categorical: Annotated[list[str] | None, option("Read as categories.", "A,B,...")] = None,
    split: Annotated[
        str | None, option("To score on: random, time:COLUMN, group:COLUMN or blocks:X,Y.", "HOW")
    ] = None,
    holdout: Annotated[
        float | None, option("Score once, on this share of the rows; 0 skips scoring.", "SHARE")
    ] = None,
    seed: Seed = 0,
    weights: Annotated[str | None, option("How many rows each counts as.", "COLUMN")] = None,
    noise: Annotated[
        str | None, option("The noise's known std, or its column; 0 for a simulator.", "STD")
    ] = None,
    target_bounds: Annotated[
        list[str] | None, option("Such as 0:1, or 0: for no upper.", "[TARGET=]LOW:HIGH")
    ] = None,
    warm_start: Annotated[Path | None, option("Go on from this model, unscored.", "MODEL")] = None,
    last_layer: Annotated[str | None, option("Of a classifier: gps or flows.", "NAME")] = None,
    effort: Annotated[str | None, option("fast, balanced or best.", "NAME")] = None,
    n_layers: Annotated[int | None, option("GP layers.", "N")] = None,
    width: Annotated[str | None, option("Outputs of each hidden layer.", "N")] = None,
    n_inducing: Annotated[str | None, option("Inducing points of each layer.", "N")] = None,
    kernel: Annotated[str | None, option("Such as rbf, matern52 or rbf+linear.", "NAME")] = None,
    flow: Annotated[str | None, option("Such as arcsinh, steptanh or none.", "NAME")] = None,
    flow_type: Annotated[str | None, option("fixed, input, bayesian or dropout.", "NAME")] = None,
    input_warp: Annotated[list[str] | None, option("log, rank or none.", "[COLUMN=]NAME")] = None,
    output_flow: Annotated[str | None, option("Such as softplus.", "NAME")] = None,
    target_warp: Annotated[
        list[str] | None, option("Such as log or boxcox.", "[TARGET=]NAME")
    ] = None,
    likelihood: Annotated[
        list[str] | None, option("Such as student_t or poisson.", "[TARGET=]NAME")
    ] = None,
    max_iter: Annotated[int | None, option("The most gradient steps.", "N")] = None,
    batch_size: Annotated[int | None, option("Rows a step.", "N")] = None,
    learning_rate: Annotated[float | None, option("Adam's step size.", "RATE")] = None,
    early_stopping: Annotated[bool, typer.Option(help="Stop once the ELBO levels off.")] = True,
    precision: Annotated[str | None, option("auto or float64.", "NAME")] = None,
    n_jobs: Jobs = None,
    devices: Devices = None,
    checkpoint: CheckpointPath = None,
    force: Force = False,
) -> None:
    """Fit a model to a table, score it and save it.

    A target of text, or one that is --categorical, gets a classifier.

    First fits are scored on held-out rows, beside simple models. The saved model then learns
    from all rows. Model options that are left out are chosen for you; --width, --n-inducing,
    --kernel and --flow also take a comma-separated value for each layer. With several targets,
    --likelihood, --target-bounds and --target-warp may repeat, as in --likelihood eggs=poisson.
    So may --input-warp, as in --input-warp dose=log.
    """
    from deepwarp.cli import diagnostics
    from deepwarp.cli.models import load_model
    from deepwarp.cli.problem import ColumnOptions, by_target, set_up_training
    from deepwarp.data.files.reader import TableReader
    from deepwarp.estimators.base import model_read_options
    from deepwarp.estimators.supervised import fitted_of, prepare
    from deepwarp.persistence.checkpoints import predates

    options = {
        "effort": effort,
        "n_layers": n_layers,
        "width": width,
        "n_inducing": n_inducing,
        "kernel": kernel,
        "flow": flow,
        "flow_type": flow_type,
        "output_flow": output_flow,
        "max_iter": max_iter,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "precision": precision,
        "last_layer": last_layer,
    }
    given = {name: parse_value(value) for name, value in options.items() if value is not None}
    given |= {"early_stopping": early_stopping, "random_state": seed}
    given |= {"missing_values": reading.missing} if reading.missing else {}
    use_compilation_cache()
    how, leads = run_options(n_jobs, devices, checkpoint)
    outputs = OutputFiles("fit", force, {"-o": (output, MODEL), "--report": (report, PAGE)})
    if leads:
        outputs.check([table, warm_start])
    with recording_warnings() as noted, silent(not leads):
        earlier = None if warm_start is None else load_model(warm_start)
        if earlier is not None:
            reading = model_read_options(earlier, reading, fitted_of(earlier).encoding)
        source = TableReader(table, reading, target)
        given |= by_target(source.head, "likelihood", likelihood, parse_value)
        given |= by_target(source.head, "input_warp", input_warp, parse_value)
        given |= by_target(source.head, "target_warp", target_warp, parse_value)
        given |= by_target(source.head, "target_bounds", target_bounds, _ends)
        roles = ColumnOptions(target, inputs, drop, categorical, weights, noise, split)
        share = 0 if warm_start and holdout is None and not split else holdout
        problem = set_up_training(
            source, roles, share, seed, finds_levels=not predates(checkpoint, "levels")
        )
        x, std = problem.survey.x, problem.stream.sample.noise
        given |= {} if std is None else {"noise": std}
        model = _estimator(problem.has_classes, earlier, given | how)
        train = prepare(model, problem.stream)  # a mistake in any row is found before the first fit
        say("\n".join(problem.lines()))
        for y in () if split else problem.targets.values():
            _warn(diagnostics.ordering_warnings(x[y.notna()], y.dropna()))
        held = _scored(model, problem, inputs=report is not None)
        train()
    if not leads:
        return
    with outputs.writing("-o") as path:
        model.set_params(**{"warm_start": False} if earlier else {}).save(path, force=force)
    _say_what_stands_apart(model)
    say(f"Saved {output}, fitted to all {problem.stream.n_rows} rows.")
    if report is not None:
        from deepwarp.report.fit_report import write_fit_report

        columns = {
            name: (str(c), problem.survey.gaps(name)) for name, c in problem.survey.columns.items()
        }
        with outputs.writing("--report") as path:
            write_fit_report(path, model, x, held, problem.lines()[0], columns, noted)
        say(f"Wrote {report}.")


def _scored(
    model: "DeepGPRegressor | DeepGPClassifier", problem: "TrainingSetup", *, inputs: bool
) -> dict[str, "HeldOut | None"]:
    """By target. The scores are printed too."""
    from deepwarp.analysis.validation import UnfittableFoldError, validate
    from deepwarp.cli.diagnostics import score_warnings

    if problem.split is None:
        return dict.fromkeys(problem.targets)
    try:
        by_output = validate(model, problem.stream.sample, problem.split, inputs=inputs)
    except UnfittableFoldError as error:
        raise ValueError(f"{error} --holdout 0 skips the scoring.") from None
    held = dict(zip(problem.targets, by_output, strict=True))
    say(f"Scores on {problem.split.method}")
    best = "but for accuracy" if problem.has_classes else "and coverage should be near 95%"
    say(f"(± a standard error; lower is better, {best}):")
    for name, scored in held.items():
        if scored is not None:
            print_scores(scored.summaries(), name if len(held) > 1 else "")
            _warn(f"{name}: " * (len(held) > 1) + text for text in score_warnings(scored))
    return held


def _say_what_stands_apart(model: "DeepGPRegressor | DeepGPClassifier") -> None:
    members = model.members_.reindex(columns=["output", "modelled_apart"], fill_value="")
    for output, values in members.drop_duplicates().itertuples(index=False):
        if values:
            say(f"{output}: " * bool(output) + f"Targets of {values} have a model of their own.")


def _warn(cautions: Iterable[str]) -> None:
    for caution in cautions:
        warnings.warn(caution, stacklevel=1)


def _ends(text: str) -> tuple[float | None, ...]:
    try:
        low, high = re.split("[:,]", text)
        return tuple(
            None if end.strip().lower() in ("", "none") else float(end) for end in (low, high)
        )
    except ValueError:
        raise ValueError(f"--target-bounds must look like 0:1, 0: or :100; got {text!r}.") from None


def _estimator(
    has_classes: bool, earlier: "Supervised | None", given: dict[str, object]
) -> "DeepGPRegressor | DeepGPClassifier":
    from deepwarp.estimators.classifier import DeepGPClassifier
    from deepwarp.estimators.regressor import DeepGPRegressor

    if earlier is not None and (has_classes or not isinstance(earlier, DeepGPRegressor)):
        raise ValueError(
            "--warm-start takes a model of numbers from `deepwarp fit`, and a like target."
        )
    model = DeepGPClassifier() if has_classes else DeepGPRegressor()
    if foreign := [name for name in given if name not in model.get_params()]:
        kind = "classes" if has_classes else "numbers"
        raise ValueError(f"--{foreign[0].replace('_', '-')} does not apply to a target of {kind}.")
    return (
        model.set_params(**given)
        if earlier is None
        else earlier.set_params(warm_start=True, **given)
    )
