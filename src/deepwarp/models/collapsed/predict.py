"""From a layer down to the data: by moments, or along sampled paths."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from scipy.linalg import solve_triangular

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.layer import Layer
from deepwarp.models.collapsed.expectations import Normals, expectations, first_moment
from deepwarp.models.collapsed.posterior import Levels, Link
from deepwarp.runtime.compiling import compiled, in_pieces, runnable

_ROWS = 128  # to a compiled call, so that nothing depends on how many there are
_COLUMNS = 256  # of a wide view, whose weights on Psi2 are held at a time


class Readout(NamedTuple):
    """A link's moments as functions of the kernel expectations.

    <f_d> = Psi1 first_d        <f_d^2> = amplitude psi0 + tr Psi2 (first_d first_d^T + change_d)
    """

    link: Link
    first: Floats  # (W, M)
    change: Floats  # (W, M, M), or (1, M, M) for all

    @classmethod
    def of(cls, link: Link) -> "Readout":
        layer, identity = link.layer, np.eye(len(link.layer.inducing))
        covariance = runnable(_covariance, layer)(layer)
        factor = np.linalg.cholesky(covariance + layer.jitter * identity)
        whiten = solve_triangular(factor, identity, lower=True) * np.sqrt(link.amplitude)
        change = whiten.T @ (layer.q_root @ layer.q_root.mT - identity) @ whiten
        return cls(link, layer.q_mean @ whiten, change)

    def mean(self, x: Normals) -> Floats:
        layer = self.link.layer
        psi1 = runnable(first_moment, layer)(layer.kernel, layer.inducing, x)
        return np.asarray(psi1) @ self.first.T

    def moments(self, x: Normals) -> Normals:
        """Those of the outputs, before their noise."""
        layer, (i, j) = self.link.layer, np.triu_indices(self.first.shape[1])
        psi0, psi1, psi2 = runnable(expectations, layer)(layer.kernel, layer.inducing, x)
        twice = 2 - (i == j)
        shared = self.link.amplitude * psi0[:, None] + (psi2 * twice) @ self.change[:, i, j].T
        spread = (psi2 - psi1[:, i] * psi1[:, j]) * twice
        blocks = np.split(self.first, range(_COLUMNS, len(self.first), _COLUMNS))
        own = np.hstack([spread @ (block.T[i] * block.T[j]) for block in blocks])
        return Normals(psi1 @ self.first.T, np.maximum(shared + own, 0))

    def squares(self, seen: Mask) -> Floats:
        """For each row, the weights (M, M) on Psi2 in the sum of <f^2> / noise over its cells."""
        noise, (count, size, _) = self.link.noise, self.change.shape
        scaled, weight = self.first / np.sqrt(noise)[:, None], seen / noise
        whole = scaled.T @ scaled

        def outer(cells: Mask) -> Floats:
            part = scaled[~cells if cells.mean() > 0.5 else cells]
            return whole - part.T @ part if cells.mean() > 0.5 else part.T @ part

        weight = weight.sum(axis=1, keepdims=True) if count == 1 else weight
        changes = (weight @ self.change.reshape(count, -1)).reshape(-1, size, size)
        return np.array([*map(outer, seen)]) + changes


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
    outputs, whole = np.concatenate([link.outputs for link in level]), np.concatenate(parts, -1)
    return whole if (np.diff(outputs) > 0).all() else whole[..., np.argsort(outputs)]


def places(level: Sequence[Link]) -> list[Ints]:
    """Where each link's outputs lie among those that are `joined`."""
    every = np.sort(np.concatenate([link.outputs for link in level]))
    return [np.searchsorted(every, link.outputs) for link in level]


def _covariance(layer: Layer) -> Array:
    z = layer.inducing
    return layer.kernel(z, z)
