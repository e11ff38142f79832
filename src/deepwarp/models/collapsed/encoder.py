"""The encoder of amortised inference: a network from a row's cells to its q(x) in every layer."""

from collections.abc import Sequence
from dataclasses import field
from typing import final

import numpy as np
from jaxtyping import Float

from deepwarp.arrays import Floats, Ints, Mask, Tensor
from deepwarp.core.parameters import STATIC, Module
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.runtime.compiling import compiled, in_pieces
from deepwarp.runtime.lazy import Array, jax, jnp

_UNITS, _DEPTH = 128, 2
_CHUNK_ROWS = 256
_RIDGE = 0.1
_LOG_VARIANCE = (-20.0, 3.0)


@final
class Encoder(Module):
    """A linear map plus a small network.

    A missing cell reads as 0, and sets an indicator if its column is in `gapped`. The last row of
    each matrix holds biases. Weights are divided by the square root of their fan-in, so that one
    learning rate suits both them and the GPs.
    """

    hidden: tuple[Float[Array, "inputs units"], ...]
    readouts: tuple[Float[Array, "F moments"], ...]  # by layer: means, then log variances
    gapped: tuple[int, ...] = field(metadata=STATIC)

    def __call__(self, cells: Float[Array, "N D"]) -> list[Normals]:
        features, layers = self.features(cells), []
        for readout in self.readouts:
            mean, log_variance = jnp.split(features @ readout, 2, axis=1)
            layers.append(Normals(mean, jnp.exp(jnp.clip(log_variance, *_LOG_VARIANCE))))
        return layers

    def features(self, cells: Float[Array, "N D"]) -> Float[Array, "N F"]:
        gaps = jnp.isnan(cells)
        indicators = gaps[:, np.array(self.gapped, int)].astype(cells.dtype)
        x = jnp.hstack([jnp.where(gaps, 0, cells), indicators])
        units = x
        for weights in self.hidden:
            units = jax.nn.silu(units @ weights[:-1] / units.shape[1] ** 0.5 + weights[-1:])
        return jnp.hstack([x / x.shape[1] ** 0.5, units / _UNITS**0.5, jnp.ones((len(x), 1))])

    def knows(self, cells: Floats) -> Mask:
        """Whether each row lacks only cells of columns that had missing cells in training."""
        return ~np.any(np.isnan(np.delete(cells, self.gapped, axis=1)), axis=1)

    def encode(self, cells: Floats) -> list[Normals]:
        """Apply the encoder to any number of rows, in compiled chunks."""
        run = jax.tree_util.Partial(compiled(Encoder.__call__), jax.device_put(self))
        return in_pieces(run, cells, _CHUNK_ROWS)

    def permute(self, orders: Sequence[Ints]) -> "Encoder":
        """The encoder with each layer's dimensions permuted."""
        pairs = zip(self.readouts, orders, strict=True)
        permuted = tuple(a[:, np.concatenate([order, len(order) + order])] for a, order in pairs)
        return Encoder(self.hidden, permuted, self.gapped)


def fit_encoder(
    cells: Floats, layers: Sequence[Normals], gapped: Ints, rng: np.random.Generator
) -> Encoder:
    """A random network whose last layer is fitted to these rows' latents by ridge regression."""
    sizes = [cells.shape[1] + len(gapped), *[_UNITS] * (_DEPTH - 1)]
    hidden: tuple[Tensor, ...] = tuple(2**0.5 * rng.standard_normal((n + 1, _UNITS)) for n in sizes)
    network = Encoder(hidden, (), tuple(map(int, gapped)))
    run = jax.tree_util.Partial(compiled(Encoder.features), network)
    features = in_pieces(run, cells, _CHUNK_ROWS)
    u, s, vt = np.linalg.svd(features, full_matrices=False)
    solve = (vt.T * (s / (s**2 + _RIDGE))) @ u.T
    readouts = tuple(solve @ np.hstack([x.mean, np.log(x.variance)]) for x in layers)
    return Encoder(hidden, readouts, network.gapped)
