"""The sparse GP layer."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from deepwarp.core.kernels import Kernel, as_kernel
from deepwarp.core.linalg import transposed
from deepwarp.core.parameters import cast, real
from deepwarp.core.sparse import conditional
from deepwarp.runtime.backend import xp

# Rounding can push a variance below zero, and the root of zero has no gradient.
LEAST_VARIANCE = 1e-12


@final
class Layer(eqx.Module):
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
    jitter: float = eqx.field(static=True)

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
        variance = jnp.maximum(kernel.diagonal(x).astype(x.dtype)[None] + change, LEAST_VARIANCE)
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
