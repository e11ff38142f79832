"""Where a new row lies in the latent layers, searched from the training rows most like it."""

import math
from collections.abc import Sequence
from typing import final

import numpy as np
from scipy.special import softmax

from deepwarp.arrays import Floats
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.predict import Readout, descend
from deepwarp.models.collapsed.rows import RowBounds
from deepwarp.training.rowwise import maximise_each

_NUDGE = 0.1  # standard deviations of q(x), over which a curvature is measured
_SAME = 1.0  # squared standard deviations within which two searches have found one place


@final
class Search:
    """A point holds the means of all layers, and then their log variances."""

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
        self._columns = np.concatenate([readout.link.outputs for readout in readouts[0]])
        self._noise = np.concatenate([readout.link.noise for readout in readouts[0]])
        self._looks = np.hstack([readout.moments(anchors[0]).mean for readout in readouts[0]])
        self._squares = self._looks**2

    def layers(self, point: Floats) -> list[Normals]:
        ends = np.cumsum(self._widths)[:-1]
        halves = (np.split(half, ends, axis=1) for half in np.split(point, 2, axis=1))
        return [Normals(mean, np.exp(log)) for mean, log in zip(*halves, strict=True)]

    def best(self, y: Floats) -> tuple[Floats, Floats]:
        """Each row's point with the highest bound, and that bound."""
        _, point, value = self._climb(y)
        best = self._n_starts * np.arange(len(y)) + value.reshape(len(y), -1).argmax(axis=1)
        return point[best], value[best]

    def moments(self, y: Floats, *, noise: bool) -> Normals:
        """Those of each row's outputs, over all the places found, each weighed by its bound."""
        bounds, point, value = self._climb(y)
        x, axes = self.layers(point)[0], self._missing_spread(bounds, point)
        mean, variance = descend(self._readouts[:1], x, noise=noise)
        for axis in np.moveaxis(axes, 2, 0):
            ends = (Normals(x.mean + sign * axis, x.variance) for sign in (1, -1))
            above, below = (descend(self._readouts[:1], end, noise=False).mean for end in ends)
            variance += 0.5 * ((above - mean) ** 2 + (below - mean) ** 2)
        by_start = (a.reshape(len(y), self._n_starts, -1) for a in (*x, mean, variance))
        at, spread, mean, variance = by_start
        apart = np.sum((at[:, None] - at[:, :, None]) ** 2 / spread[:, :, None], axis=3)
        copies = np.sum(apart < _SAME, axis=2)
        weight = softmax(value.reshape(len(y), -1) - np.log(copies), axis=1)[..., None]
        centre = np.sum(weight * mean, axis=1)
        return Normals(centre, np.sum(weight * (variance + (mean - centre[:, None]) ** 2), axis=1))

    def _climb(self, y: Floats) -> tuple[RowBounds, Floats, Floats]:
        cells = y[:, self._columns]
        weight = ~np.isnan(cells) / self._noise
        distance = weight @ self._squares.T - 2 * (weight * np.nan_to_num(cells)) @ self._looks.T
        nearest = np.argsort(distance, axis=1, kind="stable")
        start = self._anchors[nearest[:, np.arange(self._n_starts) % len(self._anchors)].ravel()]
        spread = np.exp(0.5 * np.split(start, 2, axis=1)[1])
        sizes = np.hstack([spread, np.full_like(spread, math.sqrt(2))])
        bounds = RowBounds(self._readouts, y, self._prior_variance, self._n_starts)
        return bounds, *maximise_each(bounds, start, sizes)

    def _missing_spread(self, bounds: RowBounds, point: Floats) -> Floats:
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
            change = bounds(point - nudge)[1] - bounds(point + nudge)[1]
            curvature[:, q] = std * change[:, :size] / (2 * _NUDGE)
        # Where the bound is flat, the spread of the training rows takes over.
        values, vectors = np.linalg.eigh(0.5 * (curvature + curvature.mT))
        floor = np.einsum("nq,nqk->nk", std**2 / self._spread, vectors**2)
        covariance = vectors / np.maximum(values, np.minimum(floor, 1))[:, None] @ vectors.mT
        values, vectors = np.linalg.eigh(covariance[:, :first, :first])
        return std[:, :first, None] * vectors * np.sqrt(np.maximum(values - 1, 0))[:, None]
