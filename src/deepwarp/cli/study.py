"""What `embed` and `impute` share: a model that is fitted or loaded, and their outputs."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from deepwarp.analysis.associations import NOTABLE, associations
from deepwarp.arguments import look_up
from deepwarp.cli.options import StudyOptions, parse_value
from deepwarp.cli.outputs import EMBEDDING, OutputFiles
from deepwarp.cli.samples import Samples, read_samples, view_name
from deepwarp.data.cells.parser import NA_VALUES
from deepwarp.data.samples.containers import densify, is_h5ad, write_h5ad
from deepwarp.data.validation import as_sentinels
from deepwarp.estimators.latent_model import covariates_in, dialect_of, file_views, keep_dialect
from deepwarp.estimators.lvm import DeepGPLVM
from deepwarp.estimators.saving import load
from deepwarp.exceptions import warn_of_unused
from deepwarp.predictive.latent.layers import LatentLayer

Views = dict[str, pd.DataFrame]

_MAX_LISTED_VIEWS = 8


class Study(NamedTuple):
    """The samples and their model. `views` have the model's names, and a row for every sample."""

    samples: Samples
    views: Views
    covariates: pd.DataFrame | None
    model: DeepGPLVM
    is_new: bool
    labels: list[str]


def open_study(
    options: StudyOptions,
    model_options: Mapping[str, object],
    run_arguments: Mapping[str, object],
    outputs: OutputFiles,
    *,
    leads: bool = True,
) -> Study:
    """Read the tables, and load the model or fit one. `model_options` are as they were typed."""
    given = {name: parse_value(value) for name, value in model_options.items() if value is not None}
    fit_flags = [*given, *["time"] * bool(options.time)]
    model = _load_model(options, fit_flags + ["report"] * bool(outputs.path("--report")))
    read_options, covariates = options.read_options, options.covariate
    if model is None:
        by_flag = {**outputs.by_flag, "--model": (options.model, EMBEDDING)}
        outputs = outputs._replace(by_flag=by_flag)
    if leads:
        outputs.check([*options.tables, None if model is None else options.model])

    if model is not None:
        missing = read_options.missing + as_sentinels(model.missing_values)
        read_options = read_options._replace(missing=missing, fallback=dialect_of(model))
        covariates = [covariate.name for covariate in covariates_in(model)]
    named = [*(options.label or ()), *(covariates or ()), options.time, options.sequence]
    metadata = list(dict.fromkeys(name for name in named if name is not None))
    learned = [name for view in file_views(model) for name in view.labels or ()] if model else []
    samples = read_samples(
        options.tables, read_options, options.id_column, metadata, options.transpose, learned
    )
    if (path := outputs.path("-o")) and is_h5ad(path) and not samples.anndata:
        raise ValueError(f"{path} would be a copy of an .h5ad input, and there is none. Write CSV.")
    labels = samples.metadata_names(options.label or ())
    if model is not None:
        views, known = samples.for_model(model), covariates_in(model)
        outputs.say(
            f"Using {options.model}, with the view(s) {', '.join(views)}. Nothing is fitted."
        )
        samples = samples.with_levels({c.name: c.levels for c in known})
        sheet = samples.sheet({c.name: "text" if c.levels else "number" for c in known})
        return Study(samples, views, sheet, model, False, labels)
    study = _fit_model(options, samples, labels, {**given, **run_arguments}, outputs)
    if options.model is not None and leads:
        keep_dialect(study.model, samples.dialect())
        with outputs.writing("--model") as path:
            study.model.save(path, force=outputs.force)
        outputs.say(f"Saved {options.model}.")
    return study


def describe_view(name: str, view: pd.DataFrame) -> str:
    absent, missing = view.isna().all(axis=1).sum(), view.isna().to_numpy().mean()
    return (
        f"{name}: {len(view) - absent} of {len(view)} samples, {view.shape[1]} columns, "
        f"{missing:.1%} of cells missing."
    )


def _load_model(options: StudyOptions, fit_flags: Sequence[str]) -> DeepGPLVM | None:
    path = options.model
    if options.refit and path is None:
        warn_of_unused("--refit", "there is no --model to replace")
    if path is None or options.refit or not path.exists():
        return None
    if fit_flags:
        raise ValueError(
            f"{path} exists, so it would be used as it is, but --{fit_flags[0].replace('_', '-')} "
            "belongs to a fit. Drop that option, or add --refit to replace the model."
        )
    for flag in ("drop", "categorical", "counts", "covariate"):
        if getattr(options, flag):
            warn_of_unused(f"--{flag}", f"{path} exists, and has settled how columns are read")
    if not isinstance(model := load(path), DeepGPLVM):
        raise ValueError(f"{path} is no embedding. Use it with `deepwarp predict`.")
    return model


def _fit_model(
    options: StudyOptions,
    samples: Samples,
    labels: list[str],
    arguments: Mapping[str, object],
    outputs: OutputFiles,
) -> Study:
    profiles = samples.views(options.drop or [], options.categorical or [])
    views, names = {name: profile.x for name, profile in profiles.items()}, {n: n for n in profiles}
    typed = (name if name in names else view_name(Path(name)) for name in options.counts or ())
    counts = [name if name in names else look_up(name, names, "view") for name in typed]
    textual = samples.metadata_names(options.categorical or (), strictly=False)
    samples = samples.with_levels(dict.fromkeys(textual, NA_VALUES))
    covariates = samples.metadata_names(options.covariate or ())
    sheet = samples.sheet({name: "text" if name in textual else None for name in covariates})
    times = None if options.time is None else samples.metadata_column(options.time)
    if times is not None and times.dtype.kind not in "fM":
        raise ValueError(f"Column {options.time!r} must hold numbers, or dates such as 2024-03-31.")
    for name, profile in profiles.items():
        outputs.say("\n".join([describe_view(name, profile.x), *profile.lines()]))
    several, missing = len(views) > 1, options.read_options.missing or None
    model = DeepGPLVM(counts=(counts if several else True) if counts else None)
    model.set_params(missing_values=missing, **arguments).fit(
        views if several else next(iter(views.values())),
        covariates=sheet,
        times=times,
        sequences=options.sequence and samples.metadata_column(options.sequence, "text").fillna(""),
    )
    views = dict(zip(model.layers_[0].groups, views.values(), strict=True))
    study = Study(samples, views, sheet, model, True, labels)
    outputs.say("\n".join(_describe_layers(study)))
    return study


def _describe_layers(study: Study) -> Iterator[str]:
    labels = {name: study.samples.label(name) for name in study.labels}
    yield f"Bound on the log evidence: {study.model.lower_bound_:.1f}"
    for h, layer in enumerate(study.model.layers_):
        yield f"Layer {h}: {layer.n_active} of {layer.mean.shape[1]} dimensions are active."
        for dim, by_label in associations(layer, labels).iterrows():
            uses = zip(
                layer.groups, layer.variance_explained[:, dim], layer.active[:, dim], strict=True
            )
            several = len(layer.groups) > 1
            shares = [f"{share:.0%}" + several * f" of {name}" for name, share, on in uses if on]
            top = "" if h else "; most of " + ", ".join(layer.top_features(dim, 3).index)
            notable = by_label[by_label >= NOTABLE]
            goes = "".join(f"; goes with {name} ({share:.0%})" for name, share in notable.items())
            yield f"  z{dim} explains {', '.join(shares[:_MAX_LISTED_VIEWS])}{top}{goes}"


def with_new_latents(study: Study) -> DeepGPLVM:
    """Return a copy of a loaded model whose latents are those of the study's samples."""
    model, layers = copy.copy(study.model), []
    for h, layer in enumerate(model.layers_):
        mean, variance = model.transform(
            study.views, covariates=study.covariates, layer=h, return_variance=True
        )
        layers.append(layer._replace(mean=mean, variance=variance))
    model.layers_ = tuple(layers)
    return model


def latents_table(study: Study, layer: LatentLayer) -> pd.DataFrame:
    names, table = [f"z{q}" for q in range(layer.mean.shape[1])], study.samples.leading_columns()
    while any(name in table or f"{name}_std" in table for name in names):
        names = [f"latent_{name}" for name in names]
    table[names], table[[f"{name}_std" for name in names]] = layer.mean, layer.variance**0.5
    return table


def loadings_table(model: DeepGPLVM) -> pd.DataFrame:
    tables = {view: model.loadings(view) for view in model.layers_[0].groups}
    return pd.concat(tables, names=["view"]).reset_index()


def write_latents_h5ad(path: Path, study: Study, layer: LatentLayer) -> int:
    adata, rows, view = study.samples.first_anndata(study.views)
    loadings = study.model.loadings(view).reindex(adata.var_names, fill_value=0.0)
    adata.varm["deepwarp_loadings"] = loadings.to_numpy()
    adata.obsm["X_deepwarp"] = layer.mean[rows]
    adata.obsm["X_deepwarp_std"] = layer.variance[rows] ** 0.5
    write_h5ad(path, adata)
    return len(rows)


def imputed_table(study: Study, filled: Views, std: Views) -> pd.DataFrame:
    """Join all columns and their stds. A name that occurs twice is prefixed with its view's."""
    others = study.samples.other_columns(filled)
    counts = Counter([*others, *(str(name) for view in filled.values() for name in view)])
    values, spreads = [], []
    for view, table in filled.items():
        names = {name: f"{view}:{name}" if counts[str(name)] > 1 else str(name) for name in table}
        values.append(table.rename(columns=names).reset_index(drop=True))
        spreads.append(std[view].rename(columns=names).reset_index(drop=True))
    suffix, taken = "_std", {*others, *(name for table in values for name in table)}
    while any(name + suffix in taken for table in spreads for name in table):
        suffix = f"_filled{suffix}"
    return pd.concat([others, *values, *(table.add_suffix(suffix) for table in spreads)], axis=1)


def write_imputed_h5ad(path: Path, study: Study, filled: Views, std: Views) -> None:
    adata, rows, view = study.samples.first_anndata(filled)
    table = densify(adata).astype(float)
    spread = 0 * table.fillna(0)
    table[list(filled[view])] = filled[view].to_numpy()[rows]
    spread[list(std[view])] = std[view].to_numpy()[rows]
    adata.X = None  # Otherwise a sparse X would be filled in place.
    adata.X, adata.layers["deepwarp_std"] = table.to_numpy(), spread.to_numpy()
    write_h5ad(path, adata)
