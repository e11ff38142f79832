"""Increasing maps without importing JAX: how to apply one to arrays, and the Box-Cox formulas."""

from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats, Index, Tensor
from deepwarp.runtime.backend import is_on_numpy, on_numpy, runs_on_numpy, xp
from deepwarp.runtime.trees import tree_map

_CHUNK = 4096


class Increasing(Protocol):
    """A flow, or anything else that has its three methods."""

    def __call__(self, f: Tensor, /) -> Tensor: ...

    def inverse(self, g: Tensor, /) -> Tensor: ...

    def log_derivative(self, f: Tensor, /) -> Tensor: ...


Map = TypeVar("Map", bound=Increasing)


def apply(flow: Increasing, values: ArrayLike, method: str = "__call__", axes: int = 0) -> Floats:
    """Evaluate a method of `flow` on a NumPy array.

    The flow's parameters have the first `axes` axes of `values` as their own leading axes.
    """
    values = np.asarray(values, np.float64)
    if not runs_on_numpy(flow):
        return _apply_compiled(flow, values, method, axes)
    spare = (1,) * (values.ndim - axes)
    if axes:
        flow = tree_map(lambda a: a.reshape(*a.shape[:axes], *spare, *a.shape[axes:]), flow)
    with on_numpy():
        return np.array(getattr(flow, method)(values))


def _apply_compiled(flow: Increasing, values: Floats, method: str, axes: int) -> Floats:
    """Evaluate a user's scalar JAX flow in chunks of one size, so that few shapes compile."""
    from deepwarp.runtime.compiling import compiled, numerics

    shape = values.shape
    values = values.reshape(int(np.prod(shape[:axes])) if axes else values.size, -1)
    if axes:
        flow = tree_map(lambda leaf: leaf.reshape(len(values), *leaf.shape[axes:]), flow)
    run, out = compiled(elementwise, 2, 3), np.empty_like(values)
    with numerics():
        for start in range(0, len(values), _CHUNK):
            rows = np.minimum(np.arange(start, start + _CHUNK), len(values) - 1)
            chunk = take(flow, rows) if axes else flow
            result = np.asarray(run(chunk, values[rows], method, min(axes, 1)))
            out[start : start + _CHUNK] = result[: len(values) - start]
    return out.reshape(shape)


def elementwise(flow: Increasing, f: Tensor, method: str = "__call__", axes: int = 0) -> Tensor:
    """Evaluate a method of `flow` at each entry of `f`, under NumPy or JAX.

    The first `axes` axes of the flow's parameters are broadcast against those of `f`.
    """
    if is_on_numpy():
        return xp.asarray(apply(flow, f, method, axes))
    import jax

    def call(unit: Increasing, value: Tensor) -> Tensor:
        return getattr(unit, method)(value)

    leaves = jax.tree.leaves(flow)
    sizes = leaves[0].shape[:axes] if leaves else ()
    varies = [axis < len(sizes) and sizes[axis] > 1 for axis in range(f.ndim)]
    for batched in reversed(varies):
        call = jax.vmap(call, in_axes=(0 if batched else None, 0))
    shared = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    shape = [sizes[axis] if varies[axis] else size for axis, size in enumerate(f.shape)]
    flow = tree_map(lambda leaf: xp.squeeze(leaf, shared), flow)
    return call(flow, xp.broadcast_to(f, shape)).astype(f.dtype)


def take(flow: Map, index: Index | int | tuple[Index | int | None, ...]) -> Map:
    """Index the flows whose parameters are stacked in `flow`."""
    return tree_map(lambda leaf: leaf[index], flow)


def box_cox(f: Tensor, power: Tensor, offset: Tensor) -> Tensor:
    """The signed Box-Cox map, sign(f) ((|f| + offset)^power - offset^power) / power."""
    sign = _sign(f)
    return sign * offset**power * xp.expm1(power * xp.log1p(sign * f / offset)) / power


def box_cox_inverse(g: Tensor, power: Tensor, offset: Tensor) -> Tensor:
    sign = _sign(g)
    return sign * offset * xp.expm1(xp.log1p(sign * g * power / offset**power) / power)


def box_cox_log_derivative(f: Tensor, power: Tensor, offset: Tensor) -> Tensor:
    return (power - 1) * xp.log(xp.abs(f) + offset)


def _sign(f: Tensor) -> Tensor:
    """The sign, but +1 at zero, where a factor of 0 would lose the gradient."""
    return xp.where(f < 0, -1, 1).astype(xp.result_type(f))
