"""The psi statistics: kernel expectations under a diagonal Gaussian q(x_n).

    psi0_n = <k(x_n, x_n)>     Psi1_ni = <k(x_n, z_i)>     Psi2_nij = <k(x_n, z_i) k(x_n, z_j)>

See Titsias and Lawrence (2010). Psi2 is symmetric, so only its T = M (M + 1) / 2 pairs i <= j are
computed.
"""

from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from deepwarp.arrays import Ints, Tensor
from deepwarp.core.kernels import RBF, Bias, Kernel, Linear, Sum, White
from deepwarp.core.linalg import transposed
from deepwarp.runtime.backend import is_on_numpy, on_cpu, xp
from deepwarp.runtime.lazy import Array, custom_vjp, jax, jnp
from deepwarp.runtime.sharding import sum_over_rows

_RBFParameters = tuple[Array, Array]  # the variance and the ARD weights
_BLOCK_SIZE = 2**21  # Smaller blocks of numbers are not worth sharing between cores.
_GPU_BLOCK_SIZE = 2**25
_CACHE_LINE = 8  # A block whose rows are aligned to this many numbers takes a fifth less time.

_Residuals = tuple[Array, Array, Array, Array | None]


class Normals(NamedTuple):
    """A diagonal Gaussian for each row. `variance` is None for values that are known exactly."""

    mean: Tensor
    variance: Tensor = None


class Expectations(NamedTuple):
    psi0: Float[Array, " N"]
    psi1: Float[Array, "N M"]
    psi2: Float[Array, "P T"]


def summands(kernel: Kernel) -> list[RBF | Linear | Bias | White]:
    """The terms of a sum of kernels. It raises if one has no closed-form expectations."""
    if isinstance(kernel, Sum):
        return summands(kernel.left) + summands(kernel.right)
    if not isinstance(kernel, RBF | Linear | Bias | White):
        raise ValueError(
            f"The collapsed bound needs kernel expectations in closed form, which "
            f"{type(kernel).__name__} does not have. Use 'rbf', 'linear', 'bias', 'white' or a "
            "sum of them, such as 'rbf+linear'."
        )
    return [kernel]


def expectations(
    kernel: Kernel, z: Float[Array, "M Q"], x: Normals, seen: Float[Array, "P N"] | None = None
) -> Expectations:
    """The psi statistics. Psi2 is summed under each row of `seen` or, if None, given by row."""
    if x.variance is None:
        psi1 = kernel(x.mean, z)
        return Expectations(kernel.diagonal(x.mean), psi1, to_pairs(_outer(seen, psi1, psi1)))
    (rbfs, rbf_psi1), psi0 = _rbf_terms(kernel, z, x), kernel.diagonal(x.mean)
    psi2 = xp.zeros((len(x.mean if seen is None else seen), len(z) * (len(z) + 1) // 2))
    for first, second in combinations_with_replacement(rbfs, 2):
        psi2 += _rbf_psi2(first, second, z, x, seen)
        if first is not second:
            psi2 += _rbf_psi2(second, first, z, x, seen)
    if _has_affine(kernel):
        slopes, affine = _affine_terms(kernel, z)
        psi0 += x.variance @ slopes
        psi2 += _affine_psi2(affine, rbfs, rbf_psi1, z, x, seen)
    return Expectations(psi0, first_moment(kernel, z, x), psi2)


def first_moment(kernel: Kernel, z: Float[Array, "M Q"], x: Normals) -> Float[Array, "N M"]:
    """Psi1 without the other statistics."""
    psi1 = sum(_rbf_terms(kernel, z, x)[1], xp.zeros((len(x.mean), len(z))))
    if _has_affine(kernel):
        psi1 += _with_ones(x.mean) @ _affine_terms(kernel, z)[1].T
    return psi1


def to_pairs(square: Tensor) -> Tensor:
    """Pack the upper triangle of the last two axes."""
    i, j = np.triu_indices(square.shape[-1])
    return square[..., i, j]


def to_square(pairs: Tensor, size: int) -> Tensor:
    """Unpack upper triangles into symmetric matrices."""
    return pairs[..., _pair_index(size)]


@cache
def _pair_index(size: int) -> Ints:
    index = np.zeros((size, size), np.int64)
    index[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(index, index.T)


def _rbf_terms(kernel: Kernel, z: Array, x: Normals) -> tuple[list[_RBFParameters], list[Array]]:
    """The parameters and Psi1 of each RBF term of the kernel."""
    terms = (k for k in summands(kernel) if isinstance(k, RBF))
    rbfs = [(k.variance.value, k.weights(z.shape[1])) for k in terms]
    return rbfs, [xp.exp(xp.matmul(*_exponent(w, z, xp.log(v), x))) for v, w in rbfs]


def _has_affine(kernel: Kernel) -> bool:
    return any(isinstance(k, Linear | Bias) for k in summands(kernel))


def _affine_terms(kernel: Kernel, z: Array) -> tuple[Array, Array]:
    """The linear and bias terms sum to k(x, z_i) = affine_i . (x, 1). Return slopes and affine."""
    terms, n_dims = summands(kernel), z.shape[1]
    linear = (k.variance.value * k.weights(n_dims) for k in terms if isinstance(k, Linear))
    slopes = sum(linear, xp.zeros(n_dims))
    bias = sum(k.variance.value for k in terms if isinstance(k, Bias))
    return slopes, xp.hstack([z * slopes[None], xp.full((len(z), 1), bias)])


def _exponent(w: Array, centres: Array, log_scale: Array, x: Normals) -> tuple[Array, Array]:
    """Matrices whose product is log <scale_t exp(-|x_n - centre_t|_w^2 / 2)>, for all n and t."""
    widening = 1 + w[None] * x.variance
    precision = w[None] / widening
    offset = -0.5 * xp.sum(xp.log(widening) + precision * x.mean**2, axis=1, keepdims=True)
    by_row = xp.hstack([precision * x.mean, -0.5 * precision, _with_ones(offset)])
    ones = xp.ones(len(centres))
    return by_row, xp.vstack([centres.T, centres.T**2, ones, log_scale * ones])


def _rbf_psi2(
    first: _RBFParameters, second: _RBFParameters, z: Array, x: Normals, seen: Array | None
) -> Array:
    """Psi2 of two RBF terms. Their product at z_i and z_j is an RBF centred between those."""
    (v1, w1), (v2, w2) = first, second
    left, right = (z[index] for index in np.triu_indices(len(z)))
    w = w1 + w2
    share = 0.5 if first is second else w2 / xp.where(w > 0, w, 1)
    log_scale = xp.log(v1 * v2) - 0.5 * (right - left) ** 2 @ (w1 * share)
    a, b = _exponent(w, left + xp.reshape(share, (1, -1)) * (right - left), log_scale, x)
    if seen is None:
        return xp.exp(a @ b)
    return plain_exp_sums(seen, a, b) if is_on_numpy() else sum_over_rows(exp_sums, seen, a, b)


def _affine_psi2(
    affine: Array,
    rbfs: list[_RBFParameters],
    rbf_psi1: list[Array],
    z: Array,
    x: Normals,
    seen: Array | None,
) -> Array:
    """Psi2 of the affine part with itself and with each RBF term."""
    variance = xp.pad(x.variance if seen is None else seen @ x.variance, ((0, 0), (0, 1)))
    moments = _outer(seen, _with_ones(x.mean), _with_ones(x.mean))
    half = 0.5 * affine @ (moments + variance[:, None] * xp.eye(affine.shape[1])[None])
    for (_, w), psi1 in zip(rbfs, rbf_psi1, strict=True):
        # q(x) times an RBF is still Gaussian, with its mean shrunk toward z_i.
        shrinkage = 1 / (1 + w[None] * x.variance)
        half += _outer(seen, psi1, _with_ones(shrinkage * x.mean))
        half += xp.pad(z[None] * _outer(seen, psi1, 1 - shrinkage), ((0, 0), (0, 0), (0, 1)))
    square = half @ affine.T
    return to_pairs(square + square.mT)


def _outer(seen: Array | None, left: Array, right: Array) -> Array:
    if seen is None:
        return left[:, :, None] * right[:, None, :]
    return (seen[:, None, :] * right.T[None] @ left).mT


def _with_ones(a: Array) -> Array:
    return xp.hstack([a, xp.ones((len(a), 1))])


def plain_exp_sums(
    weights: Float[Array, "P N"], a: Float[Array, "N K"], b: Float[Array, "K T"]
) -> Float[Array, "P T"]:
    """The weighted sums over rows of exp(a b), which make up Psi2."""
    return weights @ xp.exp(a @ b)


def exp_sums(weights: Array, a: Array, b: Array) -> Array:
    """`plain_exp_sums` over blocks of rows, which the gradient recomputes to save memory.

    The bound spends most of its time here. `weights` get no gradient.
    """
    size = b.shape[1]
    return _exp_sums(weights, a, jnp.pad(b, ((0, 0), (0, -size % _CACHE_LINE))))[:, :size]


def _sums(weights: Array, a: Array, b: Array) -> Array:
    def add(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        w, rows = block
        return total + transposed(w) @ jnp.exp(rows @ b), None

    return jax.lax.scan(add, jnp.zeros((len(weights), b.shape[1])), _row_blocks(weights, a, b))[0]


def _forward(weights: Array, a: Array, b: Array) -> tuple[Array, _Residuals]:
    if len(weights) > 1:
        return _sums(weights, a, b), (weights, a, b, None)
    # With one row of weights, the derivative in b is more weighted sums of the same block.
    sums = _sums(jnp.vstack([weights, weights * a.T]), a, b)
    return sums[:1], (weights, a, b, sums[1:])


def _backward(saved: _Residuals, g: Array) -> tuple[None, Array, Array]:
    weights, a, b, by_b = saved
    right = transposed(b if by_b is None else b * g)

    def add(d_b: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
        w, rows = block
        e = jnp.exp(rows @ b)
        if by_b is not None:  # The weights and g then scale the small factors, not the block.
            return d_b, w * (e @ right)
        e *= w @ g
        return d_b + transposed(rows) @ e, e @ right

    start = jnp.zeros_like(b) if by_b is None else by_b * g
    d_b, d_a = jax.lax.scan(add, start, _row_blocks(weights, a, b))
    return None, d_a.reshape(-1, a.shape[1])[: len(a)], d_b


_exp_sums = custom_vjp(_sums, _forward, _backward)


def _row_blocks(weights: Array, a: Array, b: Array) -> tuple[Array, Array]:
    size = _BLOCK_SIZE if on_cpu() else _GPU_BLOCK_SIZE
    count = -(-len(a) // max(size // b.shape[1], 16))
    padding = ((0, -len(a) % count), (0, 0))
    w, rows = (jnp.pad(x, padding).reshape(count, -1, x.shape[1]) for x in (weights.T, a))
    return w, rows
