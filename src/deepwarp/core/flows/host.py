"""Flows applied to NumPy arrays of any length, through a few compiled shapes."""

import jax
import numpy as np
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats, Index
from deepwarp.core.flows.base import Flow
from deepwarp.core.flows.layer_flow import elementwise
from deepwarp.runtime.compiling import compiled, numerics

_PIECE = 4096


def apply(flow: Flow, values: ArrayLike, method: str = "__call__", axes: int = 0) -> Floats:
    """A method of `flow` at each value. Its parameters lead with the first `axes` of `values`."""
    values = np.asarray(values, np.float64)
    shape = values.shape
    values = values.reshape(int(np.prod(shape[:axes])) if axes else values.size, -1)
    if axes:
        flow = jax.tree.map(lambda leaf: leaf.reshape(len(values), *leaf.shape[axes:]), flow)
    run, out = compiled(elementwise, 2, 3), np.empty_like(values)
    with numerics():
        for start in range(0, len(values), _PIECE):
            rows = np.minimum(np.arange(start, start + _PIECE), len(values) - 1)
            piece = take(flow, rows) if axes else flow
            result = np.asarray(run(piece, values[rows], method, min(axes, 1)))
            out[start : start + _PIECE] = result[: len(values) - start]
    return out.reshape(shape)


def take(flow: Flow, index: Index | int | tuple[Index | int | None, ...]) -> Flow:
    """Some of the flows whose parameters are stacked in `flow`."""
    return jax.tree.map(lambda leaf: leaf[index], flow)
