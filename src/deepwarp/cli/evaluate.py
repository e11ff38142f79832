"""`deepwarp evaluate`."""

import json
import warnings
from typing import TYPE_CHECKING, Annotated, Any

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
        list[str] | None, option("The true values, if not named as in training.", "COLUMN")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model on a table that holds the true values."""
    import numpy as np

    from deepwarp.analysis import classes
    from deepwarp.analysis.scores import by_row, summary
    from deepwarp.cli.models import load_model, model_inputs, table_for, target_names, warn_of_flags
    from deepwarp.cli.problem import with_targets
    from deepwarp.estimators.encoding import Rows
    from deepwarp.estimators.fingerprints import share_known

    use_compilation_cache()
    fitted = load_model(model)
    rows, has_classes = table_for(fitted, table, reading), hasattr(fitted, "classes_")
    names = [rows.find(name, fitted._encoding.names) for name in target or target_names(fitted)]
    if len(names) != (1 if has_classes else np.size(fitted._posterior.y_scaling.scale)):
        raise ValueError(f"Name each of the targets of {model} with --target, in their order.")
    rows, y = with_targets(rows, names, "text" if has_classes else "number")
    inputs = model_inputs(fitted, rows, names)
    if has_classes:
        y[names[0]] = truth = classes.positions(fitted.classes_, y[names[0]])
        found = {names[0]: classes.by_row(fitted.predict_proba(inputs), truth)}
        if unknown := (truth < 0).sum():
            warnings.warn(f"{unknown} row(s) are of a class that the model lacks.", stacklevel=1)
    else:
        found = {}
        for k, (name, own) in enumerate(y.items()):
            distribution = fitted.predict_dist(Rows(*(part[own.notna()] for part in inputs)))
            found[name] = by_row(distribution._output(k), own.dropna())
            if np.isinf(found[name]["nll"]).any():
                raise ValueError(
                    f"{table} holds a target that the model rules out, such as one beyond its "
                    "bounds, a fraction for a count, or 0 under the warp 'log'. Remove that row, "
                    "or fit another model."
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
    results: dict[str, dict[str, Any]] = {}
    for name, scored in found.items():
        scores = summary(scored)
        results[name] = {score: own.value for score, own in scores.items()} | {"rows": len(scored)}
        results[name] |= {f"{score}_se": own.error for score, own in scores.items()}
        if not as_json:
            say(f"Scores on {len(scored)} rows (± a standard error):")
            print_scores({"deep GP": scores}, name if len(found) > 1 else "")
    if as_json:
        say(json.dumps(results if len(found) > 1 else results[names[0]]))
