"""`deepwarp predict`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deepwarp.cli.common import (
    ModelPath,
    OutputPath,
    Raw,
    TablePath,
    check_outputs,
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
    raw: Raw = False,
) -> None:
    """Write the table with mean, std, lower, upper and flag added.

    The flag says why a row is less sure: a missing cell, an unseen category, or an input outside
    the training range.
    """
    from deepwarp.cli.models import load_regressor, model_inputs, table_for, warn_of_flags
    from deepwarp.estimators.distribution import mean_and_std
    from deepwarp.storage.writing import write_table

    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, such as 0.95; got {level:g}.")
    use_compilation_cache()
    fitted = load_regressor(model)
    rows = table_for(fitted, table, reading)
    check_outputs({"-o": output}, [model, table], may_print=True)
    inputs = model_inputs(fitted, rows, fitted.target_name_)
    distribution, flags = fitted._distribution(inputs, noise=True), fitted._encoding.flags(inputs)
    values = (*mean_and_std(distribution), *distribution.interval(level), flags)
    names = _free(["mean", "std", "lower", "upper"], rows.columns) + _free(["flag"], rows.columns)
    write_table(output, rows.cells.assign(**dict(zip(names, values, strict=True))), raw=raw)
    warn_of_flags(flags, f"The column {names[-1]!r} says why.")
    say(f"Wrote {len(flags)} rows to {output}.", aside=output == Path("-"))


def _free(names: list[str], columns: list[str]) -> list[str]:
    while taken := [name for name in names if name in columns]:
        names = [f"predicted_{name}" for name in names]
        warnings.warn(f"The table has a column {taken[0]!r}, so ours are {names}.", stacklevel=1)
    return names
