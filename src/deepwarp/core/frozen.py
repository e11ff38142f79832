"""A trained layer with its factorisations done, so that a prediction takes one product.

With R R^T - I = V diag(values) V^T, the variance of `conditional` is k_ff + values . (V^T A)^2.
"""

from typing import final

import equinox as eqx
from jaxtyping import Array, Float

from deepwarp.core.kernels import Kernel
from deepwarp.core.layer import LEAST_VARIANCE, Layer
from deepwarp.core.linalg import inverse_cholesky, one_by_one, transposed
from deepwarp.runtime.backend import xp


@final
class Frozen(eqx.Module):
    """It stands in for a `Layer` wherever only its marginals are asked for."""

    kernel: Kernel
    inducing: Float[Array, "M D"]
    skip: Float[Array, "D W"] | None
    coefficients: Float[Array, "W M"]  # of K_uf in the mean
    axes: Float[Array, "#W M M"]  # V^T L^-1
    values: Float[Array, "#W M"]

    def __init__(self, layer: Layer) -> None:
        self.kernel, self.inducing, self.skip = layer.kernel, layer.inducing, layer.skip
        whiten, root = inverse_cholesky(layer.kuu()), xp.tril(layer.q_root).astype(xp.float64)
        change = root @ root.mT - xp.eye(len(whiten))[None]
        self.values, vectors = one_by_one(xp.linalg.eigh, change)
        self.coefficients, self.axes = layer.q_mean @ whiten, vectors.mT @ whiten

    @property
    def n_inputs(self) -> int:
        return self.inducing.shape[1]

    @property
    def width(self) -> int:
        return len(self.coefficients)

    def marginals(self, x: Float[Array, "N D"]) -> tuple[Float[Array, "N W"], Float[Array, "N W"]]:
        kuf = self.kernel(self.inducing, x)
        along = (self.axes.reshape(-1, len(kuf)) @ kuf).reshape(*self.values.shape, -1)
        change = xp.einsum("wm,wmn->wn", self.values, along**2)
        variance = xp.maximum(self.kernel.diagonal(x)[None] + change, LEAST_VARIANCE)
        mean = transposed(self.coefficients @ kuf) + (0 if self.skip is None else x @ self.skip)
        return mean, xp.broadcast_to(variance.T, mean.shape)
