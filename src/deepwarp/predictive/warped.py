"""The posterior of an exact GP with warped inputs and target. It needs NumPy alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, final

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.flows.inputs import warp_features
from deepwarp.core.flows.monotone import Increasing
from deepwarp.core.flows.targets import CutPoints, Log, PowerWarp, Standardised
from deepwarp.core.kernels import Feature, HiddenLayer, HiddenUnit
from deepwarp.core.likelihoods import Likelihood
from deepwarp.core.marginals.base import CompoundMarginals
from deepwarp.core.marginals.mixture import LatentMoments, Mixture, Noise
from deepwarp.models.exact.calibration import Outliers, RangePrior
from deepwarp.models.exact.posterior import DensePosterior, ExactModel, Prediction
from deepwarp.models.lattice import Lattice
from deepwarp.predictive import draws, monotone
from deepwarp.predictive.posterior import Latent, Predictor, Sampler
from deepwarp.runtime import memory
from deepwarp.runtime.backend import on_numpy

if TYPE_CHECKING:
    from deepwarp.models.neighbours.posterior import VecchiaPosterior

_BLOCK_ROWS = 512
_MAX_TAIL_VARIANCE = 2.0  # This is the mean squared difference between two scaled targets.
_FAR_VARIANCE = 0.25  # From this variance of f on, the calibration may not shrink it.


@final
@dataclass(frozen=True, eq=False)
class WarpedGP:
    """A GP on the warped, standardised target z = f + noise."""

    is_deep: ClassVar[bool] = False

    model: ExactModel
    target: Standardised
    noise_variance: float  # This is that of a new observation, in the units of f.
    likelihood: Likelihood
    range_prior: RangePrior | None = None  # It restrains a warp or a link that could run away.
    outliers: Outliers | None = None  # These are a part of the noise, unless they are mistakes.
    # Predictions are monotone on it; those of left-out rows are not.
    lattice: Lattice | None = None

    @property
    def link(self) -> Increasing | None:
        """The map from the target, or from the mean of a count, to the warped target."""
        return Log() if self.likelihood.is_discrete else self.target.warp

    @property
    def is_noise_free(self) -> bool:
        return self.noise_variance == 0 and not self.likelihood.is_discrete

    @property
    def units(self) -> tuple[HiddenUnit, ...]:
        """Those of its hidden layer, if it has one."""
        kernel = self.model.covariance.kernel
        return kernel.units if isinstance(kernel, HiddenLayer) else ()

    def describe(self, features: Sequence[Feature] = ()) -> dict[str, object]:
        warp, flows = self.target.warp, self.model.flows
        named = warp.title if isinstance(warp, PowerWarp | CutPoints) else "as given"
        return {
            "model": "exact GP" if self.model.vecchia is None else "neighbours GP",
            "n_layers": 2 if self.units else 1,
            "kernel": self._describe_kernel(features),
            "inputs": ", ".join(flow.title for flow in flows) or "plain",
            "target": "plain" if warp is None else named,
        }

    def latent(self, *, many: bool = False) -> Latent:
        posterior = self.posterior

        @on_numpy()
        def moments(x: Floats) -> LatentMoments:
            if len(x) <= _BLOCK_ROWS:
                return self.moments(posterior.predict(x))
            blocks = (x[start : start + _BLOCK_ROWS] for start in range(0, len(x), _BLOCK_ROWS))
            each = [self.moments(posterior.predict(block)).to_array() for block in blocks]
            return LatentMoments.from_array(np.concatenate(each))

        return moments

    def observe(self, f: LatentMoments, *, noise: bool) -> CompoundMarginals:
        latent, narrowing = self._narrowed(f)
        added = self.noise(f, narrowing)
        return self.likelihood.observe(latent, added, self.target.warp, noisy=noise)

    def latent_mixture(self, f: LatentMoments) -> Mixture:
        """Return the calibrated distribution of f, in the units of the warped target."""
        return self._narrowed(f)[0]

    def noise(self, f: LatentMoments, factor: Floats | float = 1.0) -> Noise | None:
        """Return the noise in the same units. For the population, it includes the group effects."""
        between, scale = f.offset[1] if f.offset else np.zeros(1), self.target.scale
        if not (self.noise_variance or between.any()):
            return None
        variance = scale**2 * (factor * self._noise_variances(f) + between)
        if self.outliers is None:
            return Noise(variance[..., None], np.ones(1))
        share, offset, wide = self.outliers
        variances = np.stack(np.broadcast_arrays(variance, scale**2 * (wide + between)), axis=-1)
        return Noise(variances, np.array([1 - share, share]), np.array([0, scale * offset]))

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        if self.lattice is not None:
            return partial(monotone.predict, self, self.lattice, noise=noise)
        latent = self.latent()
        return lambda x: self.observe(latent(x), noise=noise)

    def sampler(self, above: Floats | None = None) -> Sampler:
        if self.lattice is not None:
            return draws.sampler(self, partial(monotone.MonotoneRows, self, self.lattice), above)
        return draws.sampler(self, partial(draws.UnconstrainedRows, self), above)

    def moments(self, at: Prediction) -> LatentMoments:
        return self.moments_at(at.x, at.mean, at.total_variance)

    def moments_at(self, x: Floats, mean: Floats, variance: Floats) -> LatentMoments:
        """Calibrate these moments of f, at inputs that have passed the flows."""
        model = self.model
        factor, volatility = model.variance_factor(x, mean, variance), model.volatility
        variance = variance if model.extrapolation is None else model.extrapolation(variance)
        own = 1.0 if volatility is None else volatility(x)
        f = LatentMoments.of_rows(mean, own * variance, own * factor)
        return f._replace(offset=self.model.covariance.offset_moments(x))

    @cached_property
    def fixed_batch(self) -> draws.Batch:
        return draws.Batch.of(self, np.random.default_rng(0))

    def _narrowed(self, f: LatentMoments) -> tuple[Mixture, Floats | float]:
        """Return f, and the factor on all variances that keeps them within the range prior's."""
        (mean, variance), (_, centre, scale) = self._calibrated(f), self.target
        most = np.inf if self.range_prior is None else self.range_prior.max_variance
        narrowing = np.minimum(most / (variance + self._noise_variances(f)), 1)
        std = scale * np.sqrt(narrowing * variance)
        loc = np.broadcast_to(centre + scale * mean + (f.offset[0] if f.offset else 0), std.shape)
        return Mixture(self.model.calibration.weights, loc, std), narrowing

    def _calibrated(self, f: LatentMoments) -> tuple[Floats, Floats]:
        """Return the mean of f, and its variance under each component of the scale mixture."""
        mean, variance, scales = f.mean, f.variance, self.model.calibration.scales
        if self.model.covariance.effects:  # Left-out rows of known groups show only the noise.
            scales = np.ones_like(scales)
        else:  # Far from the rows, the calibration may widen the variance of f but not narrow it.
            log_factor, nearness = f.log_scale[0], 1 - np.minimum(variance / _FAR_VARIANCE, 1)
            variance = variance * np.exp(np.maximum(log_factor, log_factor * nearness))
        if self.range_prior is not None:
            mean, variance = self.range_prior.shrink(mean, variance)
            mean = self.range_prior.linearised(mean, self.target.scale)
        variance = variance * scales
        # A misplaced step makes the tails heavy, but stays within the targets' range.
        most = np.maximum(f.variance, _MAX_TAIL_VARIANCE) if self.units else np.inf
        return mean, np.minimum(variance, most)

    def _noise_variances(self, f: LatentMoments) -> Floats:
        scales = self.model.calibration.scales
        factor = np.exp(f.log_scale[0]) * scales if self.model.learns_noise else 1.0
        return np.broadcast_to(self.noise_variance * factor, (len(f.mean), len(scales)))

    @on_numpy()
    def _describe_kernel(self, features: Sequence[Feature]) -> str:
        warped_features = warp_features(self.model.flows, list(features)) if features else None
        return self.model.covariance.describe(warped_features)

    @cached_property
    @on_numpy()
    def posterior(self) -> "DensePosterior | VecchiaPosterior":
        if self.model.vecchia is None:
            need = memory.Requirement(8 * 3 * len(self.model.y) ** 2, "Use a machine with more")
            memory.require([need], what="This model's predictions need")
            return DensePosterior(self.model)
        from deepwarp.models.neighbours.posterior import VecchiaPosterior  # It is slow to import.

        return VecchiaPosterior(self.model, self.model.vecchia)
