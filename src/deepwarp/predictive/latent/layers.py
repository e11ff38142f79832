"""What a fitted hierarchy tells of each of its latent layers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.exceptions import warn
from deepwarp.models.collapsed.bound import Data, Hierarchy
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.posterior import Levels
from deepwarp.models.collapsed.structure import explained, thresholds, usages

COLLAPSED = 2.0  # the SNR at or under which a mapping has explained less than it has left


class LatentLayer(NamedTuple):
    """One latent layer, with its dimensions sorted by relevance.

    Its groups are the mappings that read it: the views for layer 0, and above that the groups of
    the layer below.
    """

    mean: Floats  # (rows, dims)
    variance: Floats  # (rows, dims)
    groups: tuple[str, ...]
    outputs: tuple[Ints, ...]  # each group's columns, or dimensions of the layer below
    weights: Floats  # (groups, dims)
    relevance: Floats  # (groups, dims)
    snr: Floats  # (groups,)
    variance_explained: Floats  # (groups, dims)
    variance_explained_by_output: Floats  # (outputs, dims)
    output_names: tuple[str, ...]

    @property
    def active(self) -> Mask:
        """(groups, dims): whether the relevance is above 0.01, or above five columns' worth."""
        return self.relevance > thresholds(self.outputs)[:, None]

    @property
    def n_active(self) -> int:
        """How many dimensions are active in any group. They come first."""
        return int(self.active.any(axis=0).sum())

    @property
    def shared(self) -> list[int]:
        """The dimensions that are active in two groups or more."""
        return np.flatnonzero(self.active.sum(axis=0) > 1).tolist()

    @property
    def private(self) -> dict[str, list[int]]:
        """For each group, the dimensions that are active in it alone."""
        alone = self.active & (self.active.sum(axis=0) == 1)
        return {g: np.flatnonzero(row).tolist() for g, row in zip(self.groups, alone, strict=True)}

    def top_features(self, dim: int, n: int = 5) -> "pd.Series[float]":
        """The `n` outputs of which this dimension explains the largest share of variance."""
        shares = self.variance_explained_by_output[:, position(dim, self.mean.shape[1], "dim")]
        return pd.Series(shares, self.output_names, name=f"dim {dim}").nlargest(n)

    def __repr__(self) -> str:
        rows, dims = self.mean.shape
        return f"<LatentLayer of {rows} rows: {self.n_active} of {dims} dimensions active>"


def unplaced(layer: LatentLayer) -> Mask:
    """(rows, dims): where others are placed, but this row is left at the prior's mean."""
    prior = layer.mean.var(axis=0) + layer.variance.mean(axis=0)
    return layer.variance > np.maximum(0.5 * prior, 4 * np.quantile(layer.variance, 0.05, axis=0))


def position(value: object, count: int, name: str) -> int:
    """An index from either end, as one from the start."""
    if (
        isinstance(value, bool)
        or not isinstance(value, int | np.integer)
        or not -count <= value < count
    ):
        raise ValueError(f"{name} must be a whole number from 0 to {count - 1}, got {value!r}.")
    return int(value) % count


def metric(layer: LatentLayer) -> Floats:
    """Factors that give all dimensions the ARD weight of the first, down to a thousandth.

    Summed over the views, so that a distance counts each of them alike.
    """
    weights = layer.weights.sum(axis=0) + 1e-300
    return np.sqrt(np.clip(weights / weights[0], 1e-6, 1e6)) if layer.n_active else 1 + 0 * weights


def in_units(layer: LatentLayer, factors: Floats) -> LatentLayer:
    """The same layer with each dimension multiplied by its factor."""
    return layer._replace(
        mean=layer.mean * factors,
        variance=layer.variance * factors**2,
        weights=layer.weights / factors**2,
    )


def describe(
    model: Hierarchy,
    data: Data,
    layers: list[Normals],
    levels: Levels,
    view_names: Sequence[str],
    column_names: Sequence[str],
) -> tuple[LatentLayer, ...]:
    described = []
    for h, use in enumerate(usages(model, data, layers)[: len(model.latents)]):
        names = [f"dim {q}" for q in range(layers[h - 1].mean.shape[1])] if h else column_names
        by_output, by_group = np.zeros((len(names), use.weights.shape[1])), []
        squares = explained(model, data, layers, h)
        for link, (total, removed) in zip(levels[h], squares, strict=True):
            by_output[link.outputs] = (removed / np.maximum(total, 1e-300)).T
            by_group.append(removed.sum(axis=1) / max(total.sum(), 1e-300))
        groups = [f"group {g}" for g in range(len(by_group))] if h else view_names
        described.append(
            LatentLayer(
                *layers[h],
                groups=tuple(groups),
                outputs=tuple(link.outputs for link in levels[h]),
                weights=use.weights,
                relevance=use.relevance,
                snr=use.snr,
                variance_explained=np.array(by_group),
                variance_explained_by_output=by_output,
                output_names=tuple(names),
            )
        )
    return tuple(described)


def warn_of_collapse(layers: Sequence[LatentLayer]) -> None:
    for h, layer in enumerate(layers):
        if h and layer.snr.max() <= COLLAPSED:
            message = (
                f"Layer {h} has collapsed: its signal-to-noise ratio is {layer.snr.max():.2g}, so "
                f"it takes layer {h - 1} for noise. Use fewer layers, or raise min_snr."
            )
        elif (
            not h
            and (weak := layer.variance_explained.sum(axis=1) < 5 * thresholds(layer.outputs)).any()
        ):
            message = (
                f"Layer 0 has collapsed for the view(s) {np.array(layer.groups)[weak].tolist()}: "
                "it explains next to none of their variance and takes the rest for noise. Their "
                "columns may be unrelated; otherwise try more latent_dims or n_init."
            )
        else:
            continue
        warn(message)
