"""The posterior of an exact GP with warped inputs and target. It needs NumPy alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, final

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.flows.inputs import warp_features
from deepwarp.core.flows.targets import Log, PowerWarp, Standardised, warped
from deepwarp.core.kernels import Feature, HiddenLayer, HiddenUnit
from deepwarp.core.likelihoods import Likelihood
from deepwarp.core.marginals.base import CompoundMarginals
from deepwarp.core.marginals.families import draw_counts
from deepwarp.core.marginals.mixture import LatentMoments, Mixture, Noise
from deepwarp.models.exact.calibration import Outliers, RangePrior
from deepwarp.models.exact.posterior import DensePosterior, ExactModel, Prediction
from deepwarp.models.neighbours.posterior import VecchiaPosterior
from deepwarp.predictive.posterior import Function, Latent, Memoized, Predictor, Sampler
from deepwarp.runtime import memory
from deepwarp.runtime.backend import on_numpy

_BLOCK_ROWS = 512
_BATCH = 64  # Functions are drawn and evaluated in batches of this size.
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
        named = warp.title if isinstance(warp, PowerWarp) else "as given"
        return {
            "model": "exact GP" if self.model.vecchia is None else "neighbours GP",
            "n_layers": 2 if self.units else 1,
            "kernel": self._describe_kernel(features),
            "inputs": ", ".join(flow.title for flow in flows) or "plain",
            "target": "plain" if warp is None else named,
        }

    def latent(self, *, many: bool = False) -> Latent:
        posterior = self._posterior

        @on_numpy()
        def moments(x: Floats) -> LatentMoments:
            blocks = (x[start : start + _BLOCK_ROWS] for start in range(0, len(x), _BLOCK_ROWS))
            each = [self._moments(posterior.predict(block)).to_array() for block in blocks]
            return LatentMoments.from_array(np.concatenate(each))

        return moments

    def observe(self, f: LatentMoments, *, noise: bool) -> CompoundMarginals:
        (warp, centre, scale), calibration = self.target, self.model.calibration
        scales = calibration.scales
        mean, log_factor = f.mean, f.log_scale[0]
        # Far from the rows, the calibration may widen the variance of f but not narrow it.
        nearness = 1 - np.minimum(f.variance / _FAR_VARIANCE, 1)
        variance = f.variance * np.exp(np.maximum(log_factor, log_factor * nearness))
        if self.range_prior is not None:
            mean, variance = self.range_prior.shrink(mean, variance)
        variance = variance * scales
        if (
            self.units
        ):  # A misplaced step makes the tails heavy, but stays within the targets' range.
            variance = np.minimum(variance, np.maximum(f.variance, _MAX_TAIL_VARIANCE))
        factor = np.exp(log_factor) * scales if self.model.learns_noise else 1.0
        of_noise = np.broadcast_to(self.noise_variance * factor, variance.shape)
        if self.range_prior is not None:
            narrowing = np.minimum(self.range_prior.max_variance / (variance + of_noise), 1)
            variance, of_noise = narrowing * variance, narrowing * of_noise
        std, of_noise = scale * np.sqrt(variance), scale**2 * of_noise
        added = Noise(of_noise[..., None], np.ones(1))
        if self.outliers is not None:
            share, offset, wide = self.outliers
            variances = np.stack(np.broadcast_arrays(of_noise, scale**2 * wide), axis=-1)
            added = Noise(variances, np.array([1 - share, share]), np.array([0, scale * offset]))
        latent = Mixture(
            calibration.weights, np.broadcast_to(centre + scale * mean, std.shape), std
        )
        return self.likelihood.observe(
            latent, added if self.noise_variance else None, warp, noisy=noise
        )

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        latent = self.latent()
        return lambda x: self.observe(latent(x), noise=noise)

    def sampler(self) -> Sampler:
        posterior, weights = self._posterior, self.model.calibration.weights
        at, unused = Memoized(partial(_SharedMoments, self)), list[Function]()

        def function(rng: np.random.Generator) -> Function:
            if not unused:
                with on_numpy():
                    deviations = posterior.sample(_BATCH, rng)
                components = rng.choice(len(weights), _BATCH, p=weights)
                batch = Memoized(lambda x: _FunctionBatch(at(x), deviations, components))
                unused.extend(partial(_evaluate, batch, index) for index in range(_BATCH))
            return unused.pop()

        return function

    @on_numpy()
    def _describe_kernel(self, features: Sequence[Feature]) -> str:
        warped_features = warp_features(self.model.flows, list(features)) if features else None
        return self.model.covariance.describe(warped_features)

    def _moments(self, at: Prediction) -> LatentMoments:
        factor = self.model.variance_factor(at.x, at.mean, variance := at.total_variance)
        return LatentMoments.of_rows(at.mean, variance, factor)

    @cached_property
    def _posterior(self) -> DensePosterior | VecchiaPosterior:
        if self.model.vecchia is None:
            need = memory.Requirement(8 * 3 * len(self.model.y) ** 2, "Use a machine with more")
            memory.require([need], what="This model's predictions need")
        with on_numpy():
            beta = self.model.vecchia
            return (
                DensePosterior(self.model) if beta is None else VecchiaPosterior(self.model, beta)
            )


@final
class _SharedMoments:
    """What all drawn functions have in common at the same rows."""

    @on_numpy()
    def __init__(self, gp: WarpedGP, x: Floats) -> None:
        self.gp, self.prediction = gp, gp._posterior.predict(x)
        self._f = gp._moments(self.prediction)

    @cached_property
    def of_mean(self) -> CompoundMarginals:
        return self.gp.observe(self._f, noise=False)

    @cached_property
    def of_observations(self) -> CompoundMarginals:
        return self.gp.observe(self._f, noise=True)


@final
class _FunctionBatch:
    """Drawn functions at the same rows. Each follows one component of the scale mixture."""

    @on_numpy()
    def __init__(
        self, shared: _SharedMoments, deviations: Callable[[Prediction], Floats], components: Ints
    ) -> None:
        self._shared, self._components = shared, components
        self._scores = deviations(shared.prediction).T / np.sqrt(shared.prediction.total_variance)

    @cached_property
    def means(self) -> Floats:
        """The mean of new observations along each function, as (functions, rows)."""
        gp, latent = self._shared.gp, self._shared.of_mean.latent
        z = latent.loc.T[self._components] + latent.scale.T[self._components] * self._scores
        return warped(Log() if gp.likelihood.is_discrete else gp.target.warp, z, "inverse")

    def observations(self, index: int, rng: np.random.Generator) -> Floats:
        gp, marginals = self._shared.gp, self._shared.of_observations
        (weights, loc, scale, _), noise = marginals.latent, marginals.noise
        if noise is None:
            return self.means[index].copy()
        component, score = self._components[index], self._scores[index]
        sizes, kinds = (rng.choice(len(p), len(score), p=p) for p in (weights, noise.weight))
        variance = noise.variance[np.arange(len(score)), sizes, kinds]
        if gp.likelihood.is_discrete:
            return draw_counts(self.means[index], variance, rng)
        z = loc[:, component] + scale[:, component] * score
        z += rng.normal(noise.means[kinds], np.sqrt(variance))
        return warped(gp.target.warp, z, "inverse")


def _evaluate(
    batch: Callable[[Floats], _FunctionBatch],
    index: int,
    x: Floats,
    rng: np.random.Generator | None,
) -> Floats:
    drawn = batch(x)
    return (drawn.means[index].copy() if rng is None else drawn.observations(index, rng))[:, None]
