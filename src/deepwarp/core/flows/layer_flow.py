"""The flows of one layer: a set of parameters for each unit, and perhaps for each row."""

from functools import partial
from typing import final

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from deepwarp.arguments import look_up
from deepwarp.core.flows.base import Flow
from deepwarp.core.flows.named import as_flow
from deepwarp.core.flows.network import FLOW_TYPES, Network
from deepwarp.core.linalg import at_once
from deepwarp.core.parameters import cast, real
from deepwarp.exceptions import warn_of_unused
from deepwarp.runtime.backend import xp


@final
class LayerFlow(eqx.Module):
    """A copy of `flow` for each of `width` units.

    Unless `flow_type` is "fixed", a network of the model's `n_inputs` original inputs adds its
    output to the unconstrained parameters: theta = theta_0 + NN(x, W), 2023, Eq. 6.
    """

    units: Flow  # every parameter has a leading axis, the unit
    network: Network | None
    width: int = eqx.field(static=True)

    def __init__(
        self,
        flow: str | Flow,
        width: int = 1,
        *,
        flow_type: str = "fixed",
        n_inputs: int | None = None,
        seed: int = 0,
    ) -> None:
        unit = as_flow(flow)
        if unit is None:
            raise ValueError("LayerFlow needs a flow. For the identity, give DeepGP None instead.")
        check_layer_flow(unit)
        self.width = width
        self.units = jax.tree.map(lambda leaf: real([leaf] * width, "A flow's parameter"), unit)
        size = sum(leaf.size for leaf in jax.tree.leaves(self.units))
        network = look_up(flow_type, FLOW_TYPES, "flow_type")
        if network is not None and size == 0:
            warn_of_unused(f"flow_type={flow_type!r}", f"{type(unit).__name__} has no parameters")
        if network is None or size == 0:
            self.network = None
        elif n_inputs is None:
            raise ValueError(f"flow_type={flow_type!r} needs n_inputs, the columns of x.")
        else:
            self.network = network(n_inputs, size, np.random.default_rng(seed))

    @property
    def n_draws(self) -> int:
        return 0 if self.network is None else self.network.n_draws

    def kl(self) -> Array | float:
        return 0.0 if self.network is None else self.network.kl()

    def at(self, x: Float[Array, "N D"], draws: Float[Array, "S E"]) -> Flow:
        """The flow of each sample, row and unit. Its parameters start with axes (#S, #N, W)."""
        units, network = cast((self.units, self.network), x.dtype)
        if network is None:
            return jax.tree.map(lambda leaf: leaf[None, None], units)
        offsets = at_once(partial(network, x), draws if self.n_draws else draws[:1])
        leaves, structure = jax.tree.flatten(units)
        parts = xp.split(offsets, np.cumsum([leaf.size for leaf in leaves])[:-1], axis=-1)
        pairs = zip(leaves, parts, strict=True)
        moved = [a[None, None] + b.reshape(*b.shape[:2], *a.shape) for a, b in pairs]
        return jax.tree.unflatten(structure, moved)


def check_layer_flow(flow: Flow) -> None:
    if not flow.traits.whole_domain:
        raise ValueError(
            "A flow or output_flow must accept every real number, which one such as 'log' does "
            "not. Use it as target_warp, or choose a flow such as 'arcsinh'."
        )
