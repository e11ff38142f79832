"""At a new row: the features that all rows have taught, and the rest from its nearest rows."""

from collections.abc import Callable
from typing import final

import numpy as np
from scipy.sparse import csr_array, vstack

from deepwarp.arrays import Floats, Ints
from deepwarp.core.flows.inputs import through
from deepwarp.models.exact.kernel import Lifted
from deepwarp.models.exact.posterior import Exact, Local, Shared, radial_draws
from deepwarp.models.neighbours.basis import JITTER, Basis
from deepwarp.models.neighbours.nearest import Nearest

_FADING = 0.25  # of the neighbours, the farthest, so that the mean has no steps
_LEAST_VARIANCE = 1e-12
_PIECE, _LIFTED = 16, 2048  # rows at a time: to be solved for within the cache, and to be lifted


@final
class Nearby:
    def __init__(self, model: Exact, shared: Shared) -> None:
        self._model, self._shared = model, shared
        self._basis, scaled, phi = Basis(model.kernel, shared.inducing), [], []
        self._explained = np.empty((len(model.y), len(shared.inducing)))
        for start in range(0, len(model.y), _LIFTED):
            points = model.kernel.lift(through(model.flows, model.x[start : start + _LIFTED]))
            self._explained[start : start + _LIFTED] = self._basis.explained(points.scaled)
            scaled.append(points.scaled)
            phi.append(csr_array(points.phi))  # the levels of a category leave most of it empty
        self._scaled, self._phi = np.vstack(scaled), vstack(phi, "csr")
        self._nearest = Nearest(self._scaled)

    def at(self, x: Floats) -> Local:
        model, (_, beta, spread, _) = self._model, self._shared
        points = model.kernel.lift(seen := through(model.flows, x))
        explained, (near, trust) = self._basis.explained(points.scaled), self._near(points.scaled)
        pieces = (slice(start, start + _PIECE) for start in range(0, len(x), _PIECE))
        each = [self._kriged(points.scaled[s], explained[s], near[s], trust[s]) for s in pieces]
        weights, variance = map(np.concatenate, zip(*each, strict=True))
        starts = near.shape[1] * np.arange(len(x) + 1)
        cross = csr_array((weights.ravel(), near.ravel(), starts), (len(x), len(model.y)))
        left = np.hstack([points.phi - cross @ self._phi, explained - cross @ self._explained])
        mean, drift = cross @ model.y + left @ beta, left @ spread
        total = variance + np.sum(drift**2, axis=1)
        widening = model.spread.factor(seen, points.scaled, mean, total)
        return Local(Lifted(points.scaled, explained), cross, mean, variance, drift, widening)

    def deviations(self, count: int, rng: np.random.Generator) -> Callable[[Local], Floats]:
        """(rows, count) draws of f less its mean: what the neighbours would miss of a drawn r."""
        basis, std = self._basis, np.sqrt(self._model.noise)[:, None]
        radial = radial_draws(basis.kernel, self._scaled.shape[1], count, rng)
        at_inducing = rng.normal(radial(basis.inducing), np.sqrt(JITTER * basis.variance))
        u = basis.whitening.T @ at_inducing
        normals = rng.standard_normal((len(self._shared.beta), count))
        seed = rng.integers(2**63)  # or each function would hold a number for each row

        def at(local: Local) -> Floats:
            used = np.unique(local.cross.indices)
            readings = std * np.random.default_rng(seed).standard_normal((len(std), count))
            readings[used] += radial(self._scaled[used]) - self._explained[used] @ u
            r = radial(local.points.scaled) - local.points.phi @ u
            return r - local.cross @ readings + local.drift @ normals

        return at

    def _near(self, scaled: Floats) -> tuple[Ints, Floats]:
        """Each row's neighbours, and from 0 to 1 how fully each takes part."""
        if (count := self._shared.n_neighbours) >= len(self._scaled):
            every = np.tile(np.arange(len(self._scaled)), (len(scaled), 1))
            return every, np.ones(every.shape)
        distance, near = self._nearest(scaled, count + 1)
        room = distance[:, -1:] - distance[:, :-1]
        span = room[:, [round((1 - _FADING) * count) - 1]]
        return near[:, :-1], np.where(room < span, room / span, 1.0)

    def _kriged(
        self, scaled: Floats, explained: Floats, near: Ints, trust: Floats
    ) -> tuple[Floats, Floats]:
        """The weights of the neighbours' readings, and the variance of r that they leave."""
        apart, theirs = self._scaled[near] - scaled[:, None], self._explained[near]
        sizes = np.einsum("qmd,qmd->qm", apart, apart)
        both = sizes[:, :, None] + sizes[:, None]
        r2 = both - 2 * apart @ apart.mT
        r2[r2 < 1e-13 * both] = 0  # rounding
        kernel, diagonal = self._basis.kernel, np.arange(near.shape[1])
        k = kernel.radial(r2) - theirs @ theirs.mT
        own = k[:, diagonal, diagonal] + self._model.noise[near]
        k *= trust[:, :, None] * trust[:, None]
        k[:, diagonal, diagonal] = own
        cross = trust * (kernel.radial(sizes) - (theirs @ explained[..., None])[..., 0])
        weights = np.linalg.solve(k, cross[..., None])[..., 0]
        prior = self._basis.variance - np.sum(explained**2, axis=1)
        return trust * weights, np.maximum(prior - np.sum(weights * cross, axis=1), _LEAST_VARIANCE)
