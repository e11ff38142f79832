"""The report of `deepwarp embed`."""

from collections.abc import Mapping, Sequence

import pandas as pd
from numpy.typing import ArrayLike

from deepwarp.analysis.associations import NOTABLE, associations
from deepwarp.data.files.paths import PathLike
from deepwarp.estimators.lvm import DeepGPLVM
from deepwarp.report import latents
from deepwarp.report.page import canvas, drawing, picture, write_page

Labels = Mapping[str, ArrayLike]

_MAX_VIEWS = 8  # A table has a column for each of at most this many views.
_FEATURES, _MIN_LOADING = 5, 0.1  # for the features listed at either end of a dimension


def write_embed_report(
    path: PathLike,
    model: DeepGPLVM,
    labels: Labels,
    covariates: Labels,
    sources: Sequence[str],
    cautions: Sequence[str],
) -> None:
    with drawing():
        layers = [_layer(model, h, labels, covariates) for h in range(len(model.layers_))]
        axes = canvas(len(layers), (4.4, 2.9), across=2)
        relevance = picture(latents.relevance(model, axes=axes))
    write_page(
        path,
        "embed.html",
        cautions,
        sources=sources,
        model=model,
        layers=layers,
        relevance=relevance,
        loadings=_loadings(model),
        covariates=list(covariates),
        notable=NOTABLE,
    )


def _layer(model: DeepGPLVM, h: int, labels: Labels, covariates: Labels) -> dict[str, object]:
    layer = model.layers_[h]
    r2 = associations(layer, {**labels, **covariates})
    pictures = [
        (colouring, pair)
        for colouring, name in zip(latents.colourings(labels), labels or [None], strict=True)
        for pair in _pairs(layer.n_active, None if name is None else r2[name])
    ]
    axes = canvas(len(pictures), (4.4, 3.8), across=2)
    for ax, ((title, values), pair) in zip(axes, pictures, strict=True):
        latents.latent_space(model, values, layer=h, dims=pair, ax=ax)
        ax.set_title(title, loc="left", fontsize="medium", parse_math=False)
    dims = [
        {
            "shares": layer.variance_explained[:_MAX_VIEWS, dim],
            "active": layer.active[:_MAX_VIEWS, dim],
            "top": [] if h else list(layer.top_features(dim, 4).index),
        }
        for dim in range(layer.n_active)
    ]
    return {
        "latents": layer,
        "space": picture(axes),
        "dims": dims,
        "views": layer.groups[:_MAX_VIEWS],
        "associations": r2,
    }


def _pairs(n_active: int, r2: "pd.Series[float] | None") -> list[tuple[int, ...]]:
    """The first two dimensions, and then those that go best with the label, or else the next."""
    if n_active < 3:
        return [(0, 1)]
    best = (0, 1) if r2 is None else tuple(sorted(r2.nlargest(2).index))
    return [(0, 1), best if best != (0, 1) else (0, 2) if n_active == 3 else (2, 3)]


def _loadings(model: DeepGPLVM) -> list[dict[str, object]]:
    """The features at either end of each dimension, in each view where it is active."""
    layer, rows = model.layers_[0], list[dict[str, object]]()
    several = 1 < len(layer.groups) <= _MAX_VIEWS
    tables = {view: model.loadings(view) for view in layer.groups} if several else {}
    for dim in range(layer.n_active):
        views = (view for view, on in zip(tables, layer.active[:, dim], strict=False) if on)
        for view in views if several else [""]:
            if view not in tables:
                tables[view] = model.loadings()
            column = tables[view].iloc[:, dim]
            column = column[column.abs() >= _MIN_LOADING]
            up = column[column > 0].nlargest(_FEATURES)
            down = column[column < 0].nsmallest(_FEATURES)
            if len(column):
                rows.append({"dim": dim, "view": view, "ends": [[*up.items()], [*down.items()]]})
    return rows
