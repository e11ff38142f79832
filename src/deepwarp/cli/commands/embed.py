"""`deepwarp embed`."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deepwarp.cli.common import (
    CheckpointPath,
    Devices,
    Jobs,
    OutputPath,
    Raw,
    ReportPath,
    Seed,
    check_outputs,
    option,
    parsed,
    run_options,
    use_compilation_cache,
)
from deepwarp.cli.reading import reads_tables
from deepwarp.cli.terminal import noting_warnings, say, silent
from deepwarp.data.files.paths import write_atomically
from deepwarp.unused import warn_of_unused

if TYPE_CHECKING:
    import pandas as pd

    from deepwarp.cli.samples import Samples
    from deepwarp.data.files.reading import Reading
    from deepwarp.estimators.lvm import DeepGPLVM

_MOST_VIEWS = 8  # to list one by one


@reads_tables
def embed(
    reading: "Reading",
    tables: Annotated[
        list[Path], typer.Argument(metavar="TABLE...", help="A table, or one for each view.")
    ],
    output: OutputPath,
    report: ReportPath = None,
    id_column: Annotated[
        str | None, typer.Option("--id", metavar="COLUMN", help="The sample id to join on.")
    ] = None,
    label: Annotated[
        list[str] | None, option("Copied to the output, not learned from. May repeat.", "COLUMN")
    ] = None,
    drop: Annotated[list[str] | None, option("Leave a column out. May repeat.", "COLUMN")] = None,
    categorical: Annotated[list[str] | None, option("Read as categories.", "COLUMN")] = None,
    transpose: Annotated[bool, typer.Option("--transpose", help="Samples are in columns.")] = False,
    model: Annotated[
        Path | None, option("Embed with this model or, if it is not there, save to it.", "FILE")
    ] = None,
    refit: Annotated[bool, typer.Option("--refit", help="Replace the model's file.")] = False,
    plot: Annotated[Path | None, option("Draw the fitted layers: png, svg or pdf.", "FILE")] = None,
    layer: Annotated[int, typer.Option(metavar="N", help="The layer to write, from 0.")] = 0,
    time: Annotated[str | None, option("Each row's time, for a prior over time.", "COLUMN")] = None,
    sequence: Annotated[str | None, option("Each row's sequence, with --time.", "COLUMN")] = None,
    latent_dims: Annotated[str | None, option("Such as 10, or 10,5 for two layers.", "N")] = None,
    n_inducing: Annotated[str | None, option("Inducing points of each layer.", "N")] = None,
    kernel: Annotated[str | None, option("Such as rbf or rbf+linear.", "NAME")] = None,
    scale: Annotated[str | None, option("column, or view for pixels and spectra.", "NAME")] = None,
    n_init: Annotated[int | None, option("Restarts.", "N")] = None,
    max_iter: Annotated[int | None, option("The most iterations of a stage.", "N")] = None,
    batch_size: Annotated[str | None, option("Rows a step, or none for all.", "N")] = None,
    n_jobs: Jobs = None,
    devices: Devices = None,
    checkpoint: CheckpointPath = None,
    seed: Seed = 0,
    raw: Raw = False,
) -> None:
    """Find the hidden dimensions of a table, or of several views of the same samples.

    Empty cells are missing, and a sample may be absent from a view. The output has each sample's
    latents, the most relevant first, and then their standard deviations.
    """
    from deepwarp.cli.samples import read_samples
    from deepwarp.data.files.writing import write_table
    from deepwarp.data.frames import sentinels
    from deepwarp.estimators.loading import load
    from deepwarp.estimators.lvm import DeepGPLVM
    from deepwarp.predictive.latent.layers import position

    options = {
        "latent_dims": latent_dims,
        "n_inducing": n_inducing,
        "kernel": kernel,
        "scale": scale,
        "n_init": n_init,
        "max_iter": max_iter,
        "batch_size": batch_size,
    }
    given = {name: parsed(value) for name, value in options.items() if value is not None}
    reuse = model is not None and model.exists() and not refit
    if reuse and (given or time or plot or report):
        flag = next(iter(given), "time" if time else "plot" if plot else "report").replace("_", "-")
        raise ValueError(
            f"{model} exists, so it would be used as it is, but --{flag} belongs to a fit. Drop "
            "that option, or add --refit to replace the model."
        )
    for flag, value in {"--drop": drop, "--categorical": categorical}.items() if reuse else ():
        if value:
            warn_of_unused(flag, f"{model} exists, and has settled how columns are read")
    if refit and model is None:
        warn_of_unused("--refit", "there is no --model to replace")
    if plot is not None and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot must end in .png, .svg or .pdf, got {plot}.")
    use_compilation_cache()
    how, leads = run_options(n_jobs, devices, checkpoint)
    tell = partial(say, aside=output == Path("-"))
    if model is not None and reuse:
        if not isinstance(fitted := load(model), DeepGPLVM):
            raise ValueError(f"{model} is no embedding. Use it with `deepwarp predict`.")
        reading = reading._replace(missing=reading.missing + sentinels(fitted.missing_values))
    notes = list(
        dict.fromkeys(name for name in (*(label or ()), time, sequence) if name is not None)
    )
    with noting_warnings() as noted, silent(not leads):
        samples = read_samples(tables, reading, id_column, notes, transpose=transpose)
        written = {
            "-o": output,
            "--plot": plot,
            "--report": report,
            "--model": None if reuse else model,
        }
        check_outputs(
            written if leads else {},
            [*tables, *([model] if model and reuse else [])],
            may_print=True,
        )
        if reuse:
            views = samples.for_model(fitted)
            tell(f"Using {model}, with the view(s) {', '.join(views)}. Nothing is fitted.")
            mean, variance = fitted.transform(views, layer=layer, return_variance=True)
        else:
            dims = given.get("latent_dims")
            position(layer, len(dims) if isinstance(dims, tuple) else 1, "--layer")
            surveys = samples.views(drop or [], categorical or [])
            views = {name: survey.x for name, survey in surveys.items()}
            times = None if time is None else _times(samples, time)
            sizes = [_size(name, view) for name, view in views.items()]
            for size, survey in zip(sizes, surveys.values(), strict=True):
                tell("\n".join([size, *survey.lines()]))
            fitted = DeepGPLVM(
                random_state=seed, missing_values=reading.missing or None, **given, **how
            )
            fitted.fit(
                views if len(views) > 1 else next(iter(views.values())),
                times=times,
                sequences=None if sequence is None else samples.note(sequence, "text").fillna(""),
            )
            tell("\n".join(_structure(fitted)))
            mean, variance = fitted.layers_[layer][:2]
            if model is not None and leads:
                fitted.save(model)
                tell(f"Saved {model}.")
    if not leads:
        return
    names = [f"z{q}" for q in range(mean.shape[1])]
    table = samples.described()
    while any(name in table or f"{name}_std" in table for name in names):
        names = [f"latent_{name}" for name in names]
    table[names], table[[f"{name}_std" for name in names]] = mean, variance**0.5
    write_table(output, table, raw=raw)
    tell(f"Wrote {len(table)} rows to {'standard output' if output == Path('-') else output}.")
    labels = {} if reuse else {name: _labels(samples, name) for name in label or ()}
    if plot is not None:
        from deepwarp.report.latents import overview

        overview(fitted, labels).savefig(picture := io.BytesIO(), format=plot.suffix[1:], dpi=120)
        write_atomically(plot, picture.getvalue())
        tell(f"Drew {plot}.")
    if report is not None:
        from deepwarp.report.embed_report import write_embed_report

        write_embed_report(report, fitted, labels, sizes, noted)
        tell(f"Wrote {report}.")


def _size(name: str, view: "pd.DataFrame") -> str:
    absent, gaps = view.isna().all(axis=1).sum(), view.isna().to_numpy().mean()
    return (
        f"{name}: {len(view) - absent} of {len(view)} samples, {view.shape[1]} columns, "
        f"{gaps:.1%} of cells missing."
    )


def _times(samples: "Samples", name: str) -> "pd.Series":
    if (times := samples.note(name)).dtype.kind not in "fM":
        raise ValueError(f"Column {name!r} must hold numbers, or dates such as 2024-03-31.")
    return times


def _labels(samples: "Samples", name: str) -> "pd.Series":
    try:
        labels = samples.note(name)
    except ValueError:  # numbers and words together are labels all the same
        return samples.note(name, "text")
    return labels if labels.dtype.kind == "f" else samples.note(name, "text")


def _structure(model: "DeepGPLVM") -> Iterator[str]:
    yield f"Bound on the log evidence: {model.lower_bound_:.1f}"
    for h, layer in enumerate(model.layers_):
        yield f"Layer {h}: {layer.n_active} of {layer.mean.shape[1]} dimensions are active."
        for dim in range(layer.n_active):
            uses = zip(
                layer.groups, layer.variance_explained[:, dim], layer.active[:, dim], strict=True
            )
            several = len(layer.groups) > 1
            shares = [f"{share:.0%}" + several * f" of {name}" for name, share, on in uses if on]
            top = "" if h else "; most of " + ", ".join(layer.top_features(dim, 3).index)
            yield f"  z{dim} explains {', '.join(shares[:_MOST_VIEWS])}{top}"
