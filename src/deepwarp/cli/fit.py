"""`deepwarp fit`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deepwarp.cli.common import (
    ReportPath,
    TablePath,
    check_outputs,
    option,
    parsed,
    use_compilation_cache,
)
from deepwarp.cli.reading import reads_tables
from deepwarp.cli.terminal import noting_warnings, print_scores, say

if TYPE_CHECKING:
    from deepwarp.storage.reading import Reading


@reads_tables
def fit(
    reading: "Reading",
    table: TablePath,
    target: Annotated[str, option("The column to predict, by name or position from 1.", "COLUMN")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model.")
    ],
    report: ReportPath = None,
    drop: Annotated[list[str] | None, option("Leave a column out. May repeat.", "COLUMN")] = None,
    inputs: Annotated[list[str] | None, option("Use only these columns.", "A,B,...")] = None,
    categorical: Annotated[list[str] | None, option("Read as categories.", "A,B,...")] = None,
    split: Annotated[
        str | None, option("The rows to score on: random, time:COLUMN or group:COLUMN.", "HOW")
    ] = None,
    holdout: Annotated[
        float | None, option("Score once, on this share of the rows; 0 skips scoring.", "SHARE")
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Fixes the split and the fit.")
    ] = 0,
    effort: Annotated[str | None, option("fast, balanced or best.", "NAME")] = None,
    n_layers: Annotated[int | None, option("GP layers.", "N")] = None,
    width: Annotated[str | None, option("Outputs of each hidden layer.", "N")] = None,
    n_inducing: Annotated[str | None, option("Inducing points of each layer.", "N")] = None,
    kernel: Annotated[str | None, option("Such as rbf, matern52 or rbf+linear.", "NAME")] = None,
    flow: Annotated[str | None, option("Such as arcsinh, steptanh or none.", "NAME")] = None,
    flow_type: Annotated[str | None, option("fixed, input, bayesian or dropout.", "NAME")] = None,
    output_flow: Annotated[str | None, option("Such as softplus.", "NAME")] = None,
    target_warp: Annotated[str | None, option("Such as log or boxcox.", "NAME")] = None,
    likelihood: Annotated[str | None, option("Such as gaussian or student_t.", "NAME")] = None,
    max_iter: Annotated[int | None, option("The most gradient steps.", "N")] = None,
    batch_size: Annotated[int | None, option("Rows a step.", "N")] = None,
    learning_rate: Annotated[float | None, option("Adam's step size.", "RATE")] = None,
    early_stopping: Annotated[bool, typer.Option(help="Stop once the ELBO levels off.")] = True,
    precision: Annotated[str | None, option("auto or float64.", "NAME")] = None,
) -> None:
    """Fit a model to a table, score it and save it.

    First fits are scored on held-out rows, beside simple models. The saved model then learns
    from all rows. Model options that are left out are chosen for you; --width, --n-inducing,
    --kernel and --flow also take a comma-separated value for each layer.
    """
    from deepwarp.analysis import cautions
    from deepwarp.analysis.validation import validate
    from deepwarp.cli.problem import pose
    from deepwarp.estimators.regressor import DeepGPRegressor
    from deepwarp.storage.reading import read_table

    options = {
        "effort": effort,
        "likelihood": likelihood,
        "n_layers": n_layers,
        "width": width,
        "n_inducing": n_inducing,
        "kernel": kernel,
        "flow": flow,
        "flow_type": flow_type,
        "output_flow": output_flow,
        "target_warp": target_warp,
        "max_iter": max_iter,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "precision": precision,
    }
    given = {name: parsed(value) for name, value in options.items() if value is not None}
    given |= {"early_stopping": early_stopping, "missing_values": reading.missing or None}
    with noting_warnings() as noted:
        rows = read_table(table, reading, [target])
        check_outputs({"-o": output, "--report": report}, [table])
        problem = pose(rows, target, inputs, drop, categorical, split, holdout, seed)
        x, y, held = problem.survey.x, problem.y, None
        use_compilation_cache()
        model = DeepGPRegressor(random_state=seed, **given)
        model._prepare(x, y)  # a mistake in any row is found before the first fit
        say("\n".join(problem.lines()))
        for caution in (*cautions.of_table(x, y), *(() if split else cautions.of_order(x, y))):
            warnings.warn(caution, stacklevel=1)
        if problem.split is not None:
            held = validate(model, x, y, problem.split, inputs=report is not None)
            say(f"Scores on {problem.split.method}")
            say("(± a standard error; lower is better, and coverage should be near 95%):")
            print_scores(held.summaries())
            for caution in cautions.of_scores(held):
                warnings.warn(caution, stacklevel=1)
        model.fit(x, y)
    model._unnamed_width = None if rows.has_header else len(rows.columns)
    model.save(output)
    say(f"Saved {output}, fitted to all {len(x)} rows in {model.n_iter_} steps.")
    if report is not None:
        from deepwarp.report.fit_report import write_fit_report

        columns = {
            name: (str(c), problem.survey.gaps(name)) for name, c in problem.survey.columns.items()
        }
        write_fit_report(report, model, x, y, held, problem.lines()[0], columns, noted)
        say(f"Wrote {report}.")
