"""`deepwarp evaluate`."""

import json
import math
from collections import Counter
from typing import Annotated

import typer

from deepwarp.cli.options import Event, ModelPath, TablePath, Texts, event_column, option
from deepwarp.cli.terminal import print_scores, say
from deepwarp.data.files.dialect import ReadOptions


def evaluate(
    *,
    model: ModelPath,
    table: TablePath,
    target: Annotated[
        Texts, option("The true values, if not named as in training.", "COLUMN")
    ] = None,
    event: Event = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    read_options: ReadOptions,
) -> None:
    """Score a model on a table that holds the true values.

    Censored values are scored by the probability of their side, and have no RMSE or CRPS. A model
    that was fitted with --event reads that column here too.
    """
    import numpy as np
    import pandas as pd

    from deepwarp.analysis.scores import Estimate, auc_scores, pooled, summary
    from deepwarp.arrays import Floats, Ints
    from deepwarp.cli.diagnostics import score_rows, warn_of_scored_rows
    from deepwarp.cli.models import batch_slices, load_model, warn_of_flags
    from deepwarp.data.from_files import extract_targets, no_target_error
    from deepwarp.data.streams import take_rows
    from deepwarp.estimators.trained import encode_table, fitted_of, open_for_model, target_names
    from deepwarp.runtime.progress import DELAY, progress_bar

    estimator = load_model(model)
    rows = open_for_model(estimator, table, read_options)
    has_classes = hasattr(estimator, "classes_")
    input_names = fitted_of(estimator).encoding.names
    names = [rows.table.find(name, input_names) for name in target or target_names(estimator)]
    if len(names) != fitted_of(estimator).units.n_outputs:
        raise ValueError(f"Name each of the targets of {model} with --target, in their order.")
    by_target = {name: list[tuple[int, dict[str, Estimate]]]() for name in names}
    counts, ranked = Counter[str](), list[tuple[Floats, Ints]]()
    levels = list(map(str, estimator.classes_)) if has_classes else None
    flag = event_column(rows.table, event) or fitted_of(estimator).event
    with progress_bar(rows.n_rows, "auto", "row", "Scoring", DELAY) as bar:
        for block in rows.blocks():
            block, y, sides = extract_targets(
                block, names, "text" if has_classes else "number", levels, flag
            )
            inputs = encode_table(estimator, block, names)
            for batch in batch_slices(len(y)):
                scores_of_rows = score_rows(
                    estimator,
                    inputs.take(batch),
                    y.iloc[batch],
                    take_rows(sides, batch),
                    counts,
                    ranked,
                )
                for name, scored in scores_of_rows:
                    by_target[name].append((len(scored), summary(scored)))
            bar.update(len(block.cells))
    if empty := [name for name in names if not by_target[name]]:
        raise no_target_error(rows.reader.name, empty[0])
    warn_of_scored_rows(counts, rows.n_rows)
    warn_of_flags(counts["flagged"], counts["rows"], "`deepwarp predict` says which.")
    results: dict[str, dict[str, float | None]] = {}
    for name, parts in by_target.items():
        scores, count = pooled(parts), sum(count for count, _ in parts)
        if ranked:
            by_row = auc_scores(*map(np.concatenate, zip(*ranked, strict=True)))
            scores |= summary(pd.DataFrame({"auc": by_row}))
        results[name] = {score: _finite(mean.value) for score, mean in scores.items()}
        results[name]["rows"] = count
        results[name] |= {f"{score}_se": mean.error for score, mean in scores.items()}
        if not as_json:
            say(f"Scores on {count} rows (± a standard error):")
            print_scores({"deepwarp": scores}, name if len(by_target) > 1 else "")
    if as_json:
        say(json.dumps(results if len(by_target) > 1 else results[names[0]]))


def _finite(value: float) -> float | None:
    """Replace infinity, which JSON lacks, by None."""
    return value if math.isfinite(value) else None
