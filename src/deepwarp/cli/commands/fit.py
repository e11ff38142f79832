"""`deepwarp fit`."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from deepwarp.cli.options import (
    DataOptions,
    Force,
    ReportPath,
    RoleOptions,
    RunOptions,
    TablePath,
    Texts,
    option,
    parse_value,
)
from deepwarp.cli.outputs import MODEL, PAGE, OutputFiles
from deepwarp.cli.terminal import recording_warnings, say, silent
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.exceptions import warn


class ModelOptions(NamedTuple):
    """The estimator's arguments, each under its own name."""

    target_bounds: Annotated[
        Texts, option("Such as 0:1, or 0: for no upper.", "[TARGET=]LOW:HIGH")
    ] = None
    last_layer: Annotated[str | None, option("Of a classifier: gps or flows.", "NAME")] = None
    effort: Annotated[str | None, option("fast, balanced or best.", "NAME")] = None
    n_layers: Annotated[int | None, option("GP layers.", "N")] = None
    width: Annotated[str | None, option("Outputs of each hidden layer.", "N")] = None
    n_inducing: Annotated[str | None, option("Inducing points of each layer.", "N")] = None
    kernel: Annotated[str | None, option("Such as rbf, matern52 or rbf+linear.", "NAME")] = None
    flow: Annotated[str | None, option("Such as arcsinh, steptanh or none.", "NAME")] = None
    flow_type: Annotated[str | None, option("fixed, input, bayesian or dropout.", "NAME")] = None
    input_warp: Annotated[Texts, option("log, rank, none, or a period.", "[COLUMN=]NAME")] = None
    output_flow: Annotated[str | None, option("Such as softplus.", "NAME")] = None
    target_warp: Annotated[Texts, option("Such as log or boxcox.", "[TARGET=]NAME")] = None
    likelihood: Annotated[Texts, option("Such as student_t or poisson.", "[TARGET=]NAME")] = None
    max_iter: Annotated[int | None, option("The most gradient steps.", "N")] = None
    batch_size: Annotated[int | None, option("Rows a step.", "N")] = None
    learning_rate: Annotated[float | None, option("Adam's step size.", "RATE")] = None
    early_stopping: Annotated[bool, typer.Option(help="Stop once the ELBO levels off.")] = True
    precision: Annotated[str | None, option("auto or float64.", "NAME")] = None


def fit(
    *,
    table: TablePath,
    target: Annotated[
        list[str], option("To predict, by name or position from 1. May repeat.", "COLUMN")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model.")
    ],
    report: ReportPath = None,
    data: DataOptions,
    roles: RoleOptions,
    warm_start: Annotated[Path | None, option("Go on from this model, unscored.", "MODEL")] = None,
    model_options: ModelOptions,
    run: RunOptions,
    force: Force = False,
    read_options: ReadOptions,
) -> None:
    """Fit a model to a table, score it and save it.

    A target of text, or one that is --categorical, gets a classifier.

    First fits are scored on held-out rows, beside simple models. The saved model then learns
    from all rows. Model options that are left out are chosen for you; --width, --n-inducing,
    --kernel and --flow also take a comma-separated value for each layer. With several targets,
    --likelihood, --target-bounds and --target-warp may repeat, as in --likelihood eggs=poisson.
    So may --input-warp, as in --input-warp dose=log.

    A target's cells such as <0.15 or >600 are censored: the truth lies below or above them.
    """
    from deepwarp.cli import diagnostics, training
    from deepwarp.cli.models import load_model
    from deepwarp.cli.roles import by_target, role_arguments
    from deepwarp.data.files.reader import TableReader
    from deepwarp.estimators.regressor import DeepGPRegressor
    from deepwarp.estimators.supervised import prepare
    from deepwarp.estimators.trained import fitted_of, model_read_options
    from deepwarp.persistence.checkpoints import predates

    given: dict[str, object] = {"random_state": data.seed}
    given |= {"missing_values": read_options.missing} if read_options.missing else {}

    run_arguments, leads = run.start()
    outputs = OutputFiles("fit", force, {"-o": (output, MODEL), "--report": (report, PAGE)})
    if leads:
        outputs.check([table, warm_start])
    with recording_warnings() as noted, silent(not leads):
        earlier = None if warm_start is None else load_model(warm_start)
        if earlier is not None:
            read_options = model_read_options(earlier, read_options, fitted_of(earlier).encoding)
        reader = TableReader(table, read_options, target)
        for name, value in model_options._asdict().items():
            if isinstance(value, list):
                parse = _parse_bounds if name == "target_bounds" else parse_value
                given |= by_target(reader.head, name, value, parse)
            elif value is not None:
                given[name] = parse_value(value)
        if warm_start and data.holdout is None and not data.split:
            data = data._replace(holdout=0)
        finds_levels = not predates(run.checkpoint, "levels")
        given |= role_arguments(reader.head, roles)
        arguments = (earlier or DeepGPRegressor()).get_params() | given | run_arguments
        setup = training.set_up_training(
            reader, target, data, roles.event, arguments, finds_levels=finds_levels
        )
        # Every fold must have the same roles, which its fewer rows might not show.
        given["groups"] = list(setup.stream.groups or ()) or None
        given |= {"time": setup.time, "coordinates": list(setup.coordinates) or None}
        x, std = setup.profile.x, setup.stream.sample.noise
        given |= {} if std is None else {"noise": std}
        model = training.make_estimator(setup.has_classes, earlier, given | run_arguments)
        train = prepare(model, setup.stream)  # A bad row is found before the first fit.
        say("\n".join(setup.lines()))
        for y in () if data.split or setup.single_rows else setup.targets.values():
            for message in diagnostics.ordering_warnings(x[y.notna()], y.dropna()):
                warn(message)
        held = training.score_held_out(model, setup, setup.split, inputs=report is not None)
        known = training.score_held_out(model, setup, setup.single_rows, inputs=False)
        train()
    if not leads:
        return
    with outputs.writing("-o") as path:
        model.set_params(**{"warm_start": False} if earlier else {}).save(path, force=force)
    training.say_separate_models(model)
    training.say_variances(model)
    say(f"Saved {output}, fitted to all {setup.stream.n_rows} rows.")
    if report is not None:
        from deepwarp.report.fit_report import write_fit_report

        profile = setup.profile
        columns = {name: (str(c), profile.n_missing(name)) for name, c in profile.columns.items()}
        with outputs.writing("--report") as path:
            write_fit_report(
                path, model, setup.stream.sample, held, known, setup.lines()[0], columns, noted
            )
        say(f"Wrote {report}.")


def _parse_bounds(text: str) -> tuple[float | None, ...]:
    try:
        low, high = re.split("[:,]", text)
        return tuple(
            None if end.strip().lower() in ("", "none") else float(end) for end in (low, high)
        )
    except ValueError:
        raise ValueError(f"--target-bounds must look like 0:1, 0: or :100; got {text!r}.") from None
