"""The training rows that a latent model keeps, and its three guesses at what a row lacks."""

from collections.abc import Sequence
from functools import cached_property
from hashlib import sha1
from typing import NamedTuple, final

import equinox as eqx
import numpy as np

from deepwarp.arrays import Floats, Index, Ints, Mask
from deepwarp.core.parameters import Positive
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.mapping import Mapping
from deepwarp.models.collapsed.outputs import sheets
from deepwarp.models.collapsed.posterior import Levels, Link, link_of
from deepwarp.models.collapsed.predict import Readout, places
from deepwarp.models.linear.factors import Factors
from deepwarp.predictive.latent.search import Search

FOLDS = 5
_ROUNDS, _WORK = (32, 80), 400_000  # of the factors, and that times their columns


class Precedents(NamedTuple):
    """Distinct rows among the anchors, in the columns that vary, scaled."""

    values: Floats  # with the latent model's mean in each gap
    known: Mask
    anchors: Ints  # each row's place among them
    design: Floats  # what was taken out of every column: a constant, and any covariates

    def cells(self, rows: Index = slice(None)) -> Floats:
        return np.where(self.known[rows], self.values[rows], np.nan)


@final
class Learner:
    """Fits the two models that learn from rows, to all precedents or to all but one fold."""

    def __init__(
        self, precedents: Precedents, levels: Levels, anchors: Sequence[Normals], search: Search
    ) -> None:
        self.precedents, self.search, self.views = precedents, search, places(levels[0])
        self._links, self._anchors, self._factors = levels[0], anchors, dict[int | None, Factors]()

    def search_without(self, fold: int) -> Search:
        """The mappings forget the fold. Their kernels and the other rows' latents stay."""
        at = self.precedents.anchors[rows := self._outside(fold)]
        anchors = [Normals(layer.mean[at], layer.variance[at]) for layer in self._anchors]
        cells = self.precedents.cells(rows)
        lowest = [
            Readout.of(_refitted(link, anchors[0], cells[:, columns]))
            for link, columns in zip(self._links, self.views, strict=True)
        ]
        return self.search.through(lowest, anchors)

    @cached_property
    def optimism(self) -> Floats:
        """What each guess's errors on new rows are of those on a fold.

        The fold has helped to place the other rows, and to fill the gaps in the ridge's table.
        """
        known = self.precedents.known
        gaps = np.mean(
            np.hstack([~known[known[:, c].any(axis=1)][:, c].ravel() for c in self.views])
        )
        placing = 1.02 + 0.25 * self._anchors[0].mean.shape[1] / len(known)
        return np.array([placing, 1, 1 / (1 - gaps**2)])

    @cached_property
    def doubt(self) -> Floats:
        """By column, what a regression on the latents adds to the variance for want of cells."""
        return 1 + self._anchors[0].mean.shape[1] / np.maximum(self.precedents.known.sum(axis=0), 1)

    def factors_without(self, fold: int | None) -> Factors:
        """From scratch: in a wide table, the other rows' scores would give the fold away."""
        if fold not in self._factors:
            cells = self.precedents.cells(self._outside(fold))
            rounds = np.clip(_WORK // cells.shape[1], *_ROUNDS) // (1 if fold is None else 4)
            self._factors[fold] = Factors.of(cells, self.views, rounds)
        return self._factors[fold]

    def _outside(self, fold: int | None) -> Ints:
        return np.flatnonzero(np.arange(len(self.precedents.values)) % FOLDS != fold)


def hash_of(row: Floats) -> str:
    """The same for rows that agree to about seven digits, and in their gaps."""
    return sha1(np.where(np.isnan(row), np.inf, row).astype(np.float32).tobytes()).hexdigest()


def _refitted(link: Link, x: Normals, y: Floats) -> Link:
    """With the q(u) of these rows."""
    shared = bool((link.noise == link.noise[0]).all())
    noise = Positive((link.noise[0] if shared else link.noise) / link.amplitude)
    mapping = Mapping(link.layer.kernel, link.layer.inducing, noise)
    view = sheets(y / np.sqrt(link.amplitude), shared_noise=shared, may_fill=True)
    new = link_of(mapping, x, view, None, link.outputs).layer
    moments = new.q_mean, new.q_root
    return link._replace(layer=eqx.tree_at(lambda a: (a.q_mean, a.q_root), link.layer, moments))
