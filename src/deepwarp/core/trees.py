"""The same thing done to every array of a model."""

import sys
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from deepwarp.arrays import Tensor
from deepwarp.runtime.backend import has_jax

Tree = TypeVar("Tree")


def is_module(value: object) -> bool:
    """Whether it is one of Equinox's, which none is until something has imported that."""
    return "equinox" in sys.modules and isinstance(value, sys.modules["equinox"].Module)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or (
        has_jax() and isinstance(value, sys.modules["jax"].Array)
    )


def mapped(function: Callable[..., Tensor], tree: Tree, *others: Tree) -> Tree:
    """`jax.tree.map`, for a module that is also used without JAX."""
    import jax

    return jax.tree.map(function, tree, *others)


def structure(tree: object) -> object:
    import jax

    return jax.tree.structure(tree)
