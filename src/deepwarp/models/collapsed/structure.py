"""What a trained hierarchy has found: which dimensions matter, and to what."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from deepwarp.arrays import Floats, Ints, Mask, Tensor
from deepwarp.models.collapsed.ard import reordered, slopes
from deepwarp.models.collapsed.bound import Data, Hierarchy, layer_groups
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.filling import filled
from deepwarp.models.collapsed.mapping import Mapping, Sheets
from deepwarp.models.collapsed.posterior import best_inducing, marginals, output_sheets

_COLUMNS = 5
_ACTIVE = 0.01  # the relevance at which a dimension moves the outputs by 1% of their variance


class Usage(NamedTuple):
    """How the mappings that read a layer use it. The first axis runs over them."""

    weights: Floats  # ARD weights, times the kernel's variance over that of the outputs
    relevance: Floats  # weights times the variance of the means
    snr: Floats


def thresholds(outputs: Sequence[Ints]) -> Floats:
    """By group, the relevance of an active dimension. Of a wide view, a few columns' worth do."""
    return np.minimum(_ACTIVE, _COLUMNS / np.array([len(group) for group in outputs]))


def usages(model: Hierarchy, data: Data, layers: list[Normals]) -> list[Usage]:
    """One for each level of mappings. The views must have been scaled to a variance of 1."""
    uses: list[Usage] = []
    for h, level in enumerate(model.mappings):
        signal = np.ones(len(level))
        if h:  # idle dimensions have no variance, and would water down that of the others
            variance = layers[h - 1].mean.var(axis=0)
            active = _active(uses[-1], layer_groups(data, h - 1))
            groups = [(variance[dims], active[dims]) for dims in layer_groups(data, h)]
            signal = np.array([v[used].mean() if used.any() else 0.0 for v, used in groups])
        noise = np.array([np.mean(mapping.noise_variance) for mapping in level])
        weights = np.array([slopes(mapping) for mapping in level])
        weights *= ((signal > 0) / np.where(signal > 0, signal, 1))[:, None]
        uses.append(Usage(weights, weights * layers[h].mean.var(axis=0), signal / noise))
    return uses


def by_relevance(model: Hierarchy, data: Data) -> tuple[Hierarchy, Data, list[Ints]]:
    """The same model with each layer's dimensions sorted by their largest relevance, and how."""
    uses = usages(model, data, marginals(model, data))
    mappings, latents, groups = list(model.mappings), list(model.latents), list(data.groups)
    orders = [
        np.lexsort([-use.relevance.max(axis=0), ~_active(use, layer_groups(data, h))])
        for h, use in enumerate(uses[: len(latents)])
    ]
    for h, order in enumerate(orders):
        mappings[h] = tuple(reordered(mapping, order) for mapping in mappings[h])
        latents[h] = jax.tree.map(lambda a, order=order: a[:, order], latents[h])
        if h < len(groups):
            moved = (np.argsort(order)[list(dims)] for dims in groups[h])
            groups[h] = tuple(tuple(sorted(dims.tolist())) for dims in moved)
    sorted_model = Hierarchy(tuple(mappings), tuple(latents), model.time_kernel)
    return sorted_model, data._replace(groups=tuple(groups)), orders


def explained(
    model: Hierarchy, data: Data, layers: list[Normals], h: int
) -> list[tuple[Floats, Floats]]:
    """For each mapping that reads layer h, what `_explained` gives."""
    pairs = zip(model.mappings[h], output_sheets(data, layers, h), strict=True)
    return [_explained(mapping, layers[h], view) for mapping, view in pairs]


def _active(use: Usage, outputs: Sequence[Ints]) -> Mask:
    return np.any(use.relevance > thresholds(outputs)[:, None], axis=0)


def _explained(mapping: Mapping, x: Normals, view: Sheets) -> tuple[Floats, Floats]:
    """The sum of squares of each output, and how much of it each dimension removes in its turn.

    q(u) is fitted anew to the first k dimensions, for each k. Merely zeroing the others would ask
    the mapping about places where it has no data.
    """
    n_dims, centre = x.mean.shape[1], x.mean.mean(axis=0)
    left = np.empty((n_dims + 1, sum(len(columns) for columns, _ in view)))
    for columns, sheet in view:
        y = sheet.values.mT.reshape(-1, sheet.values.shape[1])[: len(columns)]
        seen, whole = sheet.seen[: len(columns)] * ~np.isnan(y), filled(mapping, x, sheet)
        y = np.nan_to_num(y)
        for count in range(n_dims + 1):
            kept = np.arange(n_dims) < count
            part = Normals(np.where(kept, x.mean, centre), kept * x.variance)
            z: Tensor = np.where(kept, mapping.inducing, centre)
            flat = Mapping(mapping.kernel, z, mapping.noise)
            parts, mean = best_inducing(flat, part, columns, whole)
            left[count, columns] = np.sum(seen * (y - mean @ parts.projection.T) ** 2, axis=1)
    return left[0], -np.diff(np.minimum.accumulate(left), axis=0)
