"""The signed Box-Cox map, sign(f) ((|f| + offset)^power - offset^power) / power."""

from deepwarp.arrays import Tensor
from deepwarp.runtime.backend import xp


def forward(f: Tensor, power: Tensor, offset: Tensor) -> Tensor:
    sign = _sign(f)
    return sign * offset**power * xp.expm1(power * xp.log1p(sign * f / offset)) / power


def inverse(g: Tensor, power: Tensor, offset: Tensor) -> Tensor:
    sign = _sign(g)
    return sign * offset * xp.expm1(xp.log1p(sign * g * power / offset**power) / power)


def log_derivative(f: Tensor, power: Tensor, offset: Tensor) -> Tensor:
    return (power - 1) * xp.log(xp.abs(f) + offset)


def _sign(f: Tensor) -> Tensor:
    """+1 at zero, where `sign` would lose the slope of an odd function."""
    return xp.where(f < 0, -1, 1).astype(xp.result_type(f))
