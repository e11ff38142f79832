"""Radial correlation functions, of the squared distance r^2 in lengthscales."""

from deepwarp.arrays import Tensor
from deepwarp.runtime.backend import xp


def distance(r2: Tensor) -> Tensor:
    """Return the root of a squared distance, with a zero gradient where two points meet."""
    tiny = float(xp.finfo(r2.dtype).eps) ** 2
    return xp.sqrt(xp.where(r2 > tiny, r2, tiny))


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Return |a_n - b_m|^2 by one matrix product. Rounding may leave it just below zero."""
    if a.shape[1] == 1:  # This form is as fast, and nothing cancels in it.
        return (xp.hstack([a, xp.ones_like(a)]) @ xp.hstack([xp.ones_like(b), -b]).T) ** 2
    left = [-2 * a, (a * a).sum(axis=1, keepdims=True), xp.ones((len(a), 1), a.dtype)]
    right = [b, xp.ones((len(b), 1), b.dtype), (b * b).sum(axis=1, keepdims=True)]
    return xp.concatenate(left, axis=1) @ xp.concatenate(right, axis=1).T


def rbf(r2: Tensor) -> Tensor:
    return xp.exp(-0.5 * r2)


def matern12(r2: Tensor) -> Tensor:
    return xp.exp(-distance(r2))


def matern32(r2: Tensor) -> Tensor:
    s = distance(3 * r2)
    return (1 + s) * xp.exp(-s)


def matern52(r2: Tensor) -> Tensor:
    s = distance(5 * r2)
    return (1 + s + s * s / 3) * xp.exp(-s)
