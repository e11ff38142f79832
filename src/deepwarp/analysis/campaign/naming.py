"""Which columns of a table of runs the goals and the constraints name, and which they define."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from deepwarp.analysis.campaign.goals import Goal, parse_goals
from deepwarp.analysis.campaign.state import CampaignSpec
from deepwarp.analysis.space.constraints import as_texts, is_formula, parse_rules, words_of
from deepwarp.arguments import normalise_name
from deepwarp.data.columns.kinds import Numeric
from deepwarp.data.files.tables import Table

_ROUNDING = 0.01  # A spreadsheet may show a computed number with this relative error.


class NamedGoals(NamedTuple):
    goals: tuple[Goal, ...]
    written: list[str]  # Each of these goals is the text of its own formula.
    defined: set[str]  # A constraint gives each of these normalised names a formula.

    @classmethod
    def of(
        cls,
        table: Table,
        request: CampaignSpec,
        inputs: Collection[str],
        others: Collection[str],
        *,
        is_new: bool,
    ) -> "NamedGoals":
        """The `inputs` are known to be inputs, and the `others` are known to be none."""
        texts, written = as_texts(request.constraints), list[str]()

        def named(key: object) -> str:
            if _is_written_formula(table, name := str(key), others):
                written.append(name)
            elif not is_new and normalise_name(name) not in _definitions(table, texts, [name]):
                return table.find(name)
            return name if name in written else find_column(table, name) or name

        if not isinstance(request.goal, Mapping) and request.output is None:
            if not is_new:
                raise ValueError(
                    f"Say which column of {table.source} is the result, and what it should be, as "
                    "in goal={'yield': 'maximize'}."
                )
            parse_goals(request.goal, None, request.weights, str)  # This only checks the arguments.
            goals: tuple[Goal, ...] = ()
        else:
            goals = parse_goals(request.goal, request.output, request.weights, named)
        defined = _definitions(table, texts, [goal.name for goal in goals])
        return cls(goals, list(dict.fromkeys(written)), defined - set(map(normalise_name, inputs)))

    @property
    def measured(self) -> list[str]:
        return [goal.name for goal in self.goals if not self.is_computed(goal.name)]

    def is_computed(self, name: str) -> bool:
        return name in self.written or normalise_name(name) in self.defined


def _is_written_formula(table: Table, goal: str, others: Collection[str]) -> bool:
    """Whether a goal is a formula of inputs, and not a result's name such as "yield (g/L)"."""
    if not is_formula(goal):
        return False
    words = words_of(goal, [name for name in table.columns if name != goal])
    columns = [name for word in words if (name := find_column(table, word))]
    if not columns or {*columns} & {*others}:
        return False
    if "=" in goal:  # Beside a comparison, some words are levels.
        return True
    return len(columns) == len(words) and (
        goal not in table.columns or _agrees(table, goal, columns)
    )


def _agrees(table: Table, goal: str, columns: list[str]) -> bool:
    """Whether the column that is named like a formula holds no other numbers than it gives."""
    formula = parse_rules((), dict.fromkeys(columns, Numeric()), (), [goal]).formulas[goal]
    *cells, given = table.coerce_numbers([*columns, goal]).T
    exact = formula.evaluate(dict(zip(columns, cells, strict=True)))
    return not np.any(np.abs(exact - given) > _ROUNDING * np.abs(given))


def _definitions(table: Table, texts: list[str], goals: Collection[str]) -> set[str]:
    """Return the normalised names that texts such as cost = 2 * a + b define."""
    defined, known = set[str](), [*table.columns, *goals]
    for match in filter(None, (re.fullmatch(r"(?s)([^<>!=]+)(==?)(.+)", text) for text in texts)):
        if words_of(match[1], known) != [name := match[1].strip().strip("'\"`")]:
            continue
        has_goal = normalise_name(name) in map(normalise_name, goals)
        # With ==, a column without a goal is an input that has to equal the right side.
        if match[2] == "==" and find_column(table, name) and not has_goal:
            continue
        if any(
            find_column(table, word) or normalise_name(word) in defined
            for word in words_of(match[3], known)
        ):
            defined.add(normalise_name(name))
    return defined


def find_column(table: Table, word: str) -> str | None:
    same = (name for name in table.columns if normalise_name(name) == normalise_name(word))
    return word if word in table.columns else next(same, None)


def constrained_columns(
    table: Table, texts: list[str], bounds: Collection[str], *, is_new: bool
) -> list[str]:
    """The columns that constraints name. Before any run, an unknown name is a result's."""
    named = []
    for text in texts:
        words = words_of(text, table.columns)
        named += (found := [name for word in words if (name := find_column(table, word))])
        misspelt = any(
            get_close_matches(normalise_name(w), map(normalise_name, bounds), cutoff=0.7)
            for w in words
        )
        if is_new and not found and not misspelt and re.search("[<>\u2264\u2265]", text):
            named += words
    return list(dict.fromkeys(named))
