"""Where the rows of a training step come from: memory, or a spool on disk."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import jax
import numpy as np

from deepwarp.core.quadrature import Floats
from deepwarp.dsvi.problem import Data, Steps
from deepwarp.storage.spool import Spool
from deepwarp.training.minibatches import Minibatches, ShuffledBlocks

_FARTHEST = 1e3  # scaled by a sample, an outlier could lie far enough out to overflow float32


class Feed(NamedTuple):
    sample: Data  # all rows, unless there is a spool
    total: float  # how many rows they all count as
    spool: Spool | None = None

    @classmethod
    def of(cls, data: Data) -> "Feed":
        return cls(data, data.total)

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
        return jax.tree.unflatten(structure, map(np.reshape, parts, shapes))


def _packed(data: Data) -> Floats:
    return np.column_stack(jax.tree.leaves(data))
