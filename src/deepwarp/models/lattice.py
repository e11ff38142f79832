"""Monotone functions, as the multilinear interpolation of values that are ordered on a lattice.

A function is projected onto the ordered values by weighted isotonic regression, which keeps what
is well known and moves what is not (Lin and Dunson 2014).
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy

from deepwarp.arrays import Floats, Ints, Vector

# By the number of monotone inputs: the knots within each one's range, and the distances of those
# beyond it, in units of that range. Past the last knot a function is constant.
# Where the other inputs have few settings, many rows share each lattice, which can then be finer.
_FAR = (0.04, 0.12, 0.3, 0.7, 1.5, 4.0)
_LAYOUTS: dict[int, list[tuple[int, tuple[float, ...]]]] = {
    1: [(49, _FAR), (25, _FAR), (13, (0.1, 0.5, 3.0))],
    2: [(13, (0.2, 1.5)), (7, (1.0,))],
    3: [(7, (1.0,)), (5, ())],
    4: [(4, ())],
    5: [(3, ())],
    6: [(3, ())],
}
MAX_QUICK_KNOTS = 4096
MAX_MONOTONE_INPUTS = len(_LAYOUTS)


class Lattice(NamedTuple):
    columns: tuple[int, ...]
    signs: tuple[int, ...]  # Along each column, 1 says that f rises and -1 that it falls.
    knots: tuple[Vector, ...]
    misfit: float = 0.0  # This variance is added to that of the warped target.
    # Under a warp or a bound, a spread that varied would move the mean, perhaps the wrong way.
    has_constant_spread: bool = False

    @classmethod
    def of(cls, x: Floats, signs: Sequence[tuple[int, int]]) -> "Lattice":
        columns, directions = zip(*signs, strict=True)

        def knots(values: Floats, count: int, beyond: tuple[float, ...]) -> Floats:
            is_switch = len(np.unique(values)) == 2  # A line through two values is enough.
            inside = spread_over(values, 2 if is_switch else count)
            steps = (np.ptp(inside) or 1.0) * np.array(beyond[-1:] if is_switch else beyond)
            return np.concatenate([inside[0] - steps[::-1], inside, inside[-1] + steps])

        *finer, coarsest = (
            cls(columns, directions, tuple(knots(x[:, j], *layout) for j in columns))
            for layout in _LAYOUTS[len(signs)]
        )
        return next((own for own in finer if own.n_knots(x) <= MAX_QUICK_KNOTS), coarsest)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.knots))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def n_knots(self, x: Floats) -> int:
        """Count the points at which f is needed, to give its projection at these rows."""
        return self.size * len(self._settings(x)[0])

    def blocks(self, x: Floats, n_points: int) -> list[Ints]:
        """Split the rows, so that those of a block have about `n_points` knots around them."""
        block = self._settings(x)[1] // max(n_points // self.size, 1)
        order = np.argsort(block, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(block[order])) + 1)

    def around(self, x: Floats) -> tuple[Floats, "scipy.sparse.csr_array"]:
        """Return a lattice for each setting of the other inputs, and the map from them to `x`."""
        (others, setting), grid = self._settings(x), np.array(list(product(*self.knots)))
        points = others.repeat(len(grid), axis=0)
        points[:, self.columns] = np.tile(grid, (len(others), 1))
        corners, weights = setting[:, None], np.ones((len(x), 1))
        for j, knots in zip(self.columns, self.knots, strict=True):
            place = np.interp(x[:, j], knots, np.arange(len(knots)))[:, None]
            below, above = np.floor(place).astype(int), np.ceil(place).astype(int)
            corners = np.hstack([corners * len(knots) + below, corners * len(knots) + above])
            weights = np.hstack([weights * (1 - place + below), weights * (place - below)])
        rows = np.arange(len(x)).repeat(corners.shape[1])
        return points, scipy.sparse.csr_array(
            (weights.ravel(), (rows, corners.ravel())), (len(x), len(points))
        )

    def project(self, values: Floats, precision: Floats) -> Floats:
        """Order the `values`, which are (functions, points), along one column after the other.

        All lines of a lattice share their weights, so that one pass keeps the order of the last.
        """
        values = values.reshape(len(values), -1, *self.shape)
        log_precision = np.log(precision).reshape(1, -1, *self.shape)
        for axis, sign in enumerate(self.signs, 2):
            others = tuple(a for a in range(2, values.ndim) if a != axis)
            weights = np.broadcast_to(
                np.exp(log_precision.mean(others, keepdims=True)), values.shape
            )
            lines = (np.moveaxis(a, axis, -1) for a in (sign * values, weights))
            values = sign * np.moveaxis(_isotonic(*lines), -1, axis)
        return values.reshape(len(values), -1)

    def _settings(self, x: Floats) -> tuple[Floats, Ints]:
        """Return the distinct settings of the other inputs, and each row's number among them."""
        others = np.where(np.isin(range(x.shape[1]), self.columns), 0, x)
        return np.unique(others, axis=0, return_inverse=True)


def spread_over(values: Floats, count: int) -> Floats:
    """Return about `count` points that lie as densely as the values. Few values are among them."""
    if len(distinct := np.unique(values)) < 2:
        return distinct
    n_gaps = len(distinct) - 1
    count = count if n_gaps > 1.5 * count else n_gaps * max(round((count - 1) / n_gaps), 1) + 1
    return scipy.interpolate.PchipInterpolator(np.arange(n_gaps + 1), distinct)(
        np.linspace(0, n_gaps, count)
    )


def _isotonic(values: Floats, weights: Floats) -> Floats:
    """Regress along the last axis. Each line is raised above the last, so one call serves all."""
    shape, values = values.shape, values.reshape(-1, values.shape[-1]).copy()
    if (falls := (values[:, 1:] < values[:, :-1]).any(axis=1)).any():
        lines, weights = values[falls], weights.reshape(values.shape)[falls]
        low, span = lines.min(axis=1, keepdims=True), np.ptp(lines, axis=1, keepdims=True)
        rise = 2.0 * np.arange(len(lines))[:, None]
        ordered = scipy.optimize.isotonic_regression(
            ((lines - low) / span + rise).ravel(), weights=weights.ravel()
        )
        values[falls] = low + span * (ordered.x.reshape(lines.shape) - rise)
    return values.reshape(shape)
