"""The figure of a model of exact GPs alone: each member's function along one input."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from deepwarp.arrays import Floats
from deepwarp.predictive.borrowing import Borrowing
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.members import Leaf
from deepwarp.report.style import SERIES, label, legend

_GRID, _COARSE = 400, 16


def draw_members(
    ax: Axes, fitted: Fitted, x: Floats, inputs: Sequence[str], outputs: Sequence[object]
) -> Axes:
    """Those with the most weight, along the scaled input of `x` that moves the first one most."""
    leaves = sorted(fitted.leaves, key=lambda leaf: -leaf.member.weight)[: len(SERIES)]
    coarse = np.vstack([cut(x, column, _COARSE) for column in range(x.shape[1])])
    column = int(_band(leaves[0], coarse)[0].reshape(-1, _COARSE).std(axis=1).argmax())
    grid, lines, names = cut(x, column, _GRID), [], []
    for leaf, colour in zip(leaves, SERIES, strict=False):
        mean, lower, upper = _band(leaf, grid)
        ax.fill_between(grid[:, column], lower, upper, color=colour, alpha=0.15, lw=0)
        lines += ax.plot(grid[:, column], mean, color=colour, zorder=2 + leaf.member.weight)
        owner = "" if leaf.output is None else f"{outputs[leaf.output]}: "
        names.append(f"{owner}{leaf.member.weight:.0%}, {_warps(leaf)}")
    legend(ax, lines, names)
    label(ax, f"{inputs[column]}, scaled", "f", "Exact GPs")
    return ax


def cut(x: Floats, column: int, count: int) -> Floats:
    """The median row, with one column run over its range."""
    grid = np.tile(np.median(x, axis=0), (count, 1))
    grid[:, column] = span(x[:, column], count)
    return grid


def span(values: Floats, count: int) -> Floats:
    low, high = values.min(), values.max()
    margin = 0.05 * (high - low) or 1.0
    return np.linspace(low - margin, high + margin, count)


def _warps(leaf: Leaf) -> str:
    described = leaf.gp.described()
    each = {"x": described["inputs"], "y": described["target"]}
    return ", ".join(f"{warp} {of}" for of, warp in each.items() if warp != "plain") or "no warp"


def _band(leaf: Leaf, x: Floats) -> tuple[Floats, Floats, Floats]:
    """The function's mean, and its 95% interval."""
    for part in leaf.within:
        x = part.mean_inputs()(x) if isinstance(part, Borrowing) else x
    marginals = leaf.gp.predictor(noise=False)(x)
    lower, upper = (marginals.ppf(np.full(len(x), level)) for level in (0.025, 0.975))
    return marginals.moments()[0], lower, upper
