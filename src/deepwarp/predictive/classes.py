"""The probabilities of classes: a probit GP for each, pooled with a forest where that pays."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from deepwarp.arrays import Floats, Matrix, Vector
from deepwarp.core.flows.inputs import InputFlow, warp_inputs
from deepwarp.data.dataset import rounded
from deepwarp.models.forest import Forest
from deepwarp.predictive.hurdles import exceedance_sampler, probit
from deepwarp.predictive.posterior import Ensemble, Function, Predictor, Sampler

Classifier = Callable[[Floats], Floats]

_SMOOTHING = 0.03  # A forest gives a class at least this share of its frequency.


class LogarithmicPool(NamedTuple):
    """p is proportional to frequencies * prod_m (p_m / frequencies)^exponents_m.

    The first p_m is the GPs', and a second one the forest's, on inputs that have passed the flows.
    """

    frequencies: Vector
    exponents: Vector
    forest: Forest | None = None
    flows: tuple[InputFlow, ...] = ()

    def __call__(self, x: Floats, of_gps: Floats) -> Floats:
        forest = self.forest and self.forest.probabilities(warp_inputs(self.flows, x))
        return self.pooled(self.log_ratios(of_gps, forest))

    def log_ratios(self, of_gps: Floats, of_forest: Floats | None) -> Floats:
        """Return log(p_m / frequencies), as (rows, classes, models)."""
        ratios = [of_gps / self.frequencies]
        if of_forest is not None:
            ratios.append(of_forest / self.frequencies + _SMOOTHING)
        return np.log(np.stack(ratios, axis=-1))

    def pooled(self, log_ratios: Floats) -> Floats:
        return softmax(np.log(self.frequencies) + log_ratios @ self.exponents, axis=1)


class KnownInputs(NamedTuple):
    """The probabilities at the training inputs of a table whose inputs recur."""

    x: Matrix
    probabilities: Matrix

    def lookup(self) -> Callable[[Floats, Floats], Floats]:
        """Return a function that overwrites the probabilities of the rows that are known."""
        number = {row.tobytes(): k for k, row in enumerate(rounded(self.x))}

        def overwritten(x: Floats, others: Floats) -> Floats:
            found = np.array([number.get(row.tobytes(), -1) for row in rounded(x)])
            return np.where(found[:, None] < 0, others, self.probabilities[found])

        return overwritten


class OneVsRest(NamedTuple):
    """One probit GP for each class. With two classes there is one, for the second class."""

    gates: tuple[Ensemble, ...]
    pool: LogarithmicPool | None = None
    known: KnownInputs | None = None

    def classifier(self, *, many: bool = False) -> Classifier:
        each, overwritten = list(map(probit, self.gates)), self.known and self.known.lookup()

        def probabilities(x: Floats) -> Floats:
            p = _normalised(np.column_stack([gate(x)[0] for gate in each]))
            p = self.pool(x, p) if self.pool else p
            return overwritten(x, p) if overwritten else p

        return probabilities

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        raise TypeError("Classes have probabilities, and no distribution of a number.")

    def sampler(self) -> Sampler:
        """The functions give each class's probability under the GPs alone."""
        each = list(map(exceedance_sampler, self.gates))
        return lambda rng: partial(_drawn_probabilities, [sampler(rng) for sampler in each])


def _drawn_probabilities(gates: list[Function], x: Floats, rng: object) -> Floats:
    return _normalised(np.hstack([gate(x, None) for gate in gates]) + 1e-300)


def _normalised(p: Floats) -> Floats:
    return np.hstack([1 - p, p]) if p.shape[1] == 1 else p / p.sum(axis=1, keepdims=True)
