"""The posterior at a new row: the global features, and the remainder from its nearest rows."""

from collections.abc import Callable
from typing import final

import numpy as np
from scipy.sparse import csr_array, vstack

from deepwarp.arrays import Floats, Ints
from deepwarp.core.flows.inputs import warp_inputs
from deepwarp.models.exact.posterior import ExactModel, Prediction, WeightPosterior
from deepwarp.models.neighbours.blocks import NearestNeighbours
from deepwarp.models.neighbours.solver import InducingBasis

# The shore of a hole in a map has to average out the finest field, which takes more neighbours.
N_NEIGHBOURS, N_NEIGHBOURS_ON_A_MAP = 64, 96
_TAPERED = 0.25  # The farthest neighbours, this share, fade out so that the mean has no steps.
# Beside a hole in a map the nearest rows all lie on one side. So more are sought around points on a
# circle, whose radius is this multiple of the farthest neighbour's distance.
_N_DIRECTIONS, _PER_DIRECTION, _RADIUS = 16, 2, 1.2
_MIN_VARIANCE = 1e-12
_SOLVE_BATCH, _FEATURE_BATCH = 16, 2048  # These stay in the cache, and bound the memory.


@final
class VecchiaPosterior:
    def __init__(self, model: ExactModel, beta: WeightPosterior) -> None:
        self._model, self._beta, covariance = model, beta, model.covariance
        self._basis = InducingBasis(covariance.whole_kernel, beta.inducing)
        self._x, features = warp_inputs(model.flows, model.x), []
        self._nystrom = np.empty((len(model.y), len(beta.inducing)))
        for rows in (
            slice(start, start + _FEATURE_BATCH) for start in range(0, len(model.y), _FEATURE_BATCH)
        ):
            self._nystrom[rows] = self._basis.features(self._x[rows])
            # The levels of a category leave most features at zero.
            features.append(csr_array(covariance.features(self._x[rows])))
        self._features = vstack(features, "csr")
        self._nearest = NearestNeighbours(covariance.coordinates(self._x))

    def predict(self, x: Floats) -> Prediction:
        model, x = self._model, warp_inputs(self._model.flows, x)
        nystrom, (near, taper) = self._basis.features(x), self._neighbours(x)
        pieces = (slice(start, start + _SOLVE_BATCH) for start in range(0, len(x), _SOLVE_BATCH))
        each = [self._krige(x[rows], nystrom[rows], near[rows], taper[rows]) for rows in pieces]
        weights, variance = map(np.concatenate, zip(*each, strict=True))
        starts = near.shape[1] * np.arange(len(x) + 1)
        cross = csr_array((weights.ravel(), near.ravel(), starts), (len(x), len(model.y)))
        # The neighbours account for part of the features, and beta acts on what is left.
        features = model.covariance.features(x) - cross @ self._features
        features = np.hstack([features, nystrom - cross @ self._nystrom])
        mean = cross @ model.y + features @ self._beta.mean
        return Prediction(x, nystrom, cross, mean, variance, features @ self._beta.root)

    def mean(self, x: Floats) -> Floats:
        return self.predict(x).mean

    def sample(self, count: int, rng: np.random.Generator) -> Callable[[Prediction], Floats]:
        """Draw f less its mean, as (rows, count), by Matheron's rule on the neighbours."""
        basis, std = self._basis, np.sqrt(self._model.noise)[:, None]
        prior = basis.kernel.sample_paths(self._x.shape[1], count, rng)
        u = basis.whitening.T @ rng.normal(prior(basis.inducing), np.sqrt(basis.jitter)[:, None])
        normals = rng.standard_normal((len(self._beta.mean), count))
        seed = rng.integers(2**63)  # The noise is drawn anew each time, to save the memory.

        def deviations(at: Prediction) -> Floats:
            used = np.unique(at.cross.indices)
            observed = std * np.random.default_rng(seed).standard_normal((len(std), count))
            observed[used] += prior(self._x[used]) - self._nystrom[used] @ u
            return prior(at.x) - at.features @ u - at.cross @ observed + at.mean_jacobian @ normals

        return deviations

    def _neighbours(self, x: Floats) -> tuple[Ints, Floats]:
        """Return each row's neighbours, and a taper from 0 to 1 for each."""
        if (count := self._beta.n_neighbours) >= len(self._x):
            every = np.tile(np.arange(len(self._x)), (len(x), 1))
            return every, np.ones(every.shape)
        points = self._model.covariance.coordinates(x)
        near, taper, farthest = self._tapered(points, count, round((1 - _TAPERED) * count))
        if not self._model.covariance.fields:
            return near, taper
        angles, circle = (
            2 * np.pi * np.arange(_N_DIRECTIONS) / _N_DIRECTIONS,
            np.zeros((_N_DIRECTIONS, points.shape[1])),
        )
        circle[:, 0], circle[:, 1] = np.cos(angles), np.sin(angles)
        probes = points[:, None] + _RADIUS * farthest[:, None, None] * circle
        around, of_around, _ = self._tapered(probes.reshape(-1, points.shape[1]), _PER_DIRECTION, 1)
        near = np.hstack([near, around.reshape(len(x), -1)])
        taper = np.hstack([taper, of_around.reshape(len(x), -1)])
        # A row that was found twice counts once, with the larger of its tapers.
        order = np.lexsort((-taper, near))
        near = np.take_along_axis(near, order, axis=1)
        return near, np.take_along_axis(taper, order, axis=1) * (np.diff(near, prepend=-1) > 0)

    def _tapered(self, points: Floats, count: int, n_whole: int) -> tuple[Ints, Floats, Floats]:
        """Return the nearest rows, their tapers, and the distance at which those reach 0."""
        distance, near = self._nearest(points, count + 1)
        margin = distance[:, -1:] - distance[:, :-1]
        span = margin[:, [n_whole - 1]]
        taper = np.divide(margin, span, out=np.ones_like(margin), where=margin < span)
        return near[:, :-1], taper, distance[:, -1]

    def _krige(
        self, x: Floats, nystrom: Floats, near: Ints, taper: Floats
    ) -> tuple[Floats, Floats]:
        """Return the weights of the neighbours' targets, and the variance of r that they leave."""
        points = np.concatenate([x[:, None], self._x[near]], axis=1)
        features = np.concatenate([nystrom[:, None], self._nystrom[near]], axis=1)
        joint = self._basis.kernel.batched(points) - features @ features.mT
        k, diagonal = joint[:, 1:, 1:] * (taper[:, :, None] * taper[:, None]), range(near.shape[1])
        k[:, diagonal, diagonal] = joint.diagonal(0, 1, 2)[:, 1:] + self._model.noise[near]
        cross = taper * joint[:, 0, 1:]
        weights = np.linalg.solve(k, cross[..., None])[..., 0]
        variance = joint[:, 0, 0] - np.sum(weights * cross, axis=1)
        return taper * weights, np.maximum(variance, _MIN_VARIANCE)
