"""All that a fitted DeepGPLVM needs for new rows."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.data.columns.views import View
from deepwarp.data.samples.adjustment import Adjustment, SampleRows
from deepwarp.data.scaling import Scaling
from deepwarp.models.collapsed.amortised.encoder import Encoder
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.forecast import Dynamics
from deepwarp.models.collapsed.posterior import Levels
from deepwarp.models.collapsed.predict import Readout, descend, joined, sampled
from deepwarp.predictive.latent.completion import completed
from deepwarp.predictive.latent.precedents import Learner, Precedents, hash_of
from deepwarp.predictive.latent.search import Search
from deepwarp.predictive.latent.times import Clock
from deepwarp.runtime.compiling import in_blocks, numerics

_SLOTS = 128  # rows that are decoded at a time
_KEPT_CELLS, _FEWEST_KEPT = 2**23, 256  # of the precedents; the second are rows
_STARTS, _MORE_STARTS = 3, 4  # to place a row, and to weigh the places where it might be
_RIDGE = 0.01  # keeps loadings small where dimensions nearly repeat each other
_FAR = 1e6  # standard deviations; farther cells are moved here, so that squares stay finite


class Embedding(NamedTuple):
    levels: Levels
    anchors: tuple[Normals, ...]  # training rows' latents in each layer, where searches start
    units: tuple[Floats, ...]  # what each layer's dimensions are multiplied by for the user
    scaling: Scaling
    views: tuple[View, ...]
    dynamics: Dynamics | None
    clock: Clock | None
    encoder: Encoder | None = None
    precedents: Precedents | None = None
    adjustment: Adjustment | None = None

    @property
    def varying(self) -> Ints:
        """The columns that the model gives. The others are constant."""
        return np.sort(self._encoded)

    def place(self, rows: SampleRows) -> list[Normals]:
        """Each row's q(x) in every layer: from any encoder, unless its gaps are new to that."""
        y = self._scaled(rows)
        if self.encoder is None:
            return self._infer(y)[0]
        cells = y[:, np.searchsorted(self.varying, self._encoded)]
        with numerics():
            layers = list(map(rescaled, self.encoder.encode(cells), self.units))
        if (new := ~self.encoder.knows(cells)).any():
            for layer, searched in zip(layers, self._infer(y[new])[0], strict=True):
                layer.mean[new], layer.variance[new] = searched
        return layers

    @property
    def _encoded(self) -> Ints:
        return np.concatenate([link.outputs for link in self.levels[0]])

    def bounds(self, rows: SampleRows) -> Floats:
        """Each row's own bound on log p(y), in the units of the adjusted data."""
        y = self._scaled(rows)
        return self._infer(y)[1] - ~np.isnan(y) @ np.log(self.scaling.scale[self.varying])

    def complete(self, rows: SampleRows, *, noise: bool = True) -> tuple[Floats, Floats]:
        """The mean and standard deviation of the columns that each row lacks."""
        y = self._scaled(rows)
        with numerics():
            search = self._search(_MORE_STARTS)
            if self.precedents is None:  # the first release kept none
                mean, variance = search.moments(y)
                return self._in_units(Normals(mean, variance + noise * search.noise), rows)
            learner = Learner(self.precedents, self.levels, self.anchors, search)
            return self._in_units(completed(learner, y, noise=noise), rows)

    def remembering(self, scaled: Floats, design: Floats) -> "Embedding":
        """With the rows of its anchors as precedents."""
        cells = scaled[:, self.varying]
        rows = np.unique([hash_of(row) for row in cells], return_index=True)[1]
        rows = np.sort(rows)[: max(_KEPT_CELLS // cells.shape[1], _FEWEST_KEPT)]
        known, x = ~np.isnan(cells[rows]), Normals(*(a[rows] for a in self.anchors[0]))
        values = cells[rows] if known.all() else np.where(known, cells[rows], self._expected(x))
        design = np.column_stack([np.ones(len(rows)), design[rows]])
        return self._replace(precedents=Precedents(values, known, rows, design))

    def loadings(self, dims: int) -> Floats:
        """By column, the plane through its expected values over the first `dims` dimensions."""
        x, slopes = self.anchors[0], np.zeros((len(self.scaling.scale), len(self.units[0])))
        z = Scaling.of(x.mean).apply(x.mean)[:, :dims]
        gram = z.T @ z + _RIDGE * len(z) * np.eye(dims)
        slopes[self.varying, :dims] = np.linalg.solve(gram, z.T @ self._expected(x)).T
        return slopes

    def decode(self, x: Normals, layer: int, *, noise: bool) -> tuple[Floats, Floats]:
        """The mean and standard deviation of every column, in its units, given a layer."""
        x = rescaled(x, 1 / self.units[layer])
        with numerics():
            moments = partial(descend, self._readouts(layer), noise=noise)
            return self._in_units(in_blocks(moments, x, _SLOTS))

    def draw(self, count: int, layer: int, rng: np.random.Generator) -> Floats:
        """Values of a layer, from the parent's prior down through the mappings between."""
        widths = [anchor.mean.shape[1] for anchor in self.anchors[layer:]]
        with numerics():
            parent = math.sqrt(self._prior_variance()) * rng.standard_normal((count, widths[-1]))
            levels = self.levels[layer + 1 :]
            points = sampled(levels, parent, lambda h: rng.standard_normal((count, widths[h])))
        return points * self.units[layer]

    def parent_at(self, times: object, sequence: object) -> Normals:
        if self.dynamics is None or self.clock is None:
            raise ValueError("forecast needs a model that was fitted with times: fit(Y, times=t).")
        with numerics():
            parent = self.dynamics.at(self.clock.read(times), self.clock.number(sequence))
        return rescaled(parent, self.units[-1])

    def _readouts(self, layer: int) -> list[list[Readout]]:
        return [[Readout.of(link) for link in level] for level in self.levels[: layer + 1]]

    def _prior_variance(self) -> float:
        return 1.0 if self.dynamics is None else self.dynamics.prior_variance()

    def _search(self, starts: int) -> Search:
        readouts = self._readouts(len(self.levels) - 1)
        return Search(readouts, self.anchors, self._prior_variance(), starts)

    def _infer(self, y: Floats) -> tuple[list[Normals], Floats]:
        with numerics():
            search = self._search(_STARTS)
            point, value = search.best(y)
        return list(map(rescaled, search.layers(point), self.units)), value

    def _expected(self, x: Normals) -> Floats:
        """The scaled columns that vary, at points of the first layer in the model's own units."""
        with numerics():
            (readouts,) = self._readouts(0)
            return joined(self.levels[0], [readout.mean(x) for readout in readouts])

    def _scaled(self, rows: SampleRows) -> Floats:
        """The columns that vary."""
        values = (self.adjustment or Adjustment()).apply(rows)
        return np.clip(self.scaling.apply(values)[:, self.varying], -_FAR, _FAR)

    def _in_units(self, moments: Normals, rows: SampleRows | None = None) -> tuple[Floats, Floats]:
        mean, variance = np.zeros((2, len(moments.mean), len(self.scaling.scale)))
        mean[:, self.varying], variance[:, self.varying] = moments
        mean, std = self.scaling.undo(mean), self.scaling.scale * np.sqrt(variance)
        return (self.adjustment or Adjustment()).undo(mean, std, rows)


def rescaled(x: Normals, factors: Floats) -> Normals:
    return Normals(x.mean * factors, x.variance * factors**2)
