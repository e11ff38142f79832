"""Kernel expectations under q(x_n) = N(mean_n, diag variance_n) (Titsias and Lawrence 2010).

    psi0_n = <k(x_n, x_n)>     Psi1_ni = <k(x_n, z_i)>     Psi2_nij = <k(x_n, z_i) k(x_n, z_j)>

Psi2 is symmetric, so only its T = M (M + 1) / 2 pairs i <= j are worked out.
"""

from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from deepwarp.arrays import Ints, Tensor
from deepwarp.core.kernels import RBF, Bias, Kernel, Linear, Sum, White
from deepwarp.models.collapsed.blocks import exp_sums, plain_exp_sums
from deepwarp.runtime.backend import is_on_numpy, xp
from deepwarp.runtime.sharding import sum_over_rows

_Bump = tuple[Array, Array]  # an RBF's variance and ARD weights


class Normals(NamedTuple):
    """An independent normal for each row and dimension. Exact values have no variance."""

    mean: Tensor
    variance: Tensor = None


class Expectations(NamedTuple):
    psi0: Float[Array, " N"]
    psi1: Float[Array, "N M"]
    psi2: Float[Array, "P T"]


def summands(kernel: Kernel) -> list[RBF | Linear | Bias | White]:
    """The terms of a sum, or an error if one has no closed form."""
    if isinstance(kernel, Sum):
        return summands(kernel.left) + summands(kernel.right)
    if not isinstance(kernel, RBF | Linear | Bias | White):
        raise ValueError(
            f"The collapsed bound needs kernel expectations in closed form, which "
            f"{type(kernel).__name__} does not have. Use 'rbf', 'linear', 'bias', 'white' or a "
            "sum of them, such as 'rbf+linear'."
        )
    return [kernel]


def expectations(
    kernel: Kernel, z: Float[Array, "M Q"], x: Normals, seen: Float[Array, "P N"] | None = None
) -> Expectations:
    """Psi2 is summed under each of P weightings of the rows or, with none, given row by row."""
    if x.variance is None:
        psi1 = kernel(x.mean, z)
        return Expectations(kernel.diagonal(x.mean), psi1, to_pairs(_outer(seen, psi1, psi1)))
    (bumps, heights), psi0 = _bumps(kernel, z, x), kernel.diagonal(x.mean)
    psi2 = xp.zeros((len(x.mean if seen is None else seen), len(z) * (len(z) + 1) // 2))
    for first, second in combinations_with_replacement(bumps, 2):
        psi2 += _bump_pair(first, second, z, x, seen)
        if first is not second:
            psi2 += _bump_pair(second, first, z, x, seen)
    if _has_plane(kernel):
        slopes, plane = _plane(kernel, z)
        psi0 += x.variance @ slopes
        psi2 += _plane_pairs(plane, bumps, heights, z, x, seen)
    return Expectations(psi0, first_moment(kernel, z, x), psi2)


def first_moment(kernel: Kernel, z: Float[Array, "M Q"], x: Normals) -> Float[Array, "N M"]:
    """Psi1 alone."""
    psi1 = sum(_bumps(kernel, z, x)[1], xp.zeros((len(x.mean), len(z))))
    return psi1 + _with_ones(x.mean) @ _plane(kernel, z)[1].T if _has_plane(kernel) else psi1


def to_pairs(square: Tensor) -> Tensor:
    """The entries i <= j of the last two axes."""
    i, j = np.triu_indices(square.shape[-1])
    return square[..., i, j]


def to_square(pairs: Tensor, size: int) -> Tensor:
    """The symmetric matrices that have these pairs."""
    return pairs[..., _places(size)]


@cache
def _places(size: int) -> Ints:
    place = np.zeros((size, size), np.int64)
    place[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(place, place.T)


def _bumps(kernel: Kernel, z: Array, x: Normals) -> tuple[list[_Bump], list[Array]]:
    """The kernel's RBFs, and Psi1 of each."""
    curved = (k for k in summands(kernel) if isinstance(k, RBF))
    bumps = [(k.variance.value, k.weights(z.shape[1])) for k in curved]
    return bumps, [xp.exp(xp.matmul(*_exponent(w, z, xp.log(v), x))) for v, w in bumps]


def _has_plane(kernel: Kernel) -> bool:
    return any(isinstance(k, Linear | Bias) for k in summands(kernel))


def _plane(kernel: Kernel, z: Array) -> tuple[Array, Array]:
    """Linear terms and biases together are one plane: k(x, z_i) = plane_i . (x, 1)."""
    terms, n_dims = summands(kernel), z.shape[1]
    lines = (k.variance.value * k.weights(n_dims) for k in terms if isinstance(k, Linear))
    slopes = sum(lines, xp.zeros(n_dims))
    bias = sum(k.variance.value for k in terms if isinstance(k, Bias))
    return slopes, xp.hstack([z * slopes[None], xp.full((len(z), 1), bias)])


def _exponent(w: Array, centres: Array, log_height: Array, x: Normals) -> tuple[Array, Array]:
    """Two factors of log <height_t exp(-|x_n - centre_t|_w^2 / 2)>, by row and by centre."""
    spread = 1 + w[None] * x.variance
    pull = w[None] / spread
    offset = -0.5 * xp.sum(xp.log(spread) + pull * x.mean**2, axis=1, keepdims=True)
    by_row = xp.hstack([pull * x.mean, -0.5 * pull, _with_ones(offset)])
    ones = xp.ones(len(centres))
    return by_row, xp.vstack([centres.T, centres.T**2, ones, log_height * ones])


def _bump_pair(first: _Bump, second: _Bump, z: Array, x: Normals, seen: Array | None) -> Array:
    """The product of two RBFs at z_i and z_j is a third, with its centre between them."""
    (v1, w1), (v2, w2) = first, second
    left, right = (z[index] for index in np.triu_indices(len(z)))
    w = w1 + w2
    share = 0.5 if first is second else w2 / xp.where(w > 0, w, 1)
    log_height = xp.log(v1 * v2) - 0.5 * (right - left) ** 2 @ (w1 * share)
    a, b = _exponent(w, left + xp.reshape(share, (1, -1)) * (right - left), log_height, x)
    if seen is None:
        return xp.exp(a @ b)
    return plain_exp_sums(seen, a, b) if is_on_numpy() else sum_over_rows(exp_sums, seen, a, b)


def _plane_pairs(
    plane: Array, bumps: list[_Bump], heights: list[Array], z: Array, x: Normals, seen: Array | None
) -> Array:
    """Psi2 of the plane with itself and with each RBF."""
    spread = xp.pad(x.variance if seen is None else seen @ x.variance, ((0, 0), (0, 1)))
    moments = _outer(seen, _with_ones(x.mean), _with_ones(x.mean))
    half = 0.5 * plane @ (moments + spread[:, None] * xp.eye(plane.shape[1])[None])
    for (_, w), height in zip(bumps, heights, strict=True):
        # Weighted by an RBF, x is still normal, with its mean drawn toward z_i.
        kept = 1 / (1 + w[None] * x.variance)
        half += _outer(seen, height, _with_ones(kept * x.mean))
        half += xp.pad(z[None] * _outer(seen, height, 1 - kept), ((0, 0), (0, 0), (0, 1)))
    square = half @ plane.T
    return to_pairs(square + square.mT)


def _outer(seen: Array | None, left: Array, right: Array) -> Array:
    if seen is None:
        return left[:, :, None] * right[:, None, :]
    return (seen[:, None, :] * right.T[None] @ left).mT


def _with_ones(a: Array) -> Array:
    return xp.hstack([a, xp.ones((len(a), 1))])
