"""Where the rows of a training step come from: memory, or a spool on disk."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import jax
import numpy as np

from deepwarp.arrays import Floats
from deepwarp.data.copies import HARMLESS, Merged, merged
from deepwarp.data.scaling import Scaling
from deepwarp.data.spool import Spool
from deepwarp.models.dsvi.problem import Data, Steps
from deepwarp.training.minibatches import Minibatches, ShuffledBlocks

_FARTHEST = 1e3  # scaled by a sample, an outlier could lie far enough out to overflow float32


class Feed(NamedTuple):
    sample: Data  # all rows, unless there is a spool
    total: float  # how many rows they all count as
    spool: Spool | None = None
    discount: Floats | float = 1.0  # on the sample's weights, for copies that they leave in
    y_scaling: Scaling | None = None  # still to be applied to the spool's targets

    @classmethod
    def of(cls, data: Data) -> "Feed":
        return cls(data, data.total)

    @classmethod
    def counted(cls, data: Data, independence: Floats | float) -> "Feed":
        """With the weight that the rows have as independent readings."""
        discounted = data.weighted(independence)
        if data.total < HARMLESS * discounted.total:
            return cls(data, data.total, discount=independence)
        return cls.of(discounted)

    def merged(self) -> Merged:
        """The sample, as an exact GP takes it."""
        return merged(self.sample.weighted(self.discount))

    def rescaled(self, scaling: Scaling) -> "Feed":
        """With the targets in other units."""
        both = scaling if self.y_scaling is None else self.y_scaling.then(scaling)
        sample = self.sample._replace(y=scaling.apply(self.sample.y))
        return self._replace(sample=sample, y_scaling=both)

    def scattered(self, spread: Floats) -> "Feed":
        """With each row as two halves, which lie so far below and above it."""
        twice = self.sample.weighted(0.5).rows(np.tile(np.arange(len(self.sample.y)), 2))
        sign = np.repeat([-1.0, 1.0], len(self.sample.y))
        sign = sign if twice.extras.side is None else sign * (twice.extras.side == 0)
        return Feed.of(twice._replace(y=twice.y + np.multiply.outer(sign, spread)))

    @classmethod
    def spooled(cls, sample: Data, rest: Iterable[Data], n_rows: int, *, shared: bool) -> "Feed":
        spool, total = Spool(n_rows, _packed(sample.rows(slice(1))).shape[1], shared=shared), 0.0
        for data in chain([sample], rest):
            spool.append(_packed(data._replace(x=np.clip(data.x, -_FARTHEST, _FARTHEST))))
            total += data.total
        return cls(sample, total, spool)

    @property
    def n_rows(self) -> int:
        return len(self.sample.x if self.spool is None else self.spool)

    def steps(self, size: int, seed: int) -> Steps:
        if self.spool is None:
            draw, data = Minibatches(self.n_rows, size, seed).steps, self.sample.rows
        else:
            draw, data = ShuffledBlocks(self.spool, size, seed).steps, self._unpacked  # type: ignore[assignment]

        def steps(start: int, count: int) -> tuple[Data, Floats]:
            rows, weight = draw(start, count)
            return data(rows), weight

        return steps

    def _unpacked(self, rows: Floats) -> Data:
        leaves, structure = jax.tree.flatten(self.sample)
        parts = np.split(rows, np.cumsum([leaf[0].size for leaf in leaves])[:-1], axis=-1)
        shapes = ((*rows.shape[:-1], *leaf.shape[1:]) for leaf in leaves)
        data = jax.tree.unflatten(structure, map(np.reshape, parts, shapes))
        return data if self.y_scaling is None else data._replace(y=self.y_scaling.apply(data.y))


def _packed(data: Data) -> Floats:
    return np.column_stack(jax.tree.leaves(data))
