"""The summary of each latent layer of a fitted hierarchy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Indices, Mask, Matrix, Vector
from deepwarp.exceptions import warn
from deepwarp.models.collapsed.bound import Data, Hierarchy
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.posterior import Levels
from deepwarp.models.collapsed.relevance import relevances, thresholds, variance_explained

_COLLAPSED_SNR = 2.0  # At or below this SNR, a mapping leaves more variance than it explains.


class LatentLayer(NamedTuple):
    """One latent layer, with its dimensions sorted by relevance.

    Its groups are the mappings from it: the views for layer 0, and for a higher layer the groups of
    dimensions of the layer below.
    """

    mean: Matrix  # (rows, dims)
    variance: Matrix  # (rows, dims)
    groups: tuple[str, ...]
    outputs: tuple[Indices, ...]  # each group's columns, or dimensions of the layer below
    weights: Matrix  # (groups, dims)
    relevance: Matrix  # (groups, dims)
    snr: Vector  # (groups,)
    variance_explained: Matrix  # (groups, dims)
    variance_explained_by_output: Matrix  # (outputs, dims)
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
    """A (rows, dims) mask of the latents that the data left near the prior, unlike most rows'."""
    prior = layer.mean.var(axis=0) + layer.variance.mean(axis=0)
    return layer.variance > np.maximum(0.5 * prior, 4 * np.quantile(layer.variance, 0.05, axis=0))


def position(value: object, count: int, name: str) -> int:
    """Check an index, which may be negative, and count it from the start."""
    if (
        isinstance(value, bool)
        or not isinstance(value, int | np.integer)
        or not -count <= value < count
    ):
        raise ValueError(f"{name} must be a whole number from 0 to {count - 1}, got {value!r}.")
    return int(value) % count


def metric(layer: LatentLayer) -> Floats:
    """Scale factors that give every dimension the ARD weight of the first, within a limit.

    The weights are summed over the views, so that a distance counts every view alike.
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
    for h, of_level in enumerate(relevances(model, data, layers)[: len(model.latents)]):
        names = [f"dim {q}" for q in range(layers[h - 1].mean.shape[1])] if h else column_names
        by_output, by_group = np.zeros((len(names), of_level.weights.shape[1])), []
        squares = variance_explained(model, data, layers, h)
        for mapping, (total, removed) in zip(levels[h], squares, strict=True):
            by_output[mapping.outputs] = (removed / np.maximum(total, 1e-300)).T
            by_group.append(removed.sum(axis=1) / max(total.sum(), 1e-300))
        groups = [f"group {g}" for g in range(len(by_group))] if h else view_names
        described.append(
            LatentLayer(
                *layers[h],
                groups=tuple(groups),
                outputs=tuple(mapping.outputs for mapping in levels[h]),
                weights=of_level.weights,
                relevance=of_level.relevance,
                snr=of_level.snr,
                variance_explained=np.array(by_group),
                variance_explained_by_output=by_output,
                output_names=tuple(names),
            )
        )
    return tuple(described)


def warn_of_collapse(layers: Sequence[LatentLayer]) -> None:
    first = layers[0]
    if (weak := first.variance_explained.sum(axis=1) < 5 * thresholds(first.outputs)).any():
        warn(
            f"Layer 0 has collapsed for the view(s) {np.array(first.groups)[weak].tolist()}: "
            "it explains next to none of their variance and takes the rest for noise. Their "
            "columns may be unrelated; otherwise try more latent_dims or n_init."
        )
    for h, layer in enumerate(layers[1:], start=1):
        if layer.snr.max() <= _COLLAPSED_SNR:
            warn(
                f"Layer {h} has collapsed: its signal-to-noise ratio is {layer.snr.max():.2g}, so "
                f"it takes layer {h - 1} for noise. Use fewer layers, or raise min_snr."
            )
