"""`deepwarp suggest` and `deepwarp sobol`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deepwarp.cli.common import (
    ModelPath,
    OutputPath,
    Raw,
    Seed,
    check_outputs,
    option,
    use_compilation_cache,
)
from deepwarp.cli.reading import reads_tables
from deepwarp.cli.terminal import say

if TYPE_CHECKING:
    from deepwarp.data.files.reading import Reading

Bounds = Annotated[
    list[str] | None,
    option("NAME=LOW:HIGH[:log][:int], NAME=VALUE or NAME=LEVEL,LEVEL. May repeat.", "RANGE"),
]
Target = Annotated[str | None, option("Which output, of a model with several.", "COLUMN")]


@reads_tables
def suggest(
    reading: "Reading",
    model: ModelPath,
    count: Annotated[int, typer.Option("--count", "-n", metavar="N", min=1, help="Runs.")] = 1,
    goal: Annotated[
        str, typer.Option(metavar="NAME", help="learn, minimize or maximize.")
    ] = "learn",
    method: Annotated[str | None, option("For an optimum: ei or thompson.", "NAME")] = None,
    bounds: Bounds = None,
    candidates: Annotated[Path | None, option("Choose among these rows.", "TABLE")] = None,
    pending: Annotated[Path | None, option("Runs that are under way.", "TABLE")] = None,
    failed: Annotated[Path | None, option("Runs that gave no result.", "TABLE")] = None,
    target: Target = None,
    output: OutputPath = Path("-"),
    seed: Seed = 0,
    raw: Raw = False,
) -> None:
    """Say where to measure next, with what the model expects there.

    An input without --bounds keeps its training range.
    """
    from deepwarp.analysis import suggestions
    from deepwarp.analysis.space import one_output
    from deepwarp.cli.models import load_regressor, with_columns
    from deepwarp.data.columns.encoding import Rows
    from deepwarp.data.files.reading import read_table
    from deepwarp.data.files.writing import write_table
    from deepwarp.estimators.supervised import expectations, table_rows

    use_compilation_cache()
    fitted = load_regressor(model)
    given = {"candidates": candidates, "pending": pending, "failed": failed}
    tables = {
        name: read_table(path, *expectations(fitted, reading))
        for name, path in given.items()
        if path
    }
    check_outputs({"-o": output}, [model, *filter(None, given.values())], may_print=True)
    rows = {name: table_rows(fitted, table) for name, table in tables.items()}
    chosen = suggestions.suggest(
        fitted,
        count,
        goal=goal,
        method=method or "auto",
        bounds=_ranges(bounds),
        output=target,
        random_state=seed,
        **rows,
    )
    inputs = chosen
    if candidates is not None:
        inputs = Rows(*(part[chosen.index] for part in rows["candidates"]))
        chosen = tables["candidates"].cells.iloc[chosen.index]
    mean, std = (one_output(fitted, moment, target) for moment in fitted.predict(inputs, True))
    write_table(output, with_columns(chosen, {"mean": mean, "std": std}), raw=raw)
    if output != Path("-"):
        say(f"Wrote {len(chosen)} rows to {output}.")


def sobol(
    model: ModelPath,
    bounds: Bounds = None,
    target: Target = None,
    output: OutputPath = Path("-"),
    seed: Seed = 0,
    raw: Raw = False,
) -> None:
    """Say how much of the output's variance each input causes, with 95% intervals.

    `first` is an input's share on its own, and `total` its share with all interactions. The
    inputs are taken as independent, and uniform within --bounds or their training range.
    """
    from deepwarp.analysis.sensitivity import sobol_indices
    from deepwarp.cli.models import load_regressor
    from deepwarp.data.files.writing import write_table

    use_compilation_cache()
    fitted = load_regressor(model)
    check_outputs({"-o": output}, [model], may_print=True)
    indices = sobol_indices(fitted, _ranges(bounds), output=target, random_state=seed)
    write_table(output, indices.round(3).reset_index(), raw=raw)


def _ranges(texts: list[str] | None) -> dict[str, object] | None:
    ranges: dict[str, object] = {}
    for text in texts or ():
        name, equals, spec = text.rpartition("=")
        if not equals or not spec:
            raise ValueError(
                f"--bounds must look like speed=1:10 or site=north,south; got {text!r}."
            )
        if name in ranges:
            warnings.warn(f"--bounds names {name!r} again. Only {spec!r} is used.", stacklevel=1)
        ranges[name] = (
            spec.split(":") if ":" in spec else set(spec.split(",")) if "," in spec else spec
        )
    return ranges or None
