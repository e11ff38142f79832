"""The posterior at a new row: the global features, and the remainder from its nearest rows."""

from collections.abc import Callable
from itertools import pairwise
from typing import final

import numpy as np
from scipy.sparse import csr_array, vstack

from deepwarp.arrays import Floats, Ints
from deepwarp.core.flows.inputs import warp_inputs
from deepwarp.models.exact.posterior import ExactModel, Prediction, WeightPosterior
from deepwarp.models.neighbours.blocks import NearestNeighbours
from deepwarp.models.neighbours.solver import InducingBasis

N_NEIGHBOURS = 64
# Beside a hole, the nearest rows all lie on one side. Sparser samples of the rows reach across it.
N_LEVELS, _THINNING, _SPARSE_NEIGHBOURS = 4, 6, 16
_TAPERED = 0.25  # The farthest neighbours, this share, fade out so that the mean has no steps.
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
        points = covariance.coordinates(self._x)
        self._levels = [
            (rows, count, NearestNeighbours(points[rows]))
            for rows, count in _levels(len(points), beta)
        ]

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
        points, near, taper = self._model.covariance.coordinates(x), [], []
        for rows, count, nearest in self._levels:
            if count >= len(rows):
                near.append(np.tile(rows, (len(x), 1)))
                taper.append(np.ones(near[-1].shape))
                continue
            distance, index = nearest(points, count + 1)
            margin = distance[:, -1:] - distance[:, :-1]
            span = margin[:, [round((1 - _TAPERED) * count) - 1]]
            near.append(rows[index[:, :-1]])
            taper.append(np.where(margin < span, margin / span, 1.0))
        return np.hstack(near), np.hstack(taper)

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


def _levels(n_rows: int, beta: WeightPosterior) -> list[tuple[Ints, int]]:
    """Split the rows into ever sparser random samples, each with its count of neighbours."""
    order = np.random.default_rng(0).permutation(n_rows)
    ends = [n_rows // _THINNING**k for k in range(beta.n_levels)]
    samples = [np.sort(order[start:end]) for end, start in pairwise([*ends, 0]) if start < end]
    n_nearest = beta.n_neighbours - _SPARSE_NEIGHBOURS * (len(samples) > 1)
    return [(rows, _SPARSE_NEIGHBOURS if k else n_nearest) for k, rows in enumerate(samples)]
