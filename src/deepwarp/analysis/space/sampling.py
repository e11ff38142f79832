"""Runs in a region that is too thin for rejection sampling, such as a mixture.

Points of the box are projected into the region, where they bunch on its faces. A Markov chain then
makes them uniform (hit-and-run: Smith 1984), and they are rounded without breaking a constraint.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, final

import numpy as np

from deepwarp.analysis.space.axes import Range, drop_rounding_error
from deepwarp.analysis.space.conditions import (
    Call,
    Comparison,
    CompoundCondition,
    Condition,
    conjuncts,
)
from deepwarp.analysis.space.polytope import Polytope
from deepwarp.arrays import Floats, Ints, Mask

if TYPE_CHECKING:
    from deepwarp.analysis.space.region import FeasibleRegion

MIN_ACCEPTANCE = 1 / 8  # Below this rate, rejection sampling gives way to this sampler.
_SWEEPS, _MAX_MOVES = 32, 640  # The chain moves each column so often, within this total.
_REPAIRS, _NEWTON_STEPS = 6, 12
_SLACK = 1e-7  # A point of the chain may miss a constraint by this share of its terms.
_SWAP_SHARE = 0.25  # This share of the perturbed runs trade one ingredient for another.


@final
class Sampler:
    def __init__(self, region: "FeasibleRegion") -> None:
        self._region, self._space = region, region.space
        parts = [part for own in region.constraints for part in conjuncts(own.condition)]
        comparisons = [part for part in parts if isinstance(part, Comparison)]
        self._polytope = Polytope.of(self._space, comparisons)
        self._counts = [found for part in comparisons if (found := self._cardinality(part))]
        self._curved = [
            p
            for p in comparisons
            if p.formula.terms and p.relation != "!=" and not self._cardinality(p)
        ]
        self._logical = [part for part in parts if not isinstance(part, Comparison)]
        # The polytope's own chords keep the linear constraints, and the chain rejects for these.
        self._others: list[Condition] = [
            *self._logical,
            *(p for p in comparisons if p.formula.terms),
        ]

    @property
    def has_faces(self) -> bool:
        """Whether some runs lie where an input has one exact value, which chance never gives."""
        return bool(self._counts) or any(any(self._pins(part)) for part in self._logical)

    def sample(self, u: Floats, rng: np.random.Generator, *, uniform: bool) -> Floats:
        """Return a run for most of these points of the unit cube."""
        starts, pinned = self._projected(self._space.from_unit(u), rng)
        found, named = starts[:0], self._space.by_name(starts)
        inside = np.all(
            [c.condition.violation(named, _SLACK) == 0 for c in self._region.constraints], axis=0
        )
        if uniform and inside.any():
            rows = np.resize(np.flatnonzero(inside), len(u))
            found = self._repaired(*self._mixed(starts[rows], pinned[rows], rng), rng)
        return (
            found
            if len(found) > len(u) / 4
            else np.vstack([found, self._repaired(starts, pinned, rng)])
        )

    def near(self, values: Floats, rng: np.random.Generator) -> Floats:
        for columns, _ in self._counts:
            rows = np.flatnonzero(rng.random(len(values)) < _SWAP_SHARE)[:, None]
            pairs = rng.choice(columns, (len(rows), 2))
            values[rows, pairs] = values[rows, pairs[:, ::-1]]
        return self._repaired(
            *self._projected(values.clip(self._polytope.low, self._polytope.high), rng), rng
        )

    def rounded(self, values: Floats) -> Floats:
        values = values.copy()
        for j, axis in self._space.axes.items():
            values[:, j] = axis.rounded(values[:, j], self._region.digits)
        return self._space.canonical(values)

    def _cardinality(self, part: Comparison) -> tuple[Ints, int] | None:
        """Recognise count(a, b, ...) <= k, and return its columns and k."""
        match part.formula:
            case (constant, {**weights}, [(weight, Call("count", arguments))]) if (
                not weights and weight > 0
            ):
                names = [argument.column for argument in arguments]
                if None not in names and part.relation != "!=":
                    most = -constant / weight - 1e-9 * (1 if part.relation == "<" else -1)
                    return np.array([self._space.encoding.names.index(str(n)) for n in names]), int(
                        max(most, 0)
                    )
        return None

    def _pins(self, part: Condition) -> Iterator[dict[int, float]]:
        """Yield the settings by which a disjunction can be met, as in `a == 0 or b == 0`."""
        if isinstance(part, CompoundCondition) and not part.every:
            for option in part.parts:
                equal = [
                    p for p in conjuncts(option) if isinstance(p, Comparison) and p.relation == "=="
                ]
                single = [p.formula for p in equal if len(p.names) == 1 and not p.formula.terms]
                names = self._space.encoding.names
                if settings := {
                    names.index(n): -f.constant / w + 0.0
                    for f in single
                    for n, w in f.weights.items()
                }:
                    yield settings
                elif len(conjuncts(option)) == 1:
                    yield from self._pins(conjuncts(option)[0])

    def _projected(self, values: Floats, rng: np.random.Generator) -> tuple[Floats, Mask]:
        """Choose a face for each run by pinning some cells, and move the others into the region."""
        values, polytope = self._space.canonical(values), self._polytope
        pinned = self._space.absent(values)
        for part in self._logical:
            if options := list(self._pins(part)):
                # The setting that lies nearest is taken, so that a perturbed run keeps its face.
                span = np.maximum(polytope.high - polytope.low, 1e-300)
                gaps = [
                    sum(np.abs(values[:, j] - v) / span[j] for j, v in own.items())
                    for own in options
                ]
                is_broken = part.violation(self._space.by_name(values)) > 0
                for k, settings in enumerate(options):
                    rows = (np.argmin(gaps, axis=0) == k) & (is_broken | (gaps[k] == 0))
                    cells = np.ix_(rows, list(settings))
                    values[cells], pinned[cells] = list(settings.values()), True
        for columns, most in self._counts:
            sizes = (
                np.abs(values[:, columns])
                / np.maximum(polytope.high - polytope.low, 1e-300)[columns]
            )
            is_needed = (polytope.low[columns] > 0) | (polytope.high[columns] < 0)
            is_out = (
                np.argsort(np.argsort(-sizes - 1e9 * is_needed - 1e-9 * rng.random(sizes.shape)))
                >= most
            )
            values[:, columns] *= ~is_out
            pinned[:, columns] |= is_out
        values = polytope.project(values, pinned)
        for _ in range(_NEWTON_STEPS * bool(self._curved)):
            for curve in self._curved:
                total, gradient = self._linearised(curve, values)
                # An inequality is overshot a little, or Newton's steps would never quite meet it.
                violation = total if curve.relation == "==" else 1.01 * np.maximum(total, 0)
                values = polytope.step(values, violation, gradient, pinned)
            values = polytope.project(values, pinned)
        return values, pinned

    def _linearised(self, part: Comparison, values: Floats) -> tuple[Floats, Floats]:
        """Return the formula and its gradient, or 0 where they are not finite."""
        total, gradient = part.formula.evaluate(self._space.by_name(values)), np.zeros(values.shape)
        for j, axis in self._space.axes.items():
            if (
                self._space.encoding.names[j] in part.names
                and axis.ordered
                and axis.high > axis.low
            ):
                moved, step = values.copy(), 1e-7 * (axis.high - axis.low)
                moved[:, j] += step
                with np.errstate(all="ignore"):
                    gradient[:, j] = (
                        part.formula.evaluate(self._space.by_name(moved)) - total
                    ) / step
        return np.nan_to_num(total, posinf=0, neginf=0), np.nan_to_num(gradient, posinf=0, neginf=0)

    def _mixed(self, x: Floats, pinned: Mask, rng: np.random.Generator) -> tuple[Floats, Mask]:
        """Run a chain from each run. It is uniform on its face, on each input's own scale."""
        axes, names = self._space.axes, self._space.encoding.names
        named = {name for own in self._region.constraints for name in own.condition.names}
        columns = [j for j, a in axes.items() if names[j] in named and a.ordered and a.high > a.low]
        logged = [j for j in columns if isinstance(axis := axes[j], Range) and axis.log]
        absent = self._space.absent(x)
        for j in np.resize(columns, min(_SWEEPS * len(columns), _MAX_MOVES)).astype(int):
            if not (direction := self._polytope.direction(j, rng)).any():
                continue
            lower, upper = self._polytope.chord(x, direction)
            moved = x + np.outer(lower + (upper - lower) * rng.random(len(x)), direction)
            ratio = np.prod(x[:, logged] / moved[:, logged], axis=1)
            accepted = ~pinned[:, direction != 0].any(axis=1) & (rng.random(len(x)) < ratio)
            for part in self._others:
                accepted &= part.violation(self._space.by_name(moved), _SLACK) == 0
            if self._space.conditional:
                accepted &= (self._space.absent(moved) == absent).all(axis=1)
            x = np.where(accepted[:, None], moved, x)
        return x, pinned

    def _repaired(self, values: Floats, pinned: Mask, rng: np.random.Generator) -> Floats:
        """Round the runs, repair the constraints that this broke, and keep the feasible ones."""
        values, polytope, contains = self.rounded(values), self._polytope, self._region.contains
        a, b = polytope.a, polytope.b
        for _ in range(_REPAIRS * bool(len(b))):
            if not len(broken := np.flatnonzero(~contains(values))):
                break
            x = values[broken]
            worst = np.abs(polytope.violation(x)).argmax(axis=1)
            for j in rng.permutation(np.flatnonzero(a.any(axis=0))):
                moved, slope = x.copy(), a[worst, j] * ~pinned[broken, j]
                residual = np.sum(x * a[worst], axis=1) + b[worst]
                moved[:, j] -= np.divide(residual, slope, out=0 * residual, where=slope != 0)
                moved[:, j] = self._space.axes[j].rounded(moved[:, j], self._region.digits)
                now, before = (np.abs(polytope.violation(own)).sum(axis=1) for own in (moved, x))
                x[now < before] = moved[now < before]
            values[broken] = x
        values = self._space.canonical(values)
        if (allowed := contains(values)).sum() < MIN_ACCEPTANCE * len(values):
            values = self._space.canonical(self._solved(values, pinned))
            inside = [axis.contains(values[:, j]) for j, axis in self._space.axes.items()]
            allowed = contains(values) & np.all(inside, axis=0)
        return values[allowed]

    def _solved(self, values: Floats, pinned: Mask) -> Floats:
        """Where no round numbers solve the equalities, the continuous inputs give up rounding."""
        polytope, curved = self._polytope, [part for part in self._curved if part.relation == "=="]
        is_free = ~pinned & [
            j in self._space.axes and self._space.axes[j].size == np.inf
            for j in range(values.shape[1])
        ]
        a, b = polytope.a[polytope.equal], polytope.b[polytope.equal]
        for _ in range(_NEWTON_STEPS // 2 if curved else len(b) > 0):
            each = [self._linearised(part, values) for part in curved]
            residual = np.column_stack([values @ a.T + b, *(total for total, _ in each)])
            jacobian = np.hstack(
                [np.broadcast_to(a, (len(values), *a.shape)), *(g[:, None] for _, g in each)]
            )
            step = (np.linalg.pinv(jacobian * is_free[:, None]) @ residual[..., None])[..., 0]
            values = np.where(is_free, drop_rounding_error(values - step), values)
        return values
