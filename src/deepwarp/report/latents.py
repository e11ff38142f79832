"""Figures of a fitted hierarchy."""

from collections.abc import Mapping, Sequence
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from deepwarp.arrays import Floats
from deepwarp.estimators.collapsed_regressor import CollapsedDeepGPRegressor
from deepwarp.estimators.lvm import DeepGPLVM
from deepwarp.models.collapsed.relevance import thresholds
from deepwarp.predictive.latent.layers import LatentLayer, position, unplaced
from deepwarp.report.style import BLUE, GREY, SERIES, Panels, label, legend, panels, shorten

Layered = DeepGPLVM | CollapsedDeepGPRegressor

_MAX_BARS, _MAX_CLASSES = 4, 20


def relevance(model: Layered, *, axes: Panels | None = None) -> list[Axes]:
    """Each layer's ARD weights, as relevances, beside the threshold of an active dimension."""
    layers = _layers(model)
    chosen = panels(len(layers), axes, (3.8, 3.0))
    for h, (ax, layer) in enumerate(zip(chosen, layers, strict=True)):
        count, n_dims = layer.relevance.shape
        low, high = thresholds(layer.outputs).min() / 10, max(layer.relevance.max(), 1) * 1.5
        if count > _MAX_BARS:
            shown = np.maximum(layer.relevance, low)
            image = ax.imshow(shown, "Blues", LogNorm(low, high), aspect="auto")
            ax.figure.colorbar(image, ax=ax, label="relevance")
            if count <= 30:
                names = [*map(shorten, layer.groups)]
                ax.set_yticks(range(count), names, parse_math=False, fontsize="small")
        else:
            width = 0.8 / count
            bars = [
                ax.bar(np.arange(n_dims) + width * (g - (count - 1) / 2), row, width, color=colour)
                for g, (row, colour) in enumerate(zip(layer.relevance, SERIES, strict=False))
            ]
            lines = thresholds(layer.outputs)
            for line, colour in zip(lines, SERIES if np.ptp(lines) else [GREY], strict=False):
                ax.axhline(line, color=colour, linestyle="--", linewidth=1)
            ax.set(yscale="log", ylim=(low, high))
            if count > 1:
                legend(ax, bars, layer.groups)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        title = f"Layer {h}: {layer.n_active} of {n_dims} active"
        label(ax, "dimension", "relevance" if count <= _MAX_BARS else "", title)
    return chosen


def latent_space(
    model: Layered,
    labels: ArrayLike | None = None,
    *,
    layer: int = 0,
    dims: Sequence[int] = (0, 1),
    path: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The training rows in two dimensions of a layer. `path` joins them in their order.

    A row is left out if it lacks the data that would place it along one of them.
    """
    layers = _layers(model)
    layer = position(layer, len(layers), "layer")
    mean = layers[layer].mean
    if len(dims) != 2:
        raise ValueError(f"dims must name two dimensions, such as (0, 1); got {dims!r}.")
    if labels is not None and np.shape(labels) != (len(mean),):
        raise ValueError(f"labels needs one entry for each of the {len(mean)} training rows.")
    if mean.shape[1] == 1:
        x, y, names = np.arange(len(mean), dtype=np.float64), mean[:, 0], ("row", "dimension 0")
    else:
        x, y = (mean[:, position(dim, mean.shape[1], "dims")] for dim in dims)
        names = f"dimension {dims[0]}", f"dimension {dims[1]}"
    (ax,) = panels(1, ax, (4.6, 3.8))
    shown = ~unplaced(layers[layer])[:, list(dims) if mean.shape[1] > 1 else [0]].any(axis=1)
    if path:
        ax.plot(x[shown], y[shown], color=GREY, linewidth=0.8, zorder=0)
    _scatter(ax, x[shown], y[shown], None if labels is None else np.asarray(labels)[shown])
    label(ax, *names, f"Layer {layer}")
    if hidden := np.sum(~shown):
        ax.set_xlabel(f"{names[0]}\nnot shown: {hidden} sample(s) without data for these")
    return ax


def samples(
    model: DeepGPLVM,
    *,
    layer: int = 0,
    dims: Sequence[int] | None = None,
    n_samples: int = 9,
    row: int | None = None,
    view: str | None = None,
    shape: tuple[int, int] | None = None,
    axes: Panels | None = None,
) -> list[Axes]:
    """A strip for each dimension, of the data as it varies: images of `shape`, or else profiles.

    By default the dimensions are the first four that are active.
    """
    layers = _layers(model)
    layer = position(layer, len(layers), "layer")
    dims = range(min(max(layers[layer].n_active, 1), 4)) if dims is None else dims
    along = (model.sample_along(dim, n_samples, layer=layer, row=row, view=view) for dim in dims)
    strips = np.array([*along])
    if shape is not None and np.prod(shape) != strips.shape[2]:
        raise ValueError(f"shape {shape} does not hold the {strips.shape[2]} columns of a row.")
    if axes is None:
        size = (0.6 + 0.75 * n_samples, (0.8 if shape else 1.5) * len(dims) + 0.4)
        axes = plt.subplots(len(dims), 1, figsize=size, layout="constrained")[1]
    chosen = panels(len(dims), axes, (0, 0))
    for ax, dim, strip in zip(chosen, dims, strips, strict=True):
        if shape is None:
            colours = plt.get_cmap("coolwarm")(np.linspace(0, 1, n_samples))
            for profile, colour in zip(strip - strip.mean(axis=0), colours, strict=True):
                ax.plot(profile, color=colour, linewidth=1)
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            low, high = np.quantile(strips, [0.01, 0.99])
            ax.imshow(np.hstack(list(strip.reshape(-1, *shape))), "gray_r", vmin=low, vmax=high)
            ax.set(xticks=[], yticks=[], frame_on=False)
        label(ax, "", f"dim {dim}")
    what = "" if shape else ": change in each column, from low (blue) to high (red)"
    chosen[0].set_title(f"Layer {layer}{what}", loc="left", fontsize="medium")
    return chosen


def overview(
    model: Layered, labels: Mapping[str, ArrayLike], layer_shown: int, dims: Sequence[int]
) -> Figure:
    """Each layer's relevances beside its latent space under each label. It needs no display.

    One layer is shown in these `dims`, and any others in their first two.
    """
    shown, n_layers = colourings(labels), len(model.layers_)
    figure = Figure((4.2 + 4.8 * len(shown), 3.6 * n_layers), layout="constrained")
    axes = figure.subplots(n_layers, 1 + len(shown), squeeze=False)
    relevance(model, axes=axes[:, 0])
    for layer, row in enumerate(axes[:, 1:]):
        for ax, (title, values) in zip(row, shown, strict=True):
            pair = dims if layer == layer_shown % n_layers else (0, 1)
            latent_space(model, values, layer=layer, dims=pair, ax=ax)
            ax.set_title(f"Layer {layer} {title}", loc="left", fontsize="medium", parse_math=False)
    return figure


def colourings(labels: Mapping[str, ArrayLike]) -> list[tuple[str, ArrayLike | None]]:
    """A title and the rows' values for each picture of a latent space."""
    return [(f"by {shorten(name)}", values) for name, values in labels.items()] or [("", None)]


def _layers(model: Layered) -> tuple[LatentLayer, ...]:
    check_is_fitted(model)
    if not hasattr(model, "layers_"):
        raise ValueError("This figure is of a DeepGPLVM or a CollapsedDeepGPRegressor.")
    return model.layers_


def _scatter(ax: Axes, x: Floats, y: Floats, labels: ArrayLike | None) -> None:
    scatter = partial(ax.scatter, s=np.clip(4000 / len(x), 5, 24), linewidths=0)
    values = pd.Series(np.zeros(len(x)) if labels is None else np.asarray(labels))
    if labels is None:
        scatter(x, y, color=BLUE)
    elif values.dtype.kind in "fiu" and values.nunique() > 12:
        scatter(x[values.isna()], y[values.isna()], color=GREY)
        ax.figure.colorbar(scatter(x, y, c=values), ax=ax)
    else:
        names = sorted(values.value_counts().index[:_MAX_CLASSES], key=_sort_key)
        colours = SERIES if len(names) <= len(SERIES) else plt.get_cmap("tab20")(range(20))
        groups = [(values == name, name, c) for name, c in zip(names, colours, strict=False)]
        if (rest := ~values.isin(names)).any():
            groups.append((rest, "other", GREY))
        dots = [scatter(x[rows], y[rows], color=c) for rows, _, c in groups]
        legend(ax, dots, [f"{n:g}" if isinstance(n, float) else n for _, n, _ in groups])


def _sort_key(name: object) -> tuple[bool, object]:
    is_number = isinstance(name, int | float | np.number)
    return not is_number, name if is_number else str(name)
