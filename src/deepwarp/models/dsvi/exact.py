"""The log marginal likelihood of a GP that is conditioned on every row, under JAX."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepwarp.arrays import Floats
from deepwarp.core.kernels import Kernel
from deepwarp.core.linalg import inverse_cholesky, transposed
from deepwarp.runtime.backend import xp

JITTER = 1e-10  # of the kernel's variance
_ROW_STEP = 64
_PRIOR_STD = 2.0  # of a log lengthscale, around that of sqrt(D)


def masked_gram(kernel: Kernel, x: Array, noise: Array, seen: Array) -> Array:
    """The covariance of the targets. A row that only fills up has a variance of 1, and no ties."""
    return kernel(x, x) * xp.outer(seen, seen) + xp.diag(seen * noise + (1 - seen))


def lengthscale_prior(kernel: Kernel) -> Array:
    if (lengthscale := getattr(kernel, "lengthscale", None)) is None:
        return jnp.zeros(())
    log = lengthscale.log
    return -0.5 * jnp.sum(((log - 0.5 * math.log(len(log))) / _PRIOR_STD) ** 2)


@jax.custom_vjp
def log_normal(k: Float[Array, "N N"], y: Float[Array, " N"]) -> Array:
    """log N(y | 0, k) without its constant."""
    return _forward(k, y)[0]


def _forward(k: Array, y: Array) -> tuple[Array, tuple[Array, Array]]:
    root = inverse_cholesky(k)
    white = root @ y
    return jnp.sum(jnp.log(jnp.diagonal(root))) - 0.5 * white @ white, (root, white)


def _backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    root, white = saved
    alpha = white @ root
    return 0.5 * g * (jnp.outer(alpha, alpha) - transposed(root) @ root), -g * alpha


log_normal.defvjp(_forward, _backward)


def padded(rows: Floats) -> Floats:
    """Similar tables then share their compiled programs."""
    return rows[np.arange(len(rows) + -len(rows) % _ROW_STEP) % len(rows)]
