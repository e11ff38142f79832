"""Inference of a new row's latents, started from the training rows that are most like it."""

import math
from collections.abc import Callable, Sequence
from typing import final

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from deepwarp.arrays import Floats, Ints
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.new_rows import NewRowBound
from deepwarp.models.collapsed.posterior import Decoder, join_outputs, propagate_moments
from deepwarp.runtime.compiling import in_blocks
from deepwarp.training.batched_bfgs import maximise_each

_Bounds = Callable[[Floats, Ints], tuple[Floats, Floats]]

_MAX_SEARCHES, _MAX_CELLS = 384, 2**20  # A block has at most this many searches and outputs.
_DIFFERENCE_STEP = 0.1  # The Hessian's finite differences span this many standard deviations.
_NEGLIGIBLE = 7.0  # A mode this many nats below the best is dropped.
_SAME_MODE = 1.0  # Two searches within this squared Mahalanobis distance found one mode.


@final
class Projector:
    """Maximises each new row's bound over its q(x), from several starts.

    A point holds the means of all layers, and then their log variances. Rows hold the model's
    scaled, varying columns.
    """

    def __init__(
        self,
        decoders: Sequence[Sequence[Decoder]],
        anchors: Sequence[Normals],
        prior_variance: float,
        n_starts: int,
    ) -> None:
        self._decoders, self._prior_variance, self._n_starts = decoders, prior_variance, n_starts
        self._widths = [anchor.mean.shape[1] for anchor in anchors]
        means, variances = (np.hstack(part) for part in zip(*anchors, strict=True))
        self._anchors = np.hstack([means, np.log(variances)])
        self._marginal_variance = means.var(axis=0) + variances.mean(axis=0)
        self._mappings = [decoder.mapping for decoder in decoders[0]]
        self.noise = join_outputs(self._mappings, [mapping.noise for mapping in self._mappings])
        self._reconstructions = self.mean(anchors[0])
        self._squares = self._reconstructions**2
        self._block = max(min(_MAX_SEARCHES, _MAX_CELLS // len(self.noise)) // n_starts, 1)

    def with_mappings(self, lowest: Sequence[Decoder], anchors: Sequence[Normals]) -> "Projector":
        """The same projector with other mappings to the data, and other anchors."""
        return Projector(
            [lowest, *self._decoders[1:]], anchors, self._prior_variance, self._n_starts
        )

    def mean(self, x: Normals) -> Floats:
        """The expected outputs at points of the first layer."""
        return join_outputs(self._mappings, [decoder.mean(x) for decoder in self._decoders[0]])

    def layers(self, point: Floats) -> list[Normals]:
        ends = np.cumsum(self._widths)[:-1]
        halves = (np.split(half, ends, axis=1) for half in np.split(point, 2, axis=1))
        return [Normals(mean, np.exp(log)) for mean, log in zip(*halves, strict=True)]

    def best(self, y: Floats) -> tuple[Floats, Floats]:
        """Each row's point with the highest bound, and that bound."""
        return in_blocks(self._best, y, self._block)

    def moments(self, y: Floats) -> Normals:
        """The moments of each row's noise-free outputs, averaged over the modes of its bound."""
        return in_blocks(self._moments, y, self._block)

    def _best(self, y: Floats) -> tuple[Floats, Floats]:
        _, point, value = self._optimise(y)
        best = self._n_starts * np.arange(len(y)) + value.reshape(len(y), -1).argmax(axis=1)
        return point[best], value[best]

    def _moments(self, y: Floats) -> Normals:
        bounds, point, value = self._optimise(y)
        weight = self._weights(point, value)
        kept = np.flatnonzero(weight)
        x, axes = self.layers(point[kept])[0], self._linear_response(bounds, point[kept], kept)
        mean, variance = propagate_moments(self._decoders[:1], x, noise=False)
        for axis in np.moveaxis(axes, 2, 0):
            above, below = (self.mean(Normals(x.mean + s * axis, x.variance)) for s in (1, -1))
            variance += 0.5 * ((above - mean) ** 2 + (below - mean) ** 2)
        rows = kept // self._n_starts
        mixing = csr_array((weight[kept], (rows, np.arange(len(kept)))), (len(y), len(kept)))
        centre = mixing @ mean
        return Normals(centre, mixing @ (variance + (mean - centre[rows]) ** 2))

    def _weights(self, point: Floats, value: Floats) -> Floats:
        """Weigh each mode by its bound, or by 0 if it is negligible or a duplicate."""
        value = value.reshape(-1, self._n_starts)
        at, variance = (a.reshape(*value.shape, -1) for a in self.layers(point)[0])
        distance = np.sum((at[:, None] - at[:, :, None]) ** 2 / variance[:, :, None], axis=3)
        rank = np.argsort(np.argsort(-value, axis=1, kind="stable"), axis=1)
        duplicate = np.any((distance < _SAME_MODE) & (rank[:, None] < rank[:, :, None]), axis=2)
        negligible = value < value.max(axis=1, keepdims=True) - _NEGLIGIBLE
        return softmax(np.where(duplicate | negligible, -np.inf, value), axis=1).ravel()

    def _optimise(self, y: Floats) -> tuple[_Bounds, Floats, Floats]:
        weight = ~np.isnan(y) / self.noise
        distance = (
            weight @ self._squares.T - 2 * (weight * np.nan_to_num(y)) @ self._reconstructions.T
        )
        nearest = np.argsort(distance, axis=1, kind="stable")
        start = self._anchors[nearest[:, np.arange(self._n_starts) % len(self._anchors)].ravel()]
        std = np.exp(0.5 * np.split(start, 2, axis=1)[1])
        sizes = np.hstack([std, np.full_like(std, math.sqrt(2))])
        of_rows = NewRowBound(self._decoders, y, self._prior_variance)

        def bounds(point: Floats, searches: Ints) -> tuple[Floats, Floats]:
            return of_rows(point, searches // self._n_starts)

        return bounds, *maximise_each(bounds, start, sizes)

    def _linear_response(self, bounds: _Bounds, point: Floats, searches: Ints) -> Floats:
        """The principal axes (points, dims, axis) of the first layer's covariance that q(x) lacks.

        A row with few cells determines only some combinations of its latents, which a diagonal
        Gaussian cannot express. The Hessian of the bound can (Giordano et al. 2015).
        """
        size, first = len(self._marginal_variance), self._widths[0]
        std = np.exp(0.5 * point[:, size:])
        curvature = np.empty((len(point), size, size))
        for q in range(size):
            delta = np.zeros_like(point)
            delta[:, q] = _DIFFERENCE_STEP * std[:, q]
            change = bounds(point - delta, searches)[1] - bounds(point + delta, searches)[1]
            curvature[:, q] = std * change[:, :size] / (2 * _DIFFERENCE_STEP)
        # Where the bound is flat, the variance of the training rows' latents is the limit.
        values, vectors = np.linalg.eigh(0.5 * (curvature + curvature.mT))
        floor = np.einsum("nq,nqk->nk", std**2 / self._marginal_variance, vectors**2)
        covariance = vectors / np.maximum(values, np.minimum(floor, 1))[:, None] @ vectors.mT
        values, vectors = np.linalg.eigh(covariance[:, :first, :first])
        return std[:, :first, None] * vectors * np.sqrt(np.maximum(values - 1, 0))[:, None]
