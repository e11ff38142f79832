"""All that a fitted DeepGPLVM needs for new rows. It holds latents, but no training data."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from deepwarp.collapsed.expectations import Normals
from deepwarp.collapsed.forecast import Dynamics
from deepwarp.collapsed.posterior import Levels
from deepwarp.collapsed.predict import Readout, descend, in_pieces, sampled
from deepwarp.collapsed.rows import RowBounds
from deepwarp.core.quadrature import Floats
from deepwarp.core.runtime import numerics
from deepwarp.estimators.scaling import Scaling
from deepwarp.estimators.times import Clock
from deepwarp.estimators.views import View
from deepwarp.training.rowwise import maximise_each

_BLOCK, _STARTS = 32, 3
_FAR = 1e6  # standard deviations; farther cells are moved here, so that squares stay finite


class Embedding(NamedTuple):
    levels: Levels
    anchors: tuple[Normals, ...]  # training rows' latents in each layer, where searches start
    scaling: Scaling
    views: tuple[View, ...]
    dynamics: Dynamics | None
    clock: Clock | None

    @property
    def varying(self) -> Any:
        """The columns that the model gives. The others are constant."""
        return np.sort(np.concatenate([link.outputs for link in self.levels[0]]))

    def infer(self, values: Floats) -> tuple[list[Normals], Floats]:
        """Each row's own q(x) in every layer, and its bound on log p(y) in the data's units.

        The search starts from each of the anchors whose reconstructions lie nearest.
        """
        y = np.clip(self.scaling.apply(values), -_FAR, _FAR)
        noise = np.full(y.shape[1], np.inf)
        for link in self.levels[0]:
            noise[link.outputs] = link.noise
        means, variances = (np.hstack(part) for part in zip(*self.anchors, strict=True))
        starts = np.hstack([means, np.log(variances)])
        with numerics():
            readouts, prior = self._readouts(len(self.levels) - 1), self._prior_variance()
            seen_as = np.zeros((len(starts), y.shape[1]))
            seen_as[:, self.varying] = descend(readouts[:1], self.anchors[0], noise=False).mean
            squares = seen_as**2

            def of_block(block: Floats) -> tuple[Floats, Floats]:
                weight = ~np.isnan(block) / noise
                distance = weight @ squares.T - 2 * (weight * np.nan_to_num(block)) @ seen_as.T
                nearest = np.argsort(distance, axis=1, kind="stable")[:, :_STARTS]
                start, count = starts[nearest.ravel()], nearest.shape[1]
                spread = np.minimum(variances[nearest.ravel()], 1) ** 0.5
                sizes = np.hstack([spread, np.full_like(spread, math.sqrt(2))])
                point, value = maximise_each(RowBounds(readouts, block, prior, count), start, sizes)
                best = count * np.arange(len(block)) + value.reshape(-1, count).argmax(axis=1)
                return point[best], value[best]

            point, value = in_pieces(of_block, y, _BLOCK)
        ends = np.cumsum([anchor.mean.shape[1] for anchor in self.anchors])[:-1]
        halves = (np.split(half, ends, axis=1) for half in np.split(point, 2, axis=1))
        layers = [Normals(mean, np.exp(log)) for mean, log in zip(*halves, strict=True)]
        jacobian = np.where(np.isnan(y), 0, np.log(self.scaling.scale))[:, self.varying]
        return layers, value - jacobian.sum(axis=1)

    def decode(self, x: Normals, layer: int, *, noise: bool) -> tuple[Floats, Floats]:
        """The mean and standard deviation of every column, in its units, given a layer."""
        with numerics():
            mean, variance = descend(self._readouts(layer), x, noise=noise)
        return self.scaling.undo(self._widened(mean)), self.scaling.scale * self._widened(
            variance**0.5
        )

    def draw(self, count: int, layer: int, rng: np.random.Generator) -> Floats:
        """Values of a layer, from the parent's prior down through the mappings between."""
        widths = [anchor.mean.shape[1] for anchor in self.anchors[layer:]]
        with numerics():
            parent = math.sqrt(self._prior_variance()) * rng.standard_normal((count, widths[-1]))
            levels = self.levels[layer + 1 :]
            return sampled(levels, parent, lambda h: rng.standard_normal((count, widths[h])))

    def parent_at(self, times: Any, sequence: Any) -> Normals:
        if self.dynamics is None or self.clock is None:
            raise ValueError("forecast needs a model that was fitted with times: fit(Y, times=t).")
        with numerics():
            return self.dynamics.at(self.clock.read(times), self.clock.number(sequence))

    def check_shapes(self) -> None:
        """Raise if the parts do not fit together. Tracing compiles nothing."""
        for level, anchor in zip(self.levels, self.anchors, strict=True):
            for link in level:
                mean, _ = jax.eval_shape(type(link.layer).marginals, link.layer, anchor.mean)
                if not mean.shape[1:] == link.noise.shape == link.outputs.shape:
                    raise ValueError("a mapping's outputs and noise differ in number")

    def _readouts(self, layer: int) -> list[list[Readout]]:
        return [[Readout.of(link) for link in level] for level in self.levels[: layer + 1]]

    def _prior_variance(self) -> float:
        return 1.0 if self.dynamics is None else self.dynamics.prior_variance()

    def _widened(self, values: Floats) -> Floats:
        wide = np.zeros((len(values), len(self.scaling.scale)))
        wide[:, self.varying] = values
        return wide
