"""Type aliases for arrays, and evenly spaced indices."""

from enum import IntEnum
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Index = slice | Ints | Mask

# A stored class declares the number of axes of each array, and `load` checks it.
Vector = Annotated[Floats, 1]
Matrix = Annotated[Floats, 2]
Matrices = Annotated[Floats, 3]
Indices = Annotated[Ints, 1]

# A tensor is a NumPy array between compiled calls and a JAX array within one. The two libraries
# share no type.
Tensor: TypeAlias = Any
# A frame is a table or a column as a user gives it: NumPy, pandas, Polars, Arrow or lists.
Frame: TypeAlias = Any


class RandomStream(IntEnum):
    """Each use of a fit's seed joins it with one of these, so that their draws are independent."""

    BATCHES = 1
    PATHS = 3
    NOISE = 5
    FOLDS = 6
    BOUND = 7


def evenly_spaced(count: int, most: int) -> Ints:
    """Return up to `most` indices from the first to the last of `count` items."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def to_rank(values: Tensor, ndim: int) -> Tensor:
    """Prepend axes of length 1, since JAX's strict rank promotion forbids doing so implicitly."""
    return values.reshape((1,) * (ndim - np.ndim(values)) + np.shape(values))
