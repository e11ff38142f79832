"""One GP between two layers, and its term of the bound: g_Y or r_X of Eq. 14."""

import math
from typing import NamedTuple, final

import equinox as eqx
from jaxtyping import Array, Float

from deepwarp.arrays import Ints, Tensor
from deepwarp.core.kernels import Kernel
from deepwarp.core.linalg import inverse_and_log_det, inverse_cholesky
from deepwarp.core.parameters import Positive
from deepwarp.models.collapsed.expectations import Normals, expectations, to_square
from deepwarp.runtime.backend import xp
from deepwarp.runtime.sharding import shard_rows

# As a share of the kernel's variance, which grows without limit as a mapping turns linear.
JITTER = 1e-6
LEAST_NOISE = 1e-7  # on noise-free data the bound would otherwise grow without limit


@final
class Mapping(eqx.Module):
    """Outputs that share a kernel and inducing points. They have one noise variance or one each."""

    kernel: Kernel
    inducing: Float[Array, "M Q"]
    noise: Positive

    @property
    def noise_variance(self) -> Array:
        return (self.noise.value**2 + LEAST_NOISE**2) ** 0.5


class Filling(NamedTuple):
    """By row, how many cells are latent, and the variance of each about its value."""

    count: Tensor
    variance: Tensor


class Sheet(NamedTuple):
    """Outputs in P sets. The columns of a set are observed on the same rows.

    Only Y Y^T matters, so `values` may have more or fewer columns than the `count` they stand for.
    """

    values: Tensor  # (P, N, C), with 0 where `seen` is 0, and NaN where a cell is yet to be filled
    seen: Tensor  # (P, N)
    count: Tensor  # (P,)
    filling: Filling | None = None


Sheets = list[tuple[Ints, Sheet]]  # those of a view, each with the positions of its columns


class Collapse(NamedTuple):
    """The whitened statistics of a mapping, from which its term and its best q(u) follow."""

    amplitude: Float[Array, ""]  # the mean of diag K_uu
    unexplained: Float[Array, " P"]  # psi0 - tr(K_uu^-1 Psi2)
    psi1: Float[Array, "N M"]
    whiten: Float[Array, "M M"]  # L^-1, where K_uu = L L^T
    covariance: Float[Array, "P M M"]  # (I + L^-1 Psi2 L^-T / noise)^-1
    log_det: Float[Array, " P"]  # of its inverse

    @property
    def projection(self) -> Float[Array, "N M"]:
        return self.psi1 @ self.whiten.T


def whitening(mapping: Mapping) -> tuple[Float[Array, ""], Float[Array, "M M"]]:
    """The mean of diag K_uu, and L^-1."""
    z = mapping.inducing
    amplitude = xp.mean(mapping.kernel.diagonal(z))
    return amplitude, inverse_cholesky(mapping.kernel(z, z) + JITTER * amplitude * xp.eye(len(z)))


def collapse(mapping: Mapping, x: Normals, seen: Float[Array, "P N"]) -> Collapse:
    z, identity = mapping.inducing, xp.eye(len(mapping.inducing))
    amplitude, whiten = whitening(mapping)
    psi0, psi1, psi2 = expectations(mapping.kernel, z, shard_rows(x), seen)
    a = whiten @ to_square(psi2, len(z)) @ whiten.T
    precision = identity[None] + a / mapping.noise_variance.reshape(-1, 1, 1)
    covariance, log_det = inverse_and_log_det(precision)
    unexplained = seen @ psi0 - xp.trace(a, axis1=1, axis2=2)
    return Collapse(amplitude, unexplained, psi1, whiten, covariance, log_det)


def observed_term(mapping: Mapping, x: Normals, sheet: Sheet) -> Float[Array, ""]:
    """g_Y, at the best q(u). A cell that is not seen is integrated out."""
    parts, noise = collapse(mapping, x, sheet.seen), mapping.noise_variance
    if sheet.filling is None:
        return _term(parts, noise, sheet)
    count, variance = sheet.filling
    return _term(parts, noise, sheet) + _of_spread(parts, noise, count[:, None], variance[:, None])


def hidden_term(
    mapping: Mapping, x: Normals, outputs: Normals, seen: Float[Array, " N"]
) -> Float[Array, ""]:
    """r_X, in which <X X^T> stands for Y Y^T, plus the entropy of q(X)."""
    parts, noise = collapse(mapping, x, seen[None]), mapping.noise_variance
    sheet = Sheet((seen[:, None] * outputs.mean)[None], seen[None], outputs.mean.shape[1])
    return _term(parts, noise, sheet) + _of_spread(parts, noise, seen[:, None], outputs.variance)


def _of_spread(parts: Collapse, noise: Array, count: Array, variance: Array) -> Array:
    """What it adds that `count` outputs of each row have this `variance`, with their entropy."""
    projection = parts.projection
    leverage = xp.sum(projection @ parts.covariance[0] * projection, axis=1) / noise
    misfit = (1 - leverage[:, None]) * variance / noise
    return 0.5 * xp.sum(count * (xp.log(2 * math.pi * math.e * variance) - misfit))


def _term(parts: Collapse, noise: Array, sheet: Sheet) -> Array:
    pull = parts.whiten @ (sheet.values.mT @ parts.psi1).mT
    fitted = xp.sum(parts.covariance @ pull * pull, axis=(1, 2)) / noise
    misfit = xp.sum(sheet.values**2, axis=(1, 2)) - fitted + sheet.count * parts.unexplained
    volume = xp.sum(sheet.seen, axis=1) * xp.log(2 * math.pi * noise) + parts.log_det
    return -0.5 * xp.sum(sheet.count * volume + misfit / noise)
