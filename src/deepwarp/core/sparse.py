"""The GP conditional on a sparse q(u), where a training step spends its time.

It is 2023, Eq. 15 and 16. With K_uu = L L^T, A = L^-1 K_uf and
q(v_w) = N(m_w, R_w R_w^T), output w has

    mean_w = A^T m_w        var_w = k_ff + diag(A^T (R_w R_w^T - I) A)

Its two functions return the mean and var - k_ff, with the outputs first. Outputs may share one R,
and then share one variance.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from deepwarp.core.conditional import whitened
from deepwarp.core.linalg import inner, inverse_cholesky, transposed

Moments = tuple[Float[Array, "W N"], Float[Array, "#W N"]]


def plain_conditional(
    kuu: Float[Array, "M M"],
    kuf: Float[Array, "M N"],
    mean: Float[Array, "W M"],
    root: Float[Array, "#W M M"],
) -> Moments:
    """The formulas as they stand: the twin that tests hold `conditional` to."""
    a = whitened(jnp.linalg.cholesky(kuu), kuf)
    return mean @ a, jnp.sum((jnp.tril(root).mT @ a) ** 2 - a[None] ** 2, axis=1)


@jax.custom_vjp
def conditional(kuu: Array, kuf: Array, mean: Array, root: Array) -> Moments:
    """The same with one inverse and then only products, each in the precision of `kuf`.

    The factor, its inverse and the gradient of K_uu stay in the precision of `kuu`.
    """
    return _forward(kuu, kuf, mean, root)[0]


def _forward(kuu: Array, kuf: Array, mean: Array, root: Array) -> tuple[Moments, tuple[Array, ...]]:
    width, m, _ = root.shape
    inverse = inverse_cholesky(kuu)
    a = inverse.astype(kuf.dtype) @ kuf
    root = jnp.tril(root)
    change = jnp.einsum("wik,wjk->wij", root, root) - jnp.eye(m, dtype=a.dtype)[None]
    c = (change.reshape(width * m, m) @ a).reshape(width, m, -1)
    # XLA's CPU sums are ten times slower when a broadcast is fused into them.
    terms = jax.lax.optimization_barrier(c * a[None])
    return (mean @ a, jnp.sum(terms, axis=1)), (inverse, a, c, mean, root, change)


def _backward(saved: tuple[Array, ...], cotangents: Moments) -> tuple[Array, ...]:
    inverse, a, c, mean, root, change = saved
    d_f, d_var = jax.lax.optimization_barrier(cotangents)
    width, m, _ = root.shape
    twice = 2 * d_var[:, None, :]
    d_change = ((twice * a[None]).reshape(width * m, -1) @ a.T).reshape(width, m, m)
    d_a = sum((twice[w] * c[w] for w in range(width)), inner(mean, d_f))
    inverse_t = transposed(inverse)
    # Through the factor: dK = -L^-T P L^-1, where P mirrors half the lower triangle of dA A^T.
    # With one output, that follows from products already made, without another pass over N.
    d_mean = transposed(a @ d_f.T)
    outer = change[0] @ d_change[0] + mean.T * d_mean if len(mean) == 1 else d_a @ a.T
    p = -0.5 * jnp.where(jnp.tri(m, dtype=bool), outer, outer.T)
    # Each L^-1 magnifies rounding a thousandfold. float32 bears that once, but not twice.
    d_kuu = (inverse_t.astype(a.dtype) @ p).astype(inverse.dtype) @ inverse
    return d_kuu, inverse_t.astype(a.dtype) @ d_a, d_mean, jnp.tril(d_change @ root)


conditional.defvjp(_forward, _backward)
