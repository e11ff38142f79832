"""The runs that the bounds and the constraints on inputs allow, as a user would type them."""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from deepwarp.analysis.space.axes import without_dust
from deepwarp.analysis.space.constraints import Constraint, Linear, required
from deepwarp.analysis.space.inputs import Space
from deepwarp.arrays import Floats, Ints, Mask

_MOST_LISTED = 200_000  # runs of a finite space, which are then each checked
_ROOMY = 1 / 8  # the share of random points that must be allowed, or they are moved inside
_PROJECTIONS, _REPAIRS = 60, 6
_RECORDED = 0.01  # of a sum's terms: three parts of 0.33 were meant to make 1
_TRIED = (64, 4096)  # runs, before a region counts as empty
_STEPS = (-2.3, -0.5)  # powers of ten, in the unit cube


class Region(NamedTuple):
    space: Space
    constraints: tuple[Constraint, ...]
    digits: int = 3  # of a range without steps, to which its values are rounded

    @property
    def size(self) -> float:
        """How many runs the bounds allow."""
        return math.prod(float(axis.size) for axis in self.space.axes.values())

    def holds(self, values: Floats) -> Mask:
        named = self.space.by_name(values)
        met = [constraint.condition.excess(named) == 0 for constraint in self.constraints]
        return np.all([self.space.holds(values), *met], axis=0)

    def held(self, values: Floats) -> Mask:
        """The same of runs that were made, whose records are rounded."""
        named = self.space.by_name(values)
        met = [c.condition.excess(named, _RECORDED) == 0 for c in self.constraints]
        return np.all([self.space.holds(values), *met], axis=0)

    def spread(self, count: int, rng: np.random.Generator) -> Floats:
        """About so many distinct runs from all over it, or all that there are."""
        if self.size <= (_MOST_LISTED if self.constraints else 4 * count):
            values = np.zeros((int(self.size), len(self.space.encoding.names)))
            grids = np.meshgrid(*(axis.values for axis in self.space.axes.values()), copy=False)
            values[:, list(self.space.axes)] = np.column_stack([grid.ravel() for grid in grids])
            return rng.permutation(values[self.holds(values)])[: 4 * count]
        power = (count - 1).bit_length() + 3 * bool(self.constraints)
        u = qmc.Sobol(len(self.space.axes), rng=rng).random_base2(power)
        values = self._rounded(self.space.at(u))
        if (allowed := self.holds(values)).mean() >= _ROOMY:
            return _distinct(values[allowed])[:count]
        # A condition such as "a == 0 or b == 0" is met only at the ends of the ranges.
        u = np.where(rng.random(u.shape) < rng.choice([0, 0, 0, 0.5], (len(u), 1)), u.round(), u)
        inside, parts = self._projected(self.space.at(u)), self._linear()[0]
        share = rng.uniform(0, 0.5, (len(u), 1)) * (rng.random((len(u), 1)) < 0.5)
        inside[:, parts] += share * (rng.permutation(inside[:, parts]) - inside[:, parts])
        found = self._settled(inside[: 2 * count], rng)
        if len(found) < count / 2:
            found = np.vstack([found, self._settled(inside[2 * count :], rng)])
        return _distinct(found)[:count]

    def near(self, values: Floats, rng: np.random.Generator) -> Floats:
        """At most one run near each of these, with some inputs moved and some levels changed."""
        u, sizes = self.space.place(values), np.array([a.size for a in self.space.axes.values()])
        steps = 10 ** rng.uniform(*_STEPS, (len(u), 1)) * rng.standard_normal(u.shape)
        steps *= rng.random(u.shape) < rng.uniform(0.3, 1.5, (len(u), 1))
        jumps = rng.random(u.shape) < 1 / (1 + len(sizes))
        steps += jumps * rng.choice([-1, 1], u.shape) / sizes
        moved = np.where(self.space.unordered, np.where(jumps, rng.random(u.shape), u), u + steps)
        return _distinct(self._settled(self._projected(self.space.at(moved.clip(0, 1))), rng))

    def refuse_if_empty(self, candidates: Floats | None) -> None:
        """The error names constraints that clash, none of which is needless for that."""

        def is_empty(constraints: list[Constraint]) -> bool:
            own = self._replace(constraints=tuple(constraints))
            if candidates is not None:
                return not own.holds(candidates).any()
            found = (len(own.spread(count, np.random.default_rng(0))) for count in _TRIED)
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

    def _linear(self) -> tuple[Ints, Floats, Floats, Mask]:
        """Some columns; and a, b and whether each is an equality, of a @ x + b <= 0 on those."""
        parts = (part for c in self.constraints for part in required(c.condition))
        sums = [part for part in parts if isinstance(part, Linear) and part.relation != "!="]
        names = self.space.encoding.names
        columns = [j for j in self.space.axes if any(names[j] in own.weights for own in sums)]
        a = np.array([own.weights.get(names[j], 0) for own in sums for j in columns], float)
        b, equal = np.array([s.constant for s in sums]), [s.relation == "==" for s in sums]
        return np.array(columns, int), a.reshape(len(b), len(columns)), b, np.array(equal, bool)

    def _projected(self, values: Floats) -> Floats:
        """Towards the linear constraints, by projecting onto each in turn and onto the bounds."""
        columns, a, b, equal = self._linear()
        if not len(b):
            return values
        low, high = np.transpose(
            [(self.space.axes[j].low, self.space.axes[j].high) for j in columns]
        )
        x = values[:, columns]
        for _ in range(_PROJECTIONS):
            before = x
            for weights, constant, is_equal in zip(a, b, equal, strict=True):
                excess = np.maximum(x @ weights + constant, -np.inf if is_equal else 0)[:, None]
                free = np.where(excess * weights > 0, x > low, x < high)
                direction = free * weights * (high - low) ** 2
                length = np.maximum(direction @ weights, 1e-300)[:, None]
                x = np.clip(x - excess * (direction / length), low, high)
            if np.allclose(x, before, rtol=0, atol=1e-9 * (high - low)):
                break
        values[:, columns] = x
        return values

    def _rounded(self, values: Floats) -> Floats:
        for j, axis in self.space.axes.items():
            values[:, j] = axis.rounded(values[:, j], self.digits)
        return values

    def _settled(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Rounded, and those of them that are allowed once what the rounding broke is mended."""
        values, (columns, a, b, equal) = self._rounded(values), self._linear()

        def excess(x: Floats) -> Floats:
            total = x @ a.T + b
            return np.where(equal, total, np.maximum(total, 0)) / np.abs(a).max(axis=1, initial=0)

        for _ in range(_REPAIRS * bool(len(b))):
            if not len(broken := np.flatnonzero(~self.holds(values))):
                break
            x = values[np.ix_(broken, columns)]
            worst = np.abs(excess(x)).argmax(axis=1)
            for k in rng.permutation(len(columns)):
                moved, slope = x.copy(), a[worst, k]
                due = np.sum(x * a[worst], axis=1) + b[worst]
                moved[:, k] -= np.divide(due, slope, out=0 * due, where=slope != 0)
                moved[:, k] = self.space.axes[columns[k]].rounded(moved[:, k], self.digits)
                better = np.abs(excess(moved)).sum(axis=1) < np.abs(excess(x)).sum(axis=1)
                x[better] = moved[better]
            values[np.ix_(broken, columns)] = x
        allowed, free = self.holds(values), [self.space.axes[j].size == np.inf for j in columns]
        if allowed.mean() < _ROOMY and equal.any() and any(free):  # no round numbers solve it
            due = values[:, columns] @ a[equal].T + b[equal]
            solved = values[:, columns[free]] - due @ np.linalg.pinv(a[equal][:, free]).T
            values[:, columns[free]] = without_dust(solved)
            within = [self.space.axes[j].holds(values[:, j]) for j in columns[free]]
            allowed = self.holds(values) & np.all(within, axis=0)
        return values[allowed]


def _distinct(values: Floats) -> Floats:
    return values[np.sort(np.unique(values, axis=0, return_index=True)[1])]
