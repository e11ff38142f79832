"""Linear algebra for NumPy and JAX, with gradients that are finite and fast under XLA."""

from collections.abc import Callable
from operator import itemgetter
from typing import TypeVar

import numpy as np
from jaxtyping import Float

from deepwarp.core import correlations
from deepwarp.runtime.backend import is_on_numpy, xp
from deepwarp.runtime.lazy import Array, PyTree, custom_vjp, jax, jnp
from deepwarp.runtime.trees import tree_leaves, tree_map

Result = TypeVar("Result")


def squared_distances(a: Float[Array, "N D"], b: Float[Array, "M D"]) -> Float[Array, "N M"]:
    """Pairwise squared distances, whose gradient takes only two matrix products."""
    return (correlations.squared_distances if is_on_numpy() else _distances)(a, b)


def _distances_backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    a, b = saved
    # A column of ones gives the row and column sums of g from the same two products.
    by_a = g @ jnp.hstack([b, jnp.ones_like(b[:, :1])])
    by_b = transposed(transposed(jnp.hstack([a, jnp.ones_like(a[:, :1])])) @ g)
    return 2 * (a * by_a[:, -1:] - by_a[:, :-1]), 2 * (b * by_b[:, -1:] - by_b[:, :-1])


def _distances_forward(a: Array, b: Array) -> tuple[Array, tuple[Array, Array]]:
    return _distances(a, b), (a, b)


_distances = custom_vjp(correlations.squared_distances, _distances_forward, _distances_backward)


def inverse_cholesky(k: Float[Array, "M M"]) -> Float[Array, "M M"]:
    """The inverse of L, where k = L L^T. It is NaN if k is not positive definite."""
    if is_on_numpy():
        return xp.linalg.inv(xp.linalg.cholesky(k))
    # k is symmetric, and its transpose already lies in the order that LAPACK reads.
    factor = jax.lax.linalg.cholesky(k.T, symmetrize_input=False)
    half, odd = divmod(len(k), 2)
    if odd or half < 32:
        return _inverse_lower(factor)
    # A triangular solve ignores the zeros of the identity. Block inversion takes half as long.
    top, bottom = _inverse_lower(factor[:half, :half]), _inverse_lower(factor[half:, half:])
    return jnp.block([[top, jnp.zeros_like(top)], [-(bottom @ factor[half:, :half]) @ top, bottom]])


def _inverse_lower(factor: Array) -> Array:
    identity = jnp.eye(len(factor), dtype=factor.dtype)
    return jax.lax.linalg.triangular_solve(factor, identity, lower=True, left_side=False)


def transposed(a: Float[Array, "N M"]) -> Float[Array, "M N"]:
    """A materialised a.T. If XLA fused it into a product, it would pick its slowest CPU routine."""
    return a.T if is_on_numpy() else jax.lax.optimization_barrier(jax.lax.optimization_barrier(a).T)


def inner(a: Float[Array, "W M"], b: Float[Array, "W N"]) -> Float[Array, "M N"]:
    """a.T @ b, kept as a matrix product even for W = 1.

    XLA would turn that case into a broadcast, and then recompute b for every row.
    """
    if len(a) == 1:
        a, b = jnp.vstack([a, a]) / 2, jnp.vstack([b, b])
    return transposed(a) @ b


def inverse_and_log_det(
    a: Float[Array, "*P M M"],
) -> tuple[Float[Array, "*P M M"], Float[Array, "*P"]]:
    """The inverse and log determinant of positive definite matrices, with a cheap gradient."""
    if is_on_numpy():
        return xp.linalg.inv(a), xp.linalg.slogdet(a)[1]
    return _inverse_and_log_det(a)


def _by_cholesky(a: Array) -> tuple[Array, Array]:
    flat = a.reshape(-1, *a.shape[-2:])
    root = one_by_one(lambda k: _inverse_lower(jnp.linalg.cholesky(k)), flat).reshape(a.shape)
    return root.mT @ root, -2 * jnp.sum(jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)), axis=-1)


def _inverse_forward(a: Array) -> tuple[tuple[Array, Array], Array]:
    result = _inverse_and_log_det(a)
    return result, result[0]


def _inverse_backward(inverse: Array, cotangents: tuple[Array, Array]) -> tuple[Array]:
    d_inverse, d_log_det = cotangents
    d_a = d_log_det[..., None, None] * inverse - inverse @ d_inverse @ inverse
    return (0.5 * (d_a + d_a.mT),)


_inverse_and_log_det = custom_vjp(_by_cholesky, _inverse_forward, _inverse_backward)


def one_by_one(function: Callable[..., Result], stacked: PyTree) -> Result:
    """`vmap` for a function that factorises or solves, but sequential on a CPU.

    There, JAX 0.10 spreads a batch of factorisations over XLA's threads and blocks one of them.
    With as many concurrent fits as cores, that is a deadlock.
    """
    if jax.default_backend() != "cpu" or len(tree_leaves(stacked)[0]) == 1:
        return at_once(function, stacked)
    return in_turn(function, stacked)


def at_once(function: Callable[..., Result], stacked: PyTree) -> Result:
    """`jax.vmap`, or a loop under NumPy."""
    return in_turn(function, stacked) if is_on_numpy() else jax.vmap(function)(stacked)


def in_turn(function: Callable[..., Result], stacked: PyTree) -> Result:
    """`jax.lax.map`, or a loop under NumPy."""
    if not is_on_numpy():
        return jax.lax.map(function, stacked)
    places = range(len(tree_leaves(stacked)[0]))
    results = [function(tree_map(itemgetter(place), stacked)) for place in places]
    return tree_map(lambda *leaves: np.stack(leaves), *results)
