"""A mapping's ARD weights, and changes of its input axes that leave its function as it is."""

import copy
from collections.abc import Callable
from typing import TypeGuard

import equinox as eqx
import jax
import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.kernels import RBF, ARDKernel, Kernel, Linear, Product, Sum
from deepwarp.core.parameters import Positive
from deepwarp.models.collapsed.expectations import summands
from deepwarp.models.collapsed.mapping import Mapping


def slopes(mapping: Mapping) -> Floats:
    """Each input's w of Eq. 5 times the kernel's variance: the prior's mean squared slope."""
    n_dims = mapping.inducing.shape[1]
    sloped = (k for k in summands(mapping.kernel) if isinstance(k, RBF | Linear))
    return np.asarray(sum((k.variance.value * k.weights(n_dims) for k in sloped), np.zeros(n_dims)))


def each_term(kernel: Kernel, change: Callable[[Kernel], Kernel]) -> Kernel:
    """The kernel with `change` applied to every part that is not a sum or product."""
    return jax.tree.map(
        change, kernel, is_leaf=lambda k: isinstance(k, Kernel) and not isinstance(k, Sum | Product)
    )


def lacks_lengthscale(term: Kernel) -> TypeGuard[ARDKernel]:
    return getattr(term, "lengthscale", 0) is None


def with_lengthscale(term: ARDKernel, by_input: Floats) -> Kernel:
    """The term with these lengthscales, of which it takes those of its own columns."""
    scales = Positive(by_input if term.columns is None else by_input[list(term.columns)])
    return eqx.tree_at(lambda k: k.lengthscale, term, scales, is_leaf=lambda x: x is None)


def stretched(mapping: Mapping, factors: Floats) -> Mapping:
    """The same mapping for inputs that have been multiplied by `factors`."""

    def change(term: Kernel) -> Kernel:
        if not isinstance(term, RBF | Linear):
            return term
        weights = np.asarray(term.weights(len(factors)))
        return with_lengthscale(term, factors / np.sqrt(np.where(weights > 0, weights, 1)))

    return Mapping(each_term(mapping.kernel, change), mapping.inducing * factors, mapping.noise)


def reordered(mapping: Mapping, order: Ints) -> Mapping:
    """The same mapping for the inputs x[:, order]."""

    def change(term: Kernel) -> Kernel:
        if not isinstance(term, RBF | Linear):
            return term
        if term.columns is None:
            return eqx.tree_at(lambda k: k.lengthscale.log, term, replace_fn=lambda a: a[order])
        moved = copy.copy(term)
        columns = tuple(np.argsort(order)[list(term.columns)].tolist())
        object.__setattr__(moved, "columns", columns)  # tree_at cannot reach a static field
        return moved

    return Mapping(each_term(mapping.kernel, change), mapping.inducing[:, order], mapping.noise)
