"""The sparse variational GP layer."""

from dataclasses import field
from typing import final

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from deepwarp.core.kernels import Kernel, as_kernel
from deepwarp.core.linalg import inner, inverse_cholesky, one_by_one, transposed
from deepwarp.core.parameters import STATIC, Module, cast, real
from deepwarp.runtime.backend import xp
from deepwarp.runtime.lazy import Array, custom_vjp, jax, jnp

# Rounding can push a variance below zero, and the square root has no gradient at zero.
MIN_VARIANCE = 1e-12
Moments = tuple[Float[Array, "W N"], Float[Array, "#W N"]]


@final
class Layer(Module):
    """`width` sparse GPs that share a kernel and inducing points.

    The values at the inducing points are whitened: u = L v with K_uu + jitter I = L L^T, and
    q(v_w) = N(q_mean_w, R_w R_w^T), where R_w is the lower triangle of `q_root[w]`. It starts
    at N(0, q_scale^2 I). The prior mean is x @ skip, which is not learned, or else zero.
    A `q_root` with one entry is shared by all outputs.
    """

    kernel: Kernel
    inducing: Float[Array, "M D"]
    q_mean: Float[Array, "W M"]
    q_root: Float[Array, "#W M M"]
    skip: Float[Array, "D W"] | None
    jitter: float = field(metadata=STATIC)

    def __init__(
        self,
        inducing: ArrayLike,
        width: int = 1,
        *,
        kernel: str | Kernel = "rbf",
        skip: ArrayLike | None = None,
        q_scale: float = 1.0,
        jitter: float = 1e-6,
    ) -> None:
        self.inducing = real(inducing, "inducing")
        if self.inducing.ndim != 2:
            raise ValueError(f"inducing must be (points, inputs), got {self.inducing.shape}.")
        m, n_inputs = self.inducing.shape
        self.skip = None if skip is None else real(skip, "skip")
        if self.skip is not None and self.skip.shape != (n_inputs, width):
            raise ValueError(f"skip must be {(n_inputs, width)}, got {self.skip.shape}.")
        self.kernel = as_kernel(kernel).for_inputs(n_inputs)
        self.q_mean = real(np.zeros((width, m)), "q_mean")
        self.q_root = real(np.tile(q_scale * np.eye(m), (width, 1, 1)), "q_scale")
        self.jitter = jitter

    @property
    def n_inputs(self) -> int:
        return self.inducing.shape[1]

    @property
    def width(self) -> int:
        return self.q_mean.shape[0]

    def kuu(self) -> Float[Array, "M M"]:
        kernel, z = cast((self.kernel, self.inducing), xp.float64)
        return kernel(z, z) + self.jitter * xp.eye(len(z))

    def marginals(self, x: Float[Array, "N D"]) -> tuple[Float[Array, "N W"], Float[Array, "N W"]]:
        """The mean and variance of q(f(x)) at each row, in the precision of `x`.

        K_uu and its factor are float64 whatever `x` is.
        """
        if jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
            raise RuntimeError(
                "A GP layer needs float64 for its Cholesky factor. Call it, and any jit or grad "
                "around it, inside `with jax.enable_x64(True):`."
            )
        x = jnp.asarray(x, jnp.result_type(x, float))
        kuu, parameters = self.kuu(), (self.kernel, self.inducing, self.q_mean, self.q_root)
        kernel, z, q_mean, q_root = cast(parameters, x.dtype)
        kuf = kernel(z, x).astype(x.dtype)
        mean, change = conditional(kuu, kuf, q_mean, q_root)
        variance = jnp.maximum(kernel.diagonal(x).astype(x.dtype)[None] + change, MIN_VARIANCE)
        mean = transposed(mean)
        if self.skip is not None:
            mean += x @ jax.lax.stop_gradient(cast(self.skip, x.dtype))
        return mean, jnp.broadcast_to(variance.T, mean.shape)

    def kl(self) -> Float[Array, ""]:
        """KL(q(u) || p(u)), summed over the outputs."""
        trace = jnp.sum(jnp.tril(self.q_root) ** 2)
        log_det = jnp.sum(jnp.log(jnp.diagonal(self.q_root, axis1=1, axis2=2) ** 2))
        of_roots = (trace - log_det).astype(self.q_mean.dtype) * (self.width // len(self.q_root))
        return 0.5 * (of_roots + jnp.sum(jnp.square(self.q_mean)) - self.q_mean.size)


def _moments(kuu: Array, kuf: Array, mean: Array, root: Array) -> Moments:
    """The sparse GP conditional (2023, Eq. 15 and 16), where training spends its time.

    With K_uu = L L^T, A = L^-1 K_uf and q(v_w) = N(m_w, R_w R_w^T), output w has

        mean_w = A^T m_w        var_w = k_ff + diag(A^T (R_w R_w^T - I) A)

    It returns the mean and var - k_ff, with the outputs first. Outputs that share one R share one
    variance. L^-1 and the gradient of K_uu have the precision of `kuu`. All the rest is matrix
    products in the precision of `kuf`.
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
    # The Cholesky gradient is dK = -L^-T P L^-1, where P mirrors half of tril(dA A^T).
    # With one output, dA A^T follows from earlier products without another pass over the rows.
    d_mean = transposed(a @ d_f.T)
    outer = change[0] @ d_change[0] + mean.T * d_mean if len(mean) == 1 else d_a @ a.T
    p = -0.5 * jnp.where(jnp.tri(m, dtype=bool), outer, outer.T)
    # Each L^-1 magnifies rounding a thousandfold, which float32 can bear once but not twice.
    d_kuu = (inverse_t.astype(a.dtype) @ p).astype(inverse.dtype) @ inverse
    return d_kuu, inverse_t.astype(a.dtype) @ d_a, d_mean, jnp.tril(d_change @ root)


conditional = custom_vjp(_moments, _forward, _backward)


@final
class PrecomputedLayer(Module):
    """A trained layer with its factorisations cached, so that a prediction takes one product.

    With R R^T - I = V diag(eigenvalues) V^T, the variance is k_ff + eigenvalues . (V^T A)^2. It can
    replace a `Layer` wherever only `marginals` is called.
    """

    kernel: Kernel
    inducing: Float[Array, "M D"]
    skip: Float[Array, "D W"] | None
    coefficients: Float[Array, "W M"]  # The mean is coefficients @ K_uf.
    projection: Float[Array, "#W M M"]  # V^T L^-1
    eigenvalues: Float[Array, "#W M"]

    def __init__(self, layer: Layer) -> None:
        self.kernel, self.inducing, self.skip = layer.kernel, layer.inducing, layer.skip
        whiten, root = inverse_cholesky(layer.kuu()), xp.tril(layer.q_root).astype(xp.float64)
        change = root @ root.mT - xp.eye(len(whiten))[None]
        self.eigenvalues, vectors = one_by_one(xp.linalg.eigh, change)
        self.coefficients, self.projection = layer.q_mean @ whiten, vectors.mT @ whiten

    @property
    def n_inputs(self) -> int:
        return self.inducing.shape[1]

    @property
    def width(self) -> int:
        return len(self.coefficients)

    def marginals(self, x: Float[Array, "N D"]) -> tuple[Float[Array, "N W"], Float[Array, "N W"]]:
        kuf = self.kernel(self.inducing, x)
        projected = (self.projection.reshape(-1, len(kuf)) @ kuf).reshape(
            *self.eigenvalues.shape, -1
        )
        change = xp.einsum("wm,wmn->wn", self.eigenvalues, projected**2)
        variance = xp.maximum(self.kernel.diagonal(x)[None] + change, MIN_VARIANCE)
        mean = transposed(self.coefficients @ kuf) + (0 if self.skip is None else x @ self.skip)
        return mean, xp.broadcast_to(variance.T, mean.shape)
