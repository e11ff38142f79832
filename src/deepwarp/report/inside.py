"""Figures of a model's layers and flows. They need JAX."""

from collections.abc import Sequence

import jax
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats
from deepwarp.core.flows.monotone import apply, take
from deepwarp.core.layer import Layer
from deepwarp.core.layer_output import LayerOutput
from deepwarp.estimators.deep_gp import DeepGPEstimator
from deepwarp.estimators.trained import encode_rows, fitted_of, output_names
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.predictive.autoregressive import AutoregressiveOutput
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.members import Leaf
from deepwarp.report.hidden import deep_members, draw_layers
from deepwarp.report.regression import draw_warps, exact_warps, spread_rows
from deepwarp.report.style import BLUE, GREY, SERIES, label, legend, panels
from deepwarp.runtime.compiling import compiled, numerics

_SQUARE, _WIDE = (3.8, 3.3), (6.4, 3.8)
_GRID, _COARSE = 400, 16
_CURVES = 20  # drawn for each unit of an input-dependent flow


def layers(
    model: DeepGPEstimator, X: ArrayLike, *, axes: Sequence[Axes] | None = None
) -> list[Axes]:
    """Each layer's GPs before their flow, with 95% bands, over the range that `X` reaches.

    A layer with several inputs is cut along the one that moves its outputs most. An exact GP
    shows its hidden units, or their weights if they are linear, and then f along the same line.
    A model without hidden layers gets one panel, with each member's function.
    """
    if not (fitted := fitted_of(model)).is_deep:
        x = fitted.scaled(fitted.encoding.transform(encode_rows(model, X).values))
        if deep_members(fitted):
            return draw_layers(panels(2, axes, _SQUARE), fitted, x)
        outputs = getattr(model, "classes_", output_names(model, fitted.units.n_outputs))
        return [_draw_members(panels(1, axes, _WIDE)[0], fitted, x, _names(model), outputs)]
    steps = _passes(model, X)
    chosen = panels(len(steps), axes, _SQUARE)
    for index, (ax, step, layer) in enumerate(zip(chosen, steps, model.model_.layers, strict=True)):
        inputs = np.asarray(step.inputs).mean(axis=0)
        cuts = [_layer_section(layer, inputs, column) for column in range(inputs.shape[1])]
        column = int(np.argmax([mean.std(axis=0).sum() for _, mean, _ in cuts]))
        along, mean, std = cuts[column]
        for unit, colour in enumerate(_colours(mean.shape[1])):
            half_width = 1.96 * std[:, unit]
            band = mean[:, unit] - half_width, mean[:, unit] + half_width
            ax.fill_between(along, *band, color=colour, alpha=0.2, lw=0)
            ax.plot(along, mean[:, unit], color=colour)
        source = (
            f"layer {index}, unit {column + 1}" if index else f"{_names(model)[column]}, scaled"
        )
        label(ax, source, "f", f"Layer {index + 1}")
    return chosen


def flows(
    model: DeepGPEstimator, X: ArrayLike, *, axes: Sequence[Axes] | None = None
) -> list[Axes]:
    """Each learned flow, then the target warp, over the range that `X` reaches.

    There is a colour for each unit and, if the flow depends on the input, a line for some rows.
    """
    if warps := exact_warps(model):
        return [draw_warps(panels(1, axes, _SQUARE)[0], model, X, warps)]
    steps, warp = [], None
    if fitted_of(model).is_deep:
        steps, warp = _passes(model, X), model.model_.target_warp
    count = sum(step.flow is not None for step in steps) + (warp is not None)
    if not count:
        raise ValueError("This model has no flow to draw. Fit one with, say, flow='arcsinh'.")
    chosen = panels(count, axes, _SQUARE)
    free = iter(chosen)
    for number, step in enumerate(steps, start=1):
        if step.flow is not None:
            ax = next(free)
            _draw_flow(ax, step)
            title = "Output flow" if step is steps[-1] else f"Flow of layer {number}"
            label(ax, "f", "G(f)", title)
    if warp is not None:
        draw_warps(next(free), model, X, [warp])
    return chosen


def _draw_flow(ax: Axes, step: LayerOutput) -> None:
    flow = step.flow
    assert flow is not None
    n_samples, n_rows = next((leaf.shape[:2] for leaf in jax.tree.leaves(flow)), (1, 1))
    rows = np.unique(np.linspace(0, n_rows - 1, _CURVES).astype(int))
    mean, half_width = np.asarray(step.mean), 2 * np.sqrt(step.variance)
    width = next((leaf.shape[2] for leaf in jax.tree.leaves(flow)), mean.shape[2])
    for unit, colour in enumerate(_colours(width)):
        f = _span(
            np.array([mean - half_width, mean + half_width])[..., unit % mean.shape[2]], _GRID
        )
        curves = take(flow, (rows % n_samples, rows, unit))
        g = apply(curves, np.tile(f, (len(rows), 1)), axes=1)
        alpha, line_width = (1, 1.5) if n_rows == 1 else (0.35, 1)
        ax.plot(f, g.T, color=colour, alpha=alpha, lw=line_width)
    ax.autoscale_view()
    ax.autoscale(False)
    ax.axline((0, 0), slope=1, color=GREY, lw=0.8, ls=":", zorder=0)


def _layer_section(layer: Layer, inputs: Floats, column: int) -> tuple[Floats, Floats, Floats]:
    grid = _median_sweep(inputs, column, _GRID)
    with numerics():
        mean, variance = jax.device_get(compiled(Layer.marginals)(layer, grid))
    return grid[:, column], mean, np.sqrt(variance)


def _draw_members(
    ax: Axes, fitted: Fitted, x: Floats, inputs: Sequence[str], outputs: Sequence[object]
) -> Axes:
    """Draw the heaviest exact GPs, along the input that moves the first one most."""
    leaves = sorted(fitted.leaves, key=lambda leaf: -leaf.member.weight)[: len(SERIES)]
    coarse = np.vstack([_median_sweep(x, column, _COARSE) for column in range(x.shape[1])])
    column = int(_band(leaves[0], coarse)[0].reshape(-1, _COARSE).std(axis=1).argmax())
    grid, lines, names = _median_sweep(x, column, _GRID), [], []
    for leaf, colour in zip(leaves, SERIES, strict=False):
        mean, lower, upper = _band(leaf, grid)
        ax.fill_between(grid[:, column], lower, upper, color=colour, alpha=0.15, lw=0)
        lines += ax.plot(grid[:, column], mean, color=colour, zorder=2 + leaf.member.weight)
        owner = "" if leaf.output is None else f"{outputs[leaf.output]}: "
        names.append(f"{owner}{leaf.member.weight:.0%}, {_describe_warps(leaf)}")
    legend(ax, lines, names)
    label(ax, f"{inputs[column]}, scaled", "f", "Exact GPs")
    return ax


def _median_sweep(x: Floats, column: int, count: int) -> Floats:
    """The median row, with one column run over its range."""
    grid = np.tile(np.median(x, axis=0), (count, 1))
    grid[:, column] = _span(x[:, column], count)
    return grid


def _span(values: Floats, count: int) -> Floats:
    low, high = values.min(), values.max()
    margin = 0.05 * (high - low) or 1.0
    return np.linspace(low - margin, high + margin, count)


def _describe_warps(leaf: Leaf) -> str:
    described = leaf.gp.describe()
    each = {"x": described["inputs"], "y": described["target"]}
    return ", ".join(f"{warp} {of}" for of, warp in each.items() if warp != "plain") or "no warp"


def _band(leaf: Leaf, x: Floats) -> tuple[Floats, Floats, Floats]:
    """The function's mean, and its 95% interval."""
    for part in leaf.within:
        x = part.mean_inputs()(x) if isinstance(part, AutoregressiveOutput) else x
    marginals = leaf.gp.predictor(noise=False)(x)
    lower, upper = (marginals.ppf(np.full(len(x), level)) for level in (0.025, 0.975))
    return marginals.moments()[0], lower, upper


def _passes(model: DeepGPEstimator, table: ArrayLike) -> list[LayerOutput]:
    """Each layer's inputs, moments and flows on the model's own sample paths, in scaled units."""
    fitted = fitted_of(model)
    x = spread_rows(fitted.encoding.transform(encode_rows(model, table).values))
    gp = fitted.first_deep_gp()
    with numerics():
        return jax.device_get(compiled(DeepGP.propagate)(gp.model, fitted.scaled(x), gp.draws))


def _names(model: DeepGPEstimator) -> list[str]:
    fitted = fitted_of(model)
    names = [label for labels in fitted.encoding.labels() for label in labels]
    marks = len(fitted.units.x.scale) - len(names)
    return ["x"] if names == ["x0"] and not marks else names + ["a gap's mark"] * marks


def _colours(count: int) -> list[str]:
    return [BLUE, *(f"C{unit}" for unit in range(1, count))]
