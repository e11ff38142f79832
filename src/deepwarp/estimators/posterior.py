"""All that a fitted regressor needs in order to predict. It holds no training data."""

from typing import NamedTuple

import numpy as np

from deepwarp.core.quadrature import Floats
from deepwarp.dsvi.model import DeepGP, Draws
from deepwarp.dsvi.predict import components
from deepwarp.estimators.distribution import PredictiveDistribution
from deepwarp.estimators.marginals import Marginals
from deepwarp.estimators.mixture import Mixture
from deepwarp.estimators.scaling import Scaling

_FAR = 1e9  # standard deviations; farther inputs are moved here, so that squares stay finite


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
        return np.clip(self.x_scaling.apply(x), -_FAR, _FAR)

    def _noisy(self, x: Floats) -> Marginals:
        return self._latent(x, float(self.model.likelihood.noise_variance))

    def _latent(self, x: Floats, noise: float = 0.0) -> Marginals:
        mean, variance, flow = components(self.model, self.draws, x)
        weight = np.full(mean.shape[1], 1 / mean.shape[1])
        return Marginals(
            Mixture(weight, mean, np.sqrt(variance), flow), noise, self.model.target_warp
        )
