"""Sums over rows of exp(a b), where the bound spends its time, without holding all of it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from deepwarp.core.linalg import transposed
from deepwarp.runtime.backend import on_cpu, xp

_NUMBERS = 2**21  # in a block: smaller ones are not worth sharing between cores
_NUMBERS_ON_A_GPU = 2**25
_LINE = 8  # numbers in a cache line. A block whose rows start on one takes a fifth less time.

_Saved = tuple[Array, Array, Array, Array | None]


def plain_exp_sums(
    weights: Float[Array, "P N"], a: Float[Array, "N K"], b: Float[Array, "K T"]
) -> Float[Array, "P T"]:
    """The formula as it stands: the twin that tests hold `exp_sums` to."""
    return weights @ xp.exp(a @ b)


def exp_sums(weights: Array, a: Array, b: Array) -> Array:
    """The same over blocks of rows, which the gradient works out again. `weights` are constants."""
    size = b.shape[1]
    return _exp_sums(weights, a, jnp.pad(b, ((0, 0), (0, -size % _LINE))))[:, :size]


@jax.custom_vjp
def _exp_sums(weights: Array, a: Array, b: Array) -> Array:
    return _sums(weights, a, b)


def _sums(weights: Array, a: Array, b: Array) -> Array:
    def add(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        w, rows = block
        return total + transposed(w) @ jnp.exp(rows @ b), None

    return jax.lax.scan(add, jnp.zeros((len(weights), b.shape[1])), _blocks(weights, a, b))[0]


def _forward(weights: Array, a: Array, b: Array) -> tuple[Array, _Saved]:
    if len(weights) > 1:
        return _sums(weights, a, b), (weights, a, b, None)
    # Under one weighting, the derivative in b is more sums of the same block.
    sums = _sums(jnp.vstack([weights, weights * a.T]), a, b)
    return sums[:1], (weights, a, b, sums[1:])


def _backward(saved: _Saved, g: Array) -> tuple[None, Array, Array]:
    weights, a, b, by_b = saved
    right = transposed(b if by_b is None else b * g)

    def add(d_b: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
        w, rows = block
        e = jnp.exp(rows @ b)
        if by_b is not None:  # the weights and g then scale the small factors, not the block
            return d_b, w * (e @ right)
        e *= w @ g
        return d_b + transposed(rows) @ e, e @ right

    start = jnp.zeros_like(b) if by_b is None else by_b * g
    d_b, d_a = jax.lax.scan(add, start, _blocks(weights, a, b))
    return None, d_a.reshape(-1, a.shape[1])[: len(a)], d_b


_exp_sums.defvjp(_forward, _backward)


def _blocks(weights: Array, a: Array, b: Array) -> tuple[Array, Array]:
    numbers = _NUMBERS if on_cpu() else _NUMBERS_ON_A_GPU
    count = -(-len(a) // max(numbers // b.shape[1], 16))
    padding = ((0, -len(a) % count), (0, 0))
    w, rows = (jnp.pad(x, padding).reshape(count, -1, x.shape[1]) for x in (weights.T, a))
    return w, rows
