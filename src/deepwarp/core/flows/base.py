"""The base class of flows, and their composition and inversion."""

from abc import abstractmethod
from collections.abc import Callable
from enum import IntEnum
from functools import reduce
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from deepwarp.core.parameters import register_pytrees
from deepwarp.runtime.backend import xp

register_pytrees()  # Every deep GP imports this module, and its kernels may be older than JAX.

Scalar = Float[Array, ""]
# A parameter is a scalar for one unit. A layer stacks those of all its units.
PerUnit = Float[Array, "..."]
# The built-in flows accept arrays, against which their parameters broadcast.
Values = Float[Array, "..."]
_MAX_NEWTON_STEPS = 200


class Growth(IntEnum):
    """The asymptotic growth of a map. Up to EXPONENTIAL, a normal's image has finite variance."""

    LINEAR = 0
    POWER = 1
    EXPONENTIAL = 2
    FASTER = 3

    def then(self, outer: "Growth") -> "Growth":
        if outer == Growth.EXPONENTIAL and self > Growth.LINEAR:
            return Growth.FASTER
        return max(self, outer)


class FlowTraits(NamedTuple):
    """Properties that hold for all parameter values, and decide where a flow may be used."""

    whole_domain: bool = True
    whole_range: bool = True
    growth: Growth = Growth.POWER
    inverse_growth: Growth = Growth.POWER
    anchored: bool = False  # Zero is a special point, so targets are scaled but not centred.


class Flow(eqx.Module):
    """A strictly increasing map of one number.

    A subclass declares its parameters as fields (arrays, or `Positive`) and writes `__call__`
    for one number. The inverse and log-derivative then follow numerically; override them where
    there is a closed form.
    """

    @abstractmethod
    def __call__(self, f: Scalar) -> Scalar:
        """G(f)."""

    def log_derivative(self, f: Scalar) -> Scalar:
        """log G'(f)."""
        return jnp.log(jax.grad(self.__call__)(f))

    def inverse(self, g: Scalar) -> Scalar:
        """The f with G(f) = g."""
        constant, value = jax.lax.stop_gradient((self, jnp.asarray(g)))
        f = _solve_increasing(constant, value)
        # This Newton step is zero in value, and carries the implicit function's gradient.
        residual = self(f) - g
        step = (residual - jax.lax.stop_gradient(residual)) * jnp.exp(-constant.log_derivative(f))
        return jnp.where(jnp.isfinite(step), f - step, f)

    @property
    def traits(self) -> FlowTraits:
        return FlowTraits()


@final
class Compose(Flow):
    """The given flows, applied from left to right."""

    flows: tuple[Flow, ...]

    def __init__(self, *flows: Flow) -> None:
        if not flows or not all(isinstance(flow, Flow) for flow in flows):
            raise ValueError(f"Compose takes one or more Flow objects, got {flows!r}.")
        if not all(flow.traits.whole_domain for flow in flows[1:]):
            raise ValueError("A flow of positive numbers only, such as 'log', must come first.")
        self.flows = flows

    def __call__(self, f: Values) -> Values:
        for flow in self.flows:
            f = flow(f)
        return f

    def inverse(self, g: Values) -> Values:
        for flow in reversed(self.flows):
            g = flow.inverse(g)
        return g

    def log_derivative(self, f: Values) -> Values:
        total = xp.zeros_like(f)
        for flow in self.flows:
            total, f = total + flow.log_derivative(f), flow(f)
        return total

    @property
    def traits(self) -> FlowTraits:
        parts = [flow.traits for flow in self.flows]
        return FlowTraits(
            whole_domain=parts[0].whole_domain,
            whole_range=all(part.whole_range for part in parts),
            growth=reduce(Growth.then, [part.growth for part in parts]),
            inverse_growth=reduce(Growth.then, [part.inverse_growth for part in parts[::-1]]),
            anchored=parts[0].anchored,
        )


@final
class Inverse(Flow):
    """The inverse of `flow`: `Inverse(Exp())` is the logarithm."""

    flow: Flow

    def __call__(self, f: Values) -> Values:
        return self.flow.inverse(f)

    def inverse(self, g: Values) -> Values:
        return self.flow(g)

    def log_derivative(self, f: Values) -> Values:
        return -self.flow.log_derivative(self.flow.inverse(f))

    @property
    def traits(self) -> FlowTraits:
        domain, image, growth, inverse_growth, anchored = self.flow.traits
        return FlowTraits(image, domain, inverse_growth, growth, anchored)


def _solve_increasing(function: Callable[[Array], Array], value: Array) -> Array:
    """Solve function(f) = value by Newton's method, safeguarded by bisection.

    Both axes are transformed by asinh, which makes powers nearly linear and any magnitude near.
    """
    info = jnp.finfo(value.dtype)
    target, limit = jnp.arcsinh(value), 0.5 * jnp.log(info.max)
    residual_and_slope = jax.value_and_grad(lambda u: jnp.arcsinh(function(jnp.sinh(u))) - target)

    def unconverged(state: tuple[Array, ...]) -> Array:
        u, _, _, step, _, count = state
        return (step > 64 * info.eps * (1 + jnp.abs(u))) & (count < _MAX_NEWTON_STEPS)

    def newton_step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        u, low, high, step, last_step, count = state
        residual, slope = residual_and_slope(u)
        below = jnp.where(jnp.isnan(residual), u < 0, residual < 0)  # NaN means an overflow.
        low, high = jnp.where(below, u, low), jnp.where(below, high, u)
        newton = u - residual / slope
        accepted = (low <= newton) & (newton <= high) & (jnp.abs(newton - u) < 0.5 * last_step)
        new = jnp.where(accepted & jnp.isfinite(slope), newton, 0.5 * (low + high))
        return new, low, high, jnp.abs(new - u), step, count + 1

    guess = jnp.clip(target, -limit, limit)
    start: tuple[Array, ...] = guess, -limit, limit, limit, limit, jnp.array(0)
    return jnp.sinh(jax.lax.while_loop(unconverged, newton_step, start)[0])
