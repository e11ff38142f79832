"""An output that is predicted from the inputs and from what is predicted of other outputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.data.scaling import Scaling
from deepwarp.predictive.posterior import Ensemble, Function, Predictor, Remembering, Sampler


class Borrowing(NamedTuple):
    """The last inputs of `own` are the means of the `donors` (stacked single-target regression)."""

    own: Ensemble
    donors: tuple[Ensemble, ...]
    outputs: tuple[int, ...]  # the donors' positions
    scaling: Scaling  # of their means

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        own, inputs = self.own.predictor(noise=noise, many=many), self.inputs(many=many)
        return lambda x: own(inputs(x))

    def sampler(self) -> Sampler:
        own, inputs = self.own.sampler(), Remembering(self.inputs())

        def function(rng: np.random.Generator) -> Function:
            drawn = own(rng)
            return lambda x, noise: drawn(inputs(x), noise)

        return function

    def inputs(self, *, many: bool = False) -> Callable[[Floats], Floats]:
        """From rows to those that `own` takes."""
        each = [donor.predictor(noise=True, many=many) for donor in self.donors]

        def widened(x: Floats) -> Floats:
            means = np.column_stack([donor(x).moments()[0] for donor in each])
            return np.hstack([x, self.scaling.apply(means)])

        return widened
