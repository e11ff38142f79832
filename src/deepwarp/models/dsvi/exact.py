"""The one-layer GP with every row as an inducing point, whose best q(f) is in closed form.

Its likelihood is a normal whose variance is uncertain. Under heavy tails each row has a
gamma-distributed precision, and q holds their means as `weight`.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from scipy.linalg import cholesky

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.conditional import conditioned, left_out
from deepwarp.core.kernels import Kernel, as_kernel
from deepwarp.core.layer import Layer
from deepwarp.core.likelihoods import Likelihood
from deepwarp.core.linalg import inverse_cholesky, transposed
from deepwarp.core.parameters import Positive
from deepwarp.core.trees import filled
from deepwarp.runtime.compiling import compiled

JITTER = 1e-10  # of the kernel's variance
_BLOCK, _ROW_STEP = 1024, 64  # larger tables are trained in independent blocks
_FAR = 20.0  # in scaled units
_PRIOR_STD = 2.0  # of a log lengthscale, around that of sqrt(D)


class Exact(NamedTuple):
    kernel: Kernel
    likelihood: Likelihood
    weight: Positive


class ExactPosterior(NamedTuple):
    """The training rows in the units of f, and the noise variance that each was given."""

    kernel: Kernel
    likelihood: Likelihood
    x: Floats
    y: Floats
    noise: Floats

    def factor(self) -> Floats:
        return cholesky(self.covariance(), lower=True, check_finite=False)

    def covariance(self) -> Floats:
        """Of the rows' targets."""
        k = np.array(compiled(_gram)(self.kernel, padded(self.x)))[: len(self.x), : len(self.x)]
        return k + np.diag(self.noise)

    def marginals(self, factor: Floats, x: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of f at `x`."""
        cross, prior = jax.device_get(compiled(_cross)(self.kernel, x, padded(self.x)))
        return conditioned(factor, self.y, cross[:, : len(self.x)].T, prior)

    def left_out(self, share: Floats) -> tuple[Floats, Floats]:
        """The same at each training row, without this `share` of it. The jitter counts as f's."""
        prior = jax.device_get(compiled(_diagonal)(self.kernel, padded(self.x)))[: len(self.x)]
        return left_out(self.factor(), self.y, np.maximum(self.noise - JITTER * prior, 0), share)


class TrainingRows(NamedTuple):
    """The training rows. Each may count several times, or stand for a censored one."""

    x: Tensor
    y: Tensor
    counts: Tensor
    known: Tensor  # its noise variance, if that is given
    shift: Tensor  # what a stand-in adds to it, in the units of f
    added: Tensor  # and to its noise variance

    @classmethod
    def of(
        cls, x: Floats, y: Floats, counts: Floats, known: Floats | None = None
    ) -> "TrainingRows":
        zeros = np.zeros(len(x))
        return cls(x, y, counts, zeros if known is None else known, zeros, zeros)


def start(x: Floats, y: Floats, likelihood: Likelihood, kernel: str | Kernel = "matern52") -> Exact:
    """Under heavy tails, a target far out starts with next to no weight."""
    far = (np.abs(y) > _FAR) & likelihood.traits.heavy_tailed
    weight = Positive(np.where(far, 0.01 / (1 + y**2), 1))
    return Exact(as_kernel(kernel).for_inputs(x.shape[1]), likelihood, weight)


def terms(model: Exact, rows: TrainingRows) -> list[PyTree]:
    """The bound, and a weak prior that keeps a few rows from making too much of ARD."""
    n_rows = len(rows.y)
    count = -(-n_rows // _BLOCK)
    size = _rounded(-(-n_rows // count))
    summands: list[PyTree] = [(_prior, (model.kernel, model.likelihood.gps), ())]
    for block in range(count):
        members = np.arange(block, n_rows, count)
        index, seen = np.resize(members, size), 1.0 * (np.arange(size) < len(members))
        weight, some = jax.tree.map(lambda a, index=index: a[index], (model.weight, rows))
        summands.append((_bound, model._replace(weight=weight), (some, seen)))
    return summands


def step_sizes(model: Exact, *, settling: bool = False) -> PyTree:
    """About 1 / sqrt(curvature) for every parameter, and 0 to hold one.

    While `settling`, the noise stays even and normal, or it would explain away what the kernel
    has yet to find.
    """
    of_noise = model.likelihood.step_sizes(len(model.weight.log), settling=settling)
    of_weight = 0.7 * (model.likelihood.traits.heavy_tailed and not settling)
    return filled(model.kernel, 0.2), of_noise, filled(model.weight, of_weight)


def posterior(model: Exact, rows: TrainingRows) -> ExactPosterior:
    weight, whole = jax.tree.map(padded, (model.weight, rows))
    y, noise, _ = jax.device_get(compiled(_as_normal)(model._replace(weight=weight), whole))
    return ExactPosterior(
        model.kernel, model.likelihood, rows.x, y[: len(rows.x)], noise[: len(rows.x)]
    )


def _as_normal(model: Exact, rows: TrainingRows) -> tuple[Array, Array, Array]:
    """Each row's target and noise variance for a plain GP, and what the bound pays beside."""
    x, y, counts, known, shift, added = map(jnp.asarray, rows)
    (z, log_slope), likelihood = model.likelihood.warped(y), model.likelihood
    noise, cost = likelihood.as_normal(x, model.weight.value, known)
    # A density to the power c is a normal of a c-th of the variance, times a constant.
    constant = 0.5 * (jnp.log(counts) + (counts - 1) * jnp.log(2 * math.pi * noise + 1e-100))
    cost = counts * cost + jnp.where(added > 0, 0, constant - counts * log_slope)
    return z + shift, noise / counts + added + JITTER * model.kernel.diagonal(x), cost


def _bound(model: Exact, block: tuple[TrainingRows, Array]) -> Array:
    rows, seen = block
    y, noise, cost = _as_normal(model, rows)
    k = masked_gram(model.kernel, jnp.asarray(rows.x), noise, seen)
    return log_normal(k, seen * y) - jnp.sum(seen * (cost + 0.5 * math.log(2 * math.pi)))


def masked_gram(kernel: Kernel, x: Array, noise: Array, seen: Array) -> Array:
    """The covariance of the targets. A row that only fills up has a variance of 1, and no ties."""
    return kernel(x, x) * jnp.outer(seen, seen) + jnp.diag(seen * noise + (1 - seen))


def _prior(parameters: tuple[Kernel, tuple[Layer, ...]], _: object) -> Array:
    kernel, gps = parameters
    return lengthscale_prior(kernel) + sum(lengthscale_prior(gp.kernel) - gp.kl() for gp in gps)


def lengthscale_prior(kernel: Kernel) -> Array:
    if (lengthscale := getattr(kernel, "lengthscale", None)) is None:
        return jnp.zeros(())
    log = lengthscale.log
    return -0.5 * jnp.sum(((log - 0.5 * math.log(len(log))) / _PRIOR_STD) ** 2)


@jax.custom_vjp
def log_normal(k: Float[Array, "N N"], y: Float[Array, " N"]) -> Array:
    """log N(y | 0, k) without its constant."""
    return _forward(k, y)[0]


def _forward(k: Array, y: Array) -> tuple[Array, tuple[Array, Array]]:
    root = inverse_cholesky(k)
    white = root @ y
    return jnp.sum(jnp.log(jnp.diagonal(root))) - 0.5 * white @ white, (root, white)


def _backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    root, white = saved
    alpha = white @ root
    return 0.5 * g * (jnp.outer(alpha, alpha) - transposed(root) @ root), -g * alpha


log_normal.defvjp(_forward, _backward)


def _gram(kernel: Kernel, x: Array) -> Array:
    return kernel(x, x)


def _diagonal(kernel: Kernel, x: Array) -> Array:
    return kernel.diagonal(x)


def _cross(kernel: Kernel, new: Array, x: Array) -> tuple[Array, Array]:
    return kernel(new, x), kernel.diagonal(new)


def _rounded(n_rows: int) -> int:
    return n_rows + -n_rows % _ROW_STEP


def padded(rows: Floats) -> Floats:
    """Similar tables then share their compiled programs."""
    return rows[np.arange(_rounded(len(rows))) % len(rows)]
