"""What a model knows of its last GP, before any likelihood."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints, Tensor
from deepwarp.core.flows.host import Increasing
from deepwarp.core.marginals.mixture import Mixture

LogScale = tuple[Tensor, Tensor]  # the mean and variance of g, where exp(g) multiplies the noise


class Components(NamedTuple):
    """The last GP as S equally likely normals for each cell, each (cells, S), and their flows.

    A cell is one output of one row. A row's outputs lie one after another.
    """

    mean: Floats
    variance: Floats
    flow: Increasing | None = None
    log_scale: LogScale = (0.0, 0.0)

    @classmethod
    def unpacked(cls, table: Floats) -> "Components":
        mean, variance, of_scale, its_variance = np.moveaxis(table, 1, 0)
        return cls(mean, variance, None, (of_scale, its_variance))

    @classmethod
    def gathered(cls, parts: Sequence["Components"], places: Sequence[Ints]) -> "Components":
        """Each part holds the cells at its places."""
        table = np.concatenate([part.packed() for part in parts])
        return cls.unpacked(table[np.argsort(np.concatenate(places))])

    def packed(self) -> Floats:
        """(cells, 4, S), if there is no flow."""
        return np.stack(np.broadcast_arrays(self.mean, self.variance, *self.log_scale), axis=1)

    def mixture(self) -> Mixture:
        count = self.mean.shape[1]
        return Mixture(np.full(count, 1 / count), self.mean, np.sqrt(self.variance), self.flow)
