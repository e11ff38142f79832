"""`deepwarp embed`."""

import io
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from deepwarp.cli.options import (
    Force,
    LatentDims,
    OutputPath,
    Raw,
    ReportPath,
    RunOptions,
    Scale,
    Seed,
    StudyOptions,
    option,
    parse_value,
)
from deepwarp.cli.outputs import PAGE, PICTURE, SAMPLES, TABLE, OutputFiles
from deepwarp.cli.terminal import recording_warnings, silent
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.paths import write_atomically
from deepwarp.exceptions import warn_of_unused


class LatentModelOptions(NamedTuple):
    latent_dims: LatentDims = None
    n_inducing: Annotated[str | None, option("Inducing points of each layer.", "N")] = None
    kernel: Annotated[str | None, option("Such as rbf or rbf+linear.", "NAME")] = None
    scale: Scale = None
    n_init: Annotated[int | None, option("Restarts.", "N")] = None
    max_iter: Annotated[int | None, option("The most iterations of a stage.", "N")] = None
    batch_size: Annotated[str | None, option("Rows a step, or none for all.", "N")] = None


def embed(
    *,
    output: OutputPath,
    report: ReportPath = None,
    options: StudyOptions,
    loadings: Annotated[Path | None, option("Write each feature's loadings.", "OUT.csv")] = None,
    plot: Annotated[Path | None, option("Draw the fitted layers: png, svg or pdf.", "FILE")] = None,
    dims: Annotated[str | None, option("The two dimensions to --plot, such as 2,3.", "I,J")] = None,
    layer: Annotated[int, typer.Option(metavar="N", help="The layer to write, from 0.")] = 0,
    time: Annotated[str | None, option("Each row's time, for a prior over time.", "COLUMN")] = None,
    sequence: Annotated[str | None, option("Each row's sequence, with --time.", "COLUMN")] = None,
    model_options: LatentModelOptions,
    run: RunOptions,
    seed: Seed = 0,
    raw: Raw = False,
    force: Force = False,
    read_options: ReadOptions,
) -> None:
    """Find the hidden dimensions of a table, or of several views of the same samples.

    Empty cells are missing, and a sample may be absent from a view. The output has each sample's
    latents, the most relevant first, and then their standard deviations. An .h5ad output is a copy
    of the first such input, with the latents and loadings in it.
    """
    from deepwarp.cli.study import (
        describe_view,
        latents_table,
        loadings_table,
        open_study,
        with_new_latents,
        write_latents_h5ad,
    )
    from deepwarp.data.samples.containers import is_h5ad

    options = options._replace(read_options=read_options, time=time, sequence=sequence)
    if plot is not None and plot.suffix.lower() not in PICTURE.endings:
        raise ValueError(f"--plot must end in .png, .svg or .pdf, got {plot}.")
    if dims is not None and plot is None:
        warn_of_unused("--dims", "there is no --plot")
    # A fit is slow, so --dims is checked before it.
    if options.model is None or options.refit or not options.model.exists():
        widths = parse_value(model_options.latent_dims)
        _parse_dims(dims, widths if isinstance(widths, tuple) else (widths,), layer)
    run_arguments, leads = run.start()
    run_arguments["random_state"] = seed
    files = {"-o": (output, SAMPLES), "--plot": (plot, PICTURE), "--report": (report, PAGE)}
    outputs = OutputFiles("embed", force, files | {"--loadings": (loadings, TABLE)})
    with recording_warnings() as noted, silent(not leads):
        study = open_study(options, model_options._asdict(), run_arguments, outputs, leads=leads)
        pair = _parse_dims(dims, tuple(own.mean.shape[1] for own in study.model.layers_), layer)
        shown = study.model if study.is_new else with_new_latents(study)
    if not leads:
        return
    if is_h5ad(output):
        with outputs.writing("-o") as path:
            count = write_latents_h5ad(path, study, shown.layers_[layer])
    else:
        outputs.write_table("-o", table := latents_table(study, shown.layers_[layer]), raw=raw)
        count = len(table)
    outputs.say(f"Wrote {count} rows to {'standard output' if output == Path('-') else output}.")
    if loadings is not None:
        outputs.write_table("--loadings", loadings_table(study.model), raw=raw)
        outputs.say(f"Wrote {loadings}.")
    labels = {name: study.samples.label(name) for name in study.labels}
    if plot is not None:
        from deepwarp.report.latents import overview

        figure = overview(shown, labels, layer, pair)
        figure.savefig(picture := io.BytesIO(), format=plot.suffix[1:], dpi=120)
        with outputs.writing("--plot") as path:
            write_atomically(path, picture.getvalue())
        outputs.say(f"Drew {plot}.")
    if report is not None:
        from deepwarp.report.embed_report import write_embed_report

        several = len(study.views) > 1
        names = study.views if several else study.samples.feature_columns(options.drop or [])
        sizes = [*map(describe_view, names, study.views.values())]
        known = () if study.covariates is None else study.covariates.columns
        covariates = {name: study.samples.label(name) for name in known}
        with outputs.writing("--report") as path:
            write_embed_report(path, study.model, labels, covariates, sizes, noted)
        outputs.say(f"Wrote {report}.")


def _parse_dims(dims: str | None, widths: tuple[object, ...], layer: int) -> tuple[int, int]:
    """Parse --dims, and check it against the layer's width where that is known."""
    from deepwarp.predictive.latent.layers import position

    width = widths[position(layer, len(widths), "--layer")]
    if dims is None:
        return 0, 1
    pair = parse_value(dims.replace("z", ""))
    if not isinstance(pair, tuple) or len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError(f"--dims must name two different dimensions, such as 2,3; got {dims!r}.")
    first, second = (
        position(dim, width if isinstance(width, int) else 10, "--dims") for dim in pair
    )
    return first, second
