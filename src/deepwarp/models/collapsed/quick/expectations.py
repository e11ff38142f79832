"""The expectations of an RBF plus a plane on NumPy, and the gradients of sums of them.

    k(x, z) = height exp(-|x - z|_w^2 / 2) + x . (slopes z)

`expectations.py` one folder up is the plain twin.
"""

from functools import cache
from typing import NamedTuple, final

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.kernels import RBF, Kernel, Linear
from deepwarp.models.collapsed.expectations import Normals, summands, to_square


class Shape(NamedTuple):
    """A kernel's numbers, and its inducing points. Or a gradient in each."""

    height: float
    w: Floats  # (Q,)
    slopes: Floats  # (Q,)
    z: Floats  # (M, Q)

    @classmethod
    def of(cls, kernel: Kernel, z: Floats) -> "Shape":
        (bump, *lines), n_dims = parts(kernel), z.shape[1]
        slopes = sum((k.variance.value * k.weights(n_dims) for k in lines), np.zeros(n_dims))
        w = np.asarray(bump.weights(n_dims))
        return cls(float(bump.variance.value), w, np.asarray(slopes), z)

    @property
    def plane(self) -> Floats:
        return self.z * self.slopes


def parts(kernel: Kernel) -> list[RBF | Linear]:
    """The RBF, and then any linear term. None at all, if the kernel is of another kind."""
    terms = summands(kernel)
    whole = [k for k in terms if isinstance(k, RBF | Linear) and k.columns is None]
    is_usual = [*map(type, whole)] in ([RBF], [RBF, Linear]) and len(whole) == len(terms)
    return whole if is_usual else []


class Weights(NamedTuple):
    """Those of a sum of expectations. The first axis runs over rows, or is 1 if all agree."""

    psi0: Floats  # (N,)
    pairs: Floats  # (N, T), on the RBF with itself
    crossed: Floats  # (N, M, Q), on the RBF times x
    planar: Floats  # (N, Q, Q), on x x^T

    @classmethod
    def of(cls, shape: Shape, psi0: Floats, psi2: Floats) -> "Weights":
        """From symmetric weights (N, M, M) on Psi2."""
        (i, j), crossed = _pairs(len(shape.z)), psi2 @ shape.plane
        return cls(psi0, psi2[:, i, j] * (2 - (i == j)), 2 * crossed, shape.plane.T @ crossed)

    def of_rows(self, rows: Ints) -> "Weights":
        return Weights._make(a if len(a) == 1 else a[rows] for a in self)

    def by_row(self, seen: Floats) -> "Weights":
        """From weights for each of the sets that rows are `seen` in."""
        if len(seen) == 1:
            return self
        return Weights._make(np.tensordot(seen, a, (0, 0)) for a in self)


@final
class Psi:
    """Under a single set, every row must be seen."""

    def __init__(self, shape: Shape, x: Normals) -> None:
        (height, w, slopes, z), (i, j) = shape, _pairs(len(shape.z))
        self._shape, self._x, self._apart = shape, x, z[i] - z[j]
        self._single = _Bumps(w, z, np.log(height), x)
        log_height = 2 * np.log(height) - 0.25 * self._apart**2 @ w
        self._double = _Bumps(2 * w, 0.5 * (z[i] + z[j]), log_height, x)
        # Weighted by an RBF, x is still normal, with its mean drawn toward z_i.
        self._kept = 1 / self._single.spread
        self.psi0 = height + (x.mean**2 + x.variance) @ slopes
        self.psi1 = self._single.values + x.mean @ shape.plane.T

    def psi2(self, seen: Floats) -> tuple[Floats, Floats]:
        """Its sum over each set, and the derivative that `to_shape` wants."""
        (mean, variance), plane, z = self._x, self._shape.plane, self._shape.z
        bumps = seen[:, None] * self._single.values.T
        crossed = bumps @ (self._kept * mean) + z * (bumps @ (1 - self._kept))
        squares = seen[:, None] * mean.T @ mean + (seen @ variance)[:, None] * np.eye(len(z.T))
        half = (crossed + 0.5 * plane @ squares) @ plane.T
        square = to_square(seen @ self._double.values, len(z))
        return square + half + half.mT, crossed + plane @ squares

    def total(self, weights: Weights, psi1: Floats) -> Floats:
        """Each row's weighted sum. `psi1` are the weights on Psi1."""
        (mean, variance), (with_x, with_z) = self._x, self._crossings(weights)
        planar = (
            _times(mean, weights.planar) * mean + np.diagonal(weights.planar, 0, 1, 2) * variance
        )
        crossed = with_x * self._kept * mean + with_z * (1 - self._kept)
        own = weights.psi0 * self.psi0 + np.vecdot(psi1, self.psi1)
        return own + np.vecdot(weights.pairs, self._double.values) + np.sum(planar + crossed, 1)

    def to_rows(self, weights: Weights, psi1: Floats) -> "Slopes":
        """The gradient of that sum in each row's means and variances."""
        (mean, variance), (_, w, slopes, z), kept = self._x, self._shape, self._kept
        (with_x, with_z), crossed = self._crossings(weights), weights.crossed.mT
        on_bumps = psi1 + _times(kept * mean, crossed) + _times(1 - kept, crossed * z.T)
        single, double = self._single.weighted(on_bumps), self._double.weighted(weights.pairs)
        on_spread, on_squares = (with_z - with_x * mean) * kept**2, weights.psi0[:, None] * slopes
        d_mean = 2 * (on_squares * mean + _times(mean, weights.planar)) + with_x * kept
        d_mean += psi1 @ self._shape.plane + single.mean + double.mean
        d_variance = on_squares + np.diagonal(weights.planar, 0, 1, 2) + on_spread * w
        d_variance = d_variance + single.variance + double.variance
        d_w = single.w + 2 * double.w + np.sum(on_spread * variance, axis=0)
        return Slopes(d_mean, d_variance, d_w, (single, double))

    def to_shape(self, weights: Weights, psi1: Floats, rows: "Slopes", d_plane: Floats) -> Shape:
        """And in the kernel and inducing points. `d_plane` is what comes by way of Psi2."""
        (mean, variance), (height, w, slopes, z) = self._x, self._shape
        (d_z, log_single), (d_middle, log_double) = (
            bumps.to_centres(slope)
            for bumps, slope in zip((self._single, self._double), rows.bumps, strict=True)
        )
        (first, second), on_apart = _ends(len(z)), 0.5 * log_double[:, None] * self._apart
        d_z += first @ (0.5 * d_middle - w * on_apart) + second @ (0.5 * d_middle + w * on_apart)
        if len(weights.crossed) == 1:
            d_z += weights.crossed[0] * (self._single.values.T @ (1 - self._kept))
        else:
            d_z += np.einsum("niq,ni,nq->iq", weights.crossed, self._single.values, 1 - self._kept)
        d_plane, on_psi0 = d_plane + psi1.T @ mean, np.broadcast_to(weights.psi0, len(mean))
        return Shape(
            on_psi0.sum() + (log_single.sum() + 2 * log_double.sum()) / height,
            rows.w - 0.5 * np.sum(on_apart * self._apart, axis=0),
            on_psi0 @ (mean**2 + variance) + np.sum(d_plane * z, axis=0),
            d_z + d_plane * slopes,
        )

    def _crossings(self, weights: Weights) -> tuple[Floats, Floats]:
        bumps = self._single.values
        return _times(bumps, weights.crossed), _times(bumps, weights.crossed * self._shape.z)


class _BumpSlopes(NamedTuple):
    mean: Floats
    variance: Floats
    w: Floats
    by_cell: Floats  # times `by_centre`, the weighted values
    by_centre: Floats | float


class Slopes(NamedTuple):
    mean: Floats
    variance: Floats
    w: Floats
    bumps: tuple[_BumpSlopes, _BumpSlopes]


@final
class _Bumps:
    """<height_t exp(-|x_n - centre_t|_w^2 / 2)>, by row and by centre."""

    def __init__(self, w: Floats, centres: Floats, log_height: Floats | float, x: Normals) -> None:
        self.spread = 1 + w * x.variance
        self._x, self._centres, self._pull = x, centres, w / self.spread
        offset = -0.5 * np.sum(np.log(self.spread) + self._pull * x.mean**2, axis=1)
        self._by_row = np.column_stack(
            [self._pull * x.mean, -0.5 * self._pull, offset, np.ones(len(offset))]
        )
        ones = np.ones(len(centres))
        self._by_centre = np.vstack([centres.T, centres.T**2, ones, log_height * ones])
        exponent = self._by_row @ self._by_centre
        self.values = np.exp(exponent, out=exponent)

    def weighted(self, weights: Floats) -> _BumpSlopes:
        (mean, variance), pull, n_dims = self._x, self._pull, self._centres.shape[1]
        shared = len(weights) == 1  # then they scale the small factor, not the large one
        cells, by_centre = (self.values, weights[0]) if shared else (self.values * weights, 1.0)
        sums = cells @ (self._by_centre[:-1] * by_centre).T
        first, second, count = sums[:, :n_dims], sums[:, n_dims:-1], sums[:, -1:]
        squares = (mean * count - 2 * first) * mean + second
        d_w = -0.5 * np.sum((squares / self.spread + variance * count) / self.spread, axis=0)
        d_variance = 0.5 * pull * (pull * squares - count)
        return _BumpSlopes(pull * (first - mean * count), d_variance, d_w, cells, by_centre)

    def to_centres(self, slopes: _BumpSlopes) -> tuple[Floats, Floats]:
        """The gradient in the centres, and in their log heights."""
        sums, n_dims = (self._by_row.T @ slopes.by_cell * slopes.by_centre).T, len(slopes.w)
        return sums[:, :n_dims] + 2 * sums[:, n_dims:-2] * self._centres, sums[:, -1]


def _times(rows: Floats, matrices: Floats) -> Floats:
    """Each row times its own matrix, or times the only one."""
    return rows @ matrices[0] if len(matrices) == 1 else (rows[:, None] @ matrices)[:, 0]


_pairs = cache(np.triu_indices)


@cache
def _ends(size: int) -> list[Floats]:
    """Which pairs each inducing point is the first of, and which the second."""
    return [np.eye(size)[:, end] for end in _pairs(size)]
