"""Constraints on a run's inputs and results: their conditions, and parsing them from text.

A condition's `violation` is 0 where it holds, and otherwise says by how much it is missed. Python's
parser gives the syntax tree, and no text is ever evaluated.
"""

import ast
import re
from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from itertools import pairwise
from typing import Literal, NamedTuple, cast, final

import numpy as np
import pandas as pd

from deepwarp.analysis.space.axes import Input
from deepwarp.arrays import Floats
from deepwarp.data.cells.numerals import is_number
from deepwarp.data.columns.kinds import Boolean, Categorical, Numeric
from deepwarp.data.files.tables import Table

ValuesByName = Mapping[str, Floats]  # inputs and results, in shapes that broadcast
Relation = Literal["<=", "<", "==", "!="]

TOLERANCE = 1e-11  # relative to the size of a condition's terms
_MAX_LENGTH = 10_000  # characters
_KEYWORDS = ("and", "or", "not", "in", "if", "then")
_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_SIGNS = str.maketrans({"\u2264": "<=", "\u2265": ">=", "\u2260": "!=", "\u2212": "-", "\xd7": "*"})
_EXAMPLES = "'a + 2 * b <= 10' or 'not (ligand == A and base == B)'"

LinearForm = dict[str | None, float]  # weights by name, and the constant under None


class LinearCondition(NamedTuple):
    """The weighted sum plus the constant stands in this relation to 0."""

    weights: dict[str, float]
    constant: float
    relation: Relation

    @property
    def names(self) -> set[str]:
        return set(self.weights)

    def violation(self, named: ValuesByName, tolerance: float = TOLERANCE) -> Floats:
        terms = [weight * named[name] for name, weight in self.weights.items()]
        total = sum(terms) + self.constant
        size = sum(map(np.abs, terms)) + abs(self.constant) + 1e-280
        if self.relation == "!=":
            return np.where(np.abs(total) <= TOLERANCE * size, 1.0, 0.0)
        if self.relation == "<":
            return np.maximum(total + (2 * TOLERANCE - tolerance) * size, 0)
        return np.maximum((np.abs(total) if self.relation == "==" else total) - tolerance * size, 0)

    def negate(self) -> "LinearCondition":
        opposite: dict[Relation, Relation] = {"<=": "<", "<": "<=", "==": "!=", "!=": "=="}
        weights = {name: -weight for name, weight in self.weights.items()}
        return LinearCondition(weights, -self.constant, opposite[self.relation])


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


Condition = LinearCondition | LevelCondition | CompoundCondition


class Constraint(NamedTuple):
    text: str
    condition: Condition


def conjuncts(condition: Condition) -> list[Condition]:
    if isinstance(condition, CompoundCondition) and (condition.every or len(condition.parts) == 1):
        return [inner for part in condition.parts for inner in conjuncts(part)]
    return [condition]


def linear_parts(condition: Condition) -> list[LinearCondition]:
    if isinstance(condition, CompoundCondition):
        return [inner for part in condition.parts for inner in linear_parts(part)]
    return [condition] if isinstance(condition, LinearCondition) else []


def as_texts(constraints: object) -> list[str]:
    several = isinstance(constraints, Iterable) and not isinstance(constraints, str)
    given = list(cast(Iterable[object], constraints)) if several else [constraints]
    texts = [text for text in given if isinstance(text, str)]
    if constraints is not None and len(texts) < len(given):
        raise ValueError(f"constraints must be texts, such as {_EXAMPLES}; got {constraints!r}.")
    if any(len(text) > _MAX_LENGTH for text in texts):
        raise ValueError(
            f"A constraint may have {_MAX_LENGTH:,} characters. Split it into several."
        )
    return texts


def words_of(text: str, known: Iterable[str]) -> list[str]:
    """The names and levels in a constraint, as they are written."""
    return _tokenise(text, known)[1]


def parse_constraint(
    text: str, inputs: Mapping[str, Input], results: Collection[str]
) -> Constraint:
    levels = (c.levels for c in inputs.values() if isinstance(c, Categorical))
    code, words = _tokenise(text, [*inputs, *results, *(n for own in levels for n in own)])
    code = re.sub(r"(?s)^if\b(.*?)\bthen\b(.*)", r"not (\1) or (\2)", code)
    try:
        tree = ast.parse(re.sub(r"(?<![<>=!])=(?!=)", "==", code), mode="eval").body
        return Constraint(text, _Parser(words, inputs, results).condition(tree))
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        fault = f"It must look like {_EXAMPLES}, with * for a product."
    except ValueError as error:
        fault = str(error)
    raise ValueError(f"Cannot use the constraint {text[:200]!r}. {fault}")


def _tokenise(text: str, known: Iterable[str]) -> tuple[str, list[str]]:
    """Replace each word by an identifier, since columns and levels may be called anything."""
    odd = [n for n in known if n and n in text and not (n.isidentifier() or is_number(n))]
    names = [rf"{re.escape(name)}(?!\w)" for name in sorted(odd, key=len, reverse=True)]
    words = list[str]()

    def replace(match: re.Match[str]) -> str:
        if match[0].lower() in _KEYWORDS:
            return match[0].lower()
        words.append(match[0][1:-1] if re.fullmatch(_QUOTED, match[0]) else match[0])
        return f" _{len(words) - 1} "

    pattern = "|".join([*names, _QUOTED, r"[^\W\d]\w*"])
    code = re.sub(rf"(?<![\w.])(?:{pattern})", replace, text).translate(_SIGNS)
    return " ".join(code.replace("#", "?").split()), words  # Python would read # as a comment.


@final
class _Parser:
    def __init__(self, words: list[str], inputs: Mapping[str, Input], results: Collection[str]):
        self._words, self._inputs = {f"_{k}": word for k, word in enumerate(words)}, inputs
        self._columns = Table("The campaign", pd.DataFrame(columns=[*inputs, *results]))

    def condition(self, node: ast.expr) -> Condition:
        match node:
            case ast.BoolOp(op, parts):
                return CompoundCondition(tuple(map(self.condition, parts)), isinstance(op, ast.And))
            case ast.UnaryOp(ast.Not(), inner):
                return self.condition(inner).negate()
            case ast.Compare(first, relations, others):
                pairs = zip(pairwise([first, *others]), relations, strict=True)
                return CompoundCondition(
                    tuple(self._comparison(*sides, op) for sides, op in pairs), every=True
                )
        raise SyntaxError

    def _comparison(self, left: ast.expr, right: ast.expr, op: ast.cmpop) -> Condition:
        if isinstance(op, ast.NotEq | ast.NotIn):
            return self._comparison(left, right, ast.In()).negate()
        if isinstance(op, ast.Eq | ast.In):
            several = isinstance(right, ast.Tuple | ast.List | ast.Set) and isinstance(op, ast.In)
            options = right.elts if several else [right]  # type: ignore[attr-defined]
            if not options:
                raise SyntaxError
            return CompoundCondition(
                tuple(self._equal(left, option) for option in options), every=False
            )
        if isinstance(op, ast.Gt | ast.GtE):
            left, right = right, left
        elif not isinstance(op, ast.Lt | ast.LtE):
            raise SyntaxError
        linear = self._difference(left, right)
        return linear._replace(relation="<" if isinstance(op, ast.Lt | ast.Gt) else "<=")

    def _equal(self, left: ast.expr, right: ast.expr) -> Condition:
        name = self._name(left) if isinstance(left, ast.Name) else ""
        if isinstance(column := self._inputs.get(name), Categorical | Boolean):
            level = self._word(right) if isinstance(right, ast.Name) else ast.unparse(right)
            (number,) = column.read(Table("", pd.DataFrame({name: [level]})), name)[0]
            if np.isnan(number):
                raise ValueError(
                    f"{name!r} has no level {level!r}: it is {column}. Check the spelling, or "
                    "declare the level."
                )
            return LevelCondition(name, (number,))
        linear = self._difference(left, right)
        if results := sorted(linear.names - self._inputs.keys()):
            raise ValueError(
                f"{results[0]!r} is a result, which is never exactly a value. Give it a range, or "
                "make the value a goal."
            )
        return linear

    def _difference(self, left: ast.expr, right: ast.expr) -> LinearCondition:
        total = self._sum(ast.BinOp(left, ast.Sub(), right))
        weights = {name: weight for name, weight in total.items() if name is not None and weight}
        if not weights or not np.isfinite(list(total.values())).all():
            raise ValueError("Each comparison needs an input or a result, and finite numbers.")
        return LinearCondition(weights, total.get(None, 0.0), "==")

    def _sum(self, node: ast.expr) -> LinearForm:
        match node:
            case ast.Constant(int() | float() as number):
                return {None: float(number)}
            case ast.Name():
                if not isinstance(self._inputs.get(name := self._name(node), Numeric()), Numeric):
                    raise ValueError(f"{name!r} holds no numbers. Compare it with ==, != or in.")
                return {name: 1.0}
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, inner):
                return _scale(self._sum(inner), -1 if isinstance(op, ast.USub) else 1)
            case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
                a, b = self._sum(left), _scale(self._sum(right), -1 if type(op) is ast.Sub else 1)
                return {name: a.get(name, 0) + b.get(name, 0) for name in a | b}
            case ast.BinOp(left, op, right):
                a, b = self._sum(left), self._sum(right)
                if isinstance(op, ast.Mult) and {None} in (a.keys(), b.keys()):
                    return _scale(b, a[None]) if a.keys() == {None} else _scale(a, b[None])
                if isinstance(op, ast.Div) and b.keys() == {None} and b[None]:
                    return _scale(a, 1 / b[None])
                raise ValueError(
                    "It must be linear. Write a ratio such as a / b <= 2 as a <= 2 * b."
                )
        raise SyntaxError

    def _word(self, node: ast.Name) -> str:
        if node.id not in self._words:
            raise SyntaxError
        return self._words[node.id]

    def _name(self, node: ast.Name) -> str:
        return self._columns.find(self._word(node))


def _scale(total: LinearForm, factor: float) -> LinearForm:
    return {name: factor * weight for name, weight in total.items()}
