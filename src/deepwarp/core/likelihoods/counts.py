"""Counts, whose mean is exp(offset + f)."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Self, final

import numpy as np
from scipy.special import digamma, polygamma, softmax

from deepwarp.arrays import Floats, Tensor, to_rank
from deepwarp.core.flows.monotone import Increasing
from deepwarp.core.flows.targets import Log
from deepwarp.core.intervals import Intervals
from deepwarp.core.likelihoods.base import InvalidTargets, Likelihood, Observed, special
from deepwarp.core.marginals.base import CompoundMarginals, Marginals
from deepwarp.core.marginals.families import ContinuousMarginals, CountMarginals, draw_counts
from deepwarp.core.marginals.mixture import LatentMoments, LogScale, Mixture, Noise, moments
from deepwarp.core.parameters import Positive, real
from deepwarp.core.quadrature import at_nodes, gauss_hermite
from deepwarp.runtime.backend import xp

if TYPE_CHECKING:
    from deepwarp.core.flows.base import Flow
    from deepwarp.core.layer_output import LayerOutput

_NODES, _TILTED_NODES, _NEWTON_STEPS = 20, 12, 8
_MIN_DISPERSION = 1e-6  # Below this, digits cancel.


class _Counts(Likelihood):
    """With the mean m, a count has the variance m + dispersion m^2."""

    offset: Tensor

    @property
    @abstractmethod
    def dispersion(self) -> Tensor | float: ...

    @abstractmethod
    def expected_log_density(self, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """Return E[log p(y | f)] under a normal f."""

    @property
    def noise_variance(self) -> Tensor:
        """A count's logarithm has about this variance."""
        return xp.exp(-self.offset) + self.dispersion

    @property
    def is_discrete(self) -> bool:
        return True

    def latent_scaling(
        self, y: Floats, weight: Floats, offset: Floats | float = 0.0
    ) -> tuple[float, float]:
        # Each count is moved to the average exposure, as far as a gamma prior of the rate allows.
        exposure = np.broadcast_to(np.exp(offset), len(y))
        mean = max(weight @ y, 0.5) / (weight @ exposure)
        usual = np.average(exposure, weights=weight)
        logs = np.log((y + 0.5) / usual * (mean * usual + 0.5) / (mean * exposure + 0.5))
        centre = float(np.average(logs, weights=weight))
        scale = max(float(np.sqrt(np.average((logs - centre) ** 2, weights=weight))), 0.5)
        # The prior's mean count, that of a log-normal, must not lie above the observed one.
        return min(centre, float(np.log(mean)) - min(scale, 1) ** 2 / 2), scale

    def initial_sites(
        self, targets: Intervals, centre: Floats | float, scale: float
    ) -> tuple[Floats, Floats]:
        rate = _finite_end(targets) + np.minimum(np.exp(centre), 0.5)
        return np.log(rate), 1 / rate

    def tilted_moments(
        self, targets: Intervals, mean: Floats, variance: Floats
    ) -> tuple[Floats, Floats]:
        """Return the moments of z under Poisson(y | exp(z)) N(z), by adaptive Gauss-Hermite.

        Newton's method starts above the mode, from where it cannot overshoot.
        """
        counts, (nodes, weights) = _finite_end(targets), gauss_hermite(_TILTED_NODES)
        mode = np.log(counts + 1 + np.maximum(mean, 0) / variance)
        mode = np.minimum(mode, np.maximum(mean, np.log(counts + 1e-300)))
        for _ in range(_NEWTON_STEPS):
            curvature = np.exp(mode) + 1 / variance
            mode += (counts - np.exp(mode) - (mode - mean) / variance) / curvature
        z = mode + nodes[:, None] / np.sqrt(curvature)
        log = counts * (z - mode) - np.exp(z) - 0.5 * (z - mean) ** 2 / variance
        exact = moments(z.T, softmax(log.T + 0.5 * nodes**2 + np.log(weights), axis=1))
        if targets.is_point.all():
            return exact
        tilted = np.where(targets.is_point, exact, _censored_moments(targets, mean, variance))
        return tilted[0], tilted[1]

    def observe(
        self, f: Mixture, noise: Noise | None, warp: Increasing | None, *, noisy: bool
    ) -> CompoundMarginals:
        """Noise on the log rate is overdispersion. A gamma of the same moments stands for it."""
        variance = np.zeros_like(f.loc) if noise is None else noise.variance[..., 0]
        return _marginals(f._replace(loc=f.loc + variance / 2), np.expm1(variance), noisy)

    def variational_expectations(self, observed: Observed, last: "LayerOutput") -> Tensor:
        return self.expected_log_density(observed.y, *last.moments())

    def censored_expectation(self, observed: Observed, last: "LayerOutput") -> Tensor:
        """Write P(count >= k) as an F distribution's cdf, and approximate it as Paulson (1942)."""
        assert observed.side is not None
        (mean, variance), (nodes, weights) = last.moments(), gauss_hermite(_NODES)
        k = xp.maximum(xp.where(observed.side < 0, observed.y + 1, observed.y), 1)
        log_ratio = to_rank(self.offset, 3) + mean - xp.log(k)
        root = xp.exp(at_nodes(log_ratio, xp.sqrt(variance), nodes) / 3)
        of_rate = to_rank(xp.asarray(self.dispersion), 3)[..., None] / 9
        of_count = 1 / (9 * k[..., None])
        score = ((1 - of_rate) * root - (1 - of_count)) / xp.sqrt(of_rate * root**2 + of_count)
        return special().log_ndtr(observed.side[..., None] * score) @ weights

    def predictive(self, f: LatentMoments, draws: Floats | None, *, noise: bool) -> Marginals:
        offset, dispersion = (
            np.resize(a, (len(f.mean), 1)) for a in (self.offset, self.dispersion)
        )
        return _marginals(f._replace(mean=f.mean + offset).mixture(), dispersion, noise)

    def draw(self, f: Floats, log_scale: LogScale, rng: np.random.Generator | None) -> Floats:
        rate = np.exp(f + self.offset)
        return rate if rng is None else draw_counts(rate, np.asarray(self.dispersion), rng)

    def initialise(self, x: Floats, y: Floats, rng: np.random.Generator) -> Self:
        offset = np.log(np.nanmean(y, axis=0) + 0.5 / len(y)).reshape(np.shape(self.offset))
        return self.replace(offset=offset)

    def invalid_targets(self, y: Floats) -> InvalidTargets:
        remedy = "Give whole numbers from 0, or another likelihood"
        return InvalidTargets((y < 0) | (y % 1 != 0), "are no counts", remedy)

    def check_flow(self, flow: "Flow | None") -> None:
        if flow is not None:
            raise ValueError(
                f"A {type(self).__name__} likelihood cannot take an output_flow, since its mean is "
                "exp(f) already. Leave one of the two out."
            )


@final
class Poisson(_Counts):
    """A count with the mean exp(offset + f). A fit starts `offset` at the log of the mean count."""

    def __init__(self) -> None:
        self.offset = real(0.0, "offset")

    @property
    def learns_noise(self) -> bool:
        return False

    @property
    def dispersion(self) -> float:
        return 0.0

    def expected_log_density(self, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        log_rate = to_rank(self.offset, np.ndim(mean)) + mean
        return y * log_rate - xp.exp(log_rate + variance / 2) - special().gammaln(y + 1)


@final
class NegativeBinomial(_Counts):
    """A count with the mean m = exp(offset + f) and the variance m + dispersion m^2."""

    spare: Positive  # This is the dispersion in excess of _MIN_DISPERSION.

    def __init__(self, dispersion: float = 0.2) -> None:
        self.offset, self.spare = real(0.0, "offset"), Positive(float(dispersion), "dispersion")

    @property
    def dispersion(self) -> Tensor:
        return self.spare.value + _MIN_DISPERSION

    def expected_log_density(self, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        offset, size = (to_rank(a, np.ndim(mean)) for a in (self.offset, 1 / self.dispersion))
        log_odds, (nodes, weights) = offset + mean - xp.log(size), gauss_hermite(_NODES)
        softplus = xp.logaddexp(at_nodes(log_odds, xp.sqrt(variance), nodes), 0)
        gammaln = special().gammaln
        log_binomial = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
        return log_binomial + y * log_odds - (y + size) * (softplus @ weights)


def _finite_end(targets: Intervals) -> Floats:
    return np.where(np.isinf(targets.lower), targets.upper, targets.lower)


def _censored_moments(targets: Intervals, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """A count reaches k if z exceeds the log of a Gamma(k) variable, which is nearly normal."""
    is_below = np.isinf(targets.lower)
    k = np.maximum(_finite_end(targets) + is_below, 1e-3)
    sides, total = Intervals.censored(digamma(k), 1 - 2.0 * is_below), variance + polygamma(1, k)
    (moved, narrowed), gain = sides.truncated_moments(mean, total), variance / total
    return mean + gain * (moved - mean), variance + gain**2 * (narrowed - total)


def _marginals(log_rate: Mixture, dispersion: Floats, noisy: bool) -> CompoundMarginals:
    if noisy:
        return CountMarginals(log_rate, Noise(dispersion[..., None], np.ones(1)))
    return ContinuousMarginals(log_rate, None, Log())
