"""`deepwarp evaluate`."""

import json
from typing import Annotated

import typer

from deepwarp.cli.common import (
    ModelPath,
    TablePath,
    load_regressor,
    model_inputs,
    print_scores,
    use_compilation_cache,
)


def evaluate(
    model: ModelPath,
    table: TablePath,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The true values, if not named as in training."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model on a table that holds the true values."""
    from deepwarp.analysis.scores import score
    from deepwarp.storage.tables import read_table

    use_compilation_cache()
    fitted, rows = load_regressor(model), read_table(table)
    target = target or fitted.target_name_
    if target is None:
        raise ValueError(f"{model} does not know its target's name. Give it with --target.")
    y = rows.numbers([target])[target]
    scores = score(fitted.predict_dist(model_inputs(fitted, rows, target)), y)
    if scores.nll == float("inf"):
        raise ValueError(
            f"{table} holds a target that the model rules out, such as 0 under the warp 'log'. "
            "Remove that row, or fit with another --target-warp."
        )
    if as_json:
        print(json.dumps(scores._asdict()))
    else:
        print(f"Scores on {scores.rows} rows:")
        print_scores({"deep GP": scores})
