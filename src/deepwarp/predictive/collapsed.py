"""The posterior of the 2013 model with observed inputs."""

from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from deepwarp.arrays import Floats, Matrices
from deepwarp.core.marginals.families import ContinuousMarginals
from deepwarp.core.marginals.mixture import LatentMoments, Noise
from deepwarp.models.collapsed.posterior import Levels, join_outputs, level_marginals, sample_down
from deepwarp.predictive.posterior import Predictor
from deepwarp.runtime.compiling import numerics


class CollapsedGP(NamedTuple):
    levels: Levels
    draws: tuple[Matrices, ...]  # (S, 1, dims) for each latent layer, shared by all rows

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        return partial(self._marginals, noise)

    def sampler(self) -> NoReturn:
        raise NotImplementedError(
            "Each row has latents of its own, so there is no function to draw."
        )

    def _marginals(self, noise: bool, x: Floats) -> ContinuousMarginals:
        last, count = self.levels[0], len(self.draws[0])
        with numerics():
            mean, variance = level_marginals(
                last, sample_down(self.levels[1:], x, self.draws.__getitem__)
            )
        f = LatentMoments(mean.reshape(count, -1).T, variance.reshape(count, -1).T)
        by_cell = np.tile(join_outputs(last, [mapping.noise for mapping in last]), len(x))
        return ContinuousMarginals(f.mixture(), Noise.normal(by_cell) if noise else None)
