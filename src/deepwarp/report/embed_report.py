"""The report of `deepwarp embed`."""

from collections.abc import Mapping, Sequence
from itertools import product

from numpy.typing import ArrayLike

from deepwarp.data.files.paths import PathLike
from deepwarp.report import latents
from deepwarp.report.page import canvas, drawing, picture, write_page

_MOST_VIEWS = 8  # to get a column each


def write_embed_report(
    path: PathLike,
    model: latents.Layered,
    labels: Mapping[str, ArrayLike],
    sources: Sequence[str],
    cautions: Sequence[str],
) -> None:
    with drawing():
        layers = [_layer(model, h, labels) for h in range(len(model.layers_))]
        axes = canvas(len(layers), (4.4, 2.9), across=2)
        relevance = picture(latents.relevance(model, axes=axes))
    cautions = list(dict.fromkeys(cautions))
    content = {"model": model, "layers": layers, "relevance": relevance}
    write_page(path, "embed.html", sources=sources, cautions=cautions, **content)


def _layer(model: latents.Layered, h: int, labels: Mapping[str, ArrayLike]) -> dict[str, object]:
    layer = model.layers_[h]
    pairs = [(0, 1), *([(0, 2)] if layer.n_active == 3 else [(2, 3)] * (layer.n_active > 3))]
    pictures = list(product(latents.colourings(labels), pairs))
    axes = canvas(len(pictures), (4.4, 3.8), across=2)
    for ax, ((title, values), pair) in zip(axes, pictures, strict=True):
        latents.latent_space(model, values, layer=h, dims=pair, ax=ax)
        ax.set_title(title, loc="left", fontsize="medium", parse_math=False)
    dims = [
        {
            "shares": layer.variance_explained[:_MOST_VIEWS, dim],
            "active": layer.active[:_MOST_VIEWS, dim],
            "top": [] if h else list(layer.top_features(dim, 4).index),
        }
        for dim in range(layer.n_active)
    ]
    return {
        "latents": layer,
        "space": picture(axes),
        "dims": dims,
        "views": layer.groups[:_MOST_VIEWS],
    }
