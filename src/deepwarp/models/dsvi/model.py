"""The deep transformed GP (2023, Definition 1) and the pass of samples through it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from deepwarp.arrays import Tensor
from deepwarp.core.flows.base import Flow
from deepwarp.core.flows.layer_flow import LayerFlow
from deepwarp.core.flows.monotone import elementwise
from deepwarp.core.flows.named import as_flow
from deepwarp.core.layer import Layer
from deepwarp.core.layer_output import LayerOutput
from deepwarp.core.likelihoods import Likelihood, as_likelihood, with_warp
from deepwarp.core.parameters import cast
from deepwarp.runtime.backend import xp


class Draws(NamedTuple):
    """The standard normals behind S samples. With a row axis of 1, all rows share them."""

    hidden: Tensor  # (S, rows or 1, units)
    weights: Tensor  # (S, E)


@final
class DeepGP(eqx.Module):
    """Sparse GP layers, each followed by its flow, under a likelihood: T(y) = G(f) + noise.

    `flows` has an entry for every layer, None for the identity; the last is the output flow.
    """

    layers: tuple[Layer, ...]
    flows: tuple[LayerFlow | None, ...]
    likelihood: Likelihood
    target_warp: Flow | None

    def __init__(
        self,
        layers: Sequence[Layer],
        flows: Sequence[LayerFlow | None] | None = None,
        *,
        likelihood: str | Likelihood = "gaussian",
        target_warp: str | Flow | None = None,
    ) -> None:
        self.layers = tuple(layers)
        self.flows = (None,) * len(layers) if flows is None else tuple(flows)
        self.likelihood = as_likelihood(likelihood)
        self.target_warp = as_flow(target_warp, "target_warp")

    def __check_init__(self) -> None:
        if not self.layers:
            raise ValueError("A model needs at least one layer, and its last must have width 1.")
        if len(self.flows) != len(self.layers):
            raise ValueError(f"flows needs {len(self.layers)} entries, one a layer (or None).")
        for index, (layer, flow) in enumerate(zip(self.layers, self.flows, strict=True)):
            # One last GP may have a flow for each class.
            fans_out = self.likelihood.traits.discrete and index == len(self.layers) - 1
            fits = isinstance(flow, LayerFlow) and (flow.width == layer.width or fans_out)
            if flow is not None and not fits:
                raise ValueError(
                    f"flows[{index}] must be None or a LayerFlow of width {layer.width}."
                )
        for index, (below, above) in enumerate(pairwise(self.layers)):
            if below.width != above.n_inputs:
                raise ValueError(
                    f"Layer {index} has width {below.width}, but the inducing points of layer "
                    f"{index + 1} have {above.n_inputs} columns. Make them equal."
                )
        self.observation.check_layer(self.layers[-1])
        self.observation.check_flow(None if self.flows[-1] is None else self.flows[-1].units)

    @property
    def observation(self) -> Likelihood:
        """The likelihood of y itself, with the warp in it."""
        return with_warp(self.likelihood, self.target_warp)

    @property
    def draw_sizes(self) -> tuple[int, int]:
        """How many normals a sample takes: for each row's hidden units, and for the weights."""
        units = sum(layer.width for layer in self.layers[:-1])
        return units, sum(flow.n_draws for flow in self.flows if flow is not None)

    def draw(self, key: PRNGKeyArray, n_samples: int, n_rows: int) -> Draws:
        units, weights = self.draw_sizes
        first, second = jax.random.split(key)
        return Draws(
            jax.random.normal(first, (n_samples, n_rows, units)),
            jax.random.normal(second, (n_samples, weights)),
        )

    def propagate(self, x: Float[Array, "N D"], draws: Draws) -> list[LayerOutput]:
        """The loop of Algorithm 1. The last pass holds the components of Eq. 14."""
        x = xp.asarray(x, xp.result_type(x, float))
        hidden, weights = cast(draws, x.dtype)
        inputs, passes = x[None], []
        for layer, layer_flow in zip(self.layers, self.flows, strict=True):
            moments = layer.marginals(inputs.reshape(-1, layer.n_inputs))
            mean, variance = (m.reshape(len(inputs), len(x), layer.width) for m in moments)
            flow = None
            if layer_flow is not None:
                used, weights = xp.split(weights, [layer_flow.n_draws], axis=-1)
                flow = layer_flow.at(x, used)
            passes.append(LayerOutput(inputs, mean, variance, flow))
            if len(passes) < len(self.layers):
                normals, hidden = xp.split(hidden, [layer.width], axis=-1)
                f = mean + xp.sqrt(variance) * normals
                inputs = f if flow is None else elementwise(flow, f, axes=3)
        return passes

    def outputs(self, x: Float[Array, "N D"], draws: Draws) -> LayerOutput:
        """The last pass, as the likelihood reads it."""
        return self.likelihood.mixed(self.propagate(x, draws)[-1])

    def components(
        self, x: Float[Array, "N D"], key: PRNGKeyArray, n_samples: int = 100
    ) -> tuple[Float[Array, "S N"], Float[Array, "S N"]]:
        """The means and variances of the equally weighted normals of Eq. 14.

        They describe the last GP, before any output flow, noise and target warp.
        """
        last = self.propagate(x, self.draw(key, n_samples, 1))[-1]
        return last.mean[..., 0], last.variance[..., 0]

    def kl(self) -> Array:
        """Both KL terms of Eq. 13."""
        return jnp.asarray(sum(part.kl() for part in (*self.gps, *self.flows) if part is not None))

    @property
    def gps(self) -> tuple[Layer, ...]:
        """The layers, and then any GPs of the noise."""
        return *self.layers, *self.likelihood.gps
