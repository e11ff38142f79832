"""An exact GP whose drawn functions are projected onto monotone ones.

A row's distribution is a mixture over fixed draws, so its mean and its quantiles are monotone too.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, final

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.flows.targets import warped
from deepwarp.core.marginals.base import CompoundMarginals
from deepwarp.core.marginals.mixture import Mixture, Noise, mixture_moments
from deepwarp.core.quadrature import gauss_hermite
from deepwarp.models.exact.posterior import Prediction
from deepwarp.models.lattice import Lattice
from deepwarp.predictive.draws import BATCH, Batch
from deepwarp.runtime.backend import on_numpy

if TYPE_CHECKING:
    from deepwarp.predictive.warped import WarpedGP

_POINTS = 2048  # About this many knots are predicted at a time, which bounds the memory.
# A row's sorted draws are pooled from these ranks on, into components that resolve the tails.
_LOWER_RANKS = np.array([0, 1, 2, 4, 8, 16, 28, 44])
_RANKS = np.concatenate([_LOWER_RANKS, [BATCH], 2 * BATCH - _LOWER_RANKS[::-1]])
SMOOTHING = 0.15  # Each component is widened by this share of the deviation of f.
_MIN_STD = 1e-6


def predict(gp: "WarpedGP", lattice: Lattice, x: Floats, *, noise: bool) -> CompoundMarginals:
    z = np.sort(fixed_draws(gp, lattice, x), axis=0)
    sizes = np.diff(_RANKS)[:, None]
    loc = np.add.reduceat(z, _RANKS[:-1]) / sizes
    variance = np.full_like(loc, lattice.misfit + _MIN_STD**2)
    if not lattice.has_constant_spread:
        within = np.add.reduceat((z - loc.repeat(sizes[:, 0], axis=0)) ** 2, _RANKS[:-1]) / sizes
        variance += within + SMOOTHING**2 * z.var(axis=0)
    latent = Mixture(sizes[:, 0] / len(z), loc.T, np.sqrt(variance).T)
    return gp.likelihood.observe(latent, _noise(gp, x), gp.target.warp, noisy=noise)


def fixed_draws(gp: "WarpedGP", lattice: Lattice, x: Floats) -> Floats:
    """Return antithetic pairs, which before the projection have exactly the moments of f."""

    def paired(at: Prediction, latent: Mixture) -> Floats:
        mean, variance = mixture_moments(latent.loc, latent.scale**2, latent.weight)
        deviations = gp.fixed_batch.values(latent, gp.fixed_batch.scores(at)) - mean
        deviations *= np.sqrt(variance / np.maximum(np.mean(deviations**2, axis=0), 1e-300))
        return np.vstack([mean + deviations, mean - deviations])

    return _projected(gp, lattice, x, paired)


@final
class MonotoneRows:
    """All batches are worked out in one pass, since the lattices may not fit in memory at once."""

    def __init__(
        self, gp: "WarpedGP", lattice: Lattice, batches: Sequence[Batch], x: Floats
    ) -> None:
        self._gp, self._lattice, self._batches, self._x = gp, lattice, batches, x.copy()
        self._latent = np.zeros((0, len(x)))

    @cached_property
    def _added(self) -> Noise | None:
        return _noise(self._gp, self._x)

    @cached_property
    def noise(self) -> tuple[Floats, Noise | None]:
        f = Mixture(np.ones(1), *np.ones((2, len(self._x), 1)))
        return f.weight, self._gp.likelihood.observe(f, self._added, None, noisy=True).noise

    def latent(self, batch: int) -> Floats:
        if pending := self._batches[len(self._latent) // BATCH :]:

            def drawn(at: Prediction, latent: Mixture) -> Floats:
                return np.vstack([each.values(latent, each.scores(at)) for each in pending])

            more = _projected(self._gp, self._lattice, self._x, drawn)
            self._latent = np.vstack([self._latent, more])
        return self._latent[batch * BATCH : (batch + 1) * BATCH]

    def means(self, batch: int) -> Floats:
        """Noise moves the mean under a warp. A normal with its two moments stands for it."""
        z, link, noise = self.latent(batch), self._gp.link, self._added
        if noise is None:
            return warped(link, z, "inverse")
        mean, variance = mixture_moments(noise.means, noise.variance[:, 0], noise.weight)
        nodes, weights = gauss_hermite(1 if link is None else 3)
        shifts = mean + np.sqrt(variance)[:, None] * nodes
        return warped(link, z[..., None] + shifts, "inverse") @ weights


@on_numpy()
def _projected(
    gp: "WarpedGP", lattice: Lattice, x: Floats, draw: Callable[[Prediction, Mixture], Floats]
) -> Floats:
    """Draw at the knots around each row, project, and interpolate. Return (functions, rows)."""
    blocks, values = lattice.blocks(x, _POINTS), []
    for rows in blocks:
        points, interpolation = lattice.around(x[rows])
        latent = gp.latent_mixture(gp.moments(at := gp.posterior.predict(points)))
        precision = 1 / np.maximum(latent.scale**2 @ latent.weight, _MIN_STD**2)
        values.append(interpolation @ lattice.project(draw(at, latent), precision).T)
    return np.vstack(values)[np.argsort(np.concatenate(blocks))].T


def _noise(gp: "WarpedGP", x: Floats) -> Noise | None:
    """Return the noise at the rows, with its scale mixture made independent of f."""
    if (noise := gp.noise(gp.latent()(x))) is None:
        return None
    weights = gp.model.calibration.weights
    means = None if noise.mean is None else np.tile(noise.mean, len(weights))
    weights = np.outer(weights, noise.weight).ravel()
    return Noise(noise.variance.reshape(len(x), 1, -1), weights, means)
