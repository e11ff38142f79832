"""y = G(f) + noise, where the noise is a mixture of normals around zero."""

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, Self, final

import numpy as np
from scipy.special import gammainccinv, ndtr

from deepwarp.arrays import Floats, Mask, Tensor, to_rank
from deepwarp.core.flows.monotone import Increasing
from deepwarp.core.intervals import Intervals
from deepwarp.core.likelihoods.base import (
    Likelihood,
    Observed,
    ScaleMixture,
    special,
)
from deepwarp.core.marginals.base import CompoundMarginals
from deepwarp.core.marginals.families import ContinuousMarginals
from deepwarp.core.marginals.mixture import LatentMoments, LogScale, Mixture, Noise
from deepwarp.core.parameters import Positive, real
from deepwarp.core.quadrature import gauss_hermite
from deepwarp.runtime.backend import xp

if TYPE_CHECKING:
    from deepwarp.core.flows.base import Flow, Growth
    from deepwarp.core.layer_output import LayerOutput

# On noise-free data the bound would otherwise grow without limit.
_MIN_NOISE = 1e-8
_MIN_DF = 3.0  # Nearer 2, the variance is too large to mean much.
_TAIL_NODES, _CALIBRATION_NODES, _CENSORED_NODES = 16, 5, 10
# An exact GP chooses among these degrees of freedom, with these prior probabilities.
_DF_PRIOR = {3.0: 0.04, 4.0: 0.08, 6.0: 0.18, 10.0: 0.3, 30.0: 0.4}
WORKING_DF = 6.0  # The size of heavy-tailed noise is estimated under this one.


class Additive(Likelihood):
    """Additive noise. A subclass writes `noise_variance` and the next three methods."""

    @abstractmethod
    def log_density(self, square: Tensor) -> Tensor:
        """Return the log density of noise whose square is given."""

    @abstractmethod
    def normal_score(self, noise: Tensor) -> Tensor:
        """Return the standard normal value that is as rare as this noise."""

    @abstractmethod
    def gaussian_components(self) -> tuple[Floats, Floats]:
        """Return the variances and weights of the normals that the noise is a mixture of."""

    def is_gaussian_at(self, targets: Intervals) -> Mask:
        return targets.is_point

    def latent_scaling(
        self, y: Floats, weight: Floats, offset: Floats | float = 0.0
    ) -> tuple[float, float]:
        centre = float(np.average(y, weights=weight))
        scale = float(np.sqrt(np.average((y - centre) ** 2, weights=weight)))
        return centre, scale if scale > 1e-9 else 1.0

    def initial_sites(
        self, targets: Intervals, centre: Floats | float, scale: float
    ) -> tuple[Floats, Floats]:
        """A half-line starts as a vague observation a little way inside it."""
        lower = np.where(np.isinf(targets.lower), targets.upper - scale, targets.lower)
        upper = np.where(np.isinf(targets.upper), targets.lower + scale, targets.upper)
        return (lower + upper) / 2, 0.3 * (upper - lower) ** 2

    def tilted_moments(
        self, targets: Intervals, mean: Floats, variance: Floats
    ) -> tuple[Floats, Floats]:
        return targets.truncated_moments(mean, variance)

    def scale_mixtures(self, n_rows: float) -> list[ScaleMixture]:
        variances, weights = self.gaussian_components()
        return [ScaleMixture(variances / (variances @ weights), weights)]

    def observe(
        self, f: Mixture, noise: Noise | None, warp: Increasing | None, *, noisy: bool
    ) -> CompoundMarginals:
        observations = ContinuousMarginals(f, noise, warp)
        return observations if noisy else observations.without_noise()

    def variational_expectations(
        self, observed: Observed, last: "LayerOutput", precision_factor: Tensor | float = 1.0
    ) -> Tensor:
        """Only two moments of G(f) enter. `precision_factor` multiplies the squared error."""
        mean, variance = last.moments()
        return self._with_row_noise(observed).log_density(
            precision_factor * ((observed.y - mean) ** 2 + variance)
        )

    def censored_expectation(
        self, observed: Observed, last: "LayerOutput", precision_factor: Tensor | float = 1.0
    ) -> Tensor:
        assert observed.side is not None
        nodes, weights = gauss_hermite(_CENSORED_NODES)
        values = xp.moveaxis(last.at(nodes).astype(xp.float64), -1, 0)
        margin = (observed.side * precision_factor**0.5)[None] * (values - observed.y[None])
        return xp.tensordot(
            weights, special().log_ndtr(self._with_row_noise(observed).normal_score(margin)), 1
        )

    def predictive(
        self, f: LatentMoments, draws: Floats | None, *, noise: bool
    ) -> ContinuousMarginals:
        if not noise:
            return ContinuousMarginals(f.mixture(), None)
        variances, weights = self.gaussian_components()
        by_cell = np.resize(variances, (len(f.mean), 1, len(weights)))
        factor = np.broadcast_to(np.exp(f.log_scale[0]), f.mean.shape)
        return ContinuousMarginals(f.mixture(), Noise(factor[..., None] * by_cell, weights))

    def draw(self, f: Floats, log_scale: LogScale, rng: np.random.Generator | None) -> Floats:
        if rng is None:
            return f
        (variances, weights), outputs = self.gaussian_components(), np.arange(f.shape[1])
        kinds = rng.choice(len(weights), f.shape, p=weights)
        variance = np.resize(variances, (len(outputs), len(weights)))[outputs, kinds]
        return rng.normal(
            f, np.sqrt(variance * np.exp(rng.normal(log_scale[0], log_scale[1] ** 0.5)))
        )

    def check_flow(self, flow: "Flow | None") -> None:
        if flow is not None:
            check_growth(flow.traits.growth)

    def _with_row_noise(self, observed: Observed) -> Self:
        """Return this likelihood with each row's own noise variance, if that is given."""
        return self


class _Normal(Additive):
    def log_density(self, square: Tensor) -> Tensor:
        noise = to_rank(self.noise_variance, square.ndim)
        return -0.5 * (xp.log(2 * math.pi * noise) + square / noise)

    def normal_score(self, noise: Tensor) -> Tensor:
        return noise / xp.sqrt(to_rank(self.noise_variance, noise.ndim))

    def gaussian_components(self) -> tuple[Floats, Floats]:
        return np.asarray(self.noise_variance)[..., None], np.ones(1)


@final
class Gaussian(_Normal):
    """y = f + noise, with a learned noise variance that starts at `variance`."""

    variance: Positive

    def __init__(self, variance: float = 0.05) -> None:
        self.variance = Positive(float(variance), "variance")

    @property
    def noise_variance(self) -> Tensor:
        return self.variance.value + _MIN_NOISE

    def expected_log_density(self, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """Return E[log p(y | f)] under a normal f."""
        return self.log_density((y - mean) ** 2 + variance)


@final
class Known(_Normal):
    """Normal noise that is not learned, and may be 0. `variance` is that of a new row's."""

    variance: Tensor

    def __init__(self, variance: float = 0.0) -> None:
        self.variance = real(variance, "variance")

    @property
    def noise_variance(self) -> Tensor:
        if isinstance(self.variance, np.ndarray):
            return self.variance
        from jax.lax import stop_gradient

        return stop_gradient(self.variance)

    @property
    def learns_noise(self) -> bool:
        return False

    def with_known(self, variance: Floats) -> Self:
        return self.replace(variance=variance.reshape(np.shape(self.variance)))

    def _with_row_noise(self, observed: Observed) -> Self:
        return self.replace(variance=observed.noise)


@final
class StudentT(Additive):
    """Noise with heavy tails. Its variance and its degrees of freedom, above 3, are learned."""

    variance: Positive
    spare_df: Positive

    def __init__(self, variance: float = 0.05, df: float = 8.0) -> None:
        if not df > _MIN_DF:
            raise ValueError(f"df must be above {_MIN_DF:g}, for a usable variance; got {df!r}.")
        self.variance = Positive(float(variance), "variance")
        self.spare_df = Positive(float(df) - _MIN_DF, "df")

    @property
    def df(self) -> Tensor:
        return _MIN_DF + 1 / (1 / self.spare_df.value + 1e-4)  # Above 1e4, digits would cancel.

    @property
    def noise_variance(self) -> Tensor:
        return self.variance.value + _MIN_NOISE

    @property
    def is_heavy_tailed(self) -> bool:
        return True

    def log_density(self, square: Tensor) -> Tensor:
        """It is convex in the square, so Jensen's inequality bounds its expectation from below."""
        df, spread = self._shape(square)
        constant = (
            special().gammaln((df + 1) / 2)
            - special().gammaln(df / 2)
            - 0.5 * xp.log(math.pi * spread)
        )
        return constant - (df + 1) / 2 * xp.log1p(square / spread)

    def normal_score(self, noise: Tensor) -> Tensor:
        """Return the standard normal value that is about as rare as this noise (Wallace 1959)."""
        df, spread = self._shape(noise)
        scaled = noise / xp.sqrt(spread)
        square = scaled**2 + 1e-12
        return scaled * xp.sqrt(df * xp.log1p(square) / square) * (8 * df + 1) / (8 * df + 3)

    def gaussian_components(self) -> tuple[Floats, Floats]:
        variances, weights = _inverse_gamma_nodes(np.asarray(self.df), _TAIL_NODES)
        factor = np.asarray(self.noise_variance / (variances @ weights))
        return factor[..., None] * variances, weights

    def scale_mixtures(self, n_rows: float) -> list[ScaleMixture]:
        """Few rows cannot show that the tails are light, so they get few degrees of freedom."""
        dfs = np.array([df for df in _DF_PRIOR if df <= max(n_rows, 4)])
        scales, weights = _inverse_gamma_nodes(dfs, _CALIBRATION_NODES)
        scales *= (WORKING_DF - 2) / WORKING_DF
        pairs = zip(scales, _DF_PRIOR.values(), strict=False)
        return [ScaleMixture(nodes, weights, math.log(prior)) for nodes, prior in pairs]

    def _shape(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return the degrees of freedom, and those times the squared scale."""
        return to_rank(self.df, like.ndim), to_rank(self.noise_variance * (self.df - 2), like.ndim)


def _inverse_gamma_nodes(df: Floats, count: int) -> tuple[Floats, Floats]:
    """Return a quadrature rule over the variance of the normals that make up a Student t."""
    nodes, weights = gauss_hermite(count)
    return df[..., None] / 2 / gammainccinv(df[..., None] / 2, ndtr(nodes)), weights


def check_growth(growth: "Growth") -> None:
    """Refuse a map from f to y under which a normal f could have no variance."""
    if growth == growth.FASTER:
        raise ValueError(
            "This output_flow and target_warp would exponentiate something that grows faster "
            "than a line, so the predictive variance could be infinite. Drop one of the two, or "
            "choose a milder flow such as 'softplus', 'steptanh' or 'spline'."
        )
