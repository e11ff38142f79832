"""Expectation propagation (Minka 2001), for targets with a non-Gaussian likelihood.

Each such target is replaced by a site: a Gaussian pseudo-observation of z = f + noise, which leaves
the posterior of z with the same mean and variance. The GP then stays exact in form.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg import cholesky

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.conditional import whitened
from deepwarp.core.intervals import Intervals
from deepwarp.core.likelihoods import Likelihood
from deepwarp.models.exact.solver import Solver, TrainingSet

AnySolver = TypeVar("AnySolver", bound=Solver)
Moments = tuple[Floats, Floats]  # These are means and variances.

_MAX_VARIANCE = 1e6  # A site of this variance says nothing.
_TOLERANCE, _MAX_SWEEPS = 0.05, 12  # The tolerance is in nats.
_DAMPING = 0.7
# Without noise, neighbouring sites are so correlated that parallel updates need more care.
_NOISE_FREE_DAMPING, _NOISE_FREE_SWEEPS, _NOISE_FREE_TOLERANCE = 0.4, 100, 1e-3
_CERTAIN = 4.0  # This many standard deviations inside an interval leave no mass outside it.


class ExpectationPropagation(NamedTuple):
    """EP site updates for a standardised z. The likelihood sees offset + centre + scale * z."""

    likelihood: Likelihood
    targets: Intervals
    centre: float = 0.0
    scale: float = 1.0
    offset: Floats | float = 0.0

    @property
    def has_site(self) -> Mask:
        return ~self.likelihood.is_gaussian_at(self.targets)

    def rows(self, index: Ints) -> "ExpectationPropagation":
        offset = np.broadcast_to(self.offset, len(self.targets.lower))[index]
        return self._replace(targets=self.targets.rows(index), offset=offset)

    def initialise(self, data: TrainingSet) -> TrainingSet:
        sites = self.likelihood.initial_sites(self.targets, self.offset + self.centre, self.scale)
        return self._with_sites(data, self._standardised(sites))

    def tilted_moments(self, mean: Floats, variance: Floats) -> Moments:
        """Return the moments of z, given its cavity distribution and its target."""
        cavity = self.offset + self.centre + self.scale * mean, self.scale**2 * variance
        return self._standardised(self.likelihood.tilted_moments(self.targets, *cavity))

    def sweep(self, solver: Solver) -> TrainingSet:
        """Update all sites in parallel. A cavity is the leave-one-out distribution of z."""
        data, (mean, variance) = solver.data, solver.leave_one_out()
        cavity = mean, variance + data.noise(solver.covariance)
        sites = data.y, np.where(self.has_site, data.extra_noise, 1)
        return self._with_sites(
            data, _update(sites, cavity, self.tilted_moments(*cavity), _DAMPING)
        )

    def converge(self, solver: AnySolver) -> AnySolver:
        """Sweep to the fixed point, under the same hyperparameters."""
        for _ in range(_MAX_SWEEPS):
            before, solver = solver, solver.with_data(self.sweep(solver))
            if has_converged(before, solver):
                break
        return solver

    def _standardised(self, moments: Moments) -> Moments:
        return (moments[0] - self.offset - self.centre) / self.scale, moments[1] / self.scale**2

    def _with_sites(self, data: TrainingSet, sites: Moments) -> TrainingSet:
        y = np.where(self.has_site, sites[0], data.y)
        extra_noise = np.where(self.has_site, sites[1], data.extra_noise)
        return data._replace(y=y, extra_noise=extra_noise)


def has_converged(before: Solver, after: Solver) -> bool:
    """Whether a sweep has moved the posterior mean by a negligible KL divergence.

    The rows are judged jointly, since small changes of many weak sites add up to a large one.
    """
    old, new = (solver.data.y - solver.noise * solver.alpha for solver in (before, after))
    shift = new - old
    return bool(0.5 * shift @ (after.alpha - before.alpha + shift / after.noise) < _TOLERANCE)


def noise_free_sites(covariance: Floats, targets: Intervals, certain: Mask | bool) -> Moments:
    """Run EP under a nearly noise-free covariance, and return the sites' means and variances.

    The tilted variance of a `certain` row is capped so that its mean lies at least `_CERTAIN`
    standard deviations inside its interval.
    """
    order, n_points = np.argsort(~targets.is_point, kind="stable"), targets.is_point.sum()
    points, others = order[:n_points], order[n_points:]
    root = cholesky(covariance[np.ix_(order, order)], lower=True, check_finite=False)
    mean = root[n_points:, :n_points] @ whitened(root[:n_points, :n_points], targets.lower[points])
    given_points = mean, root[n_points:, n_points:] @ root[n_points:, n_points:].T
    intervals, certain = targets.rows(others), np.broadcast_to(certain, len(order))[others]
    sites, before = (mean, np.full(len(mean), _MAX_VARIANCE)), mean + np.inf
    for _ in range(_NOISE_FREE_SWEEPS):
        cavity = _cavities(*given_points, sites)
        if np.all(np.abs(cavity[0] - before) < _NOISE_FREE_TOLERANCE * np.sqrt(cavity[1])):
            break
        before, (mean, variance) = cavity[0], intervals.truncated_moments(*cavity)
        margin = np.minimum(mean - intervals.lower, intervals.upper - mean)
        variance = np.where(certain, np.minimum(variance, (margin / _CERTAIN) ** 2), variance)
        sites = _update(sites, cavity, (mean, variance), _NOISE_FREE_DAMPING)
    y, extra_noise = targets.lower.copy(), np.zeros(len(order))
    y[others], extra_noise[others] = sites
    return y, extra_noise


def _update(sites: Moments, cavity: Moments, tilted: Moments, damping: float) -> Moments:
    """Match the tilted moments, damped in the sites' natural parameters."""
    matched = np.maximum(1 / tilted[1] - 1 / cavity[1], 1 / _MAX_VARIANCE)
    precision = damping * matched + (1 - damping) / sites[1]
    shift = damping * (matched * tilted[0] + (tilted[0] - cavity[0]) / cavity[1])
    return (shift + (1 - damping) * sites[0] / sites[1]) / precision, 1 / precision


def _cavities(mean: Floats, covariance: Floats, sites: Moments) -> Moments:
    """Work through B = I + S^1/2 K S^1/2 (Rasmussen and Williams 2006, section 3.6.3).

    The leave-one-out formulas would lose all digits where a site is far vaguer than its cavity.
    """
    root_precision = sites[1] ** -0.5
    scaled = root_precision[:, None] * covariance
    root = cholesky(np.eye(len(mean)) + scaled * root_precision, lower=True, check_finite=False)
    inverse = whitened(root, np.eye(len(mean)))
    remaining = np.sum(inverse**2, axis=0)  # A site leaves this share of its cavity's variance.
    gain = inverse.T @ (inverse @ scaled)
    variance = np.maximum(np.diag(gain) / root_precision / remaining, 1e-300)
    posterior = mean + (root_precision * (sites[0] - mean)) @ gain
    return sites[0] + (posterior - sites[0]) / remaining, variance
