"""Conditions on a run's inputs and results. Each says by how much it is missed, if at all."""

from collections.abc import Mapping
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from deepwarp.arrays import Floats

Named = Mapping[str, Floats]  # inputs and results, in shapes that broadcast
Relation = Literal["<=", "<", "==", "!="]

_ROUNDING = 1e-11  # of the size of the terms


class Linear(NamedTuple):
    """The weighted sum with the constant stands in this relation to 0."""

    weights: dict[str, float]
    constant: float
    relation: Relation

    @property
    def names(self) -> set[str]:
        return set(self.weights)

    def excess(self, named: Named, slack: float = _ROUNDING) -> Floats:
        terms = [weight * named[name] for name, weight in self.weights.items()]
        total = sum(terms) + self.constant
        size = sum(map(np.abs, terms)) + abs(self.constant) + 1e-280
        if self.relation == "!=":
            return np.where(np.abs(total) <= _ROUNDING * size, 1.0, 0.0)
        if self.relation == "<":
            return np.maximum(total + (2 * _ROUNDING - slack) * size, 0)
        return np.maximum((np.abs(total) if self.relation == "==" else total) - slack * size, 0)

    def negated(self) -> "Linear":
        opposite: dict[Relation, Relation] = {"<=": "<", "<": "<=", "==": "!=", "!=": "=="}
        weights = {name: -weight for name, weight in self.weights.items()}
        return Linear(weights, -self.constant, opposite[self.relation])


class Among(NamedTuple):
    """A category has one of these levels or, if they are not `wanted`, none of them."""

    name: str
    levels: tuple[float, ...]
    wanted: bool = True

    @property
    def names(self) -> set[str]:
        return {self.name}

    def excess(self, named: Named, slack: float = _ROUNDING) -> Floats:
        return 1.0 * (np.isin(named[self.name], self.levels) != self.wanted)

    def negated(self) -> "Among":
        return self._replace(wanted=not self.wanted)


class Joined(NamedTuple):
    """`every` part holds, or else at least one."""

    parts: "tuple[Condition, ...]"
    every: bool

    @property
    def names(self) -> set[str]:
        return {name for part in self.parts for name in part.names}

    def excess(self, named: Named, slack: float = _ROUNDING) -> Floats:
        each = (part.excess(named, slack) for part in self.parts)
        return reduce(np.add if self.every else np.minimum, each)

    def negated(self) -> "Joined":
        return Joined(tuple(part.negated() for part in self.parts), not self.every)


Condition = Linear | Among | Joined


class Constraint(NamedTuple):
    text: str
    condition: Condition


def required(condition: Condition) -> list[Condition]:
    """The parts that each must hold."""
    if isinstance(condition, Joined) and (condition.every or len(condition.parts) == 1):
        return [inner for part in condition.parts for inner in required(part)]
    return [condition]


def linear_parts(condition: Condition) -> list[Linear]:
    if isinstance(condition, Joined):
        return [inner for part in condition.parts for inner in linear_parts(part)]
    return [condition] if isinstance(condition, Linear) else []
