"""`deepwarp predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from deepwarp.cli.common import (
    ModelPath,
    OutputPath,
    Raw,
    Seed,
    TablePath,
    check_outputs,
    option,
    use_compilation_cache,
)
from deepwarp.cli.reading import reads_tables
from deepwarp.cli.terminal import say

if TYPE_CHECKING:
    from deepwarp.storage.reading import Reading


@reads_tables
def predict(
    reading: "Reading",
    model: ModelPath,
    table: TablePath,
    output: OutputPath,
    level: Annotated[
        float, typer.Option(metavar="P", help="The probability from lower to upper.")
    ] = 0.95,
    samples: Annotated[int | None, option("Add so many draws, joint over the rows.", "N")] = None,
    gradients: Annotated[bool, typer.Option("--gradients", help="Add the mean's slopes.")] = False,
    seed: Seed = 0,
    raw: Raw = False,
) -> None:
    """Write the table with mean, std, lower, upper and flag added.

    A classifier adds the predicted class and each one's probability instead. The flag says why a
    row is less sure: a missing cell, an unseen category, or an input outside the training range.
    """
    from deepwarp.cli.models import load_model, model_inputs, table_for, warn_of_flags, with_columns
    from deepwarp.storage.writing import write_table

    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, such as 0.95; got {level:g}.")
    use_compilation_cache()
    fitted = load_model(model)
    if (samples is not None or gradients) and not hasattr(fitted, "sample_y"):
        raise ValueError("--samples and --gradients need a model of numbers from `deepwarp fit`.")
    rows = table_for(fitted, table, reading)
    check_outputs({"-o": output}, [model, table], may_print=True)
    inputs = model_inputs(fitted, rows)
    flags, more = fitted.flag_rows(inputs), dict[str, Any]()
    if samples is not None:
        draws = fitted.sample_y(inputs, samples, seed)
        more |= {f"sample_{s + 1}": draws[..., s] for s in range(samples)}
    if gradients:
        slopes, encoding = fitted.predict_gradient(inputs), fitted._encoding
        numeric = (j for j in encoding.used if encoding.columns[j].kind != "text")
        more |= {f"slope_{encoding.names[j]}": slopes[:, j] for j in numeric}
    groups = _predictions(fitted, inputs, level), {"flag": flags}, _by_output(fitted, more)
    write_table(output, with_columns(rows.cells, *groups), raw=raw)
    warn_of_flags(flags, "Their flag says why.")
    if output != Path("-"):
        say(f"Wrote {len(flags)} rows to {output}.")


def _predictions(model: Any, inputs: Any, level: float) -> dict[str, Any]:
    from deepwarp.estimators.distribution import mean_and_std

    if hasattr(model, "classes_"):
        p = model.predict_proba(inputs)
        each = {f"p_{name}": own for name, own in zip(model.classes_, p.T, strict=True)}
        return {"predicted": model.classes_[p.argmax(axis=1)]} | each
    distribution = model.predict_dist(inputs)
    values = (*mean_and_std(distribution), *distribution.interval(level))
    return _by_output(model, dict(zip(("mean", "std", "lower", "upper"), values, strict=True)))


def _by_output(model: Any, columns: dict[str, Any]) -> dict[str, Any]:
    """Of several outputs, each name starts with its output's."""
    from deepwarp.cli.models import target_names

    first = next(iter(columns.values()), None)
    if first is None or first.ndim == 1:
        return columns
    targets = target_names(model) or [f"y{k}" for k in range(first.shape[1])]
    return {
        f"{t}_{name}": own[:, k] for k, t in enumerate(targets) for name, own in columns.items()
    }
