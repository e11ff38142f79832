"""Posteriors that rest on the chance of an event: classes, and a pile of equal targets."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy.special import ndtr

from deepwarp.arrays import Floats
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.continuous import Continuous
from deepwarp.core.marginals.mixture import Mixture
from deepwarp.core.marginals.piled import Piled
from deepwarp.predictive.posterior import Ensemble, Function, Predictor, Sampler
from deepwarp.predictive.transformed import TransformedGP

EVENT_NOISE = 0.15  # an event is f + noise > 0. This variance sets the scale of f.
_SUREST = 1e-9
_CLEAR = 3.0  # standard deviations


class Hurdle(NamedTuple):
    """The target is `value` where the `gate` has its event, and otherwise follows the `rest`."""

    gate: Ensemble
    rest: Ensemble
    value: float
    side: int  # -1 or 1, as the value is the least or the most

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        gate, rest = chances(self.gate), self.rest.predictor(noise=True, many=many)

        def observed(x: Floats) -> Marginals:
            return Piled(rest(x), self.value, self.side, *gate(x))

        return observed if noise else partial(self._of_mean, observed)

    def sampler(self) -> Sampler:
        gate, rest = self.gate.sampler(), self.rest.sampler()
        return lambda rng: partial(self._along, gate(rng), rest(rng))

    @property
    def _ends(self) -> tuple[float, float]:
        inner = self.rest.members[0].posterior
        low, high = inner._ends if isinstance(inner, Hurdle) else (-np.inf, np.inf)
        return (low, self.value) if self.side > 0 else (self.value, high)

    def _of_mean(self, observed: Predictor, x: Floats) -> Marginals:
        """The function is the mean of new readings. Its distance from the pile is log-normal."""
        marginals, (low, high) = observed(x), (np.full(len(x), end) for end in self._ends)
        mean, variance = marginals.moments((low, high))[0], marginals.variance_parts((low, high))[0]
        room = mean - low if self.side > 0 else high - mean  # which clipping must not reach
        gap = np.maximum(self.side * (self.value - mean), _SUREST)
        square = np.log1p(np.minimum(variance, (room / _CLEAR) ** 2) / gap**2) + _SUREST**2
        loc = -self.side * (np.log(gap) - square / 2)
        latent = Mixture(np.ones(1), loc[:, None], np.sqrt(square)[:, None])
        return Continuous(latent, None, _Away(self.value, self.side))

    def _along(
        self, gate: Function, rest: Function, x: Floats, rng: np.random.Generator | None
    ) -> Floats:
        chance, others = ndtr(gate(x, None) / np.sqrt(EVENT_NOISE)), rest(x, rng)
        if rng is not None:
            return np.where(rng.random(chance.shape) < chance, self.value, others)
        return chance * self.value + (1 - chance) * np.clip(others, *self._ends)


class OneVsRest(NamedTuple):
    """An event for each class or, of two, for the second."""

    gates: tuple[Ensemble, ...]

    def classifier(self, *, many: bool = False) -> Callable[[Floats], Floats]:
        each = list(map(chances, self.gates))

        def probabilities(x: Floats) -> Floats:
            p = np.column_stack([gate(x)[0] for gate in each])
            return np.hstack([1 - p, p]) if len(each) == 1 else p / p.sum(axis=1, keepdims=True)

        return probabilities

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        raise TypeError("Classes have probabilities, and no distribution of a number.")

    def sampler(self) -> Sampler:
        raise TypeError("Classes have probabilities, and no functions to draw.")


def chances(gate: Ensemble) -> Callable[[Floats], tuple[Floats, Floats]]:
    """From rows to the chance of the event, and the variance of that chance."""
    gps = [cast(TransformedGP, member.posterior) for member in gate.members]
    sources = [gp.source() for gp in gps]

    def at(x: Floats) -> tuple[Floats, Floats]:
        each = [gp.chance(source(x)) for gp, source in zip(gps, sources, strict=True)]
        chance, doubt = np.moveaxis(np.array(each), 0, -1)
        mean = chance @ gate.weights
        spread = (doubt + (chance - mean[:, None]) ** 2) @ gate.weights
        return np.clip(mean, _SUREST, 1 - _SUREST), spread

    return at


class _Away(NamedTuple):
    """The log of the distance from a pile, with the sign that makes it increase."""

    value: float
    side: int

    def __call__(self, y: Floats) -> Floats:
        return -self.side * np.log(self.side * (self.value - y))

    def inverse(self, z: Floats) -> Floats:
        return self.value - self.side * np.exp(-self.side * z)

    def log_derivative(self, y: Floats) -> Floats:
        return -np.log(self.side * (self.value - y))
