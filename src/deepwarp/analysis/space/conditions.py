"""Formulas of a run's inputs and results, and the conditions that are made of them.

A condition's `violation` is 0 where it holds, and otherwise says by how much it is missed.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from deepwarp.arrays import Floats

ValuesByName = Mapping[str, Floats]  # inputs and results, in shapes that broadcast
Relation = Literal["<=", "<", "==", "!="]

TOLERANCE = 1e-11  # relative to the size of a condition's terms
_UNDEFINED = 1e30  # This is the violation where a formula has no value, as 0 / 0 has none.

OPERATIONS: dict[str, Callable[..., Floats]] = {"*": np.multiply, "/": np.divide, "**": np.power}
FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "sqrt": np.sqrt,
}
AGGREGATES: dict[str, Callable[..., Floats]] = {
    "count": lambda *parts: reduce(np.add, (1.0 * (part != 0) for part in parts)),
    "max": lambda *parts: reduce(np.maximum, parts),
    "min": lambda *parts: reduce(np.minimum, parts),
}


class Call(NamedTuple):
    function: str
    arguments: "tuple[Formula, ...]"

    @property
    def names(self) -> set[str]:
        return {name for argument in self.arguments for name in argument.names}

    @np.errstate(all="ignore")
    def evaluate(self, named: ValuesByName) -> Floats:
        function = (OPERATIONS | FUNCTIONS | AGGREGATES)[self.function]
        return function(*(argument.evaluate(named) for argument in self.arguments))


class Indicator(NamedTuple):
    """1 where the condition holds, and otherwise 0."""

    condition: "Condition"

    @property
    def names(self) -> set[str]:
        return self.condition.names

    def evaluate(self, named: ValuesByName) -> Floats:
        return 1.0 * (self.condition.violation(named) == 0)


class Formula(NamedTuple):
    """A constant, plus a weighted sum of columns, plus one of terms that are not linear."""

    constant: float = 0.0
    weights: Mapping[str, float] = {}
    terms: tuple[tuple[float, Call | Indicator], ...] = ()

    @property
    def names(self) -> set[str]:
        return {*self.weights, *(name for _, term in self.terms for name in term.names)}

    @property
    def column(self) -> str | None:
        """The column's name, if the formula is no more than that."""
        is_plain = [*self.weights.values()] == [1] and not (self.constant or self.terms)
        return next(iter(self.weights)) if is_plain else None

    def summands(self, named: ValuesByName) -> list[Floats]:
        linear = [weight * named[name] for name, weight in self.weights.items()]
        return [
            *linear,
            *(w * term.evaluate(named) for w, term in self.terms),
            np.array(self.constant),
        ]

    @np.errstate(all="ignore")
    def evaluate(self, named: ValuesByName) -> Floats:
        return reduce(np.add, self.summands(named))

    def scaled(self, factor: float) -> "Formula":
        weights = {name: factor * weight for name, weight in self.weights.items() if factor}
        return Formula(
            factor * self.constant, weights, tuple((factor * w, t) for w, t in self.terms)
        )

    def plus(self, other: "Formula") -> "Formula":
        names = {**self.weights, **other.weights}
        sums = {name: self.weights.get(name, 0) + other.weights.get(name, 0) for name in names}
        weights = {name: weight for name, weight in sums.items() if weight}
        return Formula(self.constant + other.constant, weights, self.terms + other.terms)


class Comparison(NamedTuple):
    """The formula stands in this relation to 0."""

    formula: Formula
    relation: Relation

    @property
    def names(self) -> set[str]:
        return self.formula.names

    @np.errstate(all="ignore")
    def violation(self, named: ValuesByName, tolerance: float = TOLERANCE) -> Floats:
        total = reduce(np.add, summands := self.formula.summands(named))
        size = reduce(np.add, map(np.abs, summands)) + 1e-280
        if self.relation == "!=":
            return np.where(np.abs(total) <= TOLERANCE * size, 1.0, 0.0)
        if self.relation == "<":
            excess = total + (2 * TOLERANCE - tolerance) * size
        else:
            excess = (np.abs(total) if self.relation == "==" else total) - tolerance * size
        is_known = reduce(np.logical_and, (~np.isnan(named[name]) for name in self.names))
        return np.where(np.isfinite(total) | ~is_known, np.maximum(excess, 0), _UNDEFINED)

    def negate(self) -> "Comparison":
        opposite: dict[Relation, Relation] = {"<=": "<", "<": "<=", "==": "!=", "!=": "=="}
        return Comparison(self.formula.scaled(-1), opposite[self.relation])


class LevelCondition(NamedTuple):
    """A category has one of these levels or, if they are not `wanted`, none of them."""

    name: str
    levels: tuple[float, ...]
    wanted: bool = True

    @property
    def names(self) -> set[str]:
        return {self.name}

    def violation(self, named: ValuesByName, tolerance: float = TOLERANCE) -> Floats:
        return 1.0 * (np.isin(named[self.name], self.levels) != self.wanted)

    def negate(self) -> "LevelCondition":
        return self._replace(wanted=not self.wanted)


class CompoundCondition(NamedTuple):
    """The conjunction of the parts if `every` is true, and otherwise their disjunction."""

    parts: "tuple[Condition, ...]"
    every: bool

    @property
    def names(self) -> set[str]:
        return {name for part in self.parts for name in part.names}

    def violation(self, named: ValuesByName, tolerance: float = TOLERANCE) -> Floats:
        each = (part.violation(named, tolerance) for part in self.parts)
        return reduce(np.add if self.every else np.minimum, each)

    def negate(self) -> "CompoundCondition":
        return CompoundCondition(tuple(part.negate() for part in self.parts), not self.every)


Condition = Comparison | LevelCondition | CompoundCondition


class Constraint(NamedTuple):
    text: str
    condition: Condition


def conjuncts(condition: Condition) -> list[Condition]:
    if isinstance(condition, CompoundCondition) and (condition.every or len(condition.parts) == 1):
        return [inner for part in condition.parts for inner in conjuncts(part)]
    return [condition]


def comparisons(condition: Condition) -> list[Comparison]:
    if isinstance(condition, CompoundCondition):
        return [inner for part in condition.parts for inner in comparisons(part)]
    return [condition] if isinstance(condition, Comparison) else []
