"""How observations scatter around the latent function."""

import math
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float
from scipy.special import gammainccinv, ndtr

from deepwarp.core.layer import Layer
from deepwarp.core.names import look_up
from deepwarp.core.parameters import Positive
from deepwarp.core.quadrature import Floats, gauss_hermite

# On noise-free data the bound would otherwise grow without limit.
_LEAST_NOISE = 1e-8
_LEAST_DF = 3.0  # nearer 2, the variance is too large to mean much
_TAIL_NODES = 16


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
        return self.of_square((y - mean) ** 2 + variance)

    def of_square(self, square: Array) -> Array:
        """The log density of noise whose square is this."""
        noise = self.noise_variance
        return -0.5 * (jnp.log(2 * math.pi * noise) + square / noise)

    def normals(self) -> tuple[Floats, Floats]:
        """The variances and weights of the normals that the noise is a mixture of."""
        return np.reshape(self.noise_variance, 1), np.ones(1)


@final
class StudentT(eqx.Module):
    """Noise with heavy tails. Its variance and its degrees of freedom, above 3, are learned."""

    variance: Positive
    spare_df: Positive

    def __init__(self, variance: float = 0.05, df: float = 8.0) -> None:
        if not df > _LEAST_DF:
            raise ValueError(f"df must be above {_LEAST_DF:g}, for a usable variance; got {df!r}.")
        self.variance = Positive(float(variance), "variance")
        self.spare_df = Positive(float(df) - _LEAST_DF, "df")

    @property
    def df(self) -> Array:
        return _LEAST_DF + 1 / (1 / self.spare_df.value + 1e-4)  # any more, and digits cancel

    @property
    def noise_variance(self) -> Array:
        return self.variance.value + _LEAST_NOISE

    def of_square(self, square: Array) -> Array:
        """The log density. It is convex, so at a mean square it bounds the mean from below."""
        df, spread = self.df, self.noise_variance * (self.df - 2)
        constant = gammaln((df + 1) / 2) - gammaln(df / 2) - 0.5 * jnp.log(math.pi * spread)
        return constant - (df + 1) / 2 * jnp.log1p(square / spread)

    def normals(self) -> tuple[Floats, Floats]:
        """A quadrature over the inverse gamma variance, with the right variance overall."""
        nodes, weights = gauss_hermite(_TAIL_NODES)
        variances = 1 / gammainccinv(float(self.df) / 2, ndtr(nodes))
        return float(self.noise_variance) * variances / (weights @ variances), weights


@final
class Heteroscedastic(eqx.Module):
    """`noise` with its variance multiplied by exp(g), where g is a GP that is integrated out.

    g reads what the last layer reads. A fit makes its `layer`, unless one is given.
    """

    noise: Gaussian | StudentT
    layer: Layer | None

    def __init__(
        self, noise: Gaussian | StudentT | None = None, layer: Layer | None = None
    ) -> None:
        if not isinstance(noise, Gaussian | StudentT | None):
            raise ValueError(f"noise must be a Gaussian or a StudentT, got {noise!r}.")
        self.noise, self.layer = Gaussian() if noise is None else noise, layer

    @property
    def variance(self) -> Positive:
        return self.noise.variance

    @property
    def noise_variance(self) -> Array:
        """That where g is 0."""
        return self.noise.noise_variance


Likelihood = Gaussian | StudentT | Heteroscedastic

LIKELIHOODS: dict[str, Any] = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "heteroscedastic": Heteroscedastic,
    "heteroscedastic_student_t": lambda: Heteroscedastic(StudentT()),
}


def as_likelihood(spec: str | Likelihood) -> Likelihood:
    """The likelihood behind a name."""
    return spec if isinstance(spec, Likelihood) else look_up(str(spec), LIKELIHOODS, "likelihood")()


def parts(likelihood: Likelihood) -> tuple[Gaussian | StudentT, Layer | None]:
    """The noise, and the GP of its log variance if it has one."""
    if isinstance(likelihood, Heteroscedastic):
        return likelihood.noise, likelihood.layer
    return likelihood, None


def log_factor(likelihood: Likelihood, inputs: Float[Array, "*S D"]) -> tuple[Any, Any]:
    """The mean and variance of g, which are both 0 for noise that does not vary."""
    if (layer := parts(likelihood)[1]) is None:
        return 0.0, 0.0
    moments = layer.marginals(inputs.reshape(-1, inputs.shape[-1]))
    mean, variance = (m.reshape(inputs.shape[:-1]).astype(jnp.float64) for m in moments)
    return mean, variance


def expected_log_density(likelihood: Likelihood, square: Array, inputs: Array) -> Array:
    """E[log p(y | f, g)] from E[(y - f)^2]: exact for normal noise, and otherwise a lower bound."""
    if not isinstance(likelihood, Heteroscedastic):
        return likelihood.of_square(square)
    mean, variance = log_factor(likelihood, inputs)
    return likelihood.noise.of_square(square * jnp.exp(variance / 2 - mean)) - mean / 2
