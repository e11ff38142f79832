"""From a constraint's text to its condition. Python's parser gives the tree, and nothing is run."""

import ast
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import cast, final

import numpy as np
import pandas as pd

from deepwarp.analysis.space.bounds import Input
from deepwarp.analysis.space.constraints import Among, Condition, Constraint, Joined, Linear
from deepwarp.data.cells.numerals import is_number
from deepwarp.data.columns.kinds import Boolean, Categorical, Numeric
from deepwarp.data.files.tables import Table

_LONGEST = 10_000  # characters
_KEYWORDS = ("and", "or", "not", "in", "if", "then")
_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_SIGNS = str.maketrans({"\u2264": "<=", "\u2265": ">=", "\u2260": "!=", "\u2212": "-", "\xd7": "*"})
_EXAMPLES = "'a + 2 * b <= 10' or 'not (ligand == A and base == B)'"

Sum = dict[str | None, float]  # weights by name, and the constant under None


def as_texts(constraints: object) -> list[str]:
    several = isinstance(constraints, Iterable) and not isinstance(constraints, str)
    given = list(cast(Iterable[object], constraints)) if several else [constraints]
    texts = [text for text in given if isinstance(text, str)]
    if constraints is not None and len(texts) < len(given):
        raise ValueError(f"constraints must be texts, such as {_EXAMPLES}; got {constraints!r}.")
    if any(len(text) > _LONGEST for text in texts):
        raise ValueError(f"A constraint may have {_LONGEST:,} characters. Split it into several.")
    return texts


def words_of(text: str, known: Iterable[str]) -> list[str]:
    """Its names and levels, as they are written."""
    return _tokenised(text, known)[1]


def parsed(text: str, inputs: Mapping[str, Input], results: Collection[str]) -> Constraint:
    levels = (c.levels for c in inputs.values() if isinstance(c, Categorical))
    code, words = _tokenised(text, [*inputs, *results, *(n for own in levels for n in own)])
    code = re.sub(r"(?s)^if\b(.*?)\bthen\b(.*)", r"not (\1) or (\2)", code)
    try:
        tree = ast.parse(re.sub(r"(?<![<>=!])=(?!=)", "==", code), mode="eval").body
        return Constraint(text, _Reader(words, inputs, results).condition(tree))
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        fault = f"It must look like {_EXAMPLES}, with * for a product."
    except ValueError as error:
        fault = str(error)
    raise ValueError(f"Cannot use the constraint {text[:200]!r}. {fault}")


def _tokenised(text: str, known: Iterable[str]) -> tuple[str, list[str]]:
    """With a plain name for each word, since columns and levels may be called anything."""
    odd = [n for n in known if n and n in text and not (n.isidentifier() or is_number(n))]
    names = [rf"{re.escape(name)}(?!\w)" for name in sorted(odd, key=len, reverse=True)]
    words = list[str]()

    def replaced(match: re.Match[str]) -> str:
        if match[0].lower() in _KEYWORDS:
            return match[0].lower()
        words.append(match[0][1:-1] if re.fullmatch(_QUOTED, match[0]) else match[0])
        return f" _{len(words) - 1} "

    pattern = "|".join([*names, _QUOTED, r"[^\W\d]\w*"])
    code = re.sub(rf"(?<![\w.])(?:{pattern})", replaced, text).translate(_SIGNS)
    return " ".join(code.replace("#", "?").split()), words  # or the rest would pass for a comment


@final
class _Reader:
    def __init__(self, words: list[str], inputs: Mapping[str, Input], results: Collection[str]):
        self._words, self._inputs = {f"_{k}": word for k, word in enumerate(words)}, inputs
        self._columns = Table("The campaign", pd.DataFrame(columns=[*inputs, *results]))

    def condition(self, node: ast.expr) -> Condition:
        match node:
            case ast.BoolOp(op, parts):
                return Joined(tuple(map(self.condition, parts)), isinstance(op, ast.And))
            case ast.UnaryOp(ast.Not(), inner):
                return self.condition(inner).negated()
            case ast.Compare(first, relations, others):
                pairs = zip(pairwise([first, *others]), relations, strict=True)
                return Joined(tuple(self._compared(*sides, op) for sides, op in pairs), every=True)
        raise SyntaxError

    def _compared(self, left: ast.expr, right: ast.expr, op: ast.cmpop) -> Condition:
        if isinstance(op, ast.NotEq | ast.NotIn):
            return self._compared(left, right, ast.In()).negated()
        if isinstance(op, ast.Eq | ast.In):
            several = isinstance(right, ast.Tuple | ast.List | ast.Set) and isinstance(op, ast.In)
            options = right.elts if several else [right]  # type: ignore[attr-defined]
            if not options:
                raise SyntaxError
            return Joined(tuple(self._equal(left, option) for option in options), every=False)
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
            return Among(name, (number,))
        linear = self._difference(left, right)
        if results := sorted(linear.names - self._inputs.keys()):
            raise ValueError(
                f"{results[0]!r} is a result, which is never exactly a value. Give it a range, or "
                "make the value a goal."
            )
        return linear

    def _difference(self, left: ast.expr, right: ast.expr) -> Linear:
        total = self._sum(ast.BinOp(left, ast.Sub(), right))
        weights = {name: weight for name, weight in total.items() if name is not None and weight}
        if not weights or not np.isfinite(list(total.values())).all():
            raise ValueError("Each comparison needs an input or a result, and finite numbers.")
        return Linear(weights, total.get(None, 0.0), "==")

    def _sum(self, node: ast.expr) -> Sum:
        match node:
            case ast.Constant(int() | float() as number):
                return {None: float(number)}
            case ast.Name():
                if not isinstance(self._inputs.get(name := self._name(node), Numeric()), Numeric):
                    raise ValueError(f"{name!r} holds no numbers. Compare it with ==, != or in.")
                return {name: 1.0}
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, inner):
                return _scaled(self._sum(inner), -1 if isinstance(op, ast.USub) else 1)
            case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
                a, b = self._sum(left), _scaled(self._sum(right), -1 if type(op) is ast.Sub else 1)
                return {name: a.get(name, 0) + b.get(name, 0) for name in a | b}
            case ast.BinOp(left, op, right):
                a, b = self._sum(left), self._sum(right)
                if isinstance(op, ast.Mult) and {None} in (a.keys(), b.keys()):
                    return _scaled(b, a[None]) if a.keys() == {None} else _scaled(a, b[None])
                if isinstance(op, ast.Div) and b.keys() == {None} and b[None]:
                    return _scaled(a, 1 / b[None])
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


def _scaled(total: Sum, factor: float) -> Sum:
    return {name: factor * weight for name, weight in total.items()}
