"""A slice of a result through the best run, over the inputs that count most."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from deepwarp.analysis.campaign.state import Campaign
from deepwarp.analysis.campaign.surrogate import ResponseModel
from deepwarp.analysis.space.conditions import Comparison, conjuncts
from deepwarp.arrays import Floats, Mask

_SIDE, _PROBES = 41, 256


class Slice(NamedTuple):
    columns: list[int]  # These are two inputs, or three parts of a mixture.
    values: Floats
    mean: Floats
    is_allowed: Mask


def slices(campaign: Campaign, name: str, centre: Floats) -> list[Slice]:
    """Return a triangle if a mixture counts most, or else each pair of the three leading inputs."""
    space, model = campaign.space, next(own for own in campaign.models if name in own.results)
    gains, parts = _total_effects(campaign, model, name), mixture_parts(campaign)
    ranked = [j for j in sorted(gains, key=lambda j: -gains[j]) if space.axes[j].ordered]
    leading = [j for j in ranked if j in parts][:3]
    others = [j for j in ranked if j not in (parts if len(parts) > 2 else parts[1:])]
    others = [j for k, j in enumerate(others[:3]) if k < 2 or gains[j] > 0.1 * max(gains.values())]
    found = [(sorted(leading), _triangle(centre, sorted(leading)))] if len(leading) == 3 else []
    for pair in (
        combinations(others, 2) if len(others) > 1 else [others] * (len(others) == 1 and not found)
    ):
        grids = np.meshgrid(*(ticks(campaign, j) for j in pair))
        values = np.tile(centre, (grids[0].size, 1))
        values[:, pair] = np.column_stack([grid.ravel() for grid in grids])
        if len(parts) == 2:
            values[:, parts[1]] = centre[parts].sum() - values[:, parts[0]]
        found.append((list(pair), values))
    named = [(columns, space.canonical(values)) for columns, values in found[:3]]
    return [Slice(c, v, model.mean(v, name), _is_allowed(campaign, v, c)) for c, v in named]


def mixture_parts(campaign: Campaign) -> list[int]:
    """Return the columns of the longest plain sum that a constraint fixes."""
    names, sums = campaign.space.encoding.names, list[list[int]]()
    for part in (part for own in campaign.region.constraints for part in conjuncts(own.condition)):
        if isinstance(part, Comparison) and part.relation == "==" and not part.formula.terms:
            is_plain = len({*part.formula.weights.values()}) == 1 < len(part.names)
            sums += [sorted(map(names.index, part.names))] * is_plain
    return max(sums, key=len, default=[])


def _total_effects(campaign: Campaign, model: ResponseModel, name: str) -> dict[int, float]:
    """Return the mean squared change when each input is taken from another allowed run."""
    rng, space = np.random.default_rng(0), campaign.space
    runs = (
        campaign.region.sample(_PROBES, rng) if campaign.candidates is None else campaign.candidates
    )
    runs = rng.permutation(runs)[:_PROBES]
    before, gains = model.mean(runs, name), {}
    for j in (j for j in space.axes if len(np.unique(runs[:, j])) > 1):
        changed = runs.copy()
        changed[:, j] = np.roll(runs[:, j], 1)
        gains[j] = float(np.mean((model.mean(changed, name) - before) ** 2))
    return gains


def ticks(campaign: Campaign, j: int) -> Floats:
    axis = campaign.space.axes[j]
    space = np.geomspace if getattr(axis, "log", False) else np.linspace
    return space(axis.low, axis.high, _SIDE)


def _triangle(centre: Floats, columns: list[int]) -> Floats:
    """Share out among three parts what they hold together in this run."""
    shares = np.array(
        [(a, b, _SIDE - a - b) for a in range(_SIDE + 1) for b in range(_SIDE + 1 - a)]
    )
    values = np.tile(centre, (len(shares), 1))
    values[:, columns] = shares / _SIDE * centre[columns].sum()
    return values


def _is_allowed(campaign: Campaign, values: Floats, columns: list[int]) -> Mask:
    """Steps are ignored, since the slice is drawn between them too."""
    axes, named = campaign.space.axes, campaign.space.by_name(values)
    inside = [
        (axes[j].low - 1e-9 <= values[:, j]) & (values[:, j] <= axes[j].high + 1e-9)
        for j in columns
    ]
    met = [own.condition.violation(named, 0.01) == 0 for own in campaign.region.constraints]
    return np.all([*inside, *met], axis=0)
