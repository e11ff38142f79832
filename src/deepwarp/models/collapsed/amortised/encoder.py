"""A network from a row's cells to its q(x) in every latent layer."""

from collections.abc import Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepwarp.arrays import Floats, Ints, Mask, Tensor
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.runtime.compiling import compiled, in_pieces

_UNITS, _DEPTH = 128, 2
_PIECE = 256
_RIDGE = 0.1
_LOG_VARIANCE = (-20.0, 3.0)


@final
class Encoder(eqx.Module):
    """A linear map, plus a small network. A gap reads as 0, and sets a mark if it is in `gapped`.

    Each matrix ends in a row of biases. The others are divided by the root of their number, so
    that one learning rate suits them and the GPs.
    """

    hidden: tuple[Array, ...]
    readouts: tuple[Float[Array, "F moments"], ...]  # for each layer, means and then log variances
    gapped: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, cells: Float[Array, "N D"]) -> list[Normals]:
        features, layers = self.features(cells), []
        for readout in self.readouts:
            mean, log_variance = jnp.split(features @ readout, 2, axis=1)
            layers.append(Normals(mean, jnp.exp(jnp.clip(log_variance, *_LOG_VARIANCE))))
        return layers

    def features(self, cells: Float[Array, "N D"]) -> Float[Array, "N F"]:
        gaps = jnp.isnan(cells)
        marks = gaps[:, np.array(self.gapped, int)].astype(cells.dtype)
        x = jnp.hstack([jnp.where(gaps, 0, cells), marks])
        units = x
        for weights in self.hidden:
            units = jax.nn.silu(units @ weights[:-1] / units.shape[1] ** 0.5 + weights[-1:])
        return jnp.hstack([x / x.shape[1] ** 0.5, units / _UNITS**0.5, jnp.ones((len(x), 1))])

    def knows(self, cells: Floats) -> Mask:
        """Whether each row has gaps only in columns that had some in training."""
        return ~np.any(np.isnan(np.delete(cells, self.gapped, axis=1)), axis=1)

    def encode(self, cells: Floats) -> list[Normals]:
        """Any number of rows."""
        run = jax.tree_util.Partial(compiled(Encoder.__call__), jax.device_put(self))
        return in_pieces(run, cells, _PIECE)

    def reordered(self, orders: Sequence[Ints]) -> "Encoder":
        """With each layer's dimensions in another order."""
        pairs = zip(self.readouts, orders, strict=True)
        moved = tuple(a[:, np.concatenate([order, len(order) + order])] for a, order in pairs)
        return Encoder(self.hidden, moved, self.gapped)


def imitating(
    cells: Floats, layers: Sequence[Normals], gapped: Ints, rng: np.random.Generator
) -> Encoder:
    """A random network whose readouts are fitted, by ridge regression, to these rows' latents."""
    sizes = [cells.shape[1] + len(gapped), *[_UNITS] * (_DEPTH - 1)]
    hidden: tuple[Tensor, ...] = tuple(2**0.5 * rng.standard_normal((n + 1, _UNITS)) for n in sizes)
    blank = Encoder(hidden, (), tuple(map(int, gapped)))
    features = in_pieces(jax.tree_util.Partial(compiled(Encoder.features), blank), cells, _PIECE)
    u, s, vt = np.linalg.svd(features, full_matrices=False)
    solve = (vt.T * (s / (s**2 + _RIDGE))) @ u.T
    readouts = tuple(solve @ np.hstack([x.mean, np.log(x.variance)]) for x in layers)
    return Encoder(hidden, readouts, blank.gapped)
