"""Inverting an increasing function numerically."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

_MOST_STEPS = 200


def increasing_root(function: Callable[[Array], Array], goal: Array) -> Array:
    """The f with function(f) = goal, by Newton's method inside a shrinking bracket.

    Both axes are put through asinh, where powers are nearly lines and any magnitude is near.
    """
    limits = jnp.finfo(goal.dtype)
    target, reach = jnp.arcsinh(goal), 0.5 * jnp.log(limits.max)
    miss_and_slope = jax.value_and_grad(lambda u: jnp.arcsinh(function(jnp.sinh(u))) - target)

    def unsettled(state: tuple[Array, ...]) -> Array:
        u, _, _, moved, _, count = state
        return (moved > 64 * limits.eps * (1 + jnp.abs(u))) & (count < _MOST_STEPS)

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        u, low, high, moved, moved_before, count = state
        miss, slope = miss_and_slope(u)
        below = jnp.where(jnp.isnan(miss), u < 0, miss < 0)  # NaN is an overflow
        low, high = jnp.where(below, u, low), jnp.where(below, high, u)
        newton = u - miss / slope
        trusted = (low <= newton) & (newton <= high) & (jnp.abs(newton - u) < 0.5 * moved_before)
        new = jnp.where(trusted & jnp.isfinite(slope), newton, 0.5 * (low + high))
        return new, low, high, jnp.abs(new - u), moved, count + 1

    start: tuple[Array, ...] = (
        jnp.clip(target, -reach, reach),
        -reach,
        reach,
        reach,
        reach,
        jnp.array(0),
    )
    return jnp.sinh(jax.lax.while_loop(unsettled, improve, start)[0])
