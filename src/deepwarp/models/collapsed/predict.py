"""From a layer down to the data: by moments, or along sampled paths."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from scipy.linalg import solve_triangular

from deepwarp.arrays import Floats
from deepwarp.core.layer import Layer
from deepwarp.models.collapsed.expectations import Normals, expectations, to_pairs
from deepwarp.models.collapsed.posterior import Levels, Link
from deepwarp.runtime.compiling import compiled, in_pieces

_ROWS = 128  # to a compiled call, so that nothing depends on how many there are


class Readout(NamedTuple):
    """A link's moments as linear functions of the kernel expectations.

    <f_d> = Psi1 first_d        <f_d^2> = amplitude psi0 + Psi2 . second_d
    """

    link: Link
    first: Floats  # (W, M)
    second: Floats  # (W, T)

    @classmethod
    def of(cls, link: Link) -> "Readout":
        layer, identity = link.layer, np.eye(len(link.layer.inducing))
        factor = np.linalg.cholesky(compiled(_covariance)(layer) + layer.jitter * identity)
        whiten = solve_triangular(factor, identity, lower=True) * np.sqrt(link.amplitude)
        first, (i, j) = layer.q_mean @ whiten, np.triu_indices(len(identity))
        change = whiten.T @ (layer.q_root @ layer.q_root.mT - identity) @ whiten
        return cls(link, first, (to_pairs(change) + first[:, i] * first[:, j]) * (2 - (i == j)))

    def moments(self, x: Normals) -> Normals:
        """Those of the outputs, before their noise."""
        layer = self.link.layer

        def of_piece(piece: Normals) -> Normals:
            psi = jax.device_get(compiled(expectations)(layer.kernel, layer.inducing, piece))
            mean = psi.psi1 @ self.first.T
            square = self.link.amplitude * psi.psi0[:, None] + psi.psi2 @ self.second.T
            return Normals(mean, np.maximum(square - mean**2, 0))

        return in_pieces(of_piece, x, _ROWS)


def descend(readouts: Sequence[Sequence[Readout]], x: Normals, *, noise: bool) -> Normals:
    """The moments of the data, given the layer that `readouts[-1]` read.

    They are exact for one layer. Each layer between is replaced by the normal of its moments.
    """
    for h in reversed(range(len(readouts))):
        parts = [readout.moments(x) for readout in readouts[h]]
        links = [readout.link for readout in readouts[h]]
        variance = joined(links, [part.variance for part in parts])
        if h or noise:
            variance += joined(links, [link.noise for link in links])
        x = Normals(joined(links, [part.mean for part in parts]), variance)
    return x


def step(level: Sequence[Link], x: Floats) -> Normals:
    """q(f(x)) of a level's outputs, at exact inputs with any leading axes."""
    flat = x.reshape(-1, x.shape[-1])
    parts = []
    for link in level:
        size = int(np.clip(2**21 // link.layer.q_root[..., 0].size, 8, 8 * _ROWS))
        run = jax.tree_util.Partial(compiled(Layer.marginals), jax.device_put(link.layer))
        mean, variance = in_pieces(run, flat, size)
        parts.append((mean * np.sqrt(link.amplitude), variance * link.amplitude))
    moments = (joined(level, by_link) for by_link in zip(*parts, strict=True))
    return Normals(*(moment.reshape(*x.shape[:-1], -1) for moment in moments))


def sampled(levels: Levels, x: Floats, draw: Callable[[int], Floats]) -> Floats:
    """x passed down through `levels`, with their noise. `draw(h)` gives level h's normals."""
    for h in reversed(range(len(levels))):
        mean, variance = step(levels[h], x)
        noise = joined(levels[h], [link.noise for link in levels[h]])
        x = mean + np.sqrt(variance + noise) * draw(h)
    return x


def joined(level: Sequence[Link], parts: Sequence[Floats]) -> Floats:
    """Each link's outputs side by side, in the order of their positions."""
    order = np.argsort(np.concatenate([link.outputs for link in level]))
    return np.concatenate(parts, axis=-1)[..., order]


def _covariance(layer: Layer) -> Array:
    z = layer.inducing
    return layer.kernel(z, z)
