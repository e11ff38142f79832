"""Flows with closed forms. Each is initialised at or near the identity, if it can be."""

import math
from typing import final

import numpy as np
from jaxtyping import Array, Float

from deepwarp.core.flows.base import Flow, FlowTraits, Growth, PerUnit, Values
from deepwarp.core.flows.monotone import box_cox, box_cox_inverse, box_cox_log_derivative
from deepwarp.core.parameters import Positive, real
from deepwarp.runtime.backend import is_on_numpy, xp

_BISECTIONS = 60


@final
class Affine(Flow):
    """G(f) = scale f + shift."""

    scale: Positive
    shift: PerUnit

    def __init__(self, scale: float = 1.0, shift: float = 0.0) -> None:
        self.scale, self.shift = Positive(float(scale), "scale"), real(float(shift), "shift")

    def __call__(self, f: Values) -> Values:
        return self.scale.value * f + self.shift

    def inverse(self, g: Values) -> Values:
        return (g - self.shift) / self.scale.value

    def log_derivative(self, f: Values) -> Values:
        return xp.log(self.scale.value) + xp.zeros_like(f)

    @property
    def traits(self) -> FlowTraits:
        return FlowTraits(growth=Growth.LINEAR, inverse_growth=Growth.LINEAR)


@final
class Arcsinh(Flow):
    """G(f) = shift + height asinh((f - centre) / width), which pulls in the tails.

    It cannot be the identity. With height = width = s it is f - f^3 / (6 s^2) near zero.
    """

    shift: PerUnit
    height: Positive
    centre: PerUnit
    width: Positive

    def __init__(
        self, shift: float = 0.0, height: float = 3.0, centre: float = 0.0, width: float = 3.0
    ) -> None:
        self.shift, self.height = real(float(shift), "shift"), Positive(float(height), "height")
        self.centre, self.width = real(float(centre), "centre"), Positive(float(width), "width")

    def __call__(self, f: Values) -> Values:
        return self.shift + self.height.value * xp.arcsinh((f - self.centre) / self.width.value)

    def inverse(self, g: Values) -> Values:
        return self.centre + self.width.value * xp.sinh((g - self.shift) / self.height.value)

    def log_derivative(self, f: Values) -> Values:
        return xp.log(self.height.value / xp.hypot(self.width.value, f - self.centre))

    @property
    def traits(self) -> FlowTraits:
        return FlowTraits(growth=Growth.LINEAR, inverse_growth=Growth.EXPONENTIAL)


@final
class SinhArcsinh(Flow):
    """G(f) = sinh(tail asinh(f) - skew), which skews and reshapes the tails."""

    skew: PerUnit
    tail: Positive

    def __init__(self, skew: float = 0.0, tail: float = 1.0) -> None:
        self.skew, self.tail = real(float(skew), "skew"), Positive(float(tail), "tail")

    def __call__(self, f: Values) -> Values:
        return xp.sinh(self.tail.value * xp.arcsinh(f) - self.skew)

    def inverse(self, g: Values) -> Values:
        return xp.sinh((xp.arcsinh(g) + self.skew) / self.tail.value)

    def log_derivative(self, f: Values) -> Values:
        inner = self.tail.value * xp.arcsinh(f) - self.skew
        log_cosh = xp.logaddexp(inner, -inner) - math.log(2)
        return log_cosh + xp.log(self.tail.value / xp.hypot(1, f))


@final
class StepTanh(Flow):
    """G(f) = f + shift + sum_k height_k tanh((f - centre_k) / width_k), a staircase.

    The steps start low and evenly spread over [-2, 2].
    """

    shift: PerUnit
    height: Positive
    centre: Float[Array, "... K"]
    width: Positive

    def __init__(self, n_steps: int = 5) -> None:
        if not isinstance(n_steps, int | np.integer) or n_steps < 1:
            raise ValueError(f"n_steps must be a whole number, at least 1; got {n_steps!r}.")
        self.shift = real(0.0, "shift")
        self.height = Positive(np.full(n_steps, 0.2 / n_steps))
        self.centre = real(np.linspace(-2, 2, 2 * n_steps + 1)[1::2], "centre")
        self.width = Positive(np.full(n_steps, 1 / n_steps))

    def __call__(self, f: Values) -> Values:
        return f + self.shift + xp.sum(self.height.value * self._steps(f), axis=-1)

    def inverse(self, g: Values) -> Values:
        if not is_on_numpy():
            return super().inverse(g)
        middle, radius = g - self.shift, self.height.value.sum(axis=-1)
        for _ in range(_BISECTIONS):
            middle = middle + np.sign(g - self(middle)) * (radius := radius / 2)
        return xp.where(xp.isfinite(g), middle, g)

    def log_derivative(self, f: Values) -> Values:
        slopes = self.height.value / self.width.value * (1 - self._steps(f) ** 2)
        return xp.log1p(xp.sum(slopes, axis=-1))

    def _steps(self, f: Values) -> Array:
        return xp.tanh((xp.expand_dims(f, -1) - self.centre) / self.width.value)

    @property
    def traits(self) -> FlowTraits:
        return FlowTraits(growth=Growth.LINEAR, inverse_growth=Growth.LINEAR)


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

    def __call__(self, f: Values) -> Values:
        return box_cox(f, self.power.value, self.offset.value)

    def inverse(self, g: Values) -> Values:
        return box_cox_inverse(g, self.power.value, self.offset.value)

    def log_derivative(self, f: Values) -> Values:
        return box_cox_log_derivative(f, self.power.value, self.offset.value)

    @property
    def traits(self) -> FlowTraits:
        return FlowTraits(anchored=True)


@final
class Softplus(Flow):
    """G(f) = log(1 + e^f): positive, and the identity for large f."""

    def __call__(self, f: Values) -> Values:
        return xp.logaddexp(f, 0)

    def inverse(self, g: Values) -> Values:
        return g + xp.log(-xp.expm1(-g))

    def log_derivative(self, f: Values) -> Values:
        return -xp.logaddexp(-f, 0)

    @property
    def traits(self) -> FlowTraits:
        return FlowTraits(whole_range=False, growth=Growth.LINEAR, inverse_growth=Growth.LINEAR)


@final
class Exp(Flow):
    """G(f) = e^f."""

    def __call__(self, f: Values) -> Values:
        return xp.exp(f)

    def inverse(self, g: Values) -> Values:
        return xp.log(g)

    def log_derivative(self, f: Values) -> Values:
        return f

    @property
    def traits(self) -> FlowTraits:
        return FlowTraits(
            whole_range=False, growth=Growth.EXPONENTIAL, inverse_growth=Growth.LINEAR
        )
