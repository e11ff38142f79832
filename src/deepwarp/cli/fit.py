"""`deepwarp fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deepwarp.cli.common import (
    TablePath,
    check_output,
    option,
    parsed,
    print_scores,
    use_compilation_cache,
)

if TYPE_CHECKING:
    import pandas as pd

    from deepwarp.estimators.regressor import DeepGPRegressor
    from deepwarp.storage.tables import Table

_MOST_HELD_OUT = 5000
_FEWEST_ROWS = 10  # below this, held-out scores say nothing


def fit(
    table: TablePath,
    target: Annotated[str, option("The column to predict.", "COLUMN")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model.")
    ],
    drop: Annotated[list[str] | None, option("Leave a column out. May repeat.", "COLUMN")] = None,
    inputs: Annotated[list[str] | None, option("Use only these columns.", "A,B,...")] = None,
    holdout: Annotated[
        float, typer.Option(metavar="SHARE", help="Rows to score on; 0 skips the scoring fit.")
    ] = 0.2,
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

    A first fit is scored on held-out rows, beside a linear model. The saved model then learns
    from all rows. Model options that are left out are chosen for you; --width, --n-inducing,
    --kernel and --flow also take a comma-separated value for each layer.
    """
    from deepwarp.storage.tables import read_table

    if not 0 <= holdout <= 0.5:
        raise ValueError(f"--holdout must lie between 0 and 0.5, got {holdout}.")
    rows = read_table(table)
    check_output(output, table)
    y = rows.numbers([target])[target]
    x = rows.numbers(_input_names(rows, target, inputs or [], drop or []))

    from deepwarp.estimators.regressor import DeepGPRegressor

    use_compilation_cache()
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
    model = DeepGPRegressor(random_state=seed, early_stopping=early_stopping, **given)
    model._prepare(x, y)  # a mistake in any row is found before the first fit
    print(f"{table}: {len(x)} rows, {x.shape[1]} input(s), target {target!r}.", flush=True)
    if holdout and len(x) < _FEWEST_ROWS:
        print(f"No held-out scores: they need at least {_FEWEST_ROWS} rows.")
    elif holdout:
        _score_held_out(model, x, y, holdout, seed)
    model.fit(x, y).save(output)
    print(f"Saved {output}, fitted to all {len(x)} rows in {model.n_iter_} steps.")


def _input_names(table: "Table", target: str, inputs: list[str], drop: list[str]) -> list[str]:
    chosen = [
        name.strip()
        for text in inputs
        for name in ([text] if text in table.columns else text.split(","))
    ]
    table.require([*chosen, *drop])
    if target in chosen:
        raise ValueError(f"--inputs lists the target, {target!r}. Take it out.")
    names = [name for name in dict.fromkeys(chosen or table.columns) if name not in (target, *drop)]
    if not names:
        raise ValueError(f"{table.source} has no input column left beside the target.")
    if "" in names:
        raise ValueError(
            f"{table.source} has a column with no name, perhaps of row numbers. Name it, or "
            'leave it out with --drop "".'
        )
    return names


def _score_held_out(
    model: "DeepGPRegressor", x: "pd.DataFrame", y: "pd.Series", share: float, seed: int
) -> None:
    from sklearn.model_selection import train_test_split

    from deepwarp.analysis.scores import linear_baseline, score

    count = min(max(round(share * len(x)), 1), _MOST_HELD_OUT)
    arrays = x.to_numpy(), y.to_numpy()
    x_fit, x_new, y_fit, y_new = train_test_split(*arrays, test_size=count, random_state=seed)
    scores = {
        "deep GP": score(model.fit(x_fit, y_fit).predict_dist(x_new), y_new),
        "linear": score(linear_baseline(x_fit, y_fit, x_new), y_new),
    }
    print(f"Scores on {count} held-out rows (lower is better; coverage should be near 95%):")
    print_scores(scores)
