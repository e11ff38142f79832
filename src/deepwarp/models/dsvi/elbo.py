"""The evidence lower bound (2023, Eq. 10 and 13)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from deepwarp.arrays import Floats
from deepwarp.core.axes import at_nodes
from deepwarp.core.discrete import Counts, Softmax
from deepwarp.core.flows.layer_flow import elementwise
from deepwarp.core.likelihoods import Outputs, expected_log_beyond, expected_log_density
from deepwarp.core.parameters import cast
from deepwarp.core.quadrature import gauss_hermite
from deepwarp.models.dsvi.model import DeepGP, Draws, Pass

_NODES = 20
_LOGIT_PAIRS = 2  # of a draw and its mirror image, for each row and path


class Batch(NamedTuple):
    """Rows, how many rows of the data each stands for, and their random numbers."""

    x: Float[Array, "B D"]
    y: Float[Array, " B *T"]
    weight: Float[Array, " B"]
    draws: Draws
    side: Any = None  # -1 or 1 for a target on its lower or upper bound, and otherwise 0
    noise: Any = None  # a factor on each row's noise variance
    logits: Float[Array, "B S W K"] | None = None  # standard normals, if classes have a GP each


def logit_shape(model: DeepGP, n_samples: int, n_rows: int) -> tuple[int, ...] | None:
    """That of `Batch.logits`. One logit needs none, since quadrature serves."""
    width = model.layers[-1].width
    several = isinstance(model.likelihood, Softmax) and width > 1
    return (n_rows, n_samples, width, _LOGIT_PAIRS) if several else None


def elbo(
    model: DeepGP,
    x: Array,
    y: Array,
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
    batch = Batch(x, y, weight, model.draw(key, n_samples, len(y)))
    if (shape := logit_shape(model, n_samples, len(y))) is not None:
        batch = batch._replace(logits=jax.random.normal(jax.random.fold_in(key, 2), shape))
    return batch_elbo(model, batch)


def batch_elbo(model: DeepGP, batch: Batch) -> Float[Array, ""]:
    """The bound as a function of given draws. The precision of `batch.x` is that of the layers."""
    weight, kl = cast((batch.weight, model.kl()), jnp.float64)
    return jnp.sum(weight * expected_log_likelihood(model, batch)) - kl


def expected_log_likelihood(model: DeepGP, batch: Batch) -> Float[Array, " B"]:
    """Each row's E[log p(y | f)], averaged over the samples."""
    last = model.propagate(batch.x, batch.draws)[-1]
    likelihood, y = model.likelihood, jnp.asarray(batch.y, jnp.float64)[None]
    side, noise = (None if own is None else own[None] for own in (batch.side, batch.noise))
    if isinstance(likelihood, Softmax):
        nodes, weights = _logit_rule(batch.logits)
        log = class_log_probabilities(likelihood, last, nodes)
        right = jax.nn.one_hot(y.astype(int), log.shape[-1], dtype=log.dtype)[:, :, None]
        return (jnp.sum(log * right, axis=-1).astype(jnp.float64) @ weights).mean(axis=0)
    if isinstance(likelihood, Outputs):
        mean, variance = likelihood.mixed(*cast((last.mean, last.variance), jnp.float64))
        square = (jnp.nan_to_num(y) - mean) ** 2 + variance
        log = expected_log_density(likelihood, square, last.inputs)
        return jnp.sum(jnp.where(jnp.isnan(y), 0, log), axis=-1).mean(axis=0)
    mean, variance = cast(_output_moments(last), jnp.float64)
    if isinstance(likelihood, Counts):
        return likelihood.expected_log_density(y, mean, variance).mean(axis=0)
    log_jacobian = jnp.zeros_like(y)
    if model.target_warp is not None:
        log_jacobian = elementwise(model.target_warp, y, "log_derivative")
        y = elementwise(model.target_warp, y)
    error = mean - y
    if noise is not None:
        error, variance = error / jnp.sqrt(noise), variance / noise
        log_jacobian -= 0.5 * jnp.log(noise)
    log = expected_log_density(likelihood, error**2 + variance, last.inputs) + log_jacobian
    if side is not None:
        beyond = expected_log_beyond(likelihood, side * error, variance, last.inputs)
        log = jnp.where(side == 0, log, beyond)
    return log.mean(axis=0)


def class_log_probabilities(likelihood: Softmax, last: Pass, nodes: Array | Floats) -> Array:
    """(S, B, K, classes), with the last layer's standard normals at (#S, #B, W, K) `nodes`."""
    f = at_nodes(last.mean, jnp.sqrt(last.variance), cast(nodes, last.mean.dtype))
    logits = f if last.flow is None else elementwise(last.flow, f, axes=3)
    return likelihood.log_probabilities(logits.mT)


def _logit_rule(normals: Array | None) -> tuple[Array | Floats, Floats]:
    """Nodes and weights. Fixed nodes would let training hide variance where none of them looks."""
    if normals is None:
        nodes, weights = gauss_hermite(_NODES)
        return nodes[None, None, None], weights
    mirrored = jnp.swapaxes(jnp.concatenate([normals, -normals], axis=-1), 0, 1)
    return mirrored, np.full(mirrored.shape[-1], 1 / mirrored.shape[-1])


def _output_moments(last: Pass) -> tuple[Float[Array, "S B"], Float[Array, "S B"]]:
    """The mean and variance of G(f): all that the likelihood's expectation needs."""
    if last.flow is None:
        return last.mean[..., 0], last.variance[..., 0]
    nodes, weights = cast(gauss_hermite(_NODES), last.mean.dtype)
    f = at_nodes(last.mean, jnp.sqrt(last.variance), nodes)
    g, weights = elementwise(last.flow, f, axes=3)[:, :, 0], weights[None, None]
    mean = jnp.sum(weights * g, axis=-1)
    return mean, jnp.sum(weights * (g - mean[..., None]) ** 2, axis=-1)
