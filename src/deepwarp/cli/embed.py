"""`deepwarp embed`."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from deepwarp.cli.common import check_output, option, parsed, use_compilation_cache
from deepwarp.storage.files import write_atomically

if TYPE_CHECKING:
    import pandas as pd

    from deepwarp.estimators.lvm import DeepGPLVM

_MOST_VIEWS = 8  # to list one by one


def embed(
    tables: Annotated[
        list[Path], typer.Argument(metavar="TABLE...", help="A CSV file, or one for each view.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.csv", help="Where to write the latents.")
    ],
    id_column: Annotated[
        str | None, typer.Option("--id", metavar="COLUMN", help="The sample id to join on.")
    ] = None,
    label: Annotated[
        str | None, option("Copied to the output, not learned from.", "COLUMN")
    ] = None,
    drop: Annotated[list[str] | None, option("Leave a column out. May repeat.", "COLUMN")] = None,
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
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Fixes the fit.")
    ] = 0,
) -> None:
    """Find the hidden dimensions of a table, or of several views of the same samples.

    Empty cells are missing, and a sample may be absent from a view. The output has each sample's
    latents, the most relevant first, and then their standard deviations.
    """
    from deepwarp.cli.samples import read_samples
    from deepwarp.storage.tables import write_table

    options = {
        "latent_dims": latent_dims,
        "n_inducing": n_inducing,
        "kernel": kernel,
        "scale": scale,
        "n_init": n_init,
        "max_iter": max_iter,
    }
    given = {name: parsed(value) for name, value in options.items() if value is not None}
    reuse = model is not None and model.exists() and not refit
    if reuse and (given or time or plot):
        flag = next(iter(given), "time" if time else "plot").replace("_", "-")
        raise ValueError(
            f"{model} exists, so it would be used as it is, but --{flag} belongs to a fit. Drop "
            "that option, or add --refit to replace the model."
        )
    notes = list(dict.fromkeys(name for name in (label, time, sequence) if name is not None))
    samples = read_samples(tables, id_column, notes, transpose=transpose)
    _check_outputs(tables, output, plot, model, reuse)

    from deepwarp.estimators.latent_layer import position
    from deepwarp.estimators.loading import load
    from deepwarp.estimators.lvm import DeepGPLVM

    use_compilation_cache()
    if model is not None and reuse:
        if not isinstance(fitted := load(model), DeepGPLVM):
            raise ValueError(f"{model} is no embedding. Use it with `deepwarp predict`.")
        views = samples.for_model(fitted._posterior.views)
        print(f"Using {model}, with the view(s) {', '.join(views)}. Nothing is fitted.")
        mean, variance = fitted.transform(views, layer=layer, return_variance=True)
    else:
        dims = given.get("latent_dims")
        position(layer, len(dims) if isinstance(dims, tuple) else 1, "--layer")
        views = samples.views(drop or [])
        for name, view in views.items():
            absent, gaps = view.isna().all(axis=1).sum(), view.isna().to_numpy().mean()
            print(
                f"{name}: {len(view) - absent} of {len(view)} samples, {view.shape[1]} columns, "
                f"{gaps:.1%} of cells missing.",
                flush=True,
            )
        fitted = DeepGPLVM(random_state=seed, **given).fit(
            views if len(views) > 1 else next(iter(views.values())),
            times=None if time is None else _times(samples.notes[time]),
            sequences=None if sequence is None else samples.notes[sequence],
        )
        _print_structure(fitted)
        mean, variance = fitted.layers_[layer][:2]
        if model is not None:
            fitted.save(model)
            print(f"Saved {model}.")
    names = [f"z{q}" for q in range(mean.shape[1])]
    table = samples.described()
    while any(name in table or f"{name}_std" in table for name in names):
        names = [f"latent_{name}" for name in names]
    table[names], table[[f"{name}_std" for name in names]] = mean, variance**0.5
    write_table(output, table)
    print(f"Wrote {len(table)} rows to {output}.")
    if plot is not None:
        _draw(fitted, None if label is None else samples.notes[label], plot)


def _check_outputs(
    tables: list[Path], output: Path, plot: Path | None, model: Path | None, reuse: bool
) -> None:
    named = [path for path in (output, plot, model) if path is not None]
    if len({path.resolve() for path in named}) < len(named):
        raise ValueError("-o, --model and --plot must name different files.")
    if plot is not None and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot must end in .png, .svg or .pdf, got {plot}.")
    for path in named[:-1] if reuse else named:
        check_output(path, *tables)


def _times(cells: "pd.Series[str]") -> Any:
    import pandas as pd

    for read in (pd.to_numeric, lambda c: pd.to_datetime(c, format="ISO8601", utc=True)):
        try:
            return read(cells)
        except ValueError:
            continue
    raise ValueError(f"Column {cells.name!r} must hold numbers, or dates such as 2024-03-31.")


def _print_structure(model: "DeepGPLVM") -> None:
    print(f"Bound on the log evidence: {model.lower_bound_:.1f}")
    for h, layer in enumerate(model.layers_):
        print(f"Layer {h}: {layer.n_active} of {layer.mean.shape[1]} dimensions are active.")
        for dim in range(layer.n_active):
            uses = zip(
                layer.groups, layer.variance_explained[:, dim], layer.active[:, dim], strict=True
            )
            several = len(layer.groups) > 1
            shares = [f"{share:.0%}" + several * f" of {name}" for name, share, on in uses if on]
            top = "" if h else "; most of " + ", ".join(layer.top_features(dim, 3).index)
            print(f"  z{dim} explains {', '.join(shares[:_MOST_VIEWS])}{top}")


def _draw(model: "DeepGPLVM", labels: Any, path: Path) -> None:
    import pandas as pd

    from deepwarp.report.latents import overview

    if labels is not None:
        labels = labels.where(labels != "")
        numbers = pd.to_numeric(labels, errors="coerce")
        labels = numbers if numbers.count() == labels.count() else labels
    picture = io.BytesIO()
    overview(model, labels).savefig(picture, format=path.suffix[1:].lower(), dpi=120)
    write_atomically(path, picture.getvalue())
    print(f"Drew {path}.")
