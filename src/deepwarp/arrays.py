"""The kinds of array, by name."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Index = slice | Ints | Mask

# NumPy's between compiled calls, and JAX's within one. The two libraries share no type.
Tensor: TypeAlias = Any
# A table or a column as a user gives it: of NumPy, pandas, Polars or Arrow, or as lists.
Frame: TypeAlias = Any
