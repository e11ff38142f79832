"""The chance of an event, which probit GPs give, and the classes that rest on such chances."""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
from scipy.special import ndtr

from deepwarp.arrays import Floats
from deepwarp.predictive.posterior import Ensemble, Function, Predictor, Sampler
from deepwarp.predictive.transformed import TransformedGP

Chances = Callable[[Floats], tuple[Floats, Floats]]

EVENT_NOISE = 0.15  # an event is f + noise > 0. This variance sets the scale of f.
_SUREST = 1e-9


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


def chances(gate: Ensemble) -> Chances:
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


def drawn_chance(gate: Function, x: Floats) -> Floats:
    """The chance of the event along one drawn function."""
    return ndtr(gate(x, None) / np.sqrt(EVENT_NOISE))
