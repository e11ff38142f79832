"""The network that makes a flow depend on the input, and the posteriors over its weights."""

import math
from abc import abstractmethod
from statistics import NormalDist
from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepwarp.core.parameters import Positive, real
from deepwarp.runtime.backend import xp

HIDDEN_UNITS = 32
DROPOUT = 0.25

Weights = tuple[Float[Array, "inputs_and_bias H"], Float[Array, "H P"]]


class Network(eqx.Module):
    """x -> tanh([x, 1] W1 / sqrt(D)) W2 / sqrt(H). W2 starts at zero, and so does the output.

    The divisors give N(0, 1) weights the same prior variance of the output for any D and H.
    Randomness enters as `n_draws` standard normals, which give one W for all rows.
    """

    mean: Weights

    def __init__(self, n_inputs: int, n_outputs: int, rng: np.random.Generator) -> None:
        first = rng.standard_normal((n_inputs + 1, HIDDEN_UNITS))
        self.mean = real(first, "weights"), real(np.zeros((HIDDEN_UNITS, n_outputs)), "weights")

    def __call__(self, x: Float[Array, "N D"], draws: Float[Array, " E"]) -> Float[Array, "N P"]:
        first, second = self.sample(draws)
        hidden = xp.tanh(x @ first[:-1] / math.sqrt(x.shape[1]) + first[-1:])
        return hidden @ second / math.sqrt(len(second))

    @property
    @abstractmethod
    def n_draws(self) -> int: ...

    @abstractmethod
    def sample(self, draws: Float[Array, " E"]) -> Weights:
        """One W from q(W)."""

    def kl(self) -> Array:
        """KL(q(W) || p(W)) of Eq. 13, or the regulariser that replaces it."""
        return jnp.zeros((), self.mean[0].dtype)


@final
class PointNetwork(Network):
    """A point estimate of W, with no prior."""

    @property
    def n_draws(self) -> int:
        return 0

    def sample(self, draws: Array) -> Weights:
        return self.mean


@final
class BayesianNetwork(Network):
    """A factorised Gaussian q(W) under the prior N(0, I) (2023, section 3.1).

    A learned gain on each output is the prior's scale, the paper's lambda. With it the bound can
    switch off a parameter's dependence on x, where a fixed prior would keep injecting noise.
    """

    std: tuple[Positive, Positive]
    gain: Positive

    def __init__(self, n_inputs: int, n_outputs: int, rng: np.random.Generator) -> None:
        super().__init__(n_inputs, n_outputs, rng)
        first, second = (Positive(np.full(weights.shape, 0.01)) for weights in self.mean)
        self.std = first, second
        self.gain = Positive(np.ones(n_outputs))

    @property
    def n_draws(self) -> int:
        return sum(weights.size for weights in self.mean)

    def sample(self, draws: Array) -> Weights:
        parts = zip(self.mean, self.std, xp.split(draws, [self.mean[0].size]), strict=True)
        first, second = (mean + std.value * e.reshape(mean.shape) for mean, std, e in parts)
        return first, second * self.gain.value[None]

    def kl(self) -> Array:
        first, second = (
            jnp.sum(0.5 * (mean**2 + std.value**2 - 1) - jnp.log(std.value))
            for mean, std in zip(self.mean, self.std, strict=True)
        )
        return first + second


@final
class DropoutNetwork(Network):
    """Monte Carlo dropout of hidden units, in training and in prediction."""

    rate: float = eqx.field(static=True)

    def __init__(self, n_inputs: int, n_outputs: int, rng: np.random.Generator) -> None:
        super().__init__(n_inputs, n_outputs, rng)
        self.rate = DROPOUT

    @property
    def n_draws(self) -> int:
        return len(self.mean[1])

    def sample(self, draws: Array) -> Weights:
        kept = draws > NormalDist().inv_cdf(self.rate)
        return self.mean[0], xp.where(kept[:, None], self.mean[1], 0) / (1 - self.rate)

    def kl(self) -> Array:
        """Weight decay, -E[log p(W)], which is the part of the KL that depends on the weights."""
        first, second = (jnp.sum(jnp.square(weights)) for weights in self.mean)
        return 0.5 * (first + second / (1 - self.rate))


FLOW_TYPES: dict[str, type[Network] | None] = {
    "fixed": None,
    "input": PointNetwork,
    "bayesian": BayesianNetwork,
    "dropout": DropoutNetwork,
}
