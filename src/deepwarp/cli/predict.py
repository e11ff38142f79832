"""`deepwarp predict`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    import pandas as pd

    from deepwarp.arrays import Floats
    from deepwarp.data.columns.encoding import Rows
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
    from deepwarp.arguments import as_count, as_generator
    from deepwarp.cli.models import (
        load_model,
        per_target,
        pieces,
        predictions,
        warn_of_flags,
        with_columns,
    )
    from deepwarp.data.files.writing import check_fits, write_blocks
    from deepwarp.estimators.supervised import fitted_of, new_file, table_rows
    from deepwarp.predictive.functions import Drawn
    from deepwarp.training.progress import progress_bar

    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, such as 0.95; got {level:g}.")
    use_compilation_cache()
    estimator = load_model(model)
    if (samples is not None or gradients) and not hasattr(estimator, "sample_y"):
        raise ValueError("--samples and --gradients need a model of numbers from `deepwarp fit`.")
    if level != _LEVEL and hasattr(estimator, "classes_"):
        warn_of_unused("--level", "a classifier gives probabilities, and no interval")
    rows, fitted = new_file(estimator, table, reading), fitted_of(estimator)
    check_outputs({"-o": output}, [model, table], may_print=True)
    check_fits(output, rows.n_rows)
    for block in rows.blocks() if rows.source.is_long else ():  # a bad cell is found at once
        table_rows(estimator, block)
    rng, flagged = as_generator(seed), []
    functions = None if samples is None else Drawn(fitted, as_count(samples, "--samples"), rng)

    def extras(inputs: "Rows") -> Iterator[tuple[str, "Floats"]]:
        if functions is not None:
            draws = functions.at(inputs, noise=rng)
            yield from ((f"sample_{s + 1}", draws[..., s]) for s in range(len(functions)))
        if gradients:
            slopes, encoding = fitted.slopes(inputs), fitted.encoding
            for j, kind in zip(encoding.used, encoding.kinds, strict=True):
                if kind != "text":
                    yield f"slope_{encoding.names[j]}", slopes[:, j]

    def predicted() -> Iterator["pd.DataFrame"]:
        with progress_bar(rows.n_rows, rows.source.is_long and "auto", "row", "Predicting") as bar:
            for block in rows.blocks():
                everything = table_rows(estimator, block)
                for piece in pieces(len(block.cells)):
                    flags = estimator.flag_rows(inputs := everything.some(piece))
                    flagged.append(sum(map(bool, flags)))
                    bar.update(len(flags))
                    ours = predictions(estimator, inputs, level)
                    more = per_target(estimator, dict(extras(inputs)))
                    yield with_columns(block.cells.iloc[piece], ours, {"flag": flags}, more)

    write_blocks(output, predicted(), raw=raw)
    warn_of_flags(sum(flagged), rows.n_rows, "Their flag says why.")
    if output != Path("-"):
        say(f"Wrote {rows.n_rows} rows to {output}.")
