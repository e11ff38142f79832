"""The bound with every q(u) written out. It is a sum over rows, which a minibatch can estimate.

At the best q(u) it is the collapsed bound. For that, the q(u) of a hidden layer has to follow that
layer's uncertain outputs: q(v | x) = N(mean + S P^T (x - <x>) / noise, S), with P = Psi1 L^-T.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from deepwarp.core.linalg import transposed
from deepwarp.models.collapsed.expectations import Normals, expectations, to_square
from deepwarp.models.collapsed.mapping import Mapping, Sheet, whitening


class Inducing(NamedTuple):
    """q(v) = N(mean, S) of a sheet's whitened inducing values. Each set shares S = root root^T."""

    mean: Float[Array, "P C M"]
    root: Float[Array, "P M M"]


class Passage(NamedTuple):
    """A mapping's inputs and outputs on some rows, and how many rows each stands for."""

    inputs: Normals
    outputs: Normals
    weight: Array


class _Statistics(NamedTuple):
    whiten: Float[Array, "M M"]
    projection: Float[Array, "B M"]
    spread: Float[Array, "P M M"]  # L^-1 Psi2 L^-T
    covariance: Float[Array, "P M M"]


def observed_term(
    mapping: Mapping, q: Inducing, x: Normals, sheet: Sheet, weight: Float[Array, " B"]
) -> Float[Array, ""]:
    """<log p(Y | F)> - KL(q(u) || p(u))."""
    return _term(mapping, q, x, sheet, weight)[0]


def hidden_term(mapping: Mapping, q: Inducing, rows: Passage, others: Passage) -> Float[Array, ""]:
    """The same for a latent layer, plus its entropy.

    One part is a sum over pairs of rows. Its estimate is unbiased if the `others` are drawn
    independently of the `rows`.
    """
    (x, (mean, variance), weight), noise = rows, mapping.noise_variance
    sheet = Sheet(mean[None], jnp.ones((1, len(mean))), mean.shape[1])
    value, (whiten, projection, (spread,), (covariance,)) = _term(mapping, q, x, sheet, weight)
    leverage = jnp.sum(projection @ covariance * projection, axis=1) / noise
    unsure = (weight * (1 - 2 * leverage)) @ jnp.sum(variance, axis=1)
    psi1 = expectations(mapping.kernel, mapping.inducing, others.inputs).psi1
    gain = psi1 @ whiten.T @ covariance / noise
    doubt = others.weight * jnp.sum(others.outputs.variance, axis=1)
    moved = transposed(gain) * doubt[None] @ gain
    cost = jnp.trace(moved) + jnp.sum(moved * spread) / noise
    entropy = jnp.sum(weight @ jnp.log(2 * math.pi * math.e * variance))
    return value + 0.5 * (entropy - unsure / noise - cost)


def _term(
    mapping: Mapping, q: Inducing, x: Normals, sheet: Sheet, weight: Array
) -> tuple[Array, _Statistics]:
    (values, seen, count, _), noise, m = sheet, mapping.noise_variance, len(mapping.inducing)
    seen, root, whiten = seen * weight[None], jnp.tril(q.root), whitening(mapping)[1]
    psi0, psi1, psi2 = expectations(mapping.kernel, mapping.inducing, x, seen)
    projection, spread = psi1 @ whiten.T, whiten @ to_square(psi2, m) @ whiten.T
    covariance = root @ root.mT
    pull = transposed(projection * weight[:, None]) @ values
    squares = jnp.sum(weight[None, :, None] * values**2, axis=(1, 2))
    misfit = squares + jnp.sum(q.mean * (q.mean @ spread - 2 * pull.mT), axis=(1, 2))
    change = covariance - jnp.eye(m)[None]
    misfit += count * (seen @ psi0 + jnp.sum(spread * change, axis=(1, 2)))
    volume = jnp.sum(seen, axis=1) * jnp.log(2 * math.pi * noise)
    log_det = jnp.sum(jnp.log(jnp.diagonal(root, axis1=1, axis2=2) ** 2), axis=1)
    kl = count * (jnp.sum(root**2, axis=(1, 2)) - log_det - m) + jnp.sum(q.mean**2, axis=(1, 2))
    value = -0.5 * jnp.sum(count * volume + misfit / noise + kl)
    return value, _Statistics(whiten, projection, spread, covariance)
