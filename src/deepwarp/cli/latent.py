"""What `embed` and `impute` share: their options, and a model that is fitted or opened."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from deepwarp.cli.cache import use_compilation_cache
from deepwarp.cli.options import option, parse_value
from deepwarp.cli.outputs import EMBEDDING, OutputFiles
from deepwarp.exceptions import warn_of_unused

if TYPE_CHECKING:
    import pandas as pd

    from deepwarp.cli.samples import Samples
    from deepwarp.data.files.dialect import ReadOptions
    from deepwarp.estimators.lvm import DeepGPLVM

Names = list[str] | None

Tables = Annotated[
    list[Path],
    typer.Argument(
        metavar="TABLE...", help="A table or .h5ad for each view, and any sample sheet."
    ),
]
IdColumn = Annotated[
    str | None, typer.Option("--id", metavar="COLUMN", help="The sample id to join on.")
]
Labels = Annotated[Names, option("Copied to the output, not learned from. May repeat.", "COLUMN")]
Covariates = Annotated[
    Names, option("Such as batch: the latents hold what it leaves. May repeat.", "COLUMN")
]
Counts = Annotated[Names, option("A table of raw counts, by its file's name. May repeat.", "VIEW")]
Drop = Annotated[Names, option("Leave a column out. May repeat.", "COLUMN")]
Categorical = Annotated[Names, option("Read as categories.", "COLUMN")]
Transpose = Annotated[bool, typer.Option("--transpose", help="Samples are in columns.")]
Model = Annotated[Path | None, option("Use this model or, if it is not there, save to it.", "FILE")]
Refit = Annotated[bool, typer.Option("--refit", help="Replace the model's file.")]
LatentDims = Annotated[str | None, option("Such as 10, or 10,5 for two layers.", "N")]
Scale = Annotated[str | None, option("column, or view for pixels and spectra.", "NAME")]

_MAX_LISTED_VIEWS = 8  # to list one by one


class StudyOptions(NamedTuple):
    tables: list[Path]
    reading: "ReadOptions"
    id_column: str | None
    labels: Names
    covariates: Names
    counts: Names
    drop: Names
    categorical: Names
    transpose: bool
    model: Path | None
    refit: bool
    time: str | None = None
    sequence: str | None = None


class Study(NamedTuple):
    """`views` are under the model's names, and have a row for every sample."""

    samples: "Samples"
    views: dict[str, "pd.DataFrame"]
    covariates: "pd.DataFrame | None"
    model: "DeepGPLVM"
    is_new: bool
    labels: list[str]


def open_study(
    request: StudyOptions,
    options: Mapping[str, object],
    how: Mapping[str, object],
    outputs: OutputFiles,
    tell: Callable[[str], None],
    *,
    leads: bool = True,
) -> Study:
    """`options` are the model's arguments as typed, and `how` those of the run."""
    from deepwarp.cli.samples import read_samples
    from deepwarp.data.samples.containers import is_h5ad
    from deepwarp.data.validation import as_sentinels
    from deepwarp.estimators.latent_model import covariates_in, dialect_of, file_views, keep_dialect

    given = {name: parse_value(value) for name, value in options.items() if value is not None}
    of_a_fit = [
        *given,
        *["time"] * bool(request.time),
        *["report"] * bool(outputs.path("--report")),
    ]
    model, reading, covariates = _load_model(request, of_a_fit), request.reading, request.covariates
    if model is None:
        outputs = outputs._replace(
            by_flag={**outputs.by_flag, "--model": (request.model, EMBEDDING)}
        )
    if leads:
        outputs.check([*request.tables, None if model is None else request.model])
    use_compilation_cache()
    if model is not None:
        missing = reading.missing + as_sentinels(model.missing_values)
        reading = reading._replace(missing=missing, usual=dialect_of(model))
        covariates = [covariate.name for covariate in covariates_in(model)]
    named = [*(request.labels or ()), *(covariates or ()), request.time, request.sequence]
    notes = list(dict.fromkeys(name for name in named if name is not None))
    learned = [name for view in file_views(model) for name in view.labels or ()] if model else []
    samples = read_samples(
        request.tables, reading, request.id_column, notes, request.transpose, learned
    )
    if (path := outputs.path("-o")) and is_h5ad(path) and not samples.annotated:
        raise ValueError(f"{path} would be a copy of an .h5ad input, and there is none. Write CSV.")
    labels = samples.named(request.labels or ())
    if model is not None:
        views, known = samples.for_model(model), covariates_in(model)
        tell(f"Using {request.model}, with the view(s) {', '.join(views)}. Nothing is fitted.")
        samples = samples.declaring({c.name: c.levels for c in known})
        sheet = samples.sheet({c.name: "text" if c.levels else "number" for c in known})
        return Study(samples, views, sheet, model, False, labels)
    study = _fit_model(request, samples, labels, {**given, **how}, tell)
    if request.model is not None and leads:
        keep_dialect(study.model, samples.dialect())
        with outputs.writing("--model") as path:
            study.model.save(path, force=outputs.force)
        tell(f"Saved {request.model}.")
    return study


def describe_view(name: str, view: "pd.DataFrame") -> str:
    absent, gaps = view.isna().all(axis=1).sum(), view.isna().to_numpy().mean()
    return (
        f"{name}: {len(view) - absent} of {len(view)} samples, {view.shape[1]} columns, "
        f"{gaps:.1%} of cells missing."
    )


def _load_model(request: StudyOptions, of_a_fit: Sequence[str]) -> "DeepGPLVM | None":
    from deepwarp.estimators.lvm import DeepGPLVM
    from deepwarp.estimators.saving import load

    path = request.model
    if request.refit and path is None:
        warn_of_unused("--refit", "there is no --model to replace")
    if path is None or request.refit or not path.exists():
        return None
    if of_a_fit:
        raise ValueError(
            f"{path} exists, so it would be used as it is, but --{of_a_fit[0].replace('_', '-')} "
            "belongs to a fit. Drop that option, or add --refit to replace the model."
        )
    settled = request.drop, request.categorical, request.counts, request.covariates
    for flag, value in zip(("drop", "categorical", "counts", "covariate"), settled, strict=True):
        if value:
            warn_of_unused(f"--{flag}", f"{path} exists, and has settled how columns are read")
    if not isinstance(model := load(path), DeepGPLVM):
        raise ValueError(f"{path} is no embedding. Use it with `deepwarp predict`.")
    return model


def _fit_model(
    request: StudyOptions,
    samples: "Samples",
    labels: list[str],
    arguments: Mapping[str, object],
    tell: Callable[[str], None],
) -> Study:
    from deepwarp.arguments import look_up
    from deepwarp.cli.samples import view_name
    from deepwarp.data.cells.parser import NA_VALUES
    from deepwarp.estimators.lvm import DeepGPLVM

    surveys = samples.views(request.drop or [], request.categorical or [])
    views, names = {name: survey.x for name, survey in surveys.items()}, {n: n for n in surveys}
    typed = (name if name in names else view_name(Path(name)) for name in request.counts or ())
    counts = [name if name in names else look_up(name, names, "view") for name in typed]
    worded = samples.named(request.categorical or (), strictly=False)
    samples = samples.declaring(dict.fromkeys(worded, NA_VALUES))
    covariates = samples.named(request.covariates or ())
    sheet = samples.sheet({name: "text" if name in worded else None for name in covariates})
    times = None if request.time is None else samples.note(request.time)
    if times is not None and times.dtype.kind not in "fM":
        raise ValueError(f"Column {request.time!r} must hold numbers, or dates such as 2024-03-31.")
    for name, survey in surveys.items():
        tell("\n".join([describe_view(name, survey.x), *survey.lines()]))
    several, missing = len(views) > 1, request.reading.missing or None
    model = DeepGPLVM(counts=(counts if several else True) if counts else None)
    model.set_params(missing_values=missing, **arguments).fit(
        views if several else next(iter(views.values())),
        covariates=sheet,
        times=times,
        sequences=request.sequence and samples.note(request.sequence, "text").fillna(""),
    )
    views = dict(zip(model.layers_[0].groups, views.values(), strict=True))
    study = Study(samples, views, sheet, model, True, labels)
    tell("\n".join(_describe_layers(study)))
    return study


def _describe_layers(study: Study) -> Iterator[str]:
    from deepwarp.analysis.associations import NOTABLE, associations

    labels = {name: study.samples.label(name) for name in study.labels}
    yield f"Bound on the log evidence: {study.model.lower_bound_:.1f}"
    for h, layer in enumerate(study.model.layers_):
        yield f"Layer {h}: {layer.n_active} of {layer.mean.shape[1]} dimensions are active."
        for dim, told in associations(layer, labels).iterrows():
            uses = zip(
                layer.groups, layer.variance_explained[:, dim], layer.active[:, dim], strict=True
            )
            several = len(layer.groups) > 1
            shares = [f"{share:.0%}" + several * f" of {name}" for name, share, on in uses if on]
            top = "" if h else "; most of " + ", ".join(layer.top_features(dim, 3).index)
            goes = "".join(f"; goes with {n} ({s:.0%})" for n, s in told.items() if s >= NOTABLE)
            yield f"  z{dim} explains {', '.join(shares[:_MAX_LISTED_VIEWS])}{top}{goes}"
