"""All that a fitted regressor needs in order to predict. It holds no training data."""

from typing import NamedTuple

import jax
import numpy as np

from deepwarp.core.quadrature import Floats
from deepwarp.dsvi.model import DeepGP, Draws
from deepwarp.dsvi.predict import components
from deepwarp.estimators.distribution import PredictiveDistribution
from deepwarp.estimators.marginals import Marginals
from deepwarp.estimators.mixture import Mixture, Noise
from deepwarp.estimators.scaling import Scaling

FAR = 1e9  # standard deviations; farther inputs are moved here, so that squares stay finite


class Posterior(NamedTuple):
    model: DeepGP
    draws: Draws
    x_scaling: Scaling
    y_scaling: Scaling

    def predict(self, x: Floats, *, noise: bool) -> PredictiveDistribution:
        return PredictiveDistribution(
            self._noisy if noise else self._latent, self.scaled(x), self.y_scaling
        )

    def scaled(self, x: Floats) -> Floats:
        return np.clip(self.x_scaling.apply(x), -FAR, FAR)

    def check_shapes(self) -> None:
        """Raise if the parts do not fit together. Tracing compiles nothing."""
        row = self.scaled(np.zeros((1, len(self.x_scaling.scale))))
        jax.eval_shape(DeepGP.propagate, self.model, row, self.draws)

    def _noisy(self, x: Floats) -> Marginals:
        return self._latent(x, Noise.normal(self.model.likelihood.noise_variance))

    def _latent(self, x: Floats, noise: Noise | None = None) -> Marginals:
        mean, variance, flow = components(self.model, self.draws, x)
        weight = np.full(mean.shape[1], 1 / mean.shape[1])
        return Marginals(
            Mixture(weight, mean, np.sqrt(variance), flow), noise, self.model.target_warp
        )
