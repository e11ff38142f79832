"""The parsing of constraints and formulas. Python's parser gives the tree, and no text is run."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple, TypeVar, cast, final

import numpy as np
import pandas as pd

from deepwarp.analysis.space.axes import Input
from deepwarp.analysis.space.conditions import (
    AGGREGATES,
    FUNCTIONS,
    Call,
    Comparison,
    CompoundCondition,
    Condition,
    Constraint,
    Formula,
    Indicator,
    LevelCondition,
)
from deepwarp.arguments import normalise_name
from deepwarp.data.cells.numerals import is_number
from deepwarp.data.columns.kinds import Boolean, Categorical, Numeric
from deepwarp.data.files.tables import Table

_MAX_LENGTH = 10_000  # characters
_MAX_NODES = 20_000  # Formulas that each use another twice would otherwise grow without limit.
_KEYWORDS = ("and", "or", "not", "in", "if", "then")
_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_SIGNS = str.maketrans(
    {"\u2264": "<=", "\u2265": ">=", "\u2260": "!=", "\u2212": "-", "\xd7": "*", "^": "**"}
)
_EXAMPLES = "'a + 2 * b <= 10' or 'not (ligand == A and base == B)'"
_CALLS = (*FUNCTIONS, *AGGREGATES, "same")


Part = TypeVar("Part", Formula, Condition)


class Rules(NamedTuple):
    """All that the argument `constraints` says."""

    constraints: tuple[Constraint, ...] = ()
    formulas: Mapping[str, Formula] = {}  # These results are computed from the inputs.
    shared: tuple[str, ...] = ()  # Each of these inputs has one value for a whole batch.
    # Each of these inputs exists only where its condition holds.
    conditional: Mapping[str, Constraint] = {}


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


def is_formula(text: str) -> bool:
    return bool(re.search(rf"[-+*/^]|\b({'|'.join(_CALLS)})\(", text))


def parse_rules(
    texts: Iterable[str],
    inputs: Mapping[str, Input],
    results: Collection[str],
    goals: Iterable[str] = (),
) -> Rules:
    """Each of the `goals` is a formula that goes by its own text."""
    parser, constraints = _Parser(inputs, results), list[Constraint]()
    shared, conditional = list[str](), dict[str, Constraint]()
    for text in parser.without_definitions(texts):
        with parser.reading(text, "constraint") as tree:
            match tree:
                case ast.Call(ast.Name("same"), [_, *_] as names, []):
                    shared += map(parser.input, names)
                case ast.Call(ast.Name("only"), [name, condition], []):
                    conditional[parser.input(name)] = Constraint(
                        text, parser.of_inputs(parser.condition(condition))
                    )
                case _:
                    constraints.append(Constraint(text, parser.condition(tree)))
    for text in goals:
        with parser.reading(text, "goal") as tree:
            parser.formulas[text] = parser.of_inputs(parser.formula(tree))
    for dependent, constraint in conditional.items():
        if dependent in constraint.condition.names:
            raise ValueError(
                f"In {constraint.text!r}, {dependent!r} depends on itself. Name other inputs."
            )
    return Rules(tuple(constraints), parser.formulas, tuple(dict.fromkeys(shared)), conditional)


def _tokenise(text: str, known: Iterable[str]) -> tuple[str, list[str]]:
    """Replace each word by an identifier, since columns and levels may be called anything."""
    odd = [n for n in known if n and n in text and not (n.isidentifier() or is_number(n))]
    names = [rf"{re.escape(name)}(?!\w)" for name in sorted(odd, key=len, reverse=True)]
    words = list[str]()

    def replace(match: re.Match[str]) -> str:
        if match[0].lower() in _KEYWORDS or match["syntax"]:
            return match[0].lower()
        words.append(match[0][1:-1] if re.fullmatch(_QUOTED, match[0]) else match[0])
        return f" _{len(words) - 1} "

    syntax = rf"(?P<syntax>(?i:(?:{'|'.join(_CALLS)})(?=\s*\()|only(?=\s+if\b)))"
    pattern = "|".join([*names, _QUOTED, syntax, r"[^\W\d]\w*"])
    code = re.sub(rf"(?<![\w.])(?:{pattern})", replace, text).translate(_SIGNS)
    return " ".join(code.replace("#", "?").split()), words  # Python would read # as a comment.


@final
class _Parser:
    def __init__(self, inputs: Mapping[str, Input], results: Collection[str]) -> None:
        self._inputs, self._results, self._words = inputs, list(results), dict[str, str]()
        self.formulas, self._sizes, self._size = dict[str, Formula](), dict[str, int](), 0

    @contextmanager
    def reading(self, text: str, what: str) -> Iterator[ast.expr]:
        """Give the tree of a text, and name that text in any error about it."""
        levels = (n for c in self._inputs.values() if isinstance(c, Categorical) for n in c.levels)
        code, words = _tokenise(text, [*self._inputs, *self._results, *self.formulas, *levels])
        code = re.sub(r"(?s)^if\b(.*?)\bthen\b(.*)", r"not (\1) or (\2)", code)
        code = re.sub(r"(?s)^(_\d+) only if\b(.*)", r"only(\1, \2)", code)
        self._words, self._size = {f"_{k}": word for k, word in enumerate(words)}, 0
        try:
            yield ast.parse(re.sub(r"(?<![<>=!])=(?!=)", "==", code), mode="eval").body
            return
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            fault = f"It must look like {_EXAMPLES}, with * for a product."
        except ValueError as error:
            fault = str(error)
        raise ValueError(f"Cannot use the {what} {text[:200]!r}. {fault}")

    def without_definitions(self, texts: Iterable[str]) -> list[str]:
        """Take in each text such as cost = 2 * a + b, whose left side is no input."""
        others, inputs = [], set(map(normalise_name, self._inputs))
        for text in texts:
            with self.reading(text, "constraint") as tree:
                match tree:
                    case ast.Compare(ast.Name() as left, [ast.Eq()], [right]) if normalise_name(
                        word := self._word(left)
                    ) not in inputs and self._has_columns(right):
                        same = (
                            n for n in self._results if normalise_name(n) == normalise_name(word)
                        )
                        if (name := next(same, word)) in self.formulas:
                            raise ValueError(f"{name!r} has a formula already. Give it one.")
                        self.formulas[name] = self.of_inputs(self.formula(right))
                        self._sizes[name] = self._size
                    case _:
                        others.append(text)
        return others

    def input(self, node: ast.expr) -> str:
        if not isinstance(node, ast.Name):
            raise SyntaxError
        if (name := self._name(node)) not in self._inputs:
            raise ValueError(f"{name!r} is a result, and only an input can be set. Give it bounds.")
        return name

    def of_inputs(self, part: Part) -> Part:
        if results := sorted(part.names - self._inputs.keys()):
            raise ValueError(f"It may use only inputs, and {results[0]!r} is measured.")
        if not part.names:
            raise ValueError("It must use some input.")
        return part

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
        return Comparison(
            self._difference(left, right), "<" if isinstance(op, ast.Lt | ast.Gt) else "<="
        )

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
        difference = self._difference(left, right)
        if results := sorted(difference.names - self._inputs.keys()):
            raise ValueError(
                f"{results[0]!r} is a result, which is never exactly a value. Give it a range, or "
                "make the value a goal."
            )
        return Comparison(difference, "==")

    def _difference(self, left: ast.expr, right: ast.expr) -> Formula:
        if not (difference := self.formula(ast.BinOp(left, ast.Sub(), right))).names:
            raise ValueError("Each comparison needs an input or a result.")
        return difference

    def formula(self, node: ast.expr) -> Formula:
        self._size += 1
        if self._size > _MAX_NODES:
            raise ValueError(f"With the formulas that it uses, it has over {_MAX_NODES:,} parts.")
        found = self._formula(node)
        if not np.isfinite(
            [found.constant, *found.weights.values(), *(w for w, _ in found.terms)]
        ).all():
            raise ValueError("Its numbers must be finite.")
        return found

    def _formula(self, node: ast.expr) -> Formula:
        match node:
            case ast.Constant(int() | float() as number):
                return Formula(float(number))
            case ast.Name():
                if not isinstance(self._inputs.get(name := self._name(node), Numeric()), Numeric):
                    raise ValueError(f"{name!r} holds no numbers. Compare it with ==, != or in.")
                self._size += self._sizes.get(name, 0)
                return self.formulas.get(name, Formula(0.0, {name: 1.0}))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, inner):
                return self.formula(inner).scaled(-1 if isinstance(op, ast.USub) else 1)
            case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
                return self.formula(left).plus(
                    self.formula(right).scaled(-1 if type(op) is ast.Sub else 1)
                )
            case ast.BinOp(left, ast.Mult() | ast.Div() | ast.Pow() as op, right):
                symbol = {ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}[type(op)]
                return _applied(symbol, self.formula(left), self.formula(right))
            case ast.Call(ast.Name(name), [_, *more] as arguments, []) if name in AGGREGATES or (
                name in FUNCTIONS and not more
            ):
                return _applied(name, *map(self.formula, arguments))
            case ast.Call(ast.Name("same")):
                raise ValueError(
                    "same(...) is about a whole batch, so give it as a constraint of its own."
                )
            case ast.Compare() | ast.BoolOp():
                return Formula(terms=((1.0, Indicator(self.condition(node))),))
        raise SyntaxError

    def _has_columns(self, node: ast.expr) -> bool:
        """A level such as A in `lignad == A` is none, so that a misspelt input is reported."""
        known = set(map(normalise_name, [*self._inputs, *self._results, *self.formulas]))
        words = (
            self._words.get(part.id, "") for part in ast.walk(node) if isinstance(part, ast.Name)
        )
        return any(normalise_name(word) in known for word in words)

    def _word(self, node: ast.Name) -> str:
        if node.id not in self._words:
            raise SyntaxError
        return self._words[node.id]

    def _name(self, node: ast.Name) -> str:
        names = list(dict.fromkeys([*self._inputs, *self._results, *self.formulas]))
        return Table("The campaign", pd.DataFrame(columns=names)).find(self._word(node))


def _applied(function: str, *arguments: Formula) -> Formula:
    """Keep a formula linear where it is, since linear constraints are sampled exactly."""
    call, (first, last) = Call(function, arguments), (arguments[0], arguments[-1])
    if not call.names:
        return Formula(float(call.evaluate({})))
    if function == "*" and not (first.names and last.names):
        return first.scaled(last.constant) if first.names else last.scaled(first.constant)
    if function == "/" and not last.names:
        return first.scaled(1 / last.constant if last.constant else np.inf)
    return Formula(terms=((1.0, call),))
