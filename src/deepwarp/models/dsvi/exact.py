"""The one-layer GP with every row as an inducing point, whose best q(f) is in closed form.

Under varying noise its bound is that of Lazaro-Gredilla and Titsias (2011). Student-t noise is a
normal with a gamma-distributed precision in each row, and q holds their means as `weight`.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.linalg import cho_solve, cholesky, solve_triangular

from deepwarp.arrays import Floats
from deepwarp.core.kernels import Kernel, as_kernel
from deepwarp.core.likelihoods import Known, Likelihood, StudentT, log_factor, parts
from deepwarp.core.linalg import inverse_cholesky, transposed
from deepwarp.core.parameters import Positive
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
    """The training rows, and the noise variance that each was given."""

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
        stacked = np.vstack([cross[:, : len(self.x)], self.y]).T
        a = solve_triangular(factor, stacked, lower=True, check_finite=False)
        return a[:, :-1].T @ a[:, -1], np.maximum(prior - np.sum(a[:, :-1] ** 2, axis=0), 1e-12)

    def left_out(self, share: Floats | float = 1.0) -> tuple[Floats, Floats]:
        """The mean and variance of f at each training row, without this `share` of that row."""
        inverse = cho_solve((self.factor(), True), np.eye(len(self.y)), check_finite=False)
        spread = 1 / np.diag(inverse)
        variance = np.maximum(spread - self.noise, 1e-12)
        trust = self.noise / (
            self.noise + (1 - share) * variance
        )  # in the others, against the rest
        return self.y - trust * spread * (inverse @ self.y), trust * variance


class Readings(NamedTuple):
    """The training rows. Each may count several times."""

    x: Floats
    y: Floats
    counts: Floats
    factor: Floats  # on its noise variance
    added: Floats  # to that, for a row that stands for a censored one

    @classmethod
    def of(
        cls, x: Floats, y: Floats, counts: Floats | None = None, factor: Floats | None = None
    ) -> "Readings":
        counts, factor = (np.ones(len(x)) if own is None else own for own in (counts, factor))
        return cls(x, y, counts, factor, np.zeros(len(x)))


def start(x: Floats, y: Floats, likelihood: Likelihood, kernel: str | Kernel = "matern52") -> Exact:
    """Under heavy tails, a target far out starts with next to no weight."""
    far = (np.abs(y) > _FAR) & isinstance(parts(likelihood)[0], StudentT)
    return Exact(
        as_kernel(kernel).for_inputs(x.shape[1]),
        likelihood,
        Positive(np.where(far, 0.01 / (1 + y**2), 1)),
    )


def terms(model: Exact, readings: Readings) -> list[Any]:
    """The bound, and a weak prior that keeps a few rows from making too much of ARD."""
    n_rows = len(readings.y)
    count = -(-n_rows // _BLOCK)
    size = _rounded(-(-n_rows // count))
    found: list[Any] = [(_prior, (model.kernel, parts(model.likelihood)[1]), ())]
    for block in range(count):
        own = np.arange(block, n_rows, count)
        rows, seen = np.resize(own, size), 1.0 * (np.arange(size) < len(own))
        weight, some = jax.tree.map(lambda a, rows=rows: a[rows], (model.weight, readings))
        found.append((_bound, model._replace(weight=weight), (some, seen)))
    return found


def step_sizes(model: Exact, *, settling: bool = False) -> Any:
    """About 1 / sqrt(curvature) for every parameter, and 0 to hold one.

    While `settling`, the noise stays even and normal, or it would explain away what the kernel
    has yet to find.
    """

    def filled(tree: Any, value: float) -> Any:
        return jax.tree.map(lambda leaf: np.full(np.shape(leaf), value), tree)

    n_rows, (noise, layer) = len(model.weight.log), parts(model.likelihood)
    heavy, free = isinstance(noise, StudentT), not settling
    of_noise = [
        min(3 / math.sqrt(n_rows), 0.5) * (not isinstance(noise, Known)),
        *[0.5 * free] * heavy,
    ]
    of_layer = []
    if layer is not None:
        std = np.linalg.norm(np.tril(layer.q_root), axis=2)
        of_layer = [filled(layer.kernel, 0.3), filled(layer.inducing, 0.5), std]
        of_layer.append(0.7 * np.tril(std[..., None] * np.ones_like(layer.q_root)))
    rest = jax.tree.map(lambda a: free * a, (of_layer, filled(model.weight, 0.7 * heavy)))
    return filled(model.kernel, 0.2), of_noise, rest


def posterior(model: Exact, readings: Readings) -> ExactPosterior:
    weight, rows = jax.tree.map(padded, (model.weight, readings))
    noise = np.asarray(compiled(_noise)(model._replace(weight=weight), rows)[0])[: len(readings.y)]
    return ExactPosterior(model.kernel, model.likelihood, readings.x, readings.y, noise)


def _noise(model: Exact, readings: Readings) -> tuple[Array, Array]:
    """The variance that each row counts with, and what the bound pays for its being uncertain."""
    x, _, counts, factor, added = map(jnp.asarray, readings)
    noise, (mean, variance) = parts(model.likelihood)[0], log_factor(model.likelihood, x)
    effective = noise.noise_variance * jnp.exp(mean - variance / 2) * factor
    cost = variance / 4
    if isinstance(noise, StudentT):
        df, weight = noise.df, model.weight.value
        effective *= (df - 2) / df / weight
        # The bound is the Student-t density wherever the weight is the best for the residual.
        peak = noise.of_square(jnp.zeros(())) + 0.5 * jnp.log(2 * math.pi * noise.noise_variance)
        ratio = weight * df / (df + 1)
        cost += (df + 1) / 2 * (ratio - 1 - jnp.log(ratio)) + 0.5 * jnp.log(weight * df / (df - 2))
        cost -= peak
    # A density to the power c is a normal of a c-th of the variance, times a constant.
    constant = 0.5 * (jnp.log(counts) + (counts - 1) * jnp.log(2 * math.pi * effective + 1e-100))
    cost = counts * cost + jnp.where(added > 0, 0, constant)
    return effective / counts + added + JITTER * model.kernel.diagonal(x), cost


def _bound(model: Exact, data: tuple[Readings, Array]) -> Array:
    readings, seen = data
    (x, y, *_), (noise, cost) = jax.tree.map(jnp.asarray, readings), _noise(model, readings)
    k = model.kernel(x, x) * jnp.outer(seen, seen) + jnp.diag(seen * noise + (1 - seen))
    return log_normal(k, seen * y) - jnp.sum(seen * (cost + 0.5 * math.log(2 * math.pi)))


def _prior(parameters: Any, _: Any) -> Array:
    kernel, layer = parameters
    of_noise = 0 if layer is None else lengthscale_prior(layer.kernel) - layer.kl()
    return lengthscale_prior(kernel) + of_noise


def lengthscale_prior(kernel: Kernel) -> Array:
    if (lengthscale := getattr(kernel, "lengthscale", None)) is None:
        return jnp.zeros(())
    log = lengthscale.log
    return -0.5 * jnp.sum(((log - 0.5 * math.log(len(log))) / _PRIOR_STD) ** 2)


@jax.custom_vjp
def log_normal(k: Float[Array, "N N"], y: Float[Array, " N"]) -> Array:
    """log N(y | 0, k) without its constant. y is data, and gets no gradient."""
    return _forward(k, y)[0]


def _forward(k: Array, y: Array) -> tuple[Array, tuple[Array, Array]]:
    root = inverse_cholesky(k)
    white = root @ y
    return jnp.sum(jnp.log(jnp.diagonal(root))) - 0.5 * white @ white, (root, white)


def _backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, None]:
    root, white = saved
    alpha = white @ root
    return 0.5 * g * (jnp.outer(alpha, alpha) - transposed(root) @ root), None


log_normal.defvjp(_forward, _backward)


def _gram(kernel: Kernel, x: Array) -> Array:
    return kernel(x, x)


def _cross(kernel: Kernel, new: Array, x: Array) -> tuple[Array, Array]:
    return kernel(new, x), kernel.diagonal(new)


def _rounded(n_rows: int) -> int:
    return n_rows + -n_rows % _ROW_STEP


def padded(rows: Any) -> Any:
    """Similar tables then share their compiled programs."""
    return rows[np.arange(_rounded(len(rows))) % len(rows)]
