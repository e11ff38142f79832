"""Figures of a fitted `DeepGPRegressor`."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from deepwarp.analysis.effects import at, sweep
from deepwarp.analysis.layers import layer_moments, passes
from deepwarp.arrays import Floats
from deepwarp.core.flows.host import apply, take
from deepwarp.core.layer import Layer
from deepwarp.core.passes import Pass
from deepwarp.data.columns.encoding import Rows
from deepwarp.data.columns.kinds import Boolean, Categorical, Column, Dated
from deepwarp.estimators.deep_gp import DeepGPEstimator
from deepwarp.estimators.supervised import fitted_of, rows_of
from deepwarp.predictive.distribution import PredictiveDistribution
from deepwarp.report.style import BLUE, GREY, INK, label, panels, short

_WIDE, _SQUARE = (6.4, 3.8), (3.8, 3.3)
_GRID = 400
_ROWS = 100  # enough to find the range that a layer works in
_CURVES = 20  # of an input-dependent flow, for each unit


def fit(
    model: DeepGPEstimator,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    column: int | str = 0,
    noise: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The mean and the 50% and 95% bands along one column, with the data if `y` is given.

    Any other columns are held at their medians in `X`, or at their most common levels.
    """
    x, fitted = rows_of(model, X).values, fitted_of(model)
    encoding = fitted.encoding
    names = ["x"] if encoding.names == ("x0",) else list(encoding.names)
    if np.ndim(fitted.units.y.scale):
        raise ValueError("plot.fit draws one output. Draw the bands of predict_dist yourself.")
    if column not in [key for j in encoding.used for key in (j, names[j])]:
        raise ValueError(f"column must be a position from 0 or one of {names}; got {column!r}.")
    index = names.index(column) if isinstance(column, str) else column
    grid = sweep(encoding, x, index, _GRID, margin=0.05)
    distribution = at(fitted, grid, noise=noise)
    (ax,) = panels(1, ax, _WIDE)
    draw_effect(ax, encoding.columns[index], grid[:, index], distribution)
    if y is not None:
        along = placed(encoding.columns[index], x[:, index])
        ax.scatter(along, np.ravel(y), s=7, color=INK, alpha=0.6, lw=0, label="data")
    held = " (other inputs at typical values)" if len(names) > 1 else ""
    label(ax, names[index] + held, str(model.target_name_ or "y"))
    ax.legend(frameon=False)
    return ax


def draw_effect(
    ax: Axes,
    column: Column,
    values: Floats,
    distribution: PredictiveDistribution,
    levels: Sequence[float] = (0.95, 0.5),
) -> None:
    """The mean and its bands."""
    ax.use_sticky_edges = False  # so that a line on a bound stays in view
    along = placed(column, values)
    discrete = isinstance(column, Boolean | Categorical)
    for level, alpha in zip(levels, (0.18, 0.35), strict=False):
        lower, upper = distribution.interval(level)
        style: dict[str, Any] = {"color": BLUE, "alpha": alpha, "lw": 0, "label": f"{level:.0%}"}
        if discrete:
            ax.bar(values, upper - lower, 0.5, lower, **style)
        else:
            ax.fill_between(along, lower, upper, **style)
    ax.plot(along, distribution.mean(), "o" if discrete else "-", color=BLUE, label="mean")
    name_ticks(ax, column, values)


def placed(column: Column, values: Floats) -> Floats | pd.DatetimeIndex:
    return pd.to_datetime(values, unit="D") if isinstance(column, Dated) else values


def name_ticks(ax: Axes, column: Column, values: Floats) -> None:
    if isinstance(column, Boolean | Categorical):
        names = column.levels if isinstance(column, Categorical) else ("no", "yes")
        shown = [short(names[int(value)], 14) for value in values]
        slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if len("".join(shown)) > 24 else {}
        ax.set_xticks(values, shown, parse_math=False, **slant)
    elif isinstance(column, Dated):
        ax.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=3, maxticks=6))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))


def layers(
    model: DeepGPEstimator, X: ArrayLike, *, axes: Sequence[Axes] | None = None
) -> list[Axes]:
    """Each layer's GPs before their flow, with 95% bands, over the range that `X` reaches.

    A layer with several inputs is cut along the one that moves its outputs most.
    """
    steps = _passes(model, X)
    chosen = panels(len(steps), axes, _SQUARE)
    for index, (ax, step, layer) in enumerate(zip(chosen, steps, model.model_.layers, strict=True)):
        inputs = np.asarray(step.inputs).mean(axis=0)
        cuts = [_cut(layer, inputs, column) for column in range(inputs.shape[1])]
        column = int(np.argmax([mean.std(axis=0).sum() for _, mean, _ in cuts]))
        along, mean, std = cuts[column]
        for unit, colour in enumerate(_colours(mean.shape[1])):
            reach = 1.96 * std[:, unit]
            band = mean[:, unit] - reach, mean[:, unit] + reach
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
            label(
                ax, "f", "G(f)", "Output flow" if step is steps[-1] else f"Flow of layer {number}"
            )
    if warp is not None:
        ax, fitted = next(free), fitted_of(model)
        reach = fitted.distribution(Rows.of(_spread(rows_of(model, X).values))).interval(0.95)
        y = np.linspace(np.min(reach), np.max(reach), _GRID)
        ax.plot(y, apply(warp, fitted.units.y.apply(y)), color=BLUE)
        label(ax, str(model.target_name_ or "y"), "T(y)", "Target warp")
    return chosen


def training_curve(model: DeepGPEstimator, *, ax: Axes | None = None) -> Axes:
    """The ELBO at each step, with its running median. The first steep climb is cut off."""
    check_is_fitted(model)
    curve = model.training_curve_
    smooth = pd.Series(curve).rolling(1 + len(curve) // 50, center=True, min_periods=1).median()
    (ax,) = panels(1, ax, _WIDE)
    steps = np.arange(1, len(curve) + 1)
    ax.plot(steps, curve, color=BLUE, alpha=0.25, lw=0.6, label="each step")
    ax.plot(steps, smooth, color=BLUE, label="running median")
    low, high = np.quantile(curve, [0.04, 1])
    if low < high:
        ax.set_ylim(low - 0.1 * (high - low), high + 0.05 * (high - low))
    label(ax, "step", "ELBO")
    ax.legend(frameon=False, loc="lower right")
    return ax


def _draw_flow(ax: Axes, step: Pass) -> None:
    flow = step.flow
    assert flow is not None
    n_samples, n_rows = next((leaf.shape[:2] for leaf in jax.tree.leaves(flow)), (1, 1))
    rows = np.unique(np.linspace(0, n_rows - 1, _CURVES).astype(int))
    mean, reach = np.asarray(step.mean), 2 * np.sqrt(step.variance)
    width = next((leaf.shape[2] for leaf in jax.tree.leaves(flow)), mean.shape[2])
    for unit, colour in enumerate(_colours(width)):
        f = _span(np.array([mean - reach, mean + reach])[..., unit % mean.shape[2]])
        curves = take(flow, (rows % n_samples, rows, unit))
        g = apply(curves, np.tile(f, (len(rows), 1)), axes=1)
        ax.plot(
            f, g.T, color=colour, alpha=1 if n_rows == 1 else 0.35, lw=1.5 if n_rows == 1 else 1
        )
    ax.autoscale_view()
    ax.autoscale(False)
    ax.axline((0, 0), slope=1, color=GREY, lw=0.8, ls=":", zorder=0)


def _cut(layer: Layer, inputs: Floats, column: int) -> tuple[Floats, Floats, Floats]:
    grid = np.tile(np.median(inputs, axis=0), (_GRID, 1))
    grid[:, column] = _span(inputs[:, column])
    mean, variance = layer_moments(layer, grid)
    return grid[:, column], mean, np.sqrt(variance)


def _passes(model: DeepGPEstimator, table: ArrayLike) -> list[Pass]:
    fitted = fitted_of(model)
    return passes(fitted, _spread(fitted.encoding.completed(rows_of(model, table).values)))


def _spread(x: Floats) -> Floats:
    """Rows from one end of the first column to the other."""
    return x[np.argsort(x[:, 0])[np.linspace(0, len(x) - 1, _ROWS).astype(int)]]


def _names(model: DeepGPEstimator) -> list[str]:
    fitted = fitted_of(model)
    names = [label for labels in fitted.encoding.labels() for label in labels]
    marks = len(fitted.units.x.scale) - len(names)
    return ["x"] if names == ["x0"] and not marks else names + ["a gap's mark"] * marks


def _span(values: Floats) -> Floats:
    low, high = values.min(), values.max()
    margin = 0.05 * (high - low) or 1.0
    return np.linspace(low - margin, high + margin, _GRID)


def _colours(count: int) -> list[str]:
    return [BLUE, *(f"C{unit}" for unit in range(1, count))]
