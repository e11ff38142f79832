"""Ordered classes: a latent value falls between two cut points (McCullagh 1980)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Indices
from deepwarp.predictive.classes import Classifier
from deepwarp.predictive.hurdles import exceedance_sampler
from deepwarp.predictive.posterior import Ensemble, Function, Predictor, Sampler


class CumulativeLink(NamedTuple):
    latent: Ensemble  # It predicts a number, which is rounded to the rank of a class.
    ranks: Indices  # This is each class's place in the order, from 0.

    @property
    def _edges(self) -> Floats:
        """Between two classes, the latent value is compared with 0, as in any probit model."""
        return np.arange(len(self.ranks) - 1, dtype=np.float64) + 0.5 * (len(self.ranks) > 2)

    def classifier(self, *, many: bool = False) -> Classifier:
        predictor = self.latent.predictor(noise=True)

        def probabilities(x: Floats) -> Floats:
            marginals = predictor(x)
            above = [marginals.at_least(np.full(len(x), edge)) for edge in self._edges]
            return self._by_class(np.transpose(above))

        return probabilities

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        raise TypeError("Classes have probabilities, and no distribution of a number.")

    def sampler(self) -> Sampler:
        """The functions give the probability of each class."""
        above = exceedance_sampler(self.latent, self._edges)
        return lambda rng: partial(self._evaluate, above(rng))

    def _evaluate(self, above: Function, x: Floats, rng: np.random.Generator | None) -> Floats:
        return self._by_class(above(x, None))

    def _by_class(self, above: Floats) -> Floats:
        return np.maximum(-np.diff(above, prepend=1, append=0), 0)[:, self.ranks]
