"""Natural gradients for q = N(mean, R R^T), taken on R itself (Tan 2021), with no factorisation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from deepwarp.arrays import Tensor

_TRUST_RADIUS = 1.0  # the largest relative change of R in a step, as a Frobenius norm


class NaturalGradient(NamedTuple):
    """`select(model)` lists the (mean, R) pairs. Their rate is `ratio` times Adam's."""

    select: Callable[[PyTree], Sequence[tuple[Tensor, Tensor]]]
    ratio: float
    n_rows: float  # The objective is per row, and the step needs the total.


def natural_step(
    mean: Float[Array, "W *C M"],
    root: Float[Array, "W M M"],
    d_mean: Float[Array, "W *C M"],
    d_root: Float[Array, "W M M"],
    rate: Array | float,
    n_rows: float,
) -> tuple[Array, Array]:
    """Under a normal likelihood and near the best q, this moves the share `rate` of the way.

    Means that share a root have an axis of their own, after the first.
    """
    if mean.ndim == 3:
        d_root = d_root / mean.shape[1]
    m, root_t = mean.shape[-1], jax.lax.optimization_barrier(root.mT)
    lower = jnp.tri(m, dtype=root.dtype) - 0.5 * jnp.eye(m, dtype=root.dtype)
    change = jax.lax.optimization_barrier(lower[None] * (root_t @ d_root))
    size = jnp.sqrt(jnp.sum(change**2, axis=(1, 2))).astype(mean.dtype)
    rate = jnp.minimum(rate * n_rows, _TRUST_RADIUS / (2 * size + 1e-30))
    whitened = jnp.einsum("wij,w...j->w...i", root_t, d_mean.astype(root.dtype))
    direction = jnp.einsum("wij,w...j->w...i", root, whitened).astype(mean.dtype)
    mean += rate.reshape(-1, *[1] * (mean.ndim - 1)) * direction
    return mean, root + rate.astype(root.dtype)[:, None, None] * (root @ change)
