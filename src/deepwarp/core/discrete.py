"""Likelihoods of counts and of classes."""

from functools import cache
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from deepwarp.arrays import Floats
from deepwarp.core.axes import at_nodes, trailing
from deepwarp.core.parameters import Positive, real
from deepwarp.core.quadrature import even_normals, gauss_hermite

_NODES = 20
_LEAST_DISPERSION = 1e-6  # any less, and digits cancel


@final
class Poisson(eqx.Module):
    """A count with the mean exp(offset + f). A fit starts `offset` at the log of the mean count."""

    offset: Array

    def __init__(self) -> None:
        self.offset = real(0.0, "offset")

    @property
    def dispersion(self) -> float:
        return 0.0

    @property
    def noise_variance(self) -> Array:
        """About that of a count's logarithm."""
        return jnp.exp(-self.offset)

    def expected_log_density(self, y: Array, mean: Array, variance: Array) -> Array:
        log_rate = self.offset + mean
        return y * log_rate - jnp.exp(log_rate + variance / 2) - gammaln(y + 1)


@final
class NegativeBinomial(eqx.Module):
    """A count with the mean m = exp(offset + f) and the variance m + dispersion m^2."""

    offset: Array
    spare: Positive

    def __init__(self, dispersion: float = 0.2) -> None:
        self.offset, self.spare = real(0.0, "offset"), Positive(float(dispersion), "dispersion")

    @property
    def dispersion(self) -> Array:
        return self.spare.value + _LEAST_DISPERSION

    @property
    def noise_variance(self) -> Array:
        """About that of a count's logarithm."""
        return jnp.exp(-self.offset) + self.dispersion

    def expected_log_density(self, y: Array, mean: Array, variance: Array) -> Array:
        size, (nodes, weights) = 1 / self.dispersion, gauss_hermite(_NODES)
        odds = self.offset + mean - jnp.log(size)
        softplus = jax.nn.softplus(at_nodes(odds, jnp.sqrt(variance), nodes))
        ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
        return ways + y * odds - (y + size) * (softplus @ weights)


@final
class Softmax(eqx.Module):
    """A class, with probabilities softmax(bias + logits). Two classes need but one logit."""

    bias: Float[Array, " C"]

    def __init__(self, shares: Floats) -> None:
        self.bias = real(np.log(shares) - np.log(shares).mean(), "shares")

    @property
    def noise_variance(self) -> float:
        """What a label tells of a logit is never much."""
        return 1.0

    def log_probabilities(self, logits: Float[Array, "*S W"]) -> Float[Array, "*S C"]:
        if logits.shape[-1] == 1:
            logits = jnp.concatenate([jnp.zeros_like(logits), logits], axis=-1)
        return jax.nn.log_softmax(logits + trailing(self.bias.astype(logits.dtype), logits.ndim))


@cache
def normal_rule(n_dims: int, count: int) -> tuple[Floats, Floats]:
    """Nodes (n_dims, K) and weights for an expectation over so many standard normals."""
    if n_dims == 1:
        nodes, weights = gauss_hermite(_NODES)
        return nodes[None], weights
    half: Any = even_normals(count // 2, n_dims, np.random.default_rng(0))
    return np.vstack([half, -half]).T, np.full(count, 1 / count)


Counts = Poisson | NegativeBinomial
