"""The deep transformed GP (2023, Definition 1) and its evidence lower bound (Eq. 10 and 13)."""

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
from deepwarp.core.likelihoods import Likelihood, Observed, as_likelihood, with_warp
from deepwarp.core.parameters import cast
from deepwarp.runtime.backend import xp


class Draws(NamedTuple):
    """The standard normal draws for S samples. If the row axis has length 1, rows share them."""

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
            # A classifier may apply a separate flow for each class to one GP.
            per_class = self.likelihood.is_discrete and index == len(self.layers) - 1
            fits = isinstance(flow, LayerFlow) and (flow.width == layer.width or per_class)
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
        """The likelihood of y itself, which includes the target warp."""
        return with_warp(self.likelihood, self.target_warp)

    @property
    def draw_sizes(self) -> tuple[int, int]:
        """The number of normal draws in a sample: per row for the hidden units, and for weights."""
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
        """Sample through the layers (Algorithm 1). The last output holds the normals of Eq. 14."""
        x = xp.asarray(x, xp.result_type(x, float))
        hidden, weights = cast(draws, x.dtype)
        inputs, outputs = x[None], []
        for layer, layer_flow in zip(self.layers, self.flows, strict=True):
            moments = layer.marginals(inputs.reshape(-1, layer.n_inputs))
            mean, variance = (m.reshape(len(inputs), len(x), layer.width) for m in moments)
            flow = None
            if layer_flow is not None:
                used, weights = xp.split(weights, [layer_flow.n_draws], axis=-1)
                flow = layer_flow.at(x, used)
            outputs.append(LayerOutput(inputs, mean, variance, flow))
            if len(outputs) < len(self.layers):
                normals, hidden = xp.split(hidden, [layer.width], axis=-1)
                f = mean + xp.sqrt(variance) * normals
                inputs = f if flow is None else elementwise(flow, f, axes=3)
        return outputs

    def outputs(self, x: Float[Array, "N D"], draws: Draws) -> LayerOutput:
        """The output of the last layer, mixed across outputs as the likelihood needs it."""
        return self.likelihood.mix_outputs(self.propagate(x, draws)[-1])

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


class Minibatch(NamedTuple):
    """The rows of one step, with their weights and all the random numbers that the step uses."""

    x: Tensor  # (B, D)
    y: Tensor  # (B, T), as are `side` and `noise`
    weight: Tensor  # (B,), the number of rows of the data that each row stands for
    draws: Draws
    side: Tensor = None
    noise: Tensor = None
    normals: Tensor = None  # (B, S, ...)


def normals_shape(model: DeepGP, n_samples: int, n_rows: int) -> tuple[int, ...] | None:
    """The shape of `Minibatch.normals`, or None if the likelihood needs no draws."""
    shape = model.likelihood.normals_shape(model.layers[-1].width)
    return shape and (n_rows, n_samples, *shape)


def elbo(
    model: DeepGP,
    x: Array,
    y: Array,
    key: PRNGKeyArray,
    *,
    n_data: int | Array | None = None,
    n_samples: int = 1,
) -> Float[Array, ""]:
    """An unbiased minibatch estimate of the bound on log p(y), for a data set of `n_data` rows."""
    if y.ndim != 1 or x.shape != (len(y), model.layers[0].n_inputs):
        raise ValueError(
            f"x must be (rows, {model.layers[0].n_inputs}) and y (rows,); "
            f"got {x.shape} and {y.shape}."
        )
    weight = jnp.full(len(y), 1.0 if n_data is None else n_data / len(y))
    batch = Minibatch(x, y[:, None], weight, model.draw(key, n_samples, len(y)))
    if (shape := normals_shape(model, n_samples, len(y))) is not None:
        batch = batch._replace(normals=jax.random.normal(jax.random.fold_in(key, 2), shape))
    return batch_elbo(model, batch)


def batch_elbo(model: DeepGP, batch: Minibatch) -> Float[Array, ""]:
    """The ELBO for given draws. The layers compute in the precision of `batch.x`."""
    y, side, noise = jax.tree.map(lambda a: a[None], (batch.y, batch.side, batch.noise))
    normals = None if batch.normals is None else jnp.swapaxes(batch.normals, 0, 1)
    observed = Observed(*cast((y, side, noise), jnp.float64), normals)
    by_row = model.observation.expected_log_likelihood(
        observed, model.outputs(batch.x, batch.draws)
    )
    weight, kl = cast((batch.weight, model.kl()), jnp.float64)
    return jnp.sum(weight * by_row.mean(axis=0)) - kl
