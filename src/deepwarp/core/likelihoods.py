"""How observations scatter around the latent function."""

import math
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, log_ndtr
from jaxtyping import Array, Float
from scipy.special import gammainccinv, ndtr

from deepwarp.arrays import Floats
from deepwarp.core.axes import at_nodes, trailing
from deepwarp.core.discrete import Counts, NegativeBinomial, Poisson, Softmax
from deepwarp.core.layer import Layer
from deepwarp.core.names import look_up
from deepwarp.core.parameters import Positive, real
from deepwarp.core.quadrature import gauss_hermite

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
        noise = trailing(self.noise_variance, square.ndim)
        return -0.5 * (jnp.log(2 * math.pi * noise) + square / noise)

    def normal_score(self, noise: Array) -> Array:
        """The standard normal value that is as rare as this noise."""
        return noise / jnp.sqrt(self.noise_variance)

    def normals(self) -> tuple[Floats, Floats]:
        """The variances and weights of the normals that the noise is a mixture of."""
        return np.asarray(self.noise_variance)[..., None], np.ones(1)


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
        df, variance = (trailing(own, square.ndim) for own in (self.df, self.noise_variance))
        spread = variance * (df - 2)
        constant = gammaln((df + 1) / 2) - gammaln(df / 2) - 0.5 * jnp.log(math.pi * spread)
        return constant - (df + 1) / 2 * jnp.log1p(square / spread)

    def normal_score(self, noise: Array) -> Array:
        """The standard normal value that is about as rare as this noise (Wallace 1959)."""
        df, scaled = self.df, noise / jnp.sqrt(self.noise_variance * (self.df - 2))
        square = scaled**2 + 1e-12
        return scaled * jnp.sqrt(df * jnp.log1p(square) / square) * (8 * df + 1) / (8 * df + 3)

    def normals(self) -> tuple[Floats, Floats]:
        """A quadrature over the inverse gamma variance, with the right variance overall."""
        nodes, weights = gauss_hermite(_TAIL_NODES)
        variances = 1 / gammainccinv(np.asarray(self.df)[..., None] / 2, ndtr(nodes))
        return np.asarray(self.noise_variance / (variances @ weights))[
            ..., None
        ] * variances, weights


@final
class Known(eqx.Module):
    """Normal noise of a variance that is not learned, and may be 0."""

    variance: Array

    def __init__(self, variance: float) -> None:
        self.variance = real(variance, "variance")

    @property
    def noise_variance(self) -> Array:
        held = isinstance(self.variance, np.ndarray)
        return self.variance if held else jax.lax.stop_gradient(self.variance)

    of_square = Gaussian.of_square
    normal_score = Gaussian.normal_score
    normals = Gaussian.normals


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


@final
class Outputs(eqx.Module):
    """Several outputs, each a weighted sum of the last layer's GPs with noise of its own.

    The parameters of `noise` have an entry for each output, and its GP has a unit for each.
    """

    noise: Gaussian | StudentT | Heteroscedastic
    mixing: Float[Array, "T W"]

    @property
    def noise_variance(self) -> Array:
        return jnp.min(self.noise.noise_variance)

    def mixed(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        return mean @ self.mixing.T, variance @ self.mixing.T**2


Likelihood = Gaussian | StudentT | Heteroscedastic | Known | Outputs | Counts | Softmax

LIKELIHOODS: dict[str, Any] = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "heteroscedastic": Heteroscedastic,
    "heteroscedastic_student_t": lambda: Heteroscedastic(StudentT()),
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
}


def as_likelihood(spec: str | Likelihood) -> Likelihood:
    """The likelihood behind a name."""
    return spec if isinstance(spec, Likelihood) else look_up(str(spec), LIKELIHOODS, "likelihood")()


def parts(likelihood: Likelihood) -> tuple[Any, Layer | None]:
    """The noise, and the GP of its log variance if it has one."""
    if isinstance(likelihood, Outputs):
        return parts(likelihood.noise)
    if isinstance(likelihood, Heteroscedastic):
        return likelihood.noise, likelihood.layer
    return likelihood, None


def log_factor(likelihood: Likelihood, inputs: Float[Array, "*S D"]) -> tuple[Any, Any]:
    """The mean and variance of g, which are both 0 for noise that does not vary."""
    if (layer := parts(likelihood)[1]) is None:
        return 0.0, 0.0
    moments = layer.marginals(inputs.reshape(-1, inputs.shape[-1]))
    shape = (*inputs.shape[:-1], *[layer.width] * isinstance(likelihood, Outputs))
    mean, variance = (m.reshape(shape).astype(jnp.float64) for m in moments)
    return mean, variance


def by_output(moment: Any, n_axes: int) -> Array:
    """A moment of g with a last axis for the outputs, after the `n_axes` of its inputs."""
    return moment if jnp.ndim(moment) > n_axes else jnp.expand_dims(moment, -1)


def expected_log_density(likelihood: Likelihood, square: Array, inputs: Array) -> Array:
    """E[log p(y | f, g)] from E[(y - f)^2]: exact for normal noise, and otherwise a lower bound."""
    noise, layer = parts(likelihood)
    if layer is None:
        return noise.of_square(square)
    mean, variance = log_factor(likelihood, inputs)
    return noise.of_square(square * jnp.exp(variance / 2 - mean)) - mean / 2


def expected_log_beyond(
    likelihood: Likelihood, lead: Array, variance: Array, inputs: Array
) -> Array:
    """E[log P(f + noise lies beyond a bound)], where the mean of f is beyond it by `lead`."""
    (nodes, weights), (few, few_weights) = gauss_hermite(10), gauss_hermite(3)
    log_mean, log_variance = (m + jnp.zeros_like(lead) for m in log_factor(likelihood, inputs))
    shrink = jnp.exp(-0.5 * at_nodes(log_mean, jnp.sqrt(log_variance), few))
    f = at_nodes(lead, jnp.sqrt(variance), nodes)
    score = parts(likelihood)[0].normal_score(f[..., None] * shrink[..., None, :])
    return log_ndtr(score) @ few_weights @ weights
