"""The deep transformed GP (2023, Definition 1) and the pass of samples through it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from deepwarp.core.discrete import Counts, Softmax
from deepwarp.core.flows.base import Flow, Growth
from deepwarp.core.flows.layer_flow import LayerFlow, elementwise
from deepwarp.core.flows.named import as_flow
from deepwarp.core.layer import Layer
from deepwarp.core.likelihoods import (
    Gaussian,
    Heteroscedastic,
    Likelihood,
    Outputs,
    as_likelihood,
    parts,
)
from deepwarp.core.parameters import cast


class Draws(NamedTuple):
    """The standard normals behind S samples. With a row axis of 1, all rows share them."""

    hidden: Float[Array, "S #N units"]
    weights: Float[Array, "S E"]


class Pass(NamedTuple):
    """One layer on S sampled paths. An axis of 1 means that all samples agree."""

    inputs: Float[Array, "#S N D"]
    mean: Float[Array, "#S N W"]
    variance: Float[Array, "#S N W"]
    flow: Flow | None  # as LayerFlow.at gives it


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
        several = isinstance(self.likelihood, Outputs | Softmax)
        if not self.layers or (self.layers[-1].width != 1 and not several):
            raise ValueError("A model needs at least one layer, and its last must have width 1.")
        if len(self.flows) != len(self.layers):
            raise ValueError(f"flows needs {len(self.layers)} entries, one a layer (or None).")
        for index, (layer, flow) in enumerate(zip(self.layers, self.flows, strict=True)):
            fans_out = several and layer is self.layers[-1]  # one GP, and a flow for each class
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
        plain = isinstance(self.likelihood, Counts | Outputs)  # they read the last GP as it is
        if isinstance(self.likelihood, Softmax) or plain:
            if self.target_warp is not None or (plain and self.flows[-1] is not None):
                what = "a last flow" if self.target_warp is None else "target_warp"
                raise ValueError(
                    f"A {type(self.likelihood).__name__} likelihood cannot take {what}. Give None "
                    "for it, or use likelihood='gaussian'."
                )
            return
        check_last_flows(None if self.flows[-1] is None else self.flows[-1].units, self.target_warp)
        check_tails(self.likelihood, self.target_warp)
        if isinstance(self.likelihood, Heteroscedastic):
            own, n_inputs = self.likelihood.layer, self.layers[-1].n_inputs
            if own is None or (own.n_inputs, own.width) != (n_inputs, 1):
                raise ValueError(
                    f"Varying noise needs a GP of its own, with {n_inputs} input(s) and width 1: "
                    "likelihood=Heteroscedastic(layer=Layer(inducing))."
                )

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

    def propagate(self, x: Float[Array, "N D"], draws: Draws) -> list[Pass]:
        """The loop of Algorithm 1. The last pass holds the components of Eq. 14."""
        x = jnp.asarray(x, jnp.result_type(x, float))
        hidden, weights = cast(draws, x.dtype)
        inputs, passes = x[None], []
        for layer, layer_flow in zip(self.layers, self.flows, strict=True):
            moments = layer.marginals(inputs.reshape(-1, layer.n_inputs))
            mean, variance = (m.reshape(len(inputs), len(x), layer.width) for m in moments)
            flow = None
            if layer_flow is not None:
                own, weights = jnp.split(weights, [layer_flow.n_draws], axis=-1)
                flow = layer_flow.at(x, own)
            passes.append(Pass(inputs, mean, variance, flow))
            if len(passes) < len(self.layers):
                own, hidden = jnp.split(hidden, [layer.width], axis=-1)
                f = mean + jnp.sqrt(variance) * own
                inputs = f if flow is None else elementwise(flow, f, axes=3)
        return passes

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
        """The layers, and then the GP of the noise if there is one."""
        of_noise = parts(self.likelihood)[1]
        return self.layers if of_noise is None else (*self.layers, of_noise)


def check_last_flows(output_flow: Flow | None, target_warp: Flow | None) -> None:
    """Refuse a pair whose predictive distribution is improper or has no variance."""
    growth = Growth.LINEAR if output_flow is None else output_flow.traits.growth
    if target_warp is not None:
        if not target_warp.traits.whole_range:
            raise ValueError(
                "target_warp must map onto the whole real line, as the noise does. For a positive "
                "target use target_warp='log' or 'boxcox', or output_flow='softplus'."
            )
        growth = growth.then(target_warp.traits.inverse_growth)
    if growth == Growth.FASTER:
        raise ValueError(
            "This output_flow and target_warp would exponentiate something that grows faster "
            "than a line, so the predictive variance could be infinite. Drop one of the two, or "
            "choose a milder flow such as 'softplus', 'steptanh' or 'spline'."
        )


def check_tails(likelihood: Likelihood, target_warp: Flow | None) -> None:
    """Refuse noise whose tails a warp's inverse could stretch to an infinite variance."""
    growth = Growth.LINEAR if target_warp is None else target_warp.traits.inverse_growth
    heavy = not isinstance(parts(likelihood)[0], Gaussian)
    if (heavy and growth > Growth.LINEAR) or (
        isinstance(likelihood, Heteroscedastic) and growth > Growth.POWER
    ):
        raise ValueError(
            "Under this target_warp, Student-t or varying noise could have an infinite predictive "
            "variance. Use likelihood='gaussian', or drop the warp."
        )
