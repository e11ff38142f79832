"""`deepwarp embed`."""

import copy
import io
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deepwarp.cli import latent
from deepwarp.cli.options import (
    CheckpointPath,
    Devices,
    Force,
    Jobs,
    OutputPath,
    Raw,
    ReportPath,
    Seed,
    option,
    parse_value,
    reads_tables,
    run_options,
)
from deepwarp.cli.outputs import PAGE, PICTURE, SAMPLES, TABLE, OutputFiles
from deepwarp.cli.terminal import recording_warnings, say, silent
from deepwarp.data.files.paths import write_atomically
from deepwarp.exceptions import warn_of_unused

if TYPE_CHECKING:
    import pandas as pd

    from deepwarp.data.files.dialect import ReadOptions
    from deepwarp.estimators.lvm import DeepGPLVM
    from deepwarp.predictive.latent.layers import LatentLayer


@reads_tables
def embed(
    reading: "ReadOptions",
    tables: latent.Tables,
    output: OutputPath,
    report: ReportPath = None,
    id_column: latent.IdColumn = None,
    label: latent.Labels = None,
    covariate: latent.Covariates = None,
    counts: latent.Counts = None,
    drop: latent.Drop = None,
    categorical: latent.Categorical = None,
    transpose: latent.Transpose = False,
    model: latent.Model = None,
    refit: latent.Refit = False,
    loadings: Annotated[Path | None, option("Write each feature's loadings.", "OUT.csv")] = None,
    plot: Annotated[Path | None, option("Draw the fitted layers: png, svg or pdf.", "FILE")] = None,
    dims: Annotated[str | None, option("The two dimensions to --plot, such as 2,3.", "I,J")] = None,
    layer: Annotated[int, typer.Option(metavar="N", help="The layer to write, from 0.")] = 0,
    time: Annotated[str | None, option("Each row's time, for a prior over time.", "COLUMN")] = None,
    sequence: Annotated[str | None, option("Each row's sequence, with --time.", "COLUMN")] = None,
    latent_dims: latent.LatentDims = None,
    n_inducing: Annotated[str | None, option("Inducing points of each layer.", "N")] = None,
    kernel: Annotated[str | None, option("Such as rbf or rbf+linear.", "NAME")] = None,
    scale: latent.Scale = None,
    n_init: Annotated[int | None, option("Restarts.", "N")] = None,
    max_iter: Annotated[int | None, option("The most iterations of a stage.", "N")] = None,
    batch_size: Annotated[str | None, option("Rows a step, or none for all.", "N")] = None,
    n_jobs: Jobs = None,
    devices: Devices = None,
    checkpoint: CheckpointPath = None,
    seed: Seed = 0,
    raw: Raw = False,
    force: Force = False,
) -> None:
    """Find the hidden dimensions of a table, or of several views of the same samples.

    Empty cells are missing, and a sample may be absent from a view. The output has each sample's
    latents, the most relevant first, and then their standard deviations. An .h5ad output is a copy
    of the first such input, with the latents and loadings in it.
    """
    from deepwarp.data.files.writing import write_table
    from deepwarp.data.samples.containers import is_h5ad

    options = {
        "latent_dims": latent_dims,
        "n_inducing": n_inducing,
        "kernel": kernel,
        "scale": scale,
        "n_init": n_init,
        "max_iter": max_iter,
        "batch_size": batch_size,
    }
    if plot is not None and plot.suffix.lower() not in PICTURE.endings:
        raise ValueError(f"--plot must end in .png, .svg or .pdf, got {plot}.")
    if dims is not None and plot is None:
        warn_of_unused("--dims", "there is no --plot")
    if model is None or refit or not model.exists():  # a fit is about to take its time
        widths = parse_value(latent_dims)
        _pair(dims, widths if isinstance(widths, tuple) else (widths,), layer)
    how, leads = run_options(n_jobs, devices, checkpoint)
    tell, columns = partial(say, aside=output == Path("-")), (counts, drop, categorical)
    request = latent.StudyOptions(
        tables, reading, id_column, label, covariate, *columns, transpose, model, refit
    )._replace(time=time, sequence=sequence)
    files = {"-o": (output, SAMPLES), "--plot": (plot, PICTURE), "--report": (report, PAGE)}
    outputs = OutputFiles("embed", force, files | {"--loadings": (loadings, TABLE)})
    with recording_warnings() as noted, silent(not leads):
        study = latent.open_study(
            request, options, how | {"random_state": seed}, outputs, tell, leads=leads
        )
        pair = _pair(dims, tuple(own.mean.shape[1] for own in study.model.layers_), layer)
        shown = study.model if study.is_new else _with_these_samples(study)
    if not leads:
        return
    with outputs.writing("-o") as path:
        if is_h5ad(path):
            count = _write_annotated(path, study, shown.layers_[layer])
        else:
            write_table(path, table := _latents(study, shown.layers_[layer]), raw=raw)
            count = len(table)
    tell(f"Wrote {count} rows to {'standard output' if output == Path('-') else output}.")
    if loadings is not None:
        with outputs.writing("--loadings") as path:
            write_table(path, _loadings(study.model), raw=raw)
        tell(f"Wrote {loadings}.")
    labels = {name: study.samples.label(name) for name in study.labels}
    if plot is not None:
        from deepwarp.report.latents import overview

        figure = overview(shown, labels, layer, pair)
        figure.savefig(picture := io.BytesIO(), format=plot.suffix[1:], dpi=120)
        with outputs.writing("--plot") as path:
            write_atomically(path, picture.getvalue())
        tell(f"Drew {plot}.")
    if report is not None:
        from deepwarp.report.embed_report import write_embed_report

        names = study.views if len(study.views) > 1 else study.samples.with_columns(drop or [])
        sizes = [*map(latent.describe_view, names, study.views.values())]
        known = () if study.covariates is None else study.covariates.columns
        covariates = {name: study.samples.label(name) for name in known}
        with outputs.writing("--report") as path:
            write_embed_report(path, study.model, labels, covariates, sizes, noted)
        tell(f"Wrote {report}.")


def _pair(dims: str | None, widths: tuple[object, ...], layer: int) -> tuple[int, int]:
    """Checked against each layer's number of dimensions, where that is known."""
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


def _with_these_samples(study: latent.Study) -> "DeepGPLVM":
    """A stored model, with these in place of its training rows."""
    model, layers = copy.copy(study.model), []
    for h, layer in enumerate(model.layers_):
        mean, variance = model.transform(
            study.views, covariates=study.covariates, layer=h, return_variance=True
        )
        layers.append(layer._replace(mean=mean, variance=variance))
    model.layers_ = tuple(layers)
    return model


def _latents(study: latent.Study, layer: "LatentLayer") -> "pd.DataFrame":
    names, table = [f"z{q}" for q in range(layer.mean.shape[1])], study.samples.described()
    while any(name in table or f"{name}_std" in table for name in names):
        names = [f"latent_{name}" for name in names]
    table[names], table[[f"{name}_std" for name in names]] = layer.mean, layer.variance**0.5
    return table


def _loadings(model: "DeepGPLVM") -> "pd.DataFrame":
    import pandas as pd

    tables = {view: model.loadings(view) for view in model.layers_[0].groups}
    return pd.concat(tables, names=["view"]).reset_index()


def _write_annotated(path: Path, study: latent.Study, layer: "LatentLayer") -> int:
    from deepwarp.data.samples.containers import write_h5ad

    adata, rows, view = study.samples.first_annotated(study.views)
    loadings = study.model.loadings(view).reindex(adata.var_names, fill_value=0.0)
    adata.obsm["X_deepwarp"], adata.varm["deepwarp_loadings"] = (
        layer.mean[rows],
        loadings.to_numpy(),
    )
    adata.obsm["X_deepwarp_std"] = layer.variance[rows] ** 0.5
    write_h5ad(path, adata)
    return len(rows)
