"""The same thing done to every array of a model."""

import jax
import numpy as np
from jaxtyping import PyTree


def filled(tree: PyTree, value: float) -> PyTree:
    """Of the same shapes, with `value` throughout."""
    return jax.tree.map(lambda leaf: np.full(np.shape(leaf), value, np.float64), tree)
