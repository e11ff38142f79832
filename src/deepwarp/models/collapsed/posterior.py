"""A trained hierarchy with its best q(u) written out, which frees it from the training data."""

from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from numpy.typing import NDArray

from deepwarp.arrays import Floats, Ints
from deepwarp.core.kernels import Kernel
from deepwarp.core.layer import Layer
from deepwarp.models.collapsed.ard import each_term
from deepwarp.models.collapsed.bound import Data, Hierarchy, for_sheet, layer_groups
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.filling import filled, statistics
from deepwarp.models.collapsed.mapping import JITTER, Collapse, Mapping, Sheet, Sheets
from deepwarp.models.collapsed.outputs import sheets
from deepwarp.models.collapsed.parents import smooth
from deepwarp.runtime.compiling import compiled


class Link(NamedTuple):
    """A mapping as a sparse layer: output = sqrt(amplitude) layer(x) + noise."""

    layer: Layer
    amplitude: Floats
    noise: Floats  # the variance of each output's
    outputs: Ints  # their positions in the layer below


Levels = tuple[tuple[Link, ...], ...]


def marginals(model: Hierarchy, data: Data) -> list[Normals]:
    """q(x_n) in each latent layer, and then the observed inputs if there are any."""
    layers = [latents.normals for latents in model.latents]
    if data.timeline is not None:
        smoothed, _ = compiled(smooth)(model.time_kernel, layers[-1], data.timeline)
        layers[-1] = jax.device_get(smoothed)
    return layers if data.inputs is None else [*layers, Normals(data.inputs)]


def output_sheets(data: Data, layers: list[Normals], h: int) -> list[Sheets]:
    """What each mapping that reads layer h is fitted to."""
    if h == 0:
        return list(data.views)
    return [sheets(layers[h - 1].mean[:, dims]) for dims in layer_groups(data, h)]


def export(model: Hierarchy, data: Data, layers: list[Normals], columns: list[Ints]) -> Levels:
    """`layers` are the model's marginals, and `columns` each view's positions in the table."""
    levels = []
    for h, level in enumerate(model.mappings):
        outputs = layer_groups(data, h) if h else columns
        links = []
        for mapping, view, dims in zip(level, output_sheets(data, layers, h), outputs, strict=True):
            spread = layers[h - 1].variance[:, dims] if h else None
            links.append(link_of(mapping, layers[h], view, spread, np.asarray(dims, np.int64)))
        levels.append(tuple(links))
    return tuple(levels)


def best_inducing(
    mapping: Mapping, x: Normals, columns: Ints, sheet: Sheet
) -> tuple[Collapse, Floats]:
    """The statistics of a sheet, and the mean of the whitened q(u) of each of its columns."""
    parts = statistics(mapping := for_sheet(mapping, columns, sheet), x, sheet)
    pull = parts.projection.T @ sheet.values / mapping.noise_variance[..., None, None]
    return parts, (parts.covariance @ pull).mT.reshape(-1, len(mapping.inducing))[: len(columns)]


def link_of(
    mapping: Mapping, x: Normals, view: Sheets, spread: Floats | None, outputs: Ints
) -> Link:
    """With the best q(u). The `spread` is the outputs' variance, if they are latent."""
    m, noise = len(mapping.inducing), np.broadcast_to(mapping.noise_variance, len(outputs))
    shared = len(view) == 1 and len(view[0][1].seen) == 1 and spread is None
    mean, covariance = np.empty((len(outputs), m)), np.empty((1 if shared else len(outputs), m, m))
    for columns, sheet in view:
        parts, mean[columns] = best_inducing(mapping, x, columns, filled(mapping, x, sheet))
        covariance[slice(None) if shared else columns] = parts.covariance[: len(columns)]
    if spread is not None:  # the best q(u) follows the outputs, and these are uncertain
        gain = parts.projection[: len(spread)] @ parts.covariance[0] / noise[0]
        covariance += (spread.T[:, None, :] * gain.T) @ gain

    def to_unit(term: Kernel) -> Kernel:
        lower = np.log(parts.amplitude)
        return eqx.tree_at(lambda k: k.variance.log, term, replace_fn=lambda a: a - lower)

    layer = Layer(mapping.inducing, kernel=each_term(mapping.kernel, to_unit), jitter=JITTER)
    layer = eqx.tree_at(lambda a: (a.q_mean, a.q_root), layer, (mean, _root(covariance)))
    return Link(jax.tree.map(np.asarray, layer), np.asarray(parts.amplitude), noise.copy(), outputs)


def _root(covariance: Floats) -> NDArray[np.floating]:
    # These are at most about 1, so rounding leaves them this far from positive definite at worst.
    return np.linalg.cholesky(covariance + 1e-14 * np.eye(covariance.shape[-1]))
