"""Figures of a fitted `DeepGPRegressor`."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from deepwarp.analysis.effects import predict_at, sweep
from deepwarp.arrays import Floats
from deepwarp.core.flows.monotone import Increasing, apply
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.data.columns.kinds import Boolean, Categorical, Column, Datetime
from deepwarp.estimators.deep_gp import DeepGPEstimator
from deepwarp.estimators.trained import encode_rows, fitted_of, target_names
from deepwarp.predictive.distribution import PredictiveDistribution, of_output
from deepwarp.predictive.warped import WarpedGP
from deepwarp.report.style import BLUE, INK, label, panels, shorten

_WIDE = (6.4, 3.8)
_GRID = 400
_ROWS = 100  # enough to find the range that a layer works in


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
    x, fitted = encode_rows(model, X).values, fitted_of(model)
    encoding = fitted.encoding
    names = ["x"] if encoding.names == ("x0",) else list(encoding.names)
    if np.ndim(fitted.units.y.scale):
        raise ValueError("plot.fit draws one output. Draw the bands of predict_dist yourself.")
    if column not in [key for j in encoding.used for key in (j, names[j])]:
        raise ValueError(f"column must be a position from 0 or one of {names}; got {column!r}.")
    index = names.index(column) if isinstance(column, str) else column
    grid = sweep(encoding, x, index, _GRID, margin=0.05)
    distribution = predict_at(fitted, grid, noise=noise)
    (ax,) = panels(1, ax, _WIDE)
    draw_effect(ax, encoding.columns[index], grid[:, index], distribution)
    if y is not None:
        along = as_axis_values(encoding.columns[index], x[:, index])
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
    """Draw the mean and its bands along one column."""
    ax.use_sticky_edges = False  # A line on a bound then stays in view.
    along = as_axis_values(column, values)
    discrete = isinstance(column, Boolean | Categorical)
    for level, alpha in zip(levels, (0.18, 0.35), strict=False):
        lower, upper = distribution.interval(level)
        if discrete:
            draw: Callable[..., object] = partial(ax.bar, values, upper - lower, 0.5, lower)
        else:
            draw = partial(ax.fill_between, along, lower, upper)
        draw(color=BLUE, alpha=alpha, lw=0, label=f"{level:.0%}")
    ax.plot(along, distribution.mean(), "o" if discrete else "-", color=BLUE, label="mean")
    name_ticks(ax, column, values)


def as_axis_values(column: Column, values: Floats) -> Floats | pd.DatetimeIndex:
    return pd.to_datetime(values, unit="D") if isinstance(column, Datetime) else values


def name_ticks(ax: Axes, column: Column, values: Floats) -> None:
    if isinstance(column, Boolean | Categorical):
        names = column.levels if isinstance(column, Categorical) else ("no", "yes")
        shown = [shorten(names[int(value)], 14) for value in values]
        rotation, align = (35, "right") if len("".join(shown)) > 24 else (0, "center")
        ax.set_xticks(values, shown, parse_math=False, rotation=rotation, ha=align)
    elif isinstance(column, Datetime):
        ax.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=3, maxticks=6))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))


def training_curve(model: DeepGPEstimator, *, ax: Axes | None = None) -> Axes:
    """The ELBO or, of exact GPs alone, the evidence at each step, with its running median.

    The first steep rise is cut off.
    """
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
    label(ax, "step", "ELBO" if fitted_of(model).is_deep else "log evidence")
    ax.legend(frameon=False, loc="lower right")
    return ax


def exact_warps(model: DeepGPEstimator) -> list[Increasing | None]:
    """The first output's target warps, if it is a number that exact GPs alone predict."""
    if (fitted := fitted_of(model)).is_deep or hasattr(model, "classes_"):
        return []
    gps = (leaf.gp for leaf in fitted.leaves if not leaf.output)
    return list(dict.fromkeys(gp.target.warp for gp in gps if isinstance(gp, WarpedGP)))


def draw_warps(
    ax: Axes, model: DeepGPEstimator, X: ArrayLike, warps: Sequence[Increasing | None]
) -> Axes:
    """Draw the warps over the targets that `X` reaches. Several are scaled to the same range."""
    fitted = fitted_of(model)
    rows = EncodedRows.of(spread_rows(encode_rows(model, X).values))
    interval = of_output(fitted.distribution(rows), 0).interval(0.95)
    y = np.linspace(np.min(interval), np.max(interval), _GRID)
    scaled = fitted.units.output(0).y.apply(y)
    for warp, style in zip(warps, cycle(["-", "--", "-.", ":"])):
        z = scaled if warp is None else apply(warp, scaled)
        z = z if len(warps) == 1 else (z - z[0]) / (z[-1] - z[0] or 1)
        ax.plot(y, z, style, color=BLUE, label=getattr(warp, "title", "plain"))
    if len(warps) > 1:
        ax.legend(frameon=False)
    label(ax, [*target_names(model), "y"][0], "T(y)", "Target warp")
    return ax


def spread_rows(x: Floats) -> Floats:
    """Rows from one end of the first column to the other."""
    return x[np.argsort(x[:, 0])[np.linspace(0, len(x) - 1, _ROWS).astype(int)]]
