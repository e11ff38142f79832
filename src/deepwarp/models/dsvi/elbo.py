"""The evidence lower bound (2023, Eq. 10 and 13)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from deepwarp.arrays import Tensor
from deepwarp.core.likelihoods import Observed
from deepwarp.core.parameters import cast
from deepwarp.models.dsvi.model import DeepGP, Draws


class Batch(NamedTuple):
    """Rows, how many rows of the data each stands for, their random numbers, and `Observed`."""

    x: Tensor  # (B, D)
    y: Tensor  # (B, T), as are `side` and `noise`
    weight: Tensor  # (B,)
    draws: Draws
    side: Tensor = None
    noise: Tensor = None
    normals: Tensor = None  # (B, S, ...)


def normals_shape(model: DeepGP, n_samples: int, n_rows: int) -> tuple[int, ...] | None:
    """That of `Batch.normals`, if the likelihood needs any."""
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
    """An unbiased estimate of the bound on log p(y), from a minibatch of `n_data` rows in all."""
    if y.ndim != 1 or x.shape != (len(y), model.layers[0].n_inputs):
        raise ValueError(
            f"x must be (rows, {model.layers[0].n_inputs}) and y (rows,); "
            f"got {x.shape} and {y.shape}."
        )
    weight = jnp.full(len(y), 1.0 if n_data is None else n_data / len(y))
    batch = Batch(x, y[:, None], weight, model.draw(key, n_samples, len(y)))
    if (shape := normals_shape(model, n_samples, len(y))) is not None:
        batch = batch._replace(normals=jax.random.normal(jax.random.fold_in(key, 2), shape))
    return batch_elbo(model, batch)


def batch_elbo(model: DeepGP, batch: Batch) -> Float[Array, ""]:
    """The bound as a function of given draws. The precision of `batch.x` is that of the layers."""
    y, side, noise = jax.tree.map(lambda a: a[None], (batch.y, batch.side, batch.noise))
    normals = None if batch.normals is None else jnp.swapaxes(batch.normals, 0, 1)
    observed = Observed(*cast((y, side, noise), jnp.float64), normals)
    by_row = model.observation.expected_log_likelihood(
        observed, model.outputs(batch.x, batch.draws)
    )
    weight, kl = cast((batch.weight, model.kl()), jnp.float64)
    return jnp.sum(weight * by_row.mean(axis=0)) - kl
