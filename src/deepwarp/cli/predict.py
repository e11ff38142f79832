"""`deepwarp predict`."""

from collections.abc import Iterator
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
from deepwarp.unused import warn_of_unused

if TYPE_CHECKING:
    from deepwarp.data.files.reading import Reading

_LEVEL = 0.95


@reads_tables
def predict(
    reading: "Reading",
    model: ModelPath,
    table: TablePath,
    output: OutputPath,
    level: Annotated[
        float, typer.Option(metavar="P", help="The probability from lower to upper.")
    ] = _LEVEL,
    samples: Annotated[int | None, option("Add so many draws, joint over the rows.", "N")] = None,
    gradients: Annotated[bool, typer.Option("--gradients", help="Add the mean's slopes.")] = False,
    seed: Seed = 0,
    raw: Raw = False,
) -> None:
    """Write the table with mean, std, lower, upper and flag added.

    A classifier adds the predicted class and each one's probability instead. The flag says why a
    row is less sure: a missing cell, an unseen category, or an input outside the training range.
    """
    from deepwarp.cli.models import load_model, model_inputs, pieces, warn_of_flags, with_columns
    from deepwarp.core.arguments import as_generator
    from deepwarp.data.files.writing import check_fits, write_blocks
    from deepwarp.data.from_files import new_rows
    from deepwarp.training.progress import progress_bar

    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, such as 0.95; got {level:g}.")
    use_compilation_cache()
    fitted = load_model(model)
    if (samples is not None or gradients) and not hasattr(fitted, "sample_y"):
        raise ValueError("--samples and --gradients need a model of numbers from `deepwarp fit`.")
    if level != _LEVEL and hasattr(fitted, "classes_"):
        warn_of_unused("--level", "a classifier gives probabilities, and no interval")
    rows = new_rows(fitted, table, reading)
    check_outputs({"-o": output}, [model, table], may_print=True)
    check_fits(output, rows.n_rows)
    for block in rows.blocks() if rows.source.is_long else ():  # a bad cell is found at once
        model_inputs(fitted, block)
    rng, flagged = as_generator(seed), []
    functions = None if samples is None else fitted.sample_functions(samples, rng)

    def predicted() -> Iterator[Any]:
        with progress_bar(rows.n_rows, rows.source.is_long and "auto", "row", "Predicting") as bar:
            for block in rows.blocks():
                everything = model_inputs(fitted, block)
                for piece in pieces(len(block.cells)):
                    flags = fitted.flag_rows(inputs := everything.some(piece))
                    more = _draws(functions, inputs, rng) | (
                        _slopes(fitted, inputs) if gradients else {}
                    )
                    groups = (
                        _predictions(fitted, inputs, level),
                        {"flag": flags},
                        _by_output(fitted, more),
                    )
                    flagged.append(sum(map(bool, flags)))
                    bar.update(len(flags))
                    yield with_columns(block.cells.iloc[piece], *groups)

    write_blocks(output, predicted(), raw=raw)
    warn_of_flags(sum(flagged), rows.n_rows, "Their flag says why.")
    if output != Path("-"):
        say(f"Wrote {rows.n_rows} rows to {output}.")


def _draws(functions: Any, inputs: Any, rng: Any) -> dict[str, Any]:
    if functions is None:
        return {}
    draws = functions._at(inputs, noise=rng)
    return {f"sample_{s + 1}": draws[..., s] for s in range(len(functions))}


def _slopes(model: Any, inputs: Any) -> dict[str, Any]:
    slopes, encoding = model.predict_gradient(inputs), model._encoding
    numeric = (j for j in encoding.used if encoding.columns[j].kind != "text")
    return {f"slope_{encoding.names[j]}": slopes[:, j] for j in numeric}


def _predictions(model: Any, inputs: Any, level: float) -> dict[str, Any]:
    from deepwarp.predictive.distribution import mean_and_std

    if hasattr(model, "classes_"):
        p = model.predict_proba(inputs)
        each = {f"p_{name}": own for name, own in zip(model.classes_, p.T, strict=True)}
        return {"predicted": model.classes_[p.argmax(axis=1)]} | each
    distribution = model.predict_dist(inputs)
    values = (*mean_and_std(distribution), *distribution.interval(level))
    return _by_output(model, dict(zip(("mean", "std", "lower", "upper"), values, strict=True)))


def _by_output(model: Any, columns: dict[str, Any]) -> dict[str, Any]:
    """Of several outputs, each name starts with its output's."""
    from deepwarp.data.from_files import target_names

    first = next(iter(columns.values()), None)
    if first is None or first.ndim == 1:
        return columns
    targets = target_names(model) or [f"y{k}" for k in range(first.shape[1])]
    return {
        f"{t}_{name}": own[:, k] for k, t in enumerate(targets) for name, own in columns.items()
    }
