"""The output of one layer of a deep GP, along sampled paths through the earlier layers."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Tensor
from deepwarp.core.flows.monotone import Increasing, elementwise, take
from deepwarp.core.quadrature import at_nodes, gauss_hermite
from deepwarp.runtime.backend import xp

_NODES = 20


class LayerOutput(NamedTuple):
    """The marginals of q(f) on S paths, and the flow G that follows them.

    The first axis has length 1 where all paths agree.
    """

    inputs: Tensor  # (S, rows, inputs)
    mean: Tensor  # (S, rows, units)
    variance: Tensor  # (S, rows, units)
    flow: Increasing | None  # as `LayerFlow.at` gives it

    def at(self, nodes: Tensor) -> Tensor:
        """G(f) at these standard normal values of f, along a new last axis."""
        f = at_nodes(self.mean, xp.sqrt(self.variance), xp.asarray(nodes, self.mean.dtype))
        return f if self.flow is None else elementwise(self.flow, f, axes=3)

    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and variance of G(f), in float64."""
        mean, variance = self.mean, self.variance
        if self.flow is not None:
            nodes, weights = gauss_hermite(_NODES)
            g, weights = self.at(nodes), xp.asarray(weights, mean.dtype)[None, None, None]
            mean = xp.sum(weights * g, axis=-1)
            variance = xp.sum(weights * (g - mean[..., None]) ** 2, axis=-1)
        return mean.astype(np.float64), variance.astype(np.float64)

    def units(self, chosen: tuple[int, ...]) -> "LayerOutput":
        """Select some of the layer's units."""
        index = slice(None), slice(None), np.array(chosen)
        flow = None if self.flow is None else take(self.flow, index)
        return LayerOutput(self.inputs, self.mean[index], self.variance[index], flow)
