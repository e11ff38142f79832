"""All that a fitted CollapsedDeepGPRegressor needs in order to predict."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.marginals.continuous import Marginals
from deepwarp.core.marginals.mixture import Mixture, Noise
from deepwarp.data.scaling import Scaling
from deepwarp.models.collapsed.posterior import Levels
from deepwarp.models.collapsed.predict import joined, sampled, step
from deepwarp.predictive.posterior import FAR
from deepwarp.runtime.compiling import numerics


class Cascade(NamedTuple):
    levels: Levels
    draws: tuple[Floats, ...]  # (S, 1, dims) for each latent layer, shared by all rows
    x_scaling: Scaling
    y_scaling: Scaling

    def marginals(self, *, noise: bool) -> Callable[[Floats], Marginals]:
        """A function from scaled rows to their distribution in scaled units."""
        return partial(self._marginals, noise)

    def scaled(self, x: Floats) -> Floats:
        return np.clip(self.x_scaling.apply(x), -FAR, FAR)

    def _marginals(self, noise: bool, x: Floats) -> Marginals:
        last, count = self.levels[0], len(self.draws[0])
        with numerics():
            moments = step(last, sampled(self.levels[1:], x, self.draws.__getitem__))
        mean, variance = (m.reshape(count, -1).T for m in moments)
        by_output = joined(last, [link.noise for link in last])
        added = Noise.normal(np.tile(by_output, len(x))) if noise else None
        return Marginals(Mixture(np.full(count, 1 / count), mean, np.sqrt(variance)), added, None)
