"""y = G(f) + noise, where the noise is a mixture of normals around zero."""

import math
from abc import abstractmethod
from typing import Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, log_ndtr
from jaxtyping import Array
from scipy.special import gammainccinv, ndtr

from deepwarp.arrays import Floats, to_rank
from deepwarp.core.flows.base import Flow, Growth
from deepwarp.core.layer_output import LayerOutput
from deepwarp.core.likelihoods.base import Likelihood, Observed
from deepwarp.core.marginals.families import ContinuousMarginals
from deepwarp.core.marginals.mixture import LatentMoments, LogScale, Noise
from deepwarp.core.parameters import Positive, real
from deepwarp.core.quadrature import gauss_hermite
from deepwarp.core.traits import Traits

# On noise-free data the bound would otherwise grow without limit.
_LEAST_NOISE = 1e-8
_LEAST_DF = 3.0  # nearer 2, the variance is too large to mean much
_TAIL_NODES, _BOUND_NODES = 16, 10


class Additive(Likelihood):
    @abstractmethod
    def of_square(self, square: Array) -> Array:
        """The log density of noise whose square is this."""

    @abstractmethod
    def normal_score(self, noise: Array) -> Array:
        """The standard normal value that is as rare as this noise."""

    @abstractmethod
    def normals(self) -> tuple[Floats, Floats]:
        """The variances and weights of the normals that the noise is a mixture of."""

    def expectation(
        self, observed: Observed, last: LayerOutput, shrink: Array | float = 1.0
    ) -> Array:
        """It depends on G(f) through two moments. `shrink` multiplies the squared error."""
        mean, variance = last.moments()
        return self._of_rows(observed).of_square(shrink * ((observed.y - mean) ** 2 + variance))

    def expectation_beyond(
        self, observed: Observed, last: LayerOutput, shrink: Array | float = 1.0
    ) -> Array:
        assert observed.side is not None
        nodes, weights = gauss_hermite(_BOUND_NODES)
        values = jnp.moveaxis(last.at(nodes).astype(jnp.float64), -1, 0)
        lead = (observed.side * shrink**0.5)[None] * (values - observed.y[None])
        return jnp.tensordot(weights, log_ndtr(self._of_rows(observed).normal_score(lead)), 1)

    def predictive(
        self, f: LatentMoments, draws: Floats | None, *, noise: bool
    ) -> ContinuousMarginals:
        if not noise:
            return ContinuousMarginals(f.mixture(), None)
        variances, weights = self.normals()
        by_cell = np.resize(variances, (len(f.mean), 1, len(weights)))
        factor = np.broadcast_to(np.exp(f.log_scale[0]), f.mean.shape)
        return ContinuousMarginals(f.mixture(), Noise(factor[..., None] * by_cell, weights))

    def draw(self, f: Floats, log_scale: LogScale, rng: np.random.Generator | None) -> Floats:
        if rng is None:
            return f
        (variances, weights), outputs = self.normals(), np.arange(f.shape[1])
        kinds = rng.choice(len(weights), f.shape, p=weights)
        variance = np.resize(variances, (len(outputs), len(weights)))[outputs, kinds]
        return rng.normal(
            f, np.sqrt(variance * np.exp(rng.normal(log_scale[0], log_scale[1] ** 0.5)))
        )

    def check_flow(self, flow: Flow | None) -> None:
        check_growth(Growth.LINEAR if flow is None else flow.traits.growth)

    def _of_rows(self, observed: Observed) -> Self:
        """With whatever is given of each row's own noise."""
        return self


class _Normal(Additive):
    def of_square(self, square: Array) -> Array:
        noise = to_rank(self.noise_variance, square.ndim)
        return -0.5 * (jnp.log(2 * math.pi * noise) + square / noise)

    def normal_score(self, noise: Array) -> Array:
        return noise / jnp.sqrt(to_rank(self.noise_variance, noise.ndim))

    def normals(self) -> tuple[Floats, Floats]:
        return np.asarray(self.noise_variance)[..., None], np.ones(1)


@final
class Gaussian(_Normal):
    """y = f + noise, with a learned noise variance that starts at `variance`."""

    variance: Positive

    def __init__(self, variance: float = 0.05) -> None:
        self.variance = Positive(float(variance), "variance")

    @property
    def noise_variance(self) -> Array:
        return self.variance.value + _LEAST_NOISE

    def expected_log_density(self, y: Array, mean: Array, variance: Array) -> Array:
        """E[log p(y | f)] under a normal f."""
        return self.of_square((y - mean) ** 2 + variance)


@final
class Known(_Normal):
    """Normal noise that is not learned, and may be 0. `variance` is that of a new row's."""

    variance: Array

    def __init__(self, variance: float = 0.0) -> None:
        self.variance = real(variance, "variance")

    @property
    def noise_variance(self) -> Array:
        held = isinstance(self.variance, np.ndarray)
        return self.variance if held else jax.lax.stop_gradient(self.variance)

    @property
    def traits(self) -> Traits:
        return Traits(known=True)

    def with_known(self, variance: Floats) -> Self:
        return eqx.tree_at(lambda k: k.variance, self, variance.reshape(np.shape(self.variance)))

    def _of_rows(self, observed: Observed) -> Self:
        return eqx.tree_at(lambda k: k.variance, self, observed.noise)


@final
class StudentT(Additive):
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

    @property
    def traits(self) -> Traits:
        return Traits(heavy_tailed=True)

    def of_square(self, square: Array) -> Array:
        """The log density. It is convex, so at a mean square it bounds the mean from below."""
        df, spread = self._shape(square)
        constant = gammaln((df + 1) / 2) - gammaln(df / 2) - 0.5 * jnp.log(math.pi * spread)
        return constant - (df + 1) / 2 * jnp.log1p(square / spread)

    def normal_score(self, noise: Array) -> Array:
        """The standard normal value that is about as rare as this noise (Wallace 1959)."""
        df, spread = self._shape(noise)
        scaled = noise / jnp.sqrt(spread)
        square = scaled**2 + 1e-12
        return scaled * jnp.sqrt(df * jnp.log1p(square) / square) * (8 * df + 1) / (8 * df + 3)

    def normals(self) -> tuple[Floats, Floats]:
        """A quadrature over the inverse gamma variance, with the right variance overall."""
        nodes, weights = gauss_hermite(_TAIL_NODES)
        variances = 1 / gammainccinv(np.asarray(self.df)[..., None] / 2, ndtr(nodes))
        factor = np.asarray(self.noise_variance / (variances @ weights))
        return factor[..., None] * variances, weights

    def _shape(self, like: Array) -> tuple[Array, Array]:
        """The degrees of freedom, and those times the squared scale."""
        return to_rank(self.df, like.ndim), to_rank(self.noise_variance * (self.df - 2), like.ndim)


def check_growth(growth: Growth) -> None:
    """Refuse a map from f to y under which a normal f could have no variance."""
    if growth == Growth.FASTER:
        raise ValueError(
            "This output_flow and target_warp would exponentiate something that grows faster "
            "than a line, so the predictive variance could be infinite. Drop one of the two, or "
            "choose a milder flow such as 'softplus', 'steptanh' or 'spline'."
        )
