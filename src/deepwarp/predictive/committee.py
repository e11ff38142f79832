"""All that a fitted classifier needs in order to predict."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.data.scaling import Scaling
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.models.dsvi.predict import class_probabilities
from deepwarp.predictive.posterior import FAR


class Committee(NamedTuple):
    """Deep GPs with an equal say."""

    models: tuple[DeepGP, ...]
    draws: tuple[Draws, ...]
    x_scaling: Scaling

    @property
    def first(self) -> tuple[DeepGP, Draws]:
        return self.models[0], self.draws[0]

    def scaled(self, x: Floats) -> Floats:
        return np.clip(self.x_scaling.apply(x), -FAR, FAR)

    def probabilities(self) -> Callable[[Floats], Floats]:
        """As a function of rows."""
        each = list(map(class_probabilities, self.models, self.draws))
        return lambda x: np.mean([own(self.scaled(x)) for own in each], axis=0)
