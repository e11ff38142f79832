"""Figures of an exact GP's hidden layer. They need no JAX."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from deepwarp.arrays import Floats
from deepwarp.core.flows.inputs import warp_features, warp_inputs
from deepwarp.core.kernels import Feature, HiddenUnit
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.warped import WarpedGP
from deepwarp.report.style import BLUE, GREY, SERIES, label, legend, shorten

_GRID, _BARS = 400, 8


def deep_members(fitted: Fitted) -> list[WarpedGP]:
    """Return the heaviest exact GP with a hidden layer, and any others with the same units."""
    leaves = sorted(fitted.leaves, key=lambda leaf: -leaf.member.weight)
    deep = [
        (leaf.output, gp) for leaf in leaves if isinstance(gp := leaf.gp, WarpedGP) and gp.units
    ]
    layouts = [(output, [(u.flow, u.columns) for u in gp.units]) for output, gp in deep]
    return [gp for (_, gp), layout in zip(deep, layouts, strict=True) if layout == layouts[0]]


def draw_layers(axes: Sequence[Axes], fitted: Fitted, x: Floats) -> list[Axes]:
    """Draw the hidden units, and then the last layer along the line that moves the first unit."""
    first, *_ = members = deep_members(fitted)
    flows = first.model.flows
    x, features = warp_inputs(flows, x), warp_features(flows, fitted.features)
    if first.units[0].flow == "identity":
        _draw_weights(axes[0], first.units, features)
        path = _along(x, _slopes(first.units[0], len(features)))
        position, name = first.units[0](path), "layer 1, unit 1"
    else:
        path, column = _draw_sections(axes[0], members, x, features)
        position, name = path[:, column], f"{features[column].label}, scaled"
    unwarped = first.model._replace(flows=(), x=warp_inputs(flows, first.model.x))
    f = replace(first, model=unwarped).latent()(path)
    mean, half_width = f.mean[:, 0], 1.96 * np.sqrt(f.variance[:, 0])
    axes[1].fill_between(
        position, mean - half_width, mean + half_width, color=BLUE, alpha=0.2, lw=0
    )
    axes[1].plot(position, mean, color=BLUE)
    label(axes[1], name, "f", "Layer 2")
    return list(axes)


def _draw_weights(ax: Axes, units: Sequence[HiddenUnit], features: Sequence[Feature]) -> None:
    slopes = np.array([_slopes(unit, len(features)) for unit in units])
    shown = np.argsort(-np.abs(slopes).max(axis=0), kind="stable")[:_BARS]
    thickness, places = 0.8 / len(units), np.arange(len(shown))
    bars = [
        ax.barh(places - 0.4 + (k + 0.5) * thickness, own[shown], thickness, color=SERIES[k])
        for k, own in enumerate(slopes)
    ]
    ax.set_yticks(places, [shorten(features[j].label, 20) for j in shown], parse_math=False)
    ax.axvline(0, color=GREY, lw=0.8)
    ax.invert_yaxis()
    if len(units) > 1:
        legend(ax, bars, [f"unit {k + 1}" for k in range(len(units))])
    label(ax, "weight of the scaled input", "", "Layer 1")


def _draw_sections(
    ax: Axes, members: Sequence[WarpedGP], x: Floats, features: Sequence[Feature]
) -> tuple[Floats, int]:
    """Cut each unit along the input that moves it most. Return the first unit's cut and input."""
    paths, lines, names = [], [], []
    for k, unit in enumerate(members[0].units):
        sweeps = {j: _along(x, np.arange(x.shape[1]) == j) for j in unit.columns}
        column = list(sweeps)[np.argmax([unit(sweep).std() for sweep in sweeps.values()])]
        paths.append((path := sweeps[column], column))
        h = np.array([gp.units[k](path) for gp in members])
        # Only distances between outputs matter, so each member's level and sign are arbitrary.
        h -= h.mean(axis=1, keepdims=True)
        h[1:] *= np.sign(h[1:] @ h[0])[:, None]
        ax.plot(path[:, column], h[1:].T, color=SERIES[k], alpha=0.3, lw=1)
        lines += ax.plot(path[:, column], unit(path) - unit(path).mean(), color=SERIES[k])
        names.append(features[column].label)
    if len(names) > 1:
        legend(ax, lines, [f"unit {k + 1}: {name}" for k, name in enumerate(names)])
    label(ax, f"{names[0] if len(set(names)) == 1 else 'input'}, scaled", "h, centred", "Layer 1")
    return paths[0]


def _slopes(unit: HiddenUnit, n_inputs: int) -> Floats:
    return unit(np.eye(n_inputs)) - unit(np.zeros((1, n_inputs)))


def _along(x: Floats, direction: Floats) -> Floats:
    """Return a line through the median row, as long as the rows reach in this direction."""
    direction, median = direction / (np.linalg.norm(direction) or 1), np.median(x, axis=0)
    reach = (x - median) @ direction
    return median + np.outer(np.linspace(reach.min(), reach.max(), _GRID), direction)
