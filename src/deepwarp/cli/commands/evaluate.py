"""`deepwarp evaluate`."""

import json
import math
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from deepwarp.cli.cache import use_compilation_cache
from deepwarp.cli.options import ModelPath, TablePath, option, reads_tables
from deepwarp.cli.terminal import print_scores, say

if TYPE_CHECKING:
    import pandas as pd

    from deepwarp.data.columns.encoding import EncodedRows
    from deepwarp.data.files.dialect import ReadOptions
    from deepwarp.estimators.supervised import Supervised

_KNOWN = 0.02  # of the rows; fewer flatter no score


@reads_tables
def evaluate(
    reading: "ReadOptions",
    model: ModelPath,
    table: TablePath,
    target: Annotated[
        list[str] | None, option("The true values, if not named as in training.", "COLUMN")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model on a table that holds the true values."""
    import numpy as np

    from deepwarp.analysis.scores import Estimate, pooled, summary
    from deepwarp.cli.models import batch_slices, load_model, warn_of_flags
    from deepwarp.data.from_files import extract_targets, no_target_error
    from deepwarp.estimators.supervised import encode_table, fitted_of, open_for_model, target_names
    from deepwarp.training.jobs import progress_bar

    use_compilation_cache()
    estimator = load_model(model)
    rows, has_classes = open_for_model(estimator, table, reading), hasattr(estimator, "classes_")
    names = [
        rows.table.find(n, fitted_of(estimator).encoding.names)
        for n in target or target_names(estimator)
    ]
    if len(names) != fitted_of(estimator).units.n_outputs:
        raise ValueError(f"Name each of the targets of {model} with --target, in their order.")
    by_target = {name: list[tuple[int, dict[str, Estimate]]]() for name in names}
    counts = Counter[str]()
    levels = list(map(str, estimator.classes_)) if has_classes else None
    with progress_bar(rows.n_rows, rows.source.is_long and "auto", "row", "Scoring") as bar:
        for block in rows.blocks():
            block, y = extract_targets(block, names, "text" if has_classes else "number", levels)
            inputs = encode_table(estimator, block, names)
            for piece in batch_slices(len(y)):
                for name, scored in _scored(estimator, inputs.take(piece), y.iloc[piece], counts):
                    counts["ruled out"] += 0 if has_classes else np.isinf(scored["nll"]).sum()
                    by_target[name].append((len(scored), summary(scored)))
            bar.update(len(block.cells))
    if empty := [name for name in names if not by_target[name]]:
        raise no_target_error(rows.source.name, empty[0])
    _warn(counts, rows.n_rows)
    warn_of_flags(counts["flagged"], counts["rows"], "`deepwarp predict` says which.")
    results: dict[str, dict[str, float | None]] = {}
    for name, parts in by_target.items():
        scores, count = pooled(parts), sum(count for count, _ in parts)
        results[name] = {
            **{score: _finite(mean.value) for score, mean in scores.items()},
            "rows": count,
        }
        results[name] |= {f"{score}_se": mean.error for score, mean in scores.items()}
        if not as_json:
            say(f"Scores on {count} rows (± a standard error):")
            print_scores({"deepwarp": scores}, name if len(by_target) > 1 else "")
    if as_json:
        say(json.dumps(results if len(by_target) > 1 else results[names[0]]))


def _finite(value: float) -> float | None:
    """JSON has no infinity."""
    return value if math.isfinite(value) else None


def _scored(
    model: "Supervised", inputs: "EncodedRows", y: "pd.DataFrame", counts: Counter[str]
) -> Iterator[tuple[str, "pd.DataFrame"]]:
    """Each target's scores by row. `counts` gains what is worth a warning."""
    from deepwarp.analysis.scores import class_codes, class_scores, row_scores
    from deepwarp.estimators.supervised import fitted_of
    from deepwarp.predictive.distribution import of_output

    fitted = fitted_of(model)
    if hasattr(model, "classes_"):
        name, y = y.columns[0], class_codes(model.classes_, y.iloc[:, 0])
        counts["unknown"] += (y < 0).sum()
        yield name, class_scores(fitted.probabilities(inputs), y)
    else:
        for k, (name, values) in enumerate(y.items()):
            if (given := values.notna().to_numpy()).any():
                yield (
                    name,
                    row_scores(
                        of_output(fitted.distribution(inputs.take(given)), k), values[given]
                    ),
                )
    known, compared = fitted.count_known(inputs, y)
    flagged = sum(map(bool, model.flag_rows(inputs)))
    counts.update(rows=len(y), known=known, compared=compared, flagged=flagged)


def _warn(counts: Counter[str], n_rows: int) -> None:
    from deepwarp.cli.diagnostics import INFINITE_NLL

    if counts["ruled out"]:
        warnings.warn(INFINITE_NLL, stacklevel=1)
    if unknown := counts["unknown"]:
        warnings.warn(f"{unknown} row(s) are of a class that the model lacks.", stacklevel=1)
    if aside := n_rows - counts["rows"]:
        warnings.warn(f"{aside} row(s) without a target were set aside.", stacklevel=1)
    if (known := counts["known"] / max(counts["compared"], 1)) > _KNOWN:
        warnings.warn(
            f"{known:.0%} of these rows are among the model's training rows, so the scores flatter "
            "it. Score on new rows, or read the held-out scores of `deepwarp fit`.",
            stacklevel=1,
        )
