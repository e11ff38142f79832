"""Constrained parameters, stored unconstrained so that any optimiser may move them."""

from typing import Any, TypeVar, final

import equinox as eqx
import jax
import numpy as np
import wadler_lindig
from jax.typing import DTypeLike
from jaxtyping import Array
from numpy.typing import ArrayLike

from deepwarp.arrays import Tensor
from deepwarp.runtime.backend import xp

Tree = TypeVar("Tree")

# Products of two such values stay finite in float32, and none underflows to zero.
LOG_LIMIT = 30.0


def real(value: ArrayLike, name: str) -> Tensor:
    """A finite parameter. It is NumPy's, which stays float64 whatever mode JAX is in."""
    array = np.array(value, dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {value!r}.")
    return array


@final
class Positive(eqx.Module):
    """A positive parameter, stored as its logarithm. Read it as `.value`."""

    log: Array

    def __init__(self, value: ArrayLike, name: str = "A positive parameter") -> None:
        array = real(value, name)
        if not (array > 0).all():
            raise ValueError(f"{name} must be above 0, got {value!r}.")
        self.log = real(np.log(array), name)

    @property
    def value(self) -> Array:
        own = self.log.__array_namespace__()
        return own.exp(own.clip(self.log, -LOG_LIMIT, LOG_LIMIT))

    def __pdoc__(self, **options: Any) -> wadler_lindig.AbstractDoc:
        """Equinox prints modules through this: show the value, which is what was typed."""
        if not isinstance(self.log, np.ndarray):
            return wadler_lindig.pdoc(self.log, **options)
        text = np.array2string(np.asarray(self.value), 10**6, 4, separator=", ", threshold=20)
        return wadler_lindig.TextDoc(text.replace("\n", ""))


def cast(tree: Tree, dtype: DTypeLike) -> Tree:
    """The same parameters in another precision."""
    return jax.tree.map(lambda leaf: xp.asarray(leaf, dtype), tree)
