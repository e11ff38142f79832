"""All that a fitted DeepGPLVM needs for new rows. It holds latents, but no training data."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.data.columns.views import View
from deepwarp.data.scaling import Scaling
from deepwarp.models.collapsed.amortised.encoder import Encoder
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.forecast import Dynamics
from deepwarp.models.collapsed.posterior import Levels
from deepwarp.models.collapsed.predict import Readout, descend, sampled
from deepwarp.predictive.latent.search import Search
from deepwarp.predictive.latent.times import Clock
from deepwarp.runtime.compiling import in_pieces, numerics

_SLOTS = 96  # searches to a compiled call
_STARTS, _MORE_STARTS = 3, 6  # to place a row, and to weigh the places where it might be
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

    @property
    def varying(self) -> Ints:
        """The columns that the model gives. The others are constant."""
        return np.sort(self._encoded)

    def place(self, values: Floats) -> list[Normals]:
        """Each row's q(x) in every layer: from any encoder, unless its gaps are new to that."""
        if self.encoder is None:
            return self.infer(values)[0]
        cells = self._scaled(values)[:, self._encoded]
        with numerics():
            layers = list(map(rescaled, self.encoder.encode(cells), self.units))
        if (new := ~self.encoder.knows(cells)).any():
            for layer, searched in zip(layers, self.infer(values[new])[0], strict=True):
                layer.mean[new], layer.variance[new] = searched
        return layers

    @property
    def _encoded(self) -> Ints:
        return np.concatenate([link.outputs for link in self.levels[0]])

    def infer(self, values: Floats) -> tuple[list[Normals], Floats]:
        """Each row's own q(x) in every layer, and its bound on log p(y) in the data's units."""
        with numerics():
            search = self._search(_STARTS)
            point, value = in_pieces(search.best, self._scaled(values), _SLOTS // _STARTS)
        jacobian = np.where(np.isnan(values), 0, np.log(self.scaling.scale))[:, self.varying]
        layers = map(rescaled, search.layers(point), self.units)
        return list(layers), value - jacobian.sum(axis=1)

    def complete(self, values: Floats, *, noise: bool) -> tuple[Floats, Floats]:
        """The mean and standard deviation of every column, given the cells that a row has."""
        with numerics():
            moments = partial(self._search(_MORE_STARTS).moments, noise=noise)
            return self._in_units(in_pieces(moments, self._scaled(values), _SLOTS // _MORE_STARTS))

    def decode(self, x: Normals, layer: int, *, noise: bool) -> tuple[Floats, Floats]:
        """The mean and standard deviation of every column, in its units, given a layer."""
        x = rescaled(x, 1 / self.units[layer])
        with numerics():
            return self._in_units(descend(self._readouts(layer), x, noise=noise))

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

    def _scaled(self, values: Floats) -> Floats:
        return np.clip(self.scaling.apply(values), -_FAR, _FAR)

    def _in_units(self, moments: Normals) -> tuple[Floats, Floats]:
        mean, variance = np.zeros((2, len(moments.mean), len(self.scaling.scale)))
        mean[:, self.varying], variance[:, self.varying] = moments
        return self.scaling.undo(mean), self.scaling.scale * np.sqrt(variance)


def rescaled(x: Normals, factors: Floats) -> Normals:
    return Normals(x.mean * factors, x.variance * factors**2)
