"""Flows with short formulas. Each starts at or near the identity if it can."""

import math
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepwarp.core.flows.base import Flow, Growth, Scalar, Traits
from deepwarp.core.parameters import Positive, real


@final
class Affine(Flow):
    """G(f) = scale f + shift."""

    scale: Positive
    shift: Scalar

    def __init__(self, scale: float = 1.0, shift: float = 0.0) -> None:
        self.scale, self.shift = Positive(float(scale), "scale"), real(float(shift), "shift")

    def __call__(self, f: Scalar) -> Scalar:
        return self.scale.value * f + self.shift

    def inverse(self, g: Scalar) -> Scalar:
        return (g - self.shift) / self.scale.value

    def log_derivative(self, f: Scalar) -> Scalar:
        return jnp.log(self.scale.value) + jnp.zeros_like(f)

    @property
    def traits(self) -> Traits:
        return Traits(growth=Growth.LINEAR, inverse_growth=Growth.LINEAR)


@final
class Arcsinh(Flow):
    """G(f) = shift + height asinh((f - centre) / width), which pulls in the tails.

    It cannot be the identity. With height = width = s it is f - f^3 / (6 s^2) near zero.
    """

    shift: Scalar
    height: Positive
    centre: Scalar
    width: Positive

    def __init__(
        self, shift: float = 0.0, height: float = 3.0, centre: float = 0.0, width: float = 3.0
    ) -> None:
        self.shift, self.height = real(float(shift), "shift"), Positive(float(height), "height")
        self.centre, self.width = real(float(centre), "centre"), Positive(float(width), "width")

    def __call__(self, f: Scalar) -> Scalar:
        return self.shift + self.height.value * jnp.arcsinh((f - self.centre) / self.width.value)

    def inverse(self, g: Scalar) -> Scalar:
        return self.centre + self.width.value * jnp.sinh((g - self.shift) / self.height.value)

    def log_derivative(self, f: Scalar) -> Scalar:
        return jnp.log(self.height.value / jnp.hypot(self.width.value, f - self.centre))

    @property
    def traits(self) -> Traits:
        return Traits(growth=Growth.LINEAR, inverse_growth=Growth.EXPONENTIAL)


@final
class SinhArcsinh(Flow):
    """G(f) = sinh(tail asinh(f) - skew), which skews and reshapes the tails."""

    skew: Scalar
    tail: Positive

    def __init__(self, skew: float = 0.0, tail: float = 1.0) -> None:
        self.skew, self.tail = real(float(skew), "skew"), Positive(float(tail), "tail")

    def __call__(self, f: Scalar) -> Scalar:
        return jnp.sinh(self.tail.value * jnp.arcsinh(f) - self.skew)

    def inverse(self, g: Scalar) -> Scalar:
        return jnp.sinh((jnp.arcsinh(g) + self.skew) / self.tail.value)

    def log_derivative(self, f: Scalar) -> Scalar:
        inner = self.tail.value * jnp.arcsinh(f) - self.skew
        log_cosh = jnp.logaddexp(inner, -inner) - math.log(2)
        return log_cosh + jnp.log(self.tail.value / jnp.hypot(1, f))


@final
class StepTanh(Flow):
    """G(f) = f + shift + sum_k height_k tanh((f - centre_k) / width_k), a staircase.

    The steps start low and evenly spread over [-2, 2].
    """

    shift: Scalar
    height: Positive
    centre: Float[Array, " K"]
    width: Positive

    def __init__(self, n_steps: int = 5) -> None:
        if not isinstance(n_steps, int | np.integer) or n_steps < 1:
            raise ValueError(f"n_steps must be a whole number, at least 1; got {n_steps!r}.")
        self.shift = real(0.0, "shift")
        self.height = Positive(np.full(n_steps, 0.2 / n_steps))
        self.centre = real(np.linspace(-2, 2, 2 * n_steps + 1)[1::2], "centre")
        self.width = Positive(np.full(n_steps, 1 / n_steps))

    def __call__(self, f: Scalar) -> Scalar:
        steps = self.height.value * jnp.tanh((f - self.centre) / self.width.value)
        return f + self.shift + jnp.sum(steps)

    def log_derivative(self, f: Scalar) -> Scalar:
        sech2 = 1 - jnp.tanh((f - self.centre) / self.width.value) ** 2
        return jnp.log1p(jnp.sum(self.height.value / self.width.value * sech2))

    @property
    def traits(self) -> Traits:
        return Traits(growth=Growth.LINEAR, inverse_growth=Growth.LINEAR)


@final
class BoxCox(Flow):
    """G(f) = sign(f) ((|f| + offset)^power - offset^power) / power.

    Without the offset this is the signed Box-Cox map up to a constant, whose slope at zero is
    infinite or zero. With it, data may hold zeros.
    """

    power: Positive
    offset: Positive

    def __init__(self, power: float = 1.0, offset: float = 0.25) -> None:
        self.power, self.offset = Positive(float(power), "power"), Positive(float(offset), "offset")

    def __call__(self, f: Scalar) -> Scalar:
        power, offset, sign = self.power.value, self.offset.value, _sign(f)
        return sign * offset**power * jnp.expm1(power * jnp.log1p(sign * f / offset)) / power

    def inverse(self, g: Scalar) -> Scalar:
        power, offset, sign = self.power.value, self.offset.value, _sign(g)
        return sign * offset * jnp.expm1(jnp.log1p(sign * g * power / offset**power) / power)

    def log_derivative(self, f: Scalar) -> Scalar:
        return (self.power.value - 1) * jnp.log(jnp.abs(f) + self.offset.value)

    @property
    def traits(self) -> Traits:
        return Traits(anchored=True)


@final
class Softplus(Flow):
    """G(f) = log(1 + e^f): positive, and the identity for large f."""

    def __call__(self, f: Scalar) -> Scalar:
        return jax.nn.softplus(f)

    def inverse(self, g: Scalar) -> Scalar:
        return g + jnp.log(-jnp.expm1(-g))

    def log_derivative(self, f: Scalar) -> Scalar:
        return jax.nn.log_sigmoid(f)

    @property
    def traits(self) -> Traits:
        return Traits(whole_range=False, growth=Growth.LINEAR, inverse_growth=Growth.LINEAR)


@final
class Exp(Flow):
    """G(f) = e^f."""

    def __call__(self, f: Scalar) -> Scalar:
        return jnp.exp(f)

    def inverse(self, g: Scalar) -> Scalar:
        return jnp.log(g)

    def log_derivative(self, f: Scalar) -> Scalar:
        return f

    @property
    def traits(self) -> Traits:
        return Traits(whole_range=False, growth=Growth.EXPONENTIAL, inverse_growth=Growth.LINEAR)


def _sign(f: Scalar) -> Scalar:
    """+1 at zero, where `jnp.sign` would lose the slope of an odd function."""
    return jnp.where(f < 0, -1, 1).astype(jnp.result_type(f))
