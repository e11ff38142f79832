"""Counts, whose mean is exp(offset + f)."""

from abc import abstractmethod
from typing import Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, log_ndtr
from jaxtyping import Array

from deepwarp.arrays import Floats, to_rank
from deepwarp.core.flows.base import Flow
from deepwarp.core.flows.named import as_flow
from deepwarp.core.layer_output import LayerOutput
from deepwarp.core.likelihoods.base import Likelihood, Observed
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.families import ContinuousMarginals, CountMarginals, draw_counts
from deepwarp.core.marginals.mixture import LatentMoments, LogScale, Noise
from deepwarp.core.parameters import Positive, real
from deepwarp.core.quadrature import at_nodes, gauss_hermite
from deepwarp.core.traits import Misfits, Traits, no_counts

_NODES = 20
_LEAST_DISPERSION = 1e-6  # any less, and digits cancel


class _Counts(Likelihood):
    """With the mean m, a count has the variance m + dispersion m^2."""

    offset: eqx.AbstractVar[Array]

    @property
    @abstractmethod
    def dispersion(self) -> Array | float: ...

    @abstractmethod
    def expected_log_density(self, y: Array, mean: Array, variance: Array) -> Array:
        """E[log p(y | f)] under a normal f."""

    @property
    def noise_variance(self) -> Array:
        """About that of a count's logarithm."""
        return jnp.exp(-self.offset) + self.dispersion

    @property
    def traits(self) -> Traits:
        return Traits(discrete=True)

    def expectation(self, observed: Observed, last: LayerOutput) -> Array:
        return self.expected_log_density(observed.y, *last.moments())

    def expectation_beyond(self, observed: Observed, last: LayerOutput) -> Array:
        """P(count >= k) is an F distribution's, whose cube root is near normal (Paulson 1942)."""
        assert observed.side is not None
        (mean, variance), (nodes, weights) = last.moments(), gauss_hermite(_NODES)
        k = jnp.maximum(jnp.where(observed.side < 0, observed.y + 1, observed.y), 1)
        log_ratio = to_rank(self.offset, 3) + mean - jnp.log(k)
        root = jnp.exp(at_nodes(log_ratio, jnp.sqrt(variance), nodes) / 3)
        of_rate = to_rank(jnp.asarray(self.dispersion), 3)[..., None] / 9
        of_count = 1 / (9 * k[..., None])
        score = ((1 - of_rate) * root - (1 - of_count)) / jnp.sqrt(of_rate * root**2 + of_count)
        return log_ndtr(observed.side[..., None] * score) @ weights

    def predictive(self, f: LatentMoments, draws: Floats | None, *, noise: bool) -> Marginals:
        offset, dispersion = (
            np.resize(a, (len(f.mean), 1)) for a in (self.offset, self.dispersion)
        )
        log_rate = f._replace(mean=f.mean + offset).mixture()
        if noise:
            return CountMarginals(log_rate, Noise.normal(dispersion))
        return ContinuousMarginals(log_rate, None, as_flow("log"))

    def draw(self, f: Floats, log_scale: LogScale, rng: np.random.Generator | None) -> Floats:
        rate = np.exp(f + self.offset)
        return rate if rng is None else draw_counts(rate, np.asarray(self.dispersion), rng)

    def started(self, x: Floats, y: Floats, rng: np.random.Generator) -> Self:
        offset = np.log(np.nanmean(y, axis=0) + 0.5 / len(y)).reshape(np.shape(self.offset))
        return eqx.tree_at(lambda counts: counts.offset, self, offset)

    def misfits(self, y: Floats) -> Misfits:
        return no_counts(y)

    def check_flow(self, flow: Flow | None) -> None:
        if flow is not None:
            raise ValueError(
                f"A {type(self).__name__} likelihood cannot take an output_flow, since its mean is "
                "exp(f) already. Leave one of the two out."
            )


@final
class Poisson(_Counts):
    """A count with the mean exp(offset + f). A fit starts `offset` at the log of the mean count."""

    offset: Array

    def __init__(self) -> None:
        self.offset = real(0.0, "offset")

    @property
    def dispersion(self) -> float:
        return 0.0

    def expected_log_density(self, y: Array, mean: Array, variance: Array) -> Array:
        log_rate = to_rank(self.offset, np.ndim(mean)) + mean
        return y * log_rate - jnp.exp(log_rate + variance / 2) - gammaln(y + 1)


@final
class NegativeBinomial(_Counts):
    """A count with the mean m = exp(offset + f) and the variance m + dispersion m^2."""

    offset: Array
    spare: Positive

    def __init__(self, dispersion: float = 0.2) -> None:
        self.offset, self.spare = real(0.0, "offset"), Positive(float(dispersion), "dispersion")

    @property
    def traits(self) -> Traits:
        return Traits(discrete=True, dispersed=True)

    @property
    def dispersion(self) -> Array:
        return self.spare.value + _LEAST_DISPERSION

    def expected_log_density(self, y: Array, mean: Array, variance: Array) -> Array:
        offset, size = (to_rank(a, np.ndim(mean)) for a in (self.offset, 1 / self.dispersion))
        odds, (nodes, weights) = offset + mean - jnp.log(size), gauss_hermite(_NODES)
        softplus = jax.nn.softplus(at_nodes(odds, jnp.sqrt(variance), nodes))
        ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
        return ways + y * odds - (y + size) * (softplus @ weights)
