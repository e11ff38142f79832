"""A campaign's goals, and their parsing from the arguments of `suggest`."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from deepwarp.arguments import look_up
from deepwarp.arrays import Floats

_SIGNS = {"learn": 0, "minimize": -1, "minimise": -1, "maximize": 1, "maximise": 1}
_MAX_GOALS = 8  # on a Pareto front


class Goal(NamedTuple):
    name: str  # the name of a result
    sign: int  # 1 to maximise, -1 to minimise, 0 to learn
    target: float | None = None  # the value to match
    weight: float | None = None  # in a weighted sum of the goals

    def objective(self, y: Floats) -> Floats:
        """The result as a quantity to maximise."""
        return (self.sign or 1) * y if self.target is None else -np.abs(y - self.target)

    def __str__(self) -> str:
        if self.target is not None:
            return f"match {self.name} to {self.target:g}"
        return f"{('learn', 'maximise', 'minimise')[self.sign]} {self.name}"


def parse_goals(
    goal: object, output: object, weights: object, result_named: Callable[[object], str]
) -> tuple[Goal, ...]:
    if isinstance(goal, Mapping) and (output is not None or not goal):
        raise ValueError(
            "A dict for goal names at least one output, as in {'yield': 'maximize'}, and leaves "
            "nothing for output to say. Give one or the other."
        )
    requests = goal.items() if isinstance(goal, Mapping) else [(output, goal)]
    goals = [_goal(request, result_named, key) for key, request in requests]
    if len({own.name for own in goals}) < len(goals):
        raise ValueError("An output has two goals. Give each one.")
    if len(goals) > 1 and not all(own.sign for own in goals):
        raise ValueError("To learn is a goal of its own. Give it alone, or leave it out.")
    if weights is None:
        if len(goals) > _MAX_GOALS:
            raise ValueError(
                f"A front takes at most {_MAX_GOALS} goals. Give weights, or turn some into limits."
            )
        return tuple(goals)
    given = {result_named(k): w for k, w in weights.items()} if isinstance(weights, Mapping) else {}
    names = [own.name for own in goals]
    if given.keys() != set(names) or not all(is_number(w) and w > 0 for w in given.values()):
        raise ValueError(
            f"The weights must give a number above 0 to each goal, and to nothing else: {names}; "
            f"got {weights!r}."
        )
    return tuple(own._replace(weight=float(given[own.name])) for own in goals)


def _goal(request: object, result_named: Callable[[object], str], key: object) -> Goal:
    if is_number(request):
        return Goal(result_named(key), 1, float(request))  # type: ignore[arg-type]
    sign = look_up(str(request), _SIGNS, "goal")
    return Goal(result_named(key), sign)


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
