"""Flows applied to NumPy arrays of any length."""

from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats, Index, Tensor
from deepwarp.core.trees import mapped
from deepwarp.runtime.backend import on_numpy, runs_on_numpy

_PIECE = 4096


class Increasing(Protocol):
    """A flow, or anything else that has its three methods."""

    def __call__(self, f: Tensor, /) -> Tensor: ...

    def inverse(self, g: Tensor, /) -> Tensor: ...

    def log_derivative(self, f: Tensor, /) -> Tensor: ...


Map = TypeVar("Map", bound=Increasing)


def apply(flow: Increasing, values: ArrayLike, method: str = "__call__", axes: int = 0) -> Floats:
    """A method of `flow` at each value. Its parameters lead with the first `axes` of `values`."""
    values = np.asarray(values, np.float64)
    if not runs_on_numpy(flow):
        return compiled_apply(flow, values, method, axes)
    spare = (1,) * (values.ndim - axes)
    if axes:
        flow = mapped(lambda a: a.reshape(*a.shape[:axes], *spare, *a.shape[axes:]), flow)
    with on_numpy():
        return np.array(getattr(flow, method)(values))


def compiled_apply(flow: Increasing, values: Floats, method: str, axes: int) -> Floats:
    """The same for a flow that is written for one number, through a few compiled shapes."""
    from deepwarp.core.flows.layer_flow import elementwise
    from deepwarp.runtime.compiling import compiled, numerics

    shape = values.shape
    values = values.reshape(int(np.prod(shape[:axes])) if axes else values.size, -1)
    if axes:
        flow = mapped(lambda leaf: leaf.reshape(len(values), *leaf.shape[axes:]), flow)
    run, out = compiled(elementwise, 2, 3), np.empty_like(values)
    with numerics():
        for start in range(0, len(values), _PIECE):
            rows = np.minimum(np.arange(start, start + _PIECE), len(values) - 1)
            piece = take(flow, rows) if axes else flow
            result = np.asarray(run(piece, values[rows], method, min(axes, 1)))
            out[start : start + _PIECE] = result[: len(values) - start]
    return out.reshape(shape)


def take(flow: Map, index: Index | int | tuple[Index | int | None, ...]) -> Map:
    """Some of the flows whose parameters are stacked in `flow`."""
    return mapped(lambda leaf: leaf[index], flow)
