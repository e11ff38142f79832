"""The linear constraints and the bounds of a space: projection onto them, and moves within them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from deepwarp.analysis.space.conditions import Comparison
from deepwarp.analysis.space.inputs import Space
from deepwarp.arrays import Floats, Mask

_PROJECTIONS = 60


class Polytope(NamedTuple):
    """The runs x with a @ x + b <= 0, or == 0 in the `equal` rows, from `low` to `high`."""

    a: Floats
    b: Floats
    equal: Mask
    low: Floats
    high: Floats

    @classmethod
    def of(cls, space: Space, comparisons: Iterable[Comparison]) -> "Polytope":
        linear = [own for own in comparisons if not own.formula.terms and own.relation != "!="]
        names, (low, high) = space.encoding.names, np.zeros((2, len(space.encoding.names)))
        a = np.array([own.formula.weights.get(name, 0) for own in linear for name in names], float)
        b = np.array([own.formula.constant for own in linear])
        for j, axis in space.axes.items():
            low[j], high[j] = axis.low, axis.high
        equal = np.array([own.relation == "==" for own in linear], bool)
        return cls(a.reshape(len(b), len(names)), b, equal, low, high)

    def violation(self, x: Floats) -> Floats:
        """Return each run's violation of each row, in units of that row's heaviest input."""
        total = x @ self.a.T + self.b
        return np.where(self.equal, total, np.maximum(total, 0)) / np.abs(self.a).max(
            axis=1, initial=0
        )

    def project(self, x: Floats, pinned: Mask) -> Floats:
        """Alternate projections onto the rows and the bounds, and leave the `pinned` cells."""
        x, rows = x.copy(), np.arange(len(x))
        for _ in range(_PROJECTIONS * bool(len(self.b))):
            moved, fixed = x[rows], pinned[rows]
            for weights, constant, is_equal in zip(self.a, self.b, self.equal, strict=True):
                violation = np.maximum(moved @ weights + constant, -np.inf if is_equal else 0)
                moved = self.step(moved, violation, weights, fixed)
            is_moving = (np.abs(moved - x[rows]) > 1e-9 * (self.high - self.low)).any(axis=1)
            x[rows] = moved
            if not len(rows := rows[is_moving]):
                break
        return x

    def step(self, x: Floats, violation: Floats, gradient: Floats, pinned: Mask) -> Floats:
        """Take the shortest step that undoes a linear violation, with each range as its unit."""
        is_free = np.where(violation[:, None] * gradient > 0, x > self.low, x < self.high) & ~pinned
        direction = is_free * gradient * (self.high - self.low) ** 2
        length = np.maximum(np.sum(direction * gradient, axis=1, keepdims=True), 1e-300)
        return np.where(
            is_free, np.clip(x - violation[:, None] * direction / length, self.low, self.high), x
        )

    def direction(self, column: int, rng: np.random.Generator) -> Floats:
        """Return one that moves this column, and just enough others to keep the equalities."""
        equalities = self.a[self.equal] * (span := self.high - self.low)
        direction = np.zeros(len(span))
        others = [j for j in rng.permutation(np.flatnonzero(equalities.any(axis=0))) if j != column]
        for count in range(len(others) + 1):
            columns = [column, *others[:count]]
            basis = null_space(equalities[:, columns]) if len(equalities) else np.ones((1, 1))
            if basis.size:
                direction[columns] = np.where(np.abs(basis[:, 0]) > 1e-12, basis[:, 0], 0)
                break
        return direction * span

    def chord(self, x: Floats, direction: Floats) -> tuple[Floats, Floats]:
        """Return the least and the greatest t for which x + t direction lies inside."""
        moved, a = np.flatnonzero(direction), self.a[~self.equal]
        slopes = np.concatenate([a @ direction, direction[moved], -direction[moved]])
        of_rows = -(x @ a.T + self.b[~self.equal])
        slack = np.hstack(
            [of_rows, self.high[moved] - x[:, moved], x[:, moved] - self.low[moved]]
        ).clip(0)
        lower, upper = (slack[:, side] / slopes[side] for side in (slopes < -1e-12, slopes > 1e-12))
        return lower.max(axis=1, initial=-1e30), upper.min(axis=1, initial=1e30)
