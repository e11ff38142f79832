"""How observations scatter around the latent function."""

import math
from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from deepwarp.core.names import look_up
from deepwarp.core.parameters import Positive

# On noise-free data the bound would otherwise grow without limit.
_LEAST_NOISE = 1e-8


@final
class Gaussian(eqx.Module):
    """y = f + noise, with a learned noise variance that starts at `variance`."""

    variance: Positive

    def __init__(self, variance: float = 0.05) -> None:
        self.variance = Positive(float(variance), "variance")

    @property
    def noise_variance(self) -> Array:
        return self.variance.value + _LEAST_NOISE

    def expected_log_density(self, y: Array, mean: Array, variance: Array) -> Array:
        """E[log p(y | f)], which depends on f only through its mean and variance."""
        noise = self.noise_variance
        return -0.5 * (jnp.log(2 * math.pi * noise) + ((y - mean) ** 2 + variance) / noise)


LIKELIHOODS = {"gaussian": Gaussian}


def as_likelihood(spec: str | Gaussian) -> Gaussian:
    """The likelihood behind a name."""
    return spec if isinstance(spec, Gaussian) else look_up(str(spec), LIKELIHOODS, "likelihood")()
