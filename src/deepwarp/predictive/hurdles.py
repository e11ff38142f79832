"""Posteriors in two parts, between which a probit GP decides at each row."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.families import ContinuousMarginals
from deepwarp.core.marginals.gated import GatedMixture, HurdleMarginals
from deepwarp.core.marginals.mixture import Mixture
from deepwarp.core.quadrature import split_normal
from deepwarp.predictive.events import chances, drawn_chance
from deepwarp.predictive.posterior import (
    Ensemble,
    Function,
    Memoized,
    Predictor,
    Sampler,
)

_PIECES, _FARTHEST = 49, 6.0  # the normals that stand for a log-normal, and in how many deviations
_CLEAR = 3.0  # standard deviations
_TINY = 1e-9


class Hurdle(NamedTuple):
    """The target is `value` where the `gate` has its event, and otherwise follows the `rest`."""

    gate: Ensemble
    rest: Ensemble
    value: float
    side: int  # -1 or 1, as the value is the least or the most
    leak: float = 0.0  # the probability that a draw of the rest beyond the value is not clipped

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        gate, rest = chances(self.gate), self.rest.predictor(noise=True, many=many)

        def observed(x: Floats) -> Marginals:
            return HurdleMarginals(rest(x), self.value, self.side, self.leak, *gate(x))

        return observed if noise else partial(self._of_mean, observed)

    def sampler(self) -> Sampler:
        gate, rest = self.gate.sampler(), self.rest.sampler()
        readings, function = self.rest.predictor(noise=True), self.rest.predictor(noise=False)
        of_noise = Memoized(partial(self._clipped_noise, readings, function))
        return lambda rng: partial(self._along, gate(rng), rest(rng), of_noise, rng.random())

    def _of_mean(self, observed: Predictor, x: Floats) -> Marginals:
        """The function is the mean of new readings, and is skewed away from the point mass."""
        marginals, inner = observed(x), self.rest.members[0].posterior
        mean, variance = marginals.moments()[0], marginals.variance_parts()[0]
        if isinstance(inner, Hurdle):  # It is to stay clear of the other point mass too.
            variance = np.minimum(variance, ((inner.value - mean) / _CLEAR) ** 2)
        value, endless = np.full(len(x), self.value), np.full(len(x), np.inf)
        inside = marginals.moments((-endless, value) if self.side > 0 else (value, endless))[0]
        return _shifted_log_normal(mean, variance, inside - value, -self.side)

    def _clipped_noise(self, readings: Predictor, function: Predictor, x: Floats) -> Floats:
        """What the rest's noise adds to its mean, since only one of its tails is clipped."""
        never = np.zeros(len(x))
        noisy, quiet = (
            HurdleMarginals(rest(x), self.value, self.side, self.leak, never, never).moments()[0]
            for rest in (readings, function)
        )
        return (noisy - quiet)[:, None]

    def _along(
        self,
        gate: Function,
        rest: Function,
        of_noise: Callable[[Floats], Floats],
        level: float,
        x: Floats,
        rng: np.random.Generator | None,
    ) -> Floats:
        chance, others = drawn_chance(gate, x), rest(x, rng)
        levels = level if rng is None else rng.random(others.shape)
        clipped = (self.side * (others - self.value) > 0) & (levels >= self.leak)
        others = np.where(clipped, self.value, others)
        if rng is not None:
            return np.where(rng.random(chance.shape) < chance, self.value, others)
        return chance * self.value + (1 - chance) * (others + of_noise(x))


class MixtureOfExperts(NamedTuple):
    """A mixture of two experts. The `gate`'s event is a target far beyond the `usual` ones."""

    gate: Ensemble
    usual: Ensemble
    extreme: Ensemble
    threshold: float  # between the usual targets and the extreme ones
    side: int  # -1 or 1, as the extreme ones lie below or above it

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        gate = chances(self.gate)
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
        gate, usual, extreme = self.gate.sampler(), self.usual.sampler(), self.extreme.sampler()
        return lambda rng: partial(_switching, gate(rng), usual(rng), extreme(rng))


def _switching(
    gate: Function, usual: Function, extreme: Function, x: Floats, rng: np.random.Generator | None
) -> Floats:
    chance = drawn_chance(gate, x)
    share = chance if rng is None else rng.random(chance.shape) < chance
    return (1 - share) * usual(x, rng) + share * extreme(x, rng)


def _shifted_log_normal(
    mean: Floats, variance: Floats, distance: Floats, side: int
) -> ContinuousMarginals:
    """Of these moments. Its tail is on this `side`, and it ends at this `distance` on the other.

    It is a mixture of narrow normals, since each row has an end of its own.
    """
    distance = np.maximum(np.abs(distance), _TINY)[:, None]
    sigma = np.sqrt(np.log1p(variance[:, None] / distance**2)) + _TINY
    centres, weights, std = split_normal(_PIECES, _FARTHEST)
    ratios = np.exp(sigma * centres)
    ratios /= (ratios @ weights)[:, None]
    loc = mean[:, None] + side * distance * (ratios - 1)
    scale = distance * ratios * np.sqrt(np.expm1((sigma * std) ** 2))
    return ContinuousMarginals(Mixture(weights, loc, scale), None)
