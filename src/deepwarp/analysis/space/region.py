"""The runs that the bounds and the constraints on inputs allow, rounded for a user to type."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from deepwarp.analysis.space.axes import Choice
from deepwarp.analysis.space.conditions import TOLERANCE, Constraint
from deepwarp.analysis.space.inputs import Space
from deepwarp.analysis.space.sampling import MIN_ACCEPTANCE, Sampler
from deepwarp.arrays import Floats, Mask

_MAX_ENUMERATED = 200_000  # In a finite space of up to this many runs, each is checked.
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

    def holding(self, settings: Mapping[int, float]) -> "FeasibleRegion":
        """Return the part in which these columns have these values."""
        axes = {
            j: Choice(np.array([value]), self.space.axes[j].ordered)
            for j, value in settings.items()
        }
        space = self.space._replace(
            axes=self.space.axes | axes, bounded=self.space.bounded | {*axes}
        )
        return self._replace(space=space)

    def sample(self, count: int, rng: np.random.Generator, *, uniform: bool = True) -> Floats:
        """About `count` distinct runs, or all runs of a small finite region."""
        space, sampler = self.space, Sampler(self)
        if self.size <= (_MAX_ENUMERATED if self.constraints or space.conditional else 4 * count):
            values = np.zeros((int(self.size), len(space.encoding.names)))
            grids = np.meshgrid(*(axis.values for axis in space.axes.values()), copy=False)
            values[:, list(space.axes)] = np.column_stack([grid.ravel() for grid in grids])
            values = _distinct(space.canonical(values)) if space.conditional else values
            return rng.permutation(values[self.contains(values)])[: 4 * count]
        power = (count - 1).bit_length() + 3 * bool(self.constraints)
        u = qmc.Sobol(len(space.axes), rng=rng).random_base2(power)
        values = sampler.rounded(space.from_unit(u))
        if (allowed := self.contains(values)).mean() >= MIN_ACCEPTANCE and not sampler.has_faces:
            return _distinct(values[allowed])[:count]
        found = values[:0]
        for some in np.split(u, [count + count // 2]):
            if len(found) < count / 2:
                found = np.vstack([found, sampler.sample(some, rng, uniform=uniform)])
        return _distinct(np.vstack([found, values[allowed]]))[:count]

    def perturb(self, values: Floats, rng: np.random.Generator) -> Floats:
        """At most one run near each of these, with some inputs moved and some levels changed."""
        u, sizes = self.space.to_unit(values), np.array([a.size for a in self.space.axes.values()])
        steps = 10 ** rng.uniform(*_LOG10_STEPS, (len(u), 1)) * rng.standard_normal(u.shape)
        steps *= rng.random(u.shape) < rng.uniform(0.3, 1.5, (len(u), 1))
        jumps = rng.random(u.shape) < 1 / (1 + len(sizes))
        steps += jumps * rng.choice([-1, 1], u.shape) / sizes
        moved = np.where(self.space.unordered, np.where(jumps, rng.random(u.shape), u), u + steps)
        return _distinct(Sampler(self).near(self.space.from_unit(moved.clip(0, 1)), rng))

    def check_not_empty(self, candidates: Floats | None) -> None:
        """The error names a minimal set of constraints that clash."""

        def is_empty(constraints: Iterable[Constraint]) -> bool:
            own = self._replace(constraints=tuple(constraints))
            if candidates is not None:
                return not own.contains(candidates).any()
            rng = np.random.default_rng(0)
            found = (len(own.sample(count, rng, uniform=False)) for count in _PROBE_SIZES)
            return bool(own.constraints) and not any(found)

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


def _distinct(values: Floats) -> Floats:
    return values[np.sort(np.unique(values, axis=0, return_index=True)[1])]
