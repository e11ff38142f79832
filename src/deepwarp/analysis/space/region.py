"""The runs that the bounds and the constraints on inputs allow, rounded for a user to type."""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from deepwarp.analysis.space.axes import drop_rounding_error
from deepwarp.analysis.space.constraints import TOLERANCE, Constraint, LinearCondition, conjuncts
from deepwarp.analysis.space.inputs import Space
from deepwarp.arrays import Floats, Ints, Mask

_MAX_ENUMERATED = 200_000  # In a finite space of up to this many runs, each is checked.
_MIN_ACCEPTANCE = 1 / 8  # Below this rate, rejection sampling gives way to projection.
_PROJECTIONS, _REPAIRS = 60, 6
_RECORD_TOLERANCE = 0.01  # relative to a sum's terms: three parts of 0.33 were meant to make 1
_PROBE_SIZES = (64, 4096)  # samples that are drawn before a region counts as empty
_LOG10_STEPS = (-2.3, -0.5)  # the range of a perturbation's size, in the unit cube


class FeasibleRegion(NamedTuple):
    space: Space
    constraints: tuple[Constraint, ...]
    digits: int = 3  # A range without steps is rounded to this many digits of its width.

    @property
    def size(self) -> float:
        """How many runs the bounds allow."""
        return math.prod(float(axis.size) for axis in self.space.axes.values())

    def contains(self, values: Floats, *, recorded: bool = False) -> Mask:
        """Runs that are `recorded` were rounded when written down, so they get more tolerance."""
        named, tolerance = self.space.by_name(values), _RECORD_TOLERANCE if recorded else TOLERANCE
        met = [c.condition.violation(named, tolerance) == 0 for c in self.constraints]
        return np.all([self.space.contains(values), *met], axis=0)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """About `count` distinct quasi-random runs, or all runs of a small finite region."""
        if self.size <= (_MAX_ENUMERATED if self.constraints else 4 * count):
            values = np.zeros((int(self.size), len(self.space.encoding.names)))
            grids = np.meshgrid(*(axis.values for axis in self.space.axes.values()), copy=False)
            values[:, list(self.space.axes)] = np.column_stack([grid.ravel() for grid in grids])
            return rng.permutation(values[self.contains(values)])[: 4 * count]
        power = (count - 1).bit_length() + 3 * bool(self.constraints)
        u = qmc.Sobol(len(self.space.axes), rng=rng).random_base2(power)
        values = self._round(self.space.from_unit(u))
        if (allowed := self.contains(values)).mean() >= _MIN_ACCEPTANCE:
            return _distinct(values[allowed])[:count]
        # A condition such as "a == 0 or b == 0" is met only at the ends of the ranges.
        u = np.where(rng.random(u.shape) < rng.choice([0, 0, 0, 0.5], (len(u), 1)), u.round(), u)
        inside, parts = self._project(self.space.from_unit(u)), self._linear_system()[0]
        share = rng.uniform(0, 0.5, (len(u), 1)) * (rng.random((len(u), 1)) < 0.5)
        inside[:, parts] += share * (rng.permutation(inside[:, parts]) - inside[:, parts])
        found = self._round_and_repair(inside[: 2 * count], rng)
        if len(found) < count / 2:
            found = np.vstack([found, self._round_and_repair(inside[2 * count :], rng)])
        return _distinct(found)[:count]

    def perturb(self, values: Floats, rng: np.random.Generator) -> Floats:
        """At most one run near each of these, with some inputs moved and some levels changed."""
        u, sizes = self.space.to_unit(values), np.array([a.size for a in self.space.axes.values()])
        steps = 10 ** rng.uniform(*_LOG10_STEPS, (len(u), 1)) * rng.standard_normal(u.shape)
        steps *= rng.random(u.shape) < rng.uniform(0.3, 1.5, (len(u), 1))
        jumps = rng.random(u.shape) < 1 / (1 + len(sizes))
        steps += jumps * rng.choice([-1, 1], u.shape) / sizes
        moved = np.where(self.space.unordered, np.where(jumps, rng.random(u.shape), u), u + steps)
        return _distinct(
            self._round_and_repair(self._project(self.space.from_unit(moved.clip(0, 1))), rng)
        )

    def check_not_empty(self, candidates: Floats | None) -> None:
        """The error names a minimal set of constraints that clash."""

        def is_empty(constraints: list[Constraint]) -> bool:
            own = self._replace(constraints=tuple(constraints))
            if candidates is not None:
                return not own.contains(candidates).any()
            found = (len(own.sample(count, np.random.default_rng(0))) for count in _PROBE_SIZES)
            return bool(constraints) and not any(found)

        if not is_empty(clashing := list(self.constraints)):
            return
        for constraint in self.constraints:
            if is_empty(others := [c for c in clashing if c is not constraint]):
                clashing = others
        if not clashing:
            raise ValueError("No candidate lies within the bounds. Widen them, or give others.")
        which = (
            "No run within the bounds and on their steps" if candidates is None else "No candidate"
        )
        texts = " and ".join(repr(constraint.text) for constraint in clashing)
        together = " together" * (len(clashing) > 1)
        raise ValueError(f"{which} meets {texts}{together}. Loosen a constraint, or a bound.")

    def _linear_system(self) -> tuple[Ints, Floats, Floats, Mask]:
        """The constrained columns x, then a and b of a @ x + b <= 0, and which rows are ==."""
        parts = (part for c in self.constraints for part in conjuncts(c.condition))
        sums = [
            part for part in parts if isinstance(part, LinearCondition) and part.relation != "!="
        ]
        names = self.space.encoding.names
        columns = [j for j in self.space.axes if any(names[j] in own.weights for own in sums)]
        a = np.array([own.weights.get(names[j], 0) for own in sums for j in columns], float)
        b, equal = np.array([s.constant for s in sums]), [s.relation == "==" for s in sums]
        return np.array(columns, int), a.reshape(len(b), len(columns)), b, np.array(equal, bool)

    def _project(self, values: Floats) -> Floats:
        """Alternating projections onto the linear constraints and the bounds."""
        columns, a, b, equal = self._linear_system()
        if not len(b):
            return values
        low, high = np.transpose(
            [(self.space.axes[j].low, self.space.axes[j].high) for j in columns]
        )
        x = values[:, columns]
        for _ in range(_PROJECTIONS):
            before = x
            for weights, constant, is_equal in zip(a, b, equal, strict=True):
                violation = np.maximum(x @ weights + constant, -np.inf if is_equal else 0)[:, None]
                free = np.where(violation * weights > 0, x > low, x < high)
                direction = free * weights * (high - low) ** 2
                length = np.maximum(direction @ weights, 1e-300)[:, None]
                x = np.clip(x - violation * (direction / length), low, high)
            if np.allclose(x, before, rtol=0, atol=1e-9 * (high - low)):
                break
        values[:, columns] = x
        return values

    def _round(self, values: Floats) -> Floats:
        for j, axis in self.space.axes.items():
            values[:, j] = axis.rounded(values[:, j], self.digits)
        return values

    def _round_and_repair(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Round the runs, repair the constraints that this broke, and keep the feasible ones."""
        values, (columns, a, b, equal) = self._round(values), self._linear_system()

        def violation(x: Floats) -> Floats:
            total = x @ a.T + b
            return np.where(equal, total, np.maximum(total, 0)) / np.abs(a).max(axis=1, initial=0)

        for _ in range(_REPAIRS * bool(len(b))):
            if not len(broken := np.flatnonzero(~self.contains(values))):
                break
            x = values[np.ix_(broken, columns)]
            worst = np.abs(violation(x)).argmax(axis=1)
            for k in rng.permutation(len(columns)):
                moved, slope = x.copy(), a[worst, k]
                residual = np.sum(x * a[worst], axis=1) + b[worst]
                moved[:, k] -= np.divide(residual, slope, out=0 * residual, where=slope != 0)
                moved[:, k] = self.space.axes[columns[k]].rounded(moved[:, k], self.digits)
                better = np.abs(violation(moved)).sum(axis=1) < np.abs(violation(x)).sum(axis=1)
                x[better] = moved[better]
            values[np.ix_(broken, columns)] = x
        allowed, free = self.contains(values), [self.space.axes[j].size == np.inf for j in columns]
        if allowed.mean() < _MIN_ACCEPTANCE and equal.any() and any(free):
            # No round numbers solve the equalities, so the continuous inputs give up rounding.
            residual = values[:, columns] @ a[equal].T + b[equal]
            solved = values[:, columns[free]] - residual @ np.linalg.pinv(a[equal][:, free]).T
            values[:, columns[free]] = drop_rounding_error(solved)
            within = [self.space.axes[j].contains(values[:, j]) for j in columns[free]]
            allowed = self.contains(values) & np.all(within, axis=0)
        return values[allowed]


def _distinct(values: Floats) -> Floats:
    return values[np.sort(np.unique(values, axis=0, return_index=True)[1])]
