"""A regression's targets, with their known noise, bounds and weights, checked and scaled."""

import numbers
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_array

from deepwarp.arrays import Floats
from deepwarp.core.arguments import is_auto
from deepwarp.core.discrete import Counts
from deepwarp.core.likelihoods import Known, StudentT, parts
from deepwarp.data.checks import RowError, refuse_outside, target_scaling
from deepwarp.data.copies import groups
from deepwarp.data.scaling import Scaling
from deepwarp.inference.efforts import Task
from deepwarp.inference.tails import Fences
from deepwarp.models.dsvi.initialise import Architecture
from deepwarp.models.dsvi.problem import Data, Extras

Bounds = tuple[float | None, float | None]


class Targets(NamedTuple):
    """In the user's units."""

    y: Floats
    weight: Floats | None
    std: Floats | None  # of each row's noise, if that is known
    bounds: Bounds | None

    @property
    def side(self) -> Floats | None:
        """-1 or 1 for a target on its lower or upper bound. None if there is no such target."""
        return side if (side := self._sides()).any() else None

    def weighty(self, x: Floats) -> tuple[Floats, "Targets"]:
        """Without the rows of no weight."""
        return (x, self) if self.weight is None else self._rows(x, self.weight > 0)

    def within(self, x: Floats, fences: Fences | None) -> tuple[Floats, "Targets"]:
        """Without gross outliers. One alone would give every row's noise the heaviest tails."""
        if fences is None or not len(x) or not (gross := fences.exclude(self.y)).any():
            return x, self
        warnings.warn(
            f"Left out {gross.sum()} row(s) whose target lies very far from all others, the first "
            f"being {self.y[gross][0]}. If such targets are real, give target_warp='log' or "
            "likelihood='gaussian'.",
            stacklevel=1,
        )
        return self._rows(x, ~gross)

    def _rows(self, x: Floats, rows: NDArray[np.bool_]) -> tuple[Floats, "Targets"]:
        weight, std = (None if own is None else own[rows] for own in (self.weight, self.std))
        return x[rows], Targets(self.y[rows], weight, std, self.bounds)

    def task(self) -> Task:
        return Task(
            n_outputs=self.y[0].size,
            known_noise=self.std is not None,
            noise_free=self.std is not None and not self.std.all(),
            bounded=self.bounds is not None,
        )

    def with_runs_once(self, x: Floats) -> "Targets":
        """A run without noise tells no more when it is repeated, or has more weight."""
        if self.std is None or self.std.all():
            return self
        run = groups(x, self.std)
        weight = np.ones(len(x)) if self.weight is None else self.weight
        return self._replace(weight=np.where(self.std == 0, 1 / np.bincount(run)[run], weight))

    def densities(self) -> Floats:
        """For each output, how many targets count by a density, which changes with their unit."""
        dense = ~np.isnan(self.y) if self.side is None else self.side == 0
        weight = np.ones(len(self.y)) if self.weight is None else self.weight
        return np.atleast_1d(weight @ dense)

    def scaling(self, plan: Architecture) -> Scaling:
        if isinstance(plan.likelihood, Counts):
            self._require_counts()
            return Scaling(np.zeros(()), np.ones(()))
        if self.y.ndim == 2:
            return Scaling.of_target(self.y)
        robust = isinstance(parts(plan.likelihood)[0], StudentT)
        return target_scaling(self.y, plan.flows[-1], plan.target_warp, robust=robust)

    def with_noise(self, plan: Architecture, scaling: Scaling) -> Architecture:
        """The plan with any known noise in it."""
        if self.std is None:
            return plan
        return plan._replace(likelihood=Known(np.mean((self.std / scaling.scale) ** 2)))

    def data(self, x: Floats, plan: Architecture, scaling: Scaling) -> Data:
        """With the scaled inputs `x`, in the model's units."""
        factor = None
        if self.std is not None and np.ptp(self.std):
            factor = self._factor(plan, scaling)
        return Data(x, scaling.apply(self.y), Extras(self.weight, self.side, factor))

    def part(self, x: Floats, plan: Architecture, scaling: Scaling) -> Data:
        """The same for some rows of many. Every part gets the same extras, needed or not."""
        side = None if self.bounds is None else self._sides()
        factor = None if self.std is None else self._factor(plan, scaling)
        return Data(x, scaling.apply(self.y), Extras(self.weight, side, factor))

    def check_under(self, plan: Architecture, scaling: Scaling) -> None:
        """Refuse targets that a plan made for other rows cannot take."""
        if isinstance(plan.likelihood, Counts):
            self._require_counts()
        refuse_outside(plan.target_warp, self.y, scaling)
        if self.std is not None:
            _refuse(self.std, self.std == 0, "have no noise", "So many rows need a noise above 0")

    def _factor(self, plan: Architecture, scaling: Scaling) -> Floats:
        assert isinstance(plan.likelihood, Known)
        return (self.std / scaling.scale) ** 2 / plan.likelihood.variance

    def _sides(self) -> Floats:
        low, high = self.bounds or (None, None)
        return 1.0 * (self.y == high) - (self.y == low)

    def _require_counts(self) -> None:
        remedy = "Give whole numbers from 0, or another likelihood"
        _refuse(self.y, (self.y < 0) | (self.y % 1 != 0), "are no counts", remedy)


def checked_weights(given: Any, n_rows: int, *, whole: bool = True) -> Floats | None:
    if given is None:
        return None
    weight = _each_row(given, n_rows, "sample_weight")
    _refuse(weight, weight < 0, "have a negative sample_weight", "Weights start at 0")
    if whole and not weight.any():
        raise ValueError("Every sample_weight is zero. Give some row a weight above zero.")
    return weight


def checked_noise(given: Any, n_rows: int) -> Floats | None:
    if is_auto(given):
        return None
    if given is None or isinstance(given, str | bool):
        raise ValueError(
            "noise must be 'auto', a standard deviation in the target's units, or one for each "
            f"row; got {given!r}."
        )
    std = _each_row(given, n_rows, "noise")
    _refuse(std, std < 0, "have a negative noise", "It is a standard deviation, from 0 up")
    return std


def checked_bounds(given: Any, y: Floats) -> Bounds | None:
    if given is None:
        return None
    pair = isinstance(given, tuple | list) and len(given) == 2
    if not pair or not all(end is None or isinstance(end, numbers.Real) for end in given):
        raise ValueError(
            f"target_bounds must be a pair such as (0, None) or (0, 1); got {given!r}."
        )
    low, high = (
        side * np.inf if end is None else float(end)
        for end, side in zip(given, (-1, 1), strict=True)
    )
    if not low < high:
        raise ValueError(f"target_bounds must have its lower end below its upper; got {given!r}.")
    outside = (y < low) | (y > high)
    _refuse(
        y,
        outside,
        f"have a target outside target_bounds={tuple(given)}",
        "Correct them, or widen the bounds",
    )
    ends = tuple(end if np.isfinite(end) else None for end in (low, high))
    return None if ends == (None, None) else (ends[0], ends[1])


def check_repeats(x: Floats, targets: Targets) -> None:
    """Without noise, equal inputs must have given equal targets."""
    if targets.std is None or not len(exact := np.flatnonzero(targets.std == 0)):
        return
    _, first, group = np.unique(x[exact], axis=0, return_index=True, return_inverse=True)
    y = targets.y[exact]
    if (differ := np.abs(y - y[first][group]) > 1e-6 * y.std()).any():
        row = int(np.argmax(differ))
        raise ValueError(
            f"Rows {exact[first[group[row]]]} and {exact[row]} (counted from 0) have the same "
            "inputs but other targets, which noise=0 rules out. Add the input that differs, or "
            "leave noise to be learned."
        )


def _each_row(given: Any, n_rows: int, name: str) -> Floats:
    if isinstance(given, numbers.Real):
        given = np.full(n_rows, given)
    values = check_array(given, ensure_2d=False, dtype=np.float64, input_name=name, copy=True)
    if values.shape != (n_rows,):
        raise ValueError(
            f"{name} has the shape {values.shape}. Give a value for each of the {n_rows} rows."
        )
    return values


def _refuse(values: Floats, bad: Any, fault: str, remedy: str) -> None:
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        raise RowError(
            f"{bad.sum()} row(s) {fault}, the first being {values[place]:g} at row {place[0]} "
            f"(counted from 0). {remedy}.",
            place[0],
        )
