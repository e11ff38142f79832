"""Broadcasting said aloud, so that the maths runs under JAX's strict rank promotion."""

from typing import TypeVar

import numpy as np
from jaxtyping import Array

from deepwarp.arrays import Floats

Values = TypeVar("Values", Array, Floats)


def trailing(values: Values, ndim: int) -> Values:
    """`values` as the last axes of an array with `ndim`."""
    return values.reshape(_padded(values, ndim))


def at_nodes(mean: Array, std: Array, nodes: Array | Floats) -> Array:
    """mean + std * nodes, along a new last axis."""
    return mean[..., None] + std[..., None] * nodes.reshape(_padded(nodes, mean.ndim + 1))


def _padded(values: Array | Floats, ndim: int) -> tuple[int, ...]:
    return (1,) * (ndim - np.ndim(values)) + np.shape(values)
