"""`deepwarp evaluate`."""

import json
import warnings
from typing import TYPE_CHECKING, Annotated

import typer

from deepwarp.cli.common import ModelPath, TablePath, option, use_compilation_cache
from deepwarp.cli.reading import reads_tables
from deepwarp.cli.terminal import print_scores, say

if TYPE_CHECKING:
    from deepwarp.storage.reading import Reading

_KNOWN = 0.02  # of the rows; fewer flatter no score


@reads_tables
def evaluate(
    reading: "Reading",
    model: ModelPath,
    table: TablePath,
    target: Annotated[
        str | None, option("The true values, if not named as in training.", "COLUMN")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model on a table that holds the true values."""
    from deepwarp.analysis.scores import by_row, summary
    from deepwarp.cli.models import load_regressor, model_inputs, table_for, warn_of_flags
    from deepwarp.cli.problem import with_target
    from deepwarp.estimators.fingerprints import share_known

    use_compilation_cache()
    fitted = load_regressor(model)
    rows = table_for(fitted, table, reading)
    target = target or fitted.target_name_
    if target is None:
        raise ValueError(f"{model} does not know its target's name. Give it with --target.")
    rows, y = with_target(rows, target := rows.find(target, fitted._encoding.names))
    inputs = model_inputs(fitted, rows, target)
    scores = summary(by_row(fitted._distribution(inputs, noise=True), y))
    if scores["nll"].value == float("inf"):
        raise ValueError(
            f"{table} holds a target that the model rules out, such as 0 under the warp 'log'. "
            "Remove that row, or fit with another --target-warp."
        )
    if aside := len(rows.cells) - len(y):
        warnings.warn(f"{aside} row(s) without a target were set aside.", stacklevel=1)
    if (known := share_known(fitted._fingerprints, fitted._content(inputs.values, y))) > _KNOWN:
        warnings.warn(
            f"{known:.0%} of these rows are among the model's training rows, so the scores flatter "
            "it. Score on new rows, or read the held-out scores of `deepwarp fit`.",
            stacklevel=1,
        )
    warn_of_flags(fitted._encoding.flags(inputs), "`deepwarp predict` says which.")
    if as_json:
        values = {name: own.value for name, own in scores.items()} | {"rows": len(y)}
        say(json.dumps(values | {f"{name}_se": own.error for name, own in scores.items()}))
    else:
        say(f"Scores on {len(y)} rows (± a standard error):")
        print_scores({"deep GP": scores})
