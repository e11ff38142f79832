"""What a layer makes of some rows, on sampled paths."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepwarp.arrays import Floats
from deepwarp.core.axes import at_nodes
from deepwarp.core.flows.base import Flow
from deepwarp.core.flows.layer_flow import elementwise
from deepwarp.core.parameters import cast
from deepwarp.core.quadrature import gauss_hermite
from deepwarp.runtime.backend import xp

_NODES = 20


class Pass(NamedTuple):
    """q(f) on S paths, and the flow G that follows. An axis of 1 means that all paths agree."""

    inputs: Float[Array, "#S N inputs"]
    mean: Float[Array, "#S N W"]
    variance: Float[Array, "#S N W"]
    flow: Flow | None  # as LayerFlow.at gives it

    def at(self, nodes: Array | Floats) -> Array:
        """G(f) at these standard normals, along a new last axis."""
        f = at_nodes(self.mean, xp.sqrt(self.variance), cast(nodes, self.mean.dtype))
        return f if self.flow is None else elementwise(self.flow, f, axes=3)

    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of G(f), in float64."""
        if self.flow is None:
            return cast((self.mean, self.variance), jnp.float64)
        nodes, weights = gauss_hermite(_NODES)
        g, shares = self.at(nodes), jnp.asarray(weights, self.mean.dtype)[None, None, None]
        mean = jnp.sum(shares * g, axis=-1)
        return cast((mean, jnp.sum(shares * (g - mean[..., None]) ** 2, axis=-1)), jnp.float64)

    def units(self, chosen: tuple[int, ...]) -> "Pass":
        """Just these of its outputs."""
        return Pass(self.inputs, *jax.tree.map(lambda a: a[:, :, np.array(chosen)], self[1:]))
