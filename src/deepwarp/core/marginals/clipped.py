"""A target with bounds: whatever would lie beyond one lies on it."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from deepwarp.arrays import Floats
from deepwarp.core.marginals.continuous import Marginals
from deepwarp.core.marginals.mixture import moments
from deepwarp.core.quadrature import gauss_hermite

_NODES = 12
_FAR = 40.0  # standard deviations


class Clipped(NamedTuple):
    """`free` between `low` and `high`, in the model's units, of which one is `unit`."""

    free: Marginals
    low: float
    high: float
    unit: float

    def fresh(self) -> "Clipped":
        return self._replace(free=self.free.fresh())

    def pooled(self, *how: Any) -> "Clipped":
        return self._replace(free=self.free.pooled(*how))

    def cdf(self, y: Floats) -> Floats:
        return np.where(y < self.low, 0.0, np.where(y >= self.high, 1.0, self.free.cdf(y)))

    def mass(self, y: Floats) -> Floats:
        noisy = self.free.noisy
        above = noisy._replace(loc=-noisy.loc).cdf(-y)
        return np.where(y == self.low, noisy.cdf(y), np.where(y == self.high, above, 0.0))

    def logpdf(self, y: Floats) -> Floats:
        """On a bound it is the log of a probability, which no change of units may alter."""
        edge = np.log(np.maximum(self.mass(y), 1e-300) * self.unit)
        inside = np.where((y > self.low) & (y < self.high), self.free.logpdf(y), -np.inf)
        return np.where((y == self.low) | (y == self.high), edge, inside)

    def ppf(self, level: Floats) -> Floats:
        return np.clip(self.free.ppf(level), self.low, self.high)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return np.clip(self.free.sample(count, rng), self.low, self.high)

    def crps(self, y: Floats) -> Floats:
        return self.free.integrated_crps(y, self.low, self.high)

    def moments(self) -> tuple[Floats, Floats]:
        weight, loc, scale, _ = self.free.noisy
        means, variances = self._of_normals(loc, scale)
        mean, between = moments(means, weight)
        return mean, between + variances @ weight

    def variance_parts(self) -> tuple[Floats, Floats]:
        total, noise = self.moments()[1], self.free.noise
        if noise is None:
            return total, np.zeros_like(total)
        (weight, loc, scale, _), (nodes, node_weights) = self.free.latent, gauss_hermite(_NODES)
        std = np.sqrt(noise.variance) + 1e-12
        given_f = [
            self._of_normals((loc + scale * u)[..., None], std)[0] @ noise.weight for u in nodes
        ]
        of_model = moments(np.hstack(given_f), np.outer(node_weights, weight).ravel())[1]
        return np.minimum(of_model, total), np.maximum(total - of_model, 0)

    def _of_normals(self, loc: Floats, scale: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of each normal, once clipped."""
        a, b = (np.clip((end - loc) / scale, -_FAR, _FAR) for end in (self.low, self.high))
        below, above = ndtr(a), ndtr(-b)
        at_a, at_b = (np.exp(-0.5 * u**2) / np.sqrt(2 * np.pi) for u in (a, b))
        mean = a * below + b * above + at_a - at_b
        square = a**2 * below + b**2 * above + (1 - below - above) + a * at_a - b * at_b
        spread = scale**2 * np.maximum(square - mean**2, 0)
        return np.clip(loc + scale * mean, self.low, self.high), spread
