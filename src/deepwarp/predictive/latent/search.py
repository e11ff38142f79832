"""Where a new row lies in the latent layers, searched from the training rows most like it."""

import math
from collections.abc import Callable, Sequence
from typing import final

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from deepwarp.arrays import Floats, Ints
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.predict import Readout, descend, joined
from deepwarp.models.collapsed.rows import RowBounds
from deepwarp.runtime.compiling import in_blocks
from deepwarp.training.batched_bfgs import maximise_each

_Bounds = Callable[[Floats, Ints], tuple[Floats, Floats]]

_SLOTS, _CELLS = 384, 2**20  # searches at a time, and their outputs
_NUDGE = 0.1  # standard deviations of q(x), over which a curvature is measured
_NEGLIGIBLE = 7.0  # nats below the best place
_SAME = 1.0  # squared standard deviations within which two searches have found one place


@final
class Search:
    """A point holds the means of all layers, and then their log variances.

    Rows have the columns that the model gives, in their order, and are scaled.
    """

    def __init__(
        self,
        readouts: Sequence[Sequence[Readout]],
        anchors: Sequence[Normals],
        prior_variance: float,
        n_starts: int,
    ) -> None:
        self._readouts, self._prior_variance, self._n_starts = readouts, prior_variance, n_starts
        self._widths = [anchor.mean.shape[1] for anchor in anchors]
        means, variances = (np.hstack(part) for part in zip(*anchors, strict=True))
        self._anchors, self._spread = np.hstack([means, np.log(variances)]), means.var(axis=0)
        self._spread += variances.mean(axis=0)
        self._links = [readout.link for readout in readouts[0]]
        self.noise = joined(self._links, [link.noise for link in self._links])
        self._looks = self.mean(anchors[0])
        self._squares = self._looks**2
        self._block = max(min(_SLOTS, _CELLS // len(self.noise)) // n_starts, 1)

    def through(self, lowest: Sequence[Readout], anchors: Sequence[Normals]) -> "Search":
        """With other mappings to the data."""
        return Search([lowest, *self._readouts[1:]], anchors, self._prior_variance, self._n_starts)

    def mean(self, x: Normals) -> Floats:
        """The expected outputs at points of the first layer."""
        return joined(self._links, [readout.mean(x) for readout in self._readouts[0]])

    def layers(self, point: Floats) -> list[Normals]:
        ends = np.cumsum(self._widths)[:-1]
        halves = (np.split(half, ends, axis=1) for half in np.split(point, 2, axis=1))
        return [Normals(mean, np.exp(log)) for mean, log in zip(*halves, strict=True)]

    def best(self, y: Floats) -> tuple[Floats, Floats]:
        """Each row's point with the highest bound, and that bound."""
        return in_blocks(self._best, y, self._block)

    def moments(self, y: Floats) -> Normals:
        """Those of each row's outputs before their noise, over all the places found."""
        return in_blocks(self._moments, y, self._block)

    def _best(self, y: Floats) -> tuple[Floats, Floats]:
        _, point, value = self._climb(y)
        best = self._n_starts * np.arange(len(y)) + value.reshape(len(y), -1).argmax(axis=1)
        return point[best], value[best]

    def _moments(self, y: Floats) -> Normals:
        bounds, point, value = self._climb(y)
        weight = self._weights(point, value)
        kept = np.flatnonzero(weight)
        x, axes = self.layers(point[kept])[0], self._missing_spread(bounds, point[kept], kept)
        mean, variance = descend(self._readouts[:1], x, noise=False)
        for axis in np.moveaxis(axes, 2, 0):
            above, below = (self.mean(Normals(x.mean + s * axis, x.variance)) for s in (1, -1))
            variance += 0.5 * ((above - mean) ** 2 + (below - mean) ** 2)
        rows = kept // self._n_starts
        mixing = csr_array((weight[kept], (rows, np.arange(len(kept)))), (len(y), len(kept)))
        centre = mixing @ mean
        return Normals(centre, mixing @ (variance + (mean - centre[rows]) ** 2))

    def _weights(self, point: Floats, value: Floats) -> Floats:
        """Each place by its bound, and 0 if it is negligible or a better search has found it."""
        value = value.reshape(-1, self._n_starts)
        at, spread = (a.reshape(*value.shape, -1) for a in self.layers(point)[0])
        apart = np.sum((at[:, None] - at[:, :, None]) ** 2 / spread[:, :, None], axis=3)
        rank = np.argsort(np.argsort(-value, axis=1, kind="stable"), axis=1)
        again = np.any((apart < _SAME) & (rank[:, None] < rank[:, :, None]), axis=2)
        slight = value < value.max(axis=1, keepdims=True) - _NEGLIGIBLE
        return softmax(np.where(again | slight, -np.inf, value), axis=1).ravel()

    def _climb(self, y: Floats) -> tuple[_Bounds, Floats, Floats]:
        weight = ~np.isnan(y) / self.noise
        distance = weight @ self._squares.T - 2 * (weight * np.nan_to_num(y)) @ self._looks.T
        nearest = np.argsort(distance, axis=1, kind="stable")
        start = self._anchors[nearest[:, np.arange(self._n_starts) % len(self._anchors)].ravel()]
        spread = np.exp(0.5 * np.split(start, 2, axis=1)[1])
        sizes = np.hstack([spread, np.full_like(spread, math.sqrt(2))])
        of_rows = RowBounds(self._readouts, y, self._prior_variance)

        def bounds(point: Floats, searches: Ints) -> tuple[Floats, Floats]:
            return of_rows(point, searches // self._n_starts)

        return bounds, *maximise_each(bounds, start, sizes)

    def _missing_spread(self, bounds: _Bounds, point: Floats, searches: Ints) -> Floats:
        """Axes (points, dims, axis) of the first layer's covariance that q(x) leaves out.

        A row with few cells pins only some combinations of its latents, which independent normals
        cannot express. The curvature of the bound does (linear response; Giordano et al. 2015).
        """
        size, first = len(self._spread), self._widths[0]
        std = np.exp(0.5 * point[:, size:])
        curvature = np.empty((len(point), size, size))
        for q in range(size):
            nudge = np.zeros_like(point)
            nudge[:, q] = _NUDGE * std[:, q]
            change = bounds(point - nudge, searches)[1] - bounds(point + nudge, searches)[1]
            curvature[:, q] = std * change[:, :size] / (2 * _NUDGE)
        # Where the bound is flat, the spread of the training rows takes over.
        values, vectors = np.linalg.eigh(0.5 * (curvature + curvature.mT))
        floor = np.einsum("nq,nqk->nk", std**2 / self._spread, vectors**2)
        covariance = vectors / np.maximum(values, np.minimum(floor, 1))[:, None] @ vectors.mT
        values, vectors = np.linalg.eigh(covariance[:, :first, :first])
        return std[:, :first, None] * vectors * np.sqrt(np.maximum(values - 1, 0))[:, None]
