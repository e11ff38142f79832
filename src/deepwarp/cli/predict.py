"""`deepwarp predict`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from deepwarp.cli.common import (
    ModelPath,
    TablePath,
    check_output,
    load_regressor,
    model_inputs,
    use_compilation_cache,
)


def predict(
    model: ModelPath,
    table: TablePath,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.csv", help="Where to write the table.")
    ],
    level: Annotated[
        float, typer.Option(metavar="P", help="The probability from lower to upper.")
    ] = 0.95,
) -> None:
    """Write the table with mean, std, lower and upper added."""
    from deepwarp.estimators.distribution import mean_and_std
    from deepwarp.storage.tables import read_table, write_table

    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, such as 0.95; got {level:g}.")
    use_compilation_cache()
    fitted, rows = load_regressor(model), read_table(table)
    check_output(output, model, table)
    distribution = fitted.predict_dist(model_inputs(fitted, rows, fitted.target_name_))
    names = ["mean", "std", "lower", "upper"]
    while taken := [name for name in names if name in rows.columns]:
        names = [f"predicted_{name}" for name in names]
        warnings.warn(f"The table has a column {taken[0]!r}, so ours are {names}.", stacklevel=1)
    values = (*mean_and_std(distribution), *distribution.interval(level))
    write_table(output, rows.cells.assign(**dict(zip(names, values, strict=True))))
    print(f"Wrote {len(distribution)} rows to {output}.")
