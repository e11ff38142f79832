"""The GPs between two layers, their ARD weights, and their term of the bound (Eq. 14)."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeGuard, final

import numpy as np
from jaxtyping import Float

from deepwarp.arrays import Floats, Ints, Tensor
from deepwarp.core.kernels import RBF, ARDKernel, Kernel, Linear
from deepwarp.core.linalg import inverse_and_log_det, inverse_cholesky
from deepwarp.core.parameters import Module, Positive
from deepwarp.models.collapsed.expectations import Normals, expectations, summands, to_square
from deepwarp.runtime.backend import xp
from deepwarp.runtime.lazy import Array
from deepwarp.runtime.sharding import shard_rows
from deepwarp.runtime.trees import tree_map

# The jitter is relative to the kernel's variance, which diverges as a mapping turns linear.
JITTER = 1e-6
MIN_NOISE = 1e-7  # Without this floor, the bound diverges on noise-free data.


@final
class Mapping(Module):
    """GPs that share a kernel and inducing points, with one noise variance or one per output."""

    kernel: Kernel
    inducing: Float[Array, "M Q"]
    noise: Positive

    @property
    def noise_variance(self) -> Array:
        return (self.noise.value**2 + MIN_NOISE**2) ** 0.5


class LatentCells(NamedTuple):
    """For each row, the number of missing cells that are latent, and their variance."""

    count: Tensor
    variance: Tensor


class OutputBlock(NamedTuple):
    """The outputs of a mapping, in P sets of columns that are observed on the same rows.

    The bound depends only on Y Y^T, so `values` may have more or fewer columns than the `count` of
    outputs that they represent.
    """

    values: Tensor  # (P, N, C), with 0 where `seen` is 0, and NaN in a cell yet to be imputed
    seen: Tensor  # (P, N)
    count: Tensor  # (P,)
    latent_cells: LatentCells | None = None


OutputBlocks = list[tuple[Ints, OutputBlock]]  # the blocks of a view, each with its columns


class Statistics(NamedTuple):
    """The whitened psi statistics of a mapping, which give its bound and its optimal q(u)."""

    amplitude: Float[Array, ""]  # the mean of diag K_uu
    unexplained: Float[Array, " P"]  # psi0 - tr(K_uu^-1 Psi2)
    psi1: Float[Array, "N M"]
    whiten: Float[Array, "M M"]  # L^-1, where K_uu = L L^T
    covariance: Float[Array, "P M M"]  # (I + L^-1 Psi2 L^-T / noise)^-1
    log_det: Float[Array, " P"]  # of the inverse of `covariance`

    @property
    def projection(self) -> Float[Array, "N M"]:
        return self.psi1 @ self.whiten.T


def whitening(mapping: Mapping) -> tuple[Float[Array, ""], Float[Array, "M M"]]:
    """The mean of diag K_uu, and L^-1."""
    z = mapping.inducing
    amplitude = xp.mean(mapping.kernel.diagonal(z))
    return amplitude, inverse_cholesky(mapping.kernel(z, z) + JITTER * amplitude * xp.eye(len(z)))


def whitened_statistics(mapping: Mapping, x: Normals, seen: Float[Array, "P N"]) -> Statistics:
    z, identity = mapping.inducing, xp.eye(len(mapping.inducing))
    amplitude, whiten = whitening(mapping)
    psi0, psi1, psi2 = expectations(mapping.kernel, z, shard_rows(x), seen)
    a = whiten @ to_square(psi2, len(z)) @ whiten.T
    precision = identity[None] + a / mapping.noise_variance.reshape(-1, 1, 1)
    covariance, log_det = inverse_and_log_det(precision)
    unexplained = seen @ psi0 - xp.trace(a, axis1=1, axis2=2)
    return Statistics(amplitude, unexplained, psi1, whiten, covariance, log_det)


def observed_term(mapping: Mapping, x: Normals, block: OutputBlock) -> Float[Array, ""]:
    """g_Y at the optimal q(u). Missing cells are marginalised out."""
    stats, noise = whitened_statistics(mapping, x, block.seen), mapping.noise_variance
    if block.latent_cells is None:
        return _term(stats, noise, block)
    count, variance = (a[:, None] for a in block.latent_cells)
    return _term(stats, noise, block) + _variance_term(stats, noise, count, variance)


def hidden_term(
    mapping: Mapping, x: Normals, outputs: Normals, seen: Float[Array, " N"]
) -> Float[Array, ""]:
    """r_X, in which <X X^T> replaces Y Y^T, plus the entropy of q(X)."""
    stats, noise = whitened_statistics(mapping, x, seen[None]), mapping.noise_variance
    block = OutputBlock((seen[:, None] * outputs.mean)[None], seen[None], outputs.mean.shape[1])
    return _term(stats, noise, block) + _variance_term(
        stats, noise, seen[:, None], outputs.variance
    )


def _variance_term(stats: Statistics, noise: Array, count: Array, variance: Array) -> Array:
    """The extra term, with the entropy, if `count` outputs of each row have this `variance`."""
    projection = stats.projection
    leverage = xp.sum(projection @ stats.covariance[0] * projection, axis=1) / noise
    residual = (1 - leverage[:, None]) * variance / noise
    return 0.5 * xp.sum(count * (xp.log(2 * math.pi * math.e * variance) - residual))


def _term(stats: Statistics, noise: Array, block: OutputBlock) -> Array:
    projected = stats.whiten @ (block.values.mT @ stats.psi1).mT
    fitted = xp.sum(stats.covariance @ projected * projected, axis=(1, 2)) / noise
    residual = xp.sum(block.values**2, axis=(1, 2)) - fitted + block.count * stats.unexplained
    normaliser = xp.sum(block.seen, axis=1) * xp.log(2 * math.pi * noise) + stats.log_det
    return -0.5 * xp.sum(block.count * normaliser + residual / noise)


def slopes(mapping: Mapping) -> Floats:
    """The ARD weights of Eq. 5 times the kernel's variance: the prior mean squared gradient."""
    n_dims = mapping.inducing.shape[1]
    sloped = (k for k in summands(mapping.kernel) if isinstance(k, RBF | Linear))
    return np.asarray(sum((k.variance.value * k.weights(n_dims) for k in sloped), np.zeros(n_dims)))


def map_terms(kernel: Kernel, change: Callable[[Kernel], Kernel]) -> Kernel:
    """Apply `change` to every part of the kernel that is not a sum or a product."""
    return kernel.map_parts(change)


def lacks_lengthscale(term: Kernel) -> TypeGuard[ARDKernel]:
    return getattr(term, "lengthscale", 0) is None


def with_lengthscale(term: ARDKernel, by_input: Floats) -> Kernel:
    """Set the term's lengthscales, taking from `by_input` those of its own columns."""
    scales = Positive(by_input[term.positions(len(by_input))])
    return term.replace(lengthscale=scales)


def rescale_inputs(mapping: Mapping, factors: Floats) -> Mapping:
    """The equivalent mapping for inputs that have been multiplied by `factors`."""

    def change(term: Kernel) -> Kernel:
        if not isinstance(term, RBF | Linear):
            return term
        weights = np.asarray(term.weights(len(factors)))
        return with_lengthscale(term, factors / np.sqrt(np.where(weights > 0, weights, 1)))

    return Mapping(map_terms(mapping.kernel, change), mapping.inducing * factors, mapping.noise)


def permute_inputs(mapping: Mapping, order: Ints) -> Mapping:
    """The equivalent mapping for the inputs x[:, order]."""

    def change(term: Kernel) -> Kernel:
        if not isinstance(term, RBF | Linear):
            return term
        if term.columns is None:
            return term.replace(lengthscale=tree_map(lambda a: a[order], term.lengthscale))
        return term.replace(columns=tuple(np.argsort(order)[term.positions(len(order))].tolist()))

    return Mapping(map_terms(mapping.kernel, change), mapping.inducing[:, order], mapping.noise)
