"""`deepwarp predict`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deepwarp.cli.options import (
    Force,
    GridOptions,
    ModelPath,
    OutputPath,
    Raw,
    Seed,
    check_count,
    option,
)
from deepwarp.cli.outputs import PREDICTIONS, RASTER_ENDINGS, OutputFiles
from deepwarp.cli.terminal import say
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.exceptions import warn_of_unused
from deepwarp.runtime import limits

if TYPE_CHECKING:
    import pandas as pd

    from deepwarp.arrays import Floats
    from deepwarp.data.columns.encoding import EncodedRows


_LEVEL = 0.95
_FIRST_ROWS = 1000
_EXPLAINED = 50  # rows that are explained at a time


def predict(
    *,
    model: ModelPath,
    output: OutputPath,
    table: Annotated[
        Path | None,
        typer.Argument(
            metavar="[TABLE]",
            help="Text, xlsx or Parquet; - for standard input.",
            show_default=False,
        ),
    ] = None,
    ahead: Annotated[int | None, option("No table, but the next N times of a series.", "N")] = None,
    area: GridOptions,
    level: Annotated[
        float, typer.Option(metavar="P", help="The probability from lower to upper.")
    ] = _LEVEL,
    above: Annotated[list[float] | None, option("Add the chance to exceed this.", "VALUE")] = None,
    below: Annotated[
        list[float] | None, option("Add the chance to fall short of it.", "VALUE")
    ] = None,
    samples: Annotated[int | None, option("Add this many draws, joint over the rows.", "N")] = None,
    gradients: Annotated[bool, typer.Option("--gradients", help="Add the mean's slopes.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each input's contribution (Shapley values).")
    ] = False,
    seed: Seed = 0,
    raw: Raw = False,
    force: Force = False,
    read_options: ReadOptions,
) -> None:
    """Write the table with mean, std, lower, upper and flag added.

    A classifier adds the predicted class and each one's probability instead. The flag says why a
    row is less sure: a missing cell, an unseen category, a new group, or an input outside the
    training range.

    With --grid, a TABLE gives the other inputs at some places, --samples draws surfaces without
    noise, and -o map.tif writes a GeoTIFF.

    With --explain, base and the contributions add up to the mean, or to the predicted class's
    probability. mostly_from says whether the interval's width is from noise or a lack of data.
    """
    check_count("--samples", samples, limits.FUNCTIONS)
    check_count("--ahead", ahead, limits.FORECAST_ROWS)
    is_raster = output.suffix.lower() in RASTER_ENDINGS
    if (ahead is None) == (table is None and area.grid is None):
        raise ValueError("Give either a TABLE of rows to predict, or --grid X,Y, or --ahead N.")
    if area.grid is None and (is_raster or any(area)):
        raise ValueError("--within, --raster, --crs and a .tif file need --grid X,Y.")
    read = [
        model,
        table,
        area.within,
        *(Path(text.rpartition("=")[2]) for text in area.raster or ()),
    ]
    (outputs := OutputFiles("predict", force, {"-o": (output, PREDICTIONS)})).check(read)
    from deepwarp.arguments import as_count, as_generator
    from deepwarp.cli.models import (
        BATCH_ROWS,
        count_doubtful,
        explanations,
        forecast_query,
        per_target,
        predictions,
        table_query,
        warn_of_flags,
        with_columns,
    )
    from deepwarp.data.files.rasters import require_gis
    from deepwarp.data.files.writing import check_fits, write_blocks
    from deepwarp.estimators.trained import estimator_name, fitted_of, load_trained
    from deepwarp.predictive.functions import Drawn, as_function_count
    from deepwarp.runtime.progress import DELAY, progress_bar

    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, such as 0.95; got {level:g}.")

    if is_raster:
        require_gis(f"write {output}")
    estimator = load_trained(model)
    if (samples is not None or gradients) and estimator_name(estimator) != "DeepGPRegressor":
        raise ValueError("--samples and --gradients need a model of numbers from `deepwarp fit`.")
    if (above or below) and hasattr(estimator, "classes_"):
        raise ValueError("--above and --below need a model of numbers. A class has its p_ column.")
    if not all(map(math.isfinite, [*(above or ()), *(below or ())])):
        raise ValueError("--above and --below take finite numbers.")
    if level != _LEVEL and hasattr(estimator, "classes_"):
        warn_of_unused("--level", "a classifier gives probabilities, and no interval")
    plan = None
    if area.grid is not None:
        from deepwarp.cli.grids import plan_map

        plan = plan_map(estimator, area, table, read_options, is_raster=is_raster)
        query = plan.query()
    elif table is not None:
        query = table_query(estimator, table, read_options)
    else:
        query = forecast_query(estimator, as_count(ahead, "--ahead"), read_options)
    if plan is not None and is_raster:  # All its bands are held in memory.
        limits.as_draws(5 + (samples or 0), "--samples", plan.grid.size, limits.BANDS)
    check_fits(output, query.n_rows, 5 + (samples or 0))
    fitted = fitted_of(estimator)
    flagged = []
    if samples is not None:  # Each block of rows is checked again later.
        as_function_count(samples, "--samples", fitted, min(query.n_rows, _FIRST_ROWS))
    rng = None if samples is None else as_generator(seed)
    functions = None if rng is None or samples is None else Drawn(fitted, samples, rng)

    size = _EXPLAINED if explain else BATCH_ROWS
    explainer = None
    if explain:
        from deepwarp.analysis.shapley import Explainer

        explainer = Explainer(estimator)

    def extras(inputs: "EncodedRows") -> Iterator[tuple[str, "Floats"]]:
        if functions is not None:
            draws = functions.at(inputs, noise=rng if plan is None else None)
            yield from ((f"sample_{s + 1}", draws[..., s]) for s in range(len(functions)))
        if gradients:
            slopes, encoding = fitted.slopes(inputs), fitted.encoding
            for j, kind in zip(encoding.used, encoding.kinds, strict=True):
                if kind != "text":
                    yield f"slope_{encoding.names[j]}", slopes[:, j]

    def predicted() -> Iterator["pd.DataFrame"]:
        with progress_bar(query.n_rows, "auto", "row", "Predicting", DELAY) as bar:
            for cells, inputs in query.batches(size):
                flagged.append(count_doubtful(flags := estimator.flag_rows(inputs)))
                ours = predictions(estimator, inputs, level, above or (), below or ())
                more = per_target(estimator, dict(extras(inputs)))
                why = {} if explainer is None else explanations(estimator, explainer(inputs))
                bar.update(len(flags))
                yield with_columns(cells, ours, {"flag": flags}, more, why)

    with outputs.writing("-o") as path:
        if plan is not None and is_raster:
            plan.write(path, predicted())
        else:
            write_blocks(path, predicted(), raw=raw)
    if ahead is None and not is_raster:
        warn_of_flags(sum(flagged), query.n_rows, "Their flag says why.")
    if output != Path("-"):
        say(f"Wrote {query.n_rows} {'cells' if is_raster else 'rows'} to {output}.")
