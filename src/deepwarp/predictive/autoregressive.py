"""An output that is predicted from the inputs and from what is predicted of other outputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from deepwarp.arrays import Floats
from deepwarp.core.marginals.base import Marginals
from deepwarp.data.scaling import Scaling
from deepwarp.predictive.posterior import Ensemble, Function, Memoized, Predictor, Sampler

# The auxiliary outputs' uncertainty is integrated over a lattice of normal scores. The gaps between
# its points are smoothed over by this share of their spread.
_POINTS, _STRIDES, _SMOOTHING = 16, (1, 7, 5, 3), 0.35
MAX_AUXILIARIES = len(_STRIDES)


class AutoregressiveOutput(NamedTuple):
    """A GP, `own`, whose last inputs are the latent values of other outputs, its `auxiliaries`."""

    own: Ensemble
    auxiliaries: tuple[Ensemble, ...]
    outputs: tuple[int, ...]  # their positions
    scaling: Scaling  # of their values

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        own, inputs = self.own.predictor(noise=noise, many=many), self._inputs(_scores(), many)

        def marginals(x: Floats) -> Marginals:
            rows = np.arange(_POINTS * len(x)).reshape(_POINTS, -1).T
            return own(inputs(x)).pool_rows(rows, np.full(len(x), _SMOOTHING), rows.size)

        return marginals

    def sampler(self) -> Sampler:
        """Each sampled function fixes the auxiliary outputs at one random lattice point."""
        own, inputs = self.own.sampler(), Memoized(self._inputs(_scores(), many=False))

        def function(rng: np.random.Generator) -> Function:
            drawn, point = own(rng), rng.integers(_POINTS)
            return lambda x, noise: np.split(drawn(inputs(x), noise), _POINTS)[point]

        return function

    def mean_inputs(self) -> Callable[[Floats], Floats]:
        """Return a map that appends each auxiliary output's predictive mean to the inputs."""
        return self._inputs(np.zeros((1, MAX_AUXILIARIES)), many=False)

    def _inputs(self, scores: Floats, many: bool) -> Callable[[Floats], Floats]:
        """Return a map that stacks a copy of x for each row of `scores`, auxiliaries appended."""
        each = [other.predictor(noise=False, many=many) for other in self.auxiliaries]

        def inputs(x: Floats) -> Floats:
            mean, variance = np.stack([other(x).moments() for other in each], axis=-1)
            values = mean + np.sqrt(variance) * scores[:, None, : len(each)]
            return np.vstack([np.hstack([x, self.scaling.apply(own)]) for own in values])

        return inputs


def _scores() -> Floats:
    scores = ndtri((np.outer(np.arange(_POINTS), _STRIDES) % _POINTS + 0.5) / _POINTS)
    return scores / scores.std(axis=0) / np.hypot(1, _SMOOTHING)
