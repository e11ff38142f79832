"""The evidence lower bound (2023, Eq. 10 and 13)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from deepwarp.core.flows.layer_flow import elementwise
from deepwarp.core.likelihoods import expected_log_density
from deepwarp.core.parameters import cast
from deepwarp.core.quadrature import gauss_hermite
from deepwarp.dsvi.model import DeepGP, Draws, Pass

_NODES = 20


class Batch(NamedTuple):
    """Rows, how many rows of the data each stands for, and their random numbers."""

    x: Float[Array, "B D"]
    y: Float[Array, " B"]
    weight: Float[Array, " B"]
    draws: Draws


def elbo(
    model: DeepGP,
    x: Float[Array, "B D"],
    y: Float[Array, " B"],
    key: PRNGKeyArray,
    *,
    n_data: int | Array | None = None,
    n_samples: int = 1,
) -> Float[Array, ""]:
    """An unbiased estimate of the bound on log p(y), from a minibatch of `n_data` rows in all."""
    if y.ndim != 1 or x.shape != (len(y), model.layers[0].n_inputs):
        raise ValueError(
            f"x must be (rows, {model.layers[0].n_inputs}) and y (rows,); "
            f"got {x.shape} and {y.shape}."
        )
    weight = jnp.full(len(y), 1.0 if n_data is None else n_data / len(y))
    return batch_elbo(model, Batch(x, y, weight, model.draw(key, n_samples, len(y))))


def batch_elbo(model: DeepGP, batch: Batch) -> Float[Array, ""]:
    """The bound as a function of given draws. The precision of `batch.x` is that of the layers."""
    return jnp.sum(batch.weight * expected_log_likelihood(model, batch)) - model.kl()


def expected_log_likelihood(model: DeepGP, batch: Batch) -> Float[Array, " B"]:
    """Each row's E[log p(y | f)], averaged over the samples."""
    last = model.propagate(batch.x, batch.draws)[-1]
    mean, variance = cast(_output_moments(last), jnp.float64)
    y = jnp.asarray(batch.y, jnp.float64)
    log_jacobian = jnp.zeros_like(y)
    if model.target_warp is not None:
        log_jacobian = elementwise(model.target_warp, y, "log_derivative")
        y = elementwise(model.target_warp, y)
    log = expected_log_density(model.likelihood, (y - mean) ** 2 + variance, last.inputs)
    return jnp.mean(log, axis=0) + log_jacobian


def _output_moments(last: Pass) -> tuple[Float[Array, "S B"], Float[Array, "S B"]]:
    """The mean and variance of G(f): all that the likelihood's expectation needs."""
    if last.flow is None:
        return last.mean[..., 0], last.variance[..., 0]
    nodes, weights = cast(gauss_hermite(_NODES), last.mean.dtype)
    f = last.mean[..., None] + jnp.sqrt(last.variance)[..., None] * nodes
    g = elementwise(last.flow, f, axes=3)[:, :, 0]
    mean = jnp.sum(weights * g, axis=-1)
    return mean, jnp.sum(weights * (g - mean[..., None]) ** 2, axis=-1)
