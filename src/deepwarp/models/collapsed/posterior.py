"""The trained mappings with their optimal q(u), and prediction from a layer down to the data."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from deepwarp.arrays import Floats, Indices, Ints, Mask, Vector
from deepwarp.core.kernels import Kernel
from deepwarp.core.layer import Layer
from deepwarp.models.collapsed.bound import Data, Hierarchy, for_block, layer_groups
from deepwarp.models.collapsed.expectations import Normals, expectations, first_moment
from deepwarp.models.collapsed.mapping import (
    JITTER,
    Mapping,
    OutputBlock,
    OutputBlocks,
    Statistics,
    map_terms,
)
from deepwarp.models.collapsed.outputs import block_statistics, impute_block, output_blocks
from deepwarp.models.collapsed.priors import smooth
from deepwarp.runtime.compiling import compiled, in_pieces, runnable
from deepwarp.runtime.lazy import jax
from deepwarp.runtime.trees import on_host, tree_map

_CHUNK_ROWS = 1024  # Compiled calls take a fixed number of rows, so no result depends on the batch.
_CHUNK_COLUMNS = 256  # The weights on Psi2 are held for this many columns of a wide view at a time.


class SparseMapping(NamedTuple):
    """A trained mapping as a sparse GP layer: output = sqrt(amplitude) layer(x) + noise."""

    layer: Layer
    amplitude: Floats
    noise: Vector  # the noise variance of each output
    outputs: Indices  # the positions of the outputs in the layer below


Levels = tuple[tuple[SparseMapping, ...], ...]


def marginals(model: Hierarchy, data: Data) -> list[Normals]:
    """q(x_n) in each latent layer, followed by the observed inputs if there are any."""
    layers = [latents.normals for latents in model.latents]
    if data.timeline is not None:
        smoothed, _ = compiled(smooth)(model.time_kernel, layers[-1], data.timeline)
        layers[-1] = on_host(smoothed)
    return layers if data.inputs is None else [*layers, Normals(data.inputs)]


def level_outputs(data: Data, layers: list[Normals], h: int) -> list[OutputBlocks]:
    """The outputs of each mapping from layer h."""
    if h == 0:
        return list(data.views)
    return [output_blocks(layers[h - 1].mean[:, dims]) for dims in layer_groups(data, h)]


def export(model: Hierarchy, data: Data, layers: list[Normals], columns: list[Ints]) -> Levels:
    """Give every mapping its optimal q(u), so that it predicts without the training data.

    `layers` are the model's marginals, and `columns` are each view's positions in the table.
    """

    def of_level(h: int) -> Iterator[SparseMapping]:
        outputs, views = layer_groups(data, h) if h else columns, level_outputs(data, layers, h)
        for mapping, view, dims in zip(model.mappings[h], views, outputs, strict=True):
            variance = layers[h - 1].variance[:, dims] if h else None
            yield sparse_mapping(mapping, layers[h], view, variance, np.asarray(dims, np.int64))

    return tuple(tuple(of_level(h)) for h in range(len(model.mappings)))


def optimal_inducing(
    mapping: Mapping, x: Normals, columns: Ints, block: OutputBlock
) -> tuple[Statistics, Floats]:
    """A block's psi statistics, and the mean of the optimal whitened q(u) of each column."""
    stats = block_statistics(mapping := for_block(mapping, columns, block), x, block)
    projected = stats.projection.T @ block.values / mapping.noise_variance[..., None, None]
    mean = (stats.covariance @ projected).mT.reshape(-1, len(mapping.inducing))
    return stats, mean[: len(columns)]


def sparse_mapping(
    mapping: Mapping, x: Normals, view: OutputBlocks, output_variance: Floats | None, outputs: Ints
) -> SparseMapping:
    """The mapping with its optimal q(u). Only latent outputs have an `output_variance`."""
    m, noise = len(mapping.inducing), np.broadcast_to(mapping.noise_variance, len(outputs))
    shared = len(view) == 1 and len(view[0][1].seen) == 1 and output_variance is None
    mean, covariance = np.empty((len(outputs), m)), np.empty((1 if shared else len(outputs), m, m))
    for columns, block in view:
        imputed = impute_block(mapping, x, block)
        stats, mean[columns] = optimal_inducing(mapping, x, columns, imputed)
        covariance[slice(None) if shared else columns] = stats.covariance[: len(columns)]
    if output_variance is not None:  # The optimal q(u) depends on the uncertain outputs.
        gain = stats.projection[: len(output_variance)] @ stats.covariance[0] / noise[0]
        covariance += (output_variance.T[:, None, :] * gain.T) @ gain

    def normalise(term: Kernel) -> Kernel:
        log_amplitude = np.log(stats.amplitude)
        return term.replace(variance=tree_map(lambda a: a - log_amplitude, vars(term)["variance"]))

    layer = Layer(mapping.inducing, kernel=map_terms(mapping.kernel, normalise), jitter=JITTER)
    # The entries are at most about 1, so this jitter outweighs any rounding error.
    root = np.linalg.cholesky(covariance + 1e-14 * np.eye(m))
    layer = layer.replace(q_mean=mean, q_root=root)
    return SparseMapping(
        tree_map(np.asarray, layer), np.asarray(stats.amplitude), noise.copy(), outputs
    )


class Decoder(NamedTuple):
    """A mapping's output moments at uncertain inputs, which are linear in the psi statistics.

    <f_d> = Psi1 alpha_d     <f_d^2> = amplitude psi0 + tr Psi2 (alpha_d alpha_d^T + beta_d)
    """

    mapping: SparseMapping
    alpha: Floats  # (W, M)
    beta: Floats  # (W, M, M), or (1, M, M) if the outputs share it

    @classmethod
    def of(cls, mapping: SparseMapping) -> "Decoder":
        layer, identity = mapping.layer, np.eye(len(mapping.layer.inducing))
        factor = np.linalg.cholesky(runnable(Layer.kuu, layer)(layer))
        whiten = solve_triangular(factor, identity, lower=True) * np.sqrt(mapping.amplitude)
        beta = whiten.T @ (layer.q_root @ layer.q_root.mT - identity) @ whiten
        return cls(mapping, layer.q_mean @ whiten, beta)

    def mean(self, x: Normals) -> Floats:
        layer = self.mapping.layer
        psi1 = runnable(first_moment, layer)(layer.kernel, layer.inducing, x)
        return np.asarray(psi1) @ self.alpha.T

    def moments(self, x: Normals) -> Normals:
        """The mean and variance of the outputs, without their noise."""
        layer, (i, j) = self.mapping.layer, np.triu_indices(self.alpha.shape[1])
        psi0, psi1, psi2 = runnable(expectations, layer)(layer.kernel, layer.inducing, x)
        counts = 2 - (i == j)
        shared = self.mapping.amplitude * psi0[:, None] + (psi2 * counts) @ self.beta[:, i, j].T
        covariance = (psi2 - psi1[:, i] * psi1[:, j]) * counts
        blocks = np.split(self.alpha, range(_CHUNK_COLUMNS, len(self.alpha), _CHUNK_COLUMNS))
        own = np.hstack([covariance @ (block.T[i] * block.T[j]) for block in blocks])
        return Normals(psi1 @ self.alpha.T, np.maximum(shared + own, 0))

    def squares(self, seen: Mask) -> Floats:
        """For each row, the (M, M) weights on Psi2 in the sum of <f^2> / noise over its cells."""
        noise, (count, size, _) = self.mapping.noise, self.beta.shape
        scaled, weight = self.alpha / np.sqrt(noise)[:, None], seen / noise
        whole = scaled.T @ scaled

        def outer(cells: Mask) -> Floats:
            part = scaled[~cells if cells.mean() > 0.5 else cells]
            return whole - part.T @ part if cells.mean() > 0.5 else part.T @ part

        weight = weight.sum(axis=1, keepdims=True) if count == 1 else weight
        betas = (weight @ self.beta.reshape(count, -1)).reshape(-1, size, size)
        return np.array([*map(outer, seen)]) + betas


def propagate_moments(decoders: Sequence[Sequence[Decoder]], x: Normals, *, noise: bool) -> Normals:
    """The moments of the data, given the input `x` of the mappings `readouts[-1]`.

    They are exact for one layer. Intermediate layers are approximated by moment matching.
    """
    for h in reversed(range(len(decoders))):
        parts = [decoder.moments(x) for decoder in decoders[h]]
        mappings = [decoder.mapping for decoder in decoders[h]]
        variance = join_outputs(mappings, [part.variance for part in parts])
        if h or noise:
            variance += join_outputs(mappings, [mapping.noise for mapping in mappings])
        x = Normals(join_outputs(mappings, [part.mean for part in parts]), variance)
    return x


def level_marginals(level: Sequence[SparseMapping], x: Floats) -> Normals:
    """The marginals q(f(x)) of a level's outputs, at exact inputs with any leading axes."""
    flat = x.reshape(-1, x.shape[-1])
    parts = []
    for mapping in level:
        size = int(np.clip(2**21 // mapping.layer.q_root[..., 0].size, 8, _CHUNK_ROWS))
        run = jax.tree_util.Partial(compiled(Layer.marginals), jax.device_put(mapping.layer))
        mean, variance = in_pieces(run, flat, size)
        parts.append((mean * np.sqrt(mapping.amplitude), variance * mapping.amplitude))
    moments = (join_outputs(level, by_mapping) for by_mapping in zip(*parts, strict=True))
    return Normals(*(moment.reshape(*x.shape[:-1], -1) for moment in moments))


def sample_down(levels: Levels, x: Floats, draw: Callable[[int], Floats]) -> Floats:
    """Sample from x down through `levels`, with their noise. `draw(h)` gives level h's normals."""
    for h in reversed(range(len(levels))):
        mean, variance = level_marginals(levels[h], x)
        noise = join_outputs(levels[h], [mapping.noise for mapping in levels[h]])
        x = mean + np.sqrt(variance + noise) * draw(h)
    return x


def join_outputs(level: Sequence[SparseMapping], parts: Sequence[Floats]) -> Floats:
    """Concatenate the outputs of a level's mappings, in the order of their positions."""
    outputs = np.concatenate([mapping.outputs for mapping in level])
    whole = np.concatenate(parts, -1)
    return whole if (np.diff(outputs) > 0).all() else whole[..., np.argsort(outputs)]


def output_positions(level: Sequence[SparseMapping]) -> list[Ints]:
    """The positions of each mapping's outputs in the result of `join_outputs`."""
    every = np.sort(np.concatenate([mapping.outputs for mapping in level]))
    return [np.searchsorted(every, mapping.outputs) for mapping in level]
