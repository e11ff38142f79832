"""Posteriors that rest on probit GPs: hurdle models and mixtures of experts."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy.special import ndtr, owens_t

from deepwarp.arrays import Floats
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.families import ContinuousMarginals
from deepwarp.core.marginals.gated import GatedMixture, HurdleMarginals
from deepwarp.core.marginals.mixture import Mixture
from deepwarp.core.quadrature import split_normal
from deepwarp.predictive.posterior import (
    Ensemble,
    Function,
    Memoized,
    Predictor,
    Sampler,
)
from deepwarp.predictive.warped import WarpedGP

Probit = Callable[[Floats], tuple[Floats, Floats]]

PROBIT_NOISE = 0.15  # An event is f + noise > 0, so this variance sets the scale of f.
# A log-normal is approximated by _PIECES normals within _FARTHEST standard deviations.
_PIECES, _FARTHEST = 49, 6.0
_CLEAR = 3.0  # A distribution this many standard deviations from a value hardly reaches it.
_TINY = 1e-9


def probit(gate: Ensemble) -> Probit:
    """Return a map from rows to the mean and the variance of the event's probability."""
    latents = [member.gp.latent() for member in gate.members]

    def moments(x: Floats) -> tuple[Floats, Floats]:
        each = [latent(x) for latent in latents]
        mean, variance = np.hstack([f.mean for f in each]), np.hstack([f.variance for f in each])
        noise = PROBIT_NOISE + np.hstack([f.offset[1] if f.offset else 0 * f.mean for f in each])
        p = ndtr(z := mean / np.sqrt(variance + noise))
        square = p - 2 * owens_t(z, np.sqrt(noise / (noise + 2 * variance)))
        overall = p @ gate.weights
        spread = (np.maximum(square - p**2, 0) + (p - overall[:, None]) ** 2) @ gate.weights
        return np.clip(overall, _TINY, 1 - _TINY), spread

    return moments


def exceedance_sampler(gate: Ensemble, thresholds: Floats | None = None) -> Sampler:
    """Return a source of functions that give the probability to exceed each threshold, or 0."""
    above = np.zeros(1) if thresholds is None else thresholds
    each = [cast(WarpedGP, member.posterior).sampler(above) for member in gate.members]
    return lambda rng: each[rng.choice(len(each), p=gate.weights)](rng)


class Hurdle(NamedTuple):
    """The target is `value` where the `gate` has its event, and otherwise follows the `rest`."""

    gate: Ensemble
    rest: Ensemble
    value: float
    side: int  # It is -1 if the value is the least target, and 1 if it is the greatest.
    leak: float = 0.0  # With this probability, a draw of the rest may cross the value.

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        gate, rest = probit(self.gate), self.rest.predictor(noise=True, many=many)

        def observed(x: Floats) -> Marginals:
            return HurdleMarginals(rest(x), self.value, self.side, self.leak, *gate(x))

        return observed if noise else partial(self._of_mean, observed)

    def sampler(self) -> Sampler:
        gate, rest = exceedance_sampler(self.gate), self.rest.sampler()
        observations, function = self.rest.predictor(noise=True), self.rest.predictor(noise=False)
        of_noise = Memoized(partial(self._clipped_noise, observations, function))
        return lambda rng: partial(self._evaluate, gate(rng), rest(rng), of_noise, rng.random())

    def _of_mean(self, observed: Predictor, x: Floats) -> Marginals:
        """Approximate the posterior of E[y | f] by a log-normal skewed away from the point mass."""
        marginals, inner = observed(x), self.rest.members[0].posterior
        mean, variance = marginals.moments()[0], marginals.variance_parts()[0]
        if isinstance(inner, Hurdle):  # Keep it off the other point mass too.
            variance = np.minimum(variance, ((inner.value - mean) / _CLEAR) ** 2)
        value, infinite = np.full(len(x), self.value), np.full(len(x), np.inf)
        inside = marginals.moments((-infinite, value) if self.side > 0 else (value, infinite))[0]
        return _shifted_log_normal(mean, variance, inside - value, -self.side)

    def _clipped_noise(self, observations: Predictor, function: Predictor, x: Floats) -> Floats:
        """Return E[clip(f + noise)] - E[clip(f)] for `rest`, clipped at the point mass."""
        never = np.zeros(len(x))
        noisy, quiet = (
            HurdleMarginals(rest(x), self.value, self.side, self.leak, never, never).moments()[0]
            for rest in (observations, function)
        )
        return (noisy - quiet)[:, None]

    def _evaluate(
        self,
        gate: Function,
        rest: Function,
        of_noise: Callable[[Floats], Floats],
        level: float,
        x: Floats,
        rng: np.random.Generator | None,
    ) -> Floats:
        p, others = gate(x, None), rest(x, rng)
        levels = level if rng is None else rng.random(others.shape)
        clipped = (self.side * (others - self.value) > 0) & (levels >= self.leak)
        others = np.where(clipped, self.value, others)
        if rng is not None:
            return np.where(rng.random(p.shape) < p, self.value, others)
        return p * self.value + (1 - p) * (others + of_noise(x))


class MixtureOfExperts(NamedTuple):
    """A mixture of two experts. The `gate`'s event is a target far beyond the `usual` ones."""

    gate: Ensemble
    usual: Ensemble
    extreme: Ensemble
    threshold: float  # It lies between the usual targets and the extreme ones.
    side: int  # It is -1 if the extreme ones lie below the threshold, and 1 if above.

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        gate = probit(self.gate)
        usual, extreme = (e.predictor(noise=True, many=many) for e in (self.usual, self.extreme))

        def observed(x: Floats) -> Marginals:
            return GatedMixture(usual(x), extreme(x), *gate(x))

        def of_mean(x: Floats) -> Marginals:
            both = GatedMixture(alone := usual(x), extreme(x), *gate(x))
            mean, variance = both.moments()[0], both.variance_parts()[0]
            distance = np.abs(mean - alone.moments()[0]) + _CLEAR * alone.variance_parts()[0] ** 0.5
            return _shifted_log_normal(mean, variance, distance, self.side)

        return observed if noise else of_mean

    def sampler(self) -> Sampler:
        gate, usual, extreme = (
            exceedance_sampler(self.gate),
            self.usual.sampler(),
            self.extreme.sampler(),
        )
        return lambda rng: partial(_switching, gate(rng), usual(rng), extreme(rng))


def _switching(
    gate: Function, usual: Function, extreme: Function, x: Floats, rng: np.random.Generator | None
) -> Floats:
    p = gate(x, None)
    share = p if rng is None else rng.random(p.shape) < p
    return (1 - share) * usual(x, rng) + share * extreme(x, rng)


def _shifted_log_normal(
    mean: Floats, variance: Floats, distance: Floats, side: int
) -> ContinuousMarginals:
    """Return a shifted log-normal with this mean and variance, and its long tail towards `side`.

    Its support ends `distance` from the mean on the other side. That end differs between rows, so
    the distribution is a mixture of narrow normals and not one warped normal.
    """
    distance = np.maximum(np.abs(distance), _TINY)[:, None]
    sigma = np.sqrt(np.log1p(variance[:, None] / distance**2)) + _TINY
    centres, weights, std = split_normal(_PIECES, _FARTHEST)
    ratios = np.exp(sigma * centres)
    ratios /= (ratios @ weights)[:, None]
    loc = mean[:, None] + side * distance * (ratios - 1)
    scale = distance * ratios * np.sqrt(np.expm1((sigma * std) ** 2))
    return ContinuousMarginals(Mixture(weights, loc, scale), None)
