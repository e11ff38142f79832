"""Automatic relevance determination: which latent dimensions matter, and to which outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask, Tensor
from deepwarp.models.collapsed.bound import Data, Hierarchy, layer_groups
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.mapping import Mapping, OutputBlocks, permute_inputs, slopes
from deepwarp.models.collapsed.outputs import impute_block
from deepwarp.models.collapsed.posterior import level_outputs, marginals, optimal_inducing
from deepwarp.runtime.trees import tree_map

_ACTIVE_COLUMNS = 5
_ACTIVE = 0.01  # At this relevance, a dimension explains about 1% of the outputs' variance.


class Relevance(NamedTuple):
    """The relevance of a layer's dimensions to each mapping from it, along the first axis."""

    weights: Floats  # ARD weights, times the kernel's variance over that of the outputs
    relevance: Floats  # weights times the variance of the means
    snr: Floats


def thresholds(outputs: Sequence[Ints]) -> Floats:
    """The relevance of an active dimension, by group. In a wide view, a few columns suffice."""
    return np.minimum(_ACTIVE, _ACTIVE_COLUMNS / np.array([len(group) for group in outputs]))


def relevances(model: Hierarchy, data: Data, layers: list[Normals]) -> list[Relevance]:
    """The relevances at each level of mappings. The views must be scaled to a variance of 1."""
    by_level: list[Relevance] = []
    for h, level in enumerate(model.mappings):
        signal = np.ones(len(level))
        if h:  # Inactive dimensions have no variance, and would dilute that of the others.
            variance = layers[h - 1].mean.var(axis=0)
            active = _active(by_level[-1], layer_groups(data, h - 1))
            groups = [(variance[dims], active[dims]) for dims in layer_groups(data, h)]
            signal = np.array([v[used].mean() if used.any() else 0.0 for v, used in groups])
        noise = np.array([np.mean(mapping.noise_variance) for mapping in level])
        weights = np.array([slopes(mapping) for mapping in level])
        weights *= ((signal > 0) / np.where(signal > 0, signal, 1))[:, None]
        by_level.append(Relevance(weights, weights * layers[h].mean.var(axis=0), signal / noise))
    return by_level


def sort_by_relevance(model: Hierarchy, data: Data) -> tuple[Hierarchy, Data, list[Ints]]:
    """Sort each layer's dimensions by their largest relevance. Also return the permutations."""
    by_level = relevances(model, data, marginals(model, data))
    mappings, latents, groups = list(model.mappings), list(model.latents), list(data.groups)
    orders = [
        np.lexsort([-of_level.relevance.max(axis=0), ~_active(of_level, layer_groups(data, h))])
        for h, of_level in enumerate(by_level[: len(latents)])
    ]
    for h, order in enumerate(orders):
        mappings[h] = tuple(permute_inputs(mapping, order) for mapping in mappings[h])
        latents[h] = tree_map(lambda a, order=order: a[:, order], latents[h])
        if h < len(groups):
            moved = (np.argsort(order)[list(dims)] for dims in groups[h])
            groups[h] = tuple(tuple(sorted(dims.tolist())) for dims in moved)
    sorted_model = Hierarchy(tuple(mappings), tuple(latents), model.time_kernel)
    return sorted_model, data._replace(groups=tuple(groups)), orders


def variance_explained(
    model: Hierarchy, data: Data, layers: list[Normals], h: int
) -> list[tuple[Floats, Floats]]:
    """Apply `_explained_by_dimension` to each mapping from layer h."""
    pairs = zip(model.mappings[h], level_outputs(data, layers, h), strict=True)
    return [_explained_by_dimension(mapping, layers[h], view) for mapping, view in pairs]


def _active(of_level: Relevance, outputs: Sequence[Ints]) -> Mask:
    return np.any(of_level.relevance > thresholds(outputs)[:, None], axis=0)


def _explained_by_dimension(
    mapping: Mapping, x: Normals, view: OutputBlocks
) -> tuple[Floats, Floats]:
    """Each output's sum of squares, and the reduction in it as each dimension is added.

    q(u) is refitted to the first k dimensions, for each k. Merely zeroing the others would evaluate
    the mapping where it has no data.
    """
    n_dims, centre = x.mean.shape[1], x.mean.mean(axis=0)
    residuals = np.empty((n_dims + 1, sum(len(columns) for columns, _ in view)))
    for columns, block in view:
        y = block.values.mT.reshape(-1, block.values.shape[1])[: len(columns)]
        seen, imputed = block.seen[: len(columns)] * ~np.isnan(y), impute_block(mapping, x, block)
        y = np.nan_to_num(y)
        for count in range(n_dims + 1):
            kept = np.arange(n_dims) < count
            part = Normals(np.where(kept, x.mean, centre), kept * x.variance)
            z: Tensor = np.where(kept, mapping.inducing, centre)
            truncated = Mapping(mapping.kernel, z, mapping.noise)
            stats, mean = optimal_inducing(truncated, part, columns, imputed)
            residuals[count, columns] = np.sum(seen * (y - mean @ stats.projection.T) ** 2, axis=1)
    return residuals[0], -np.diff(np.minimum.accumulate(residuals), axis=0)
