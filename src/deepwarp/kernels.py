"""Covariance functions, and the base class for your own."""

from deepwarp.core.kernels import (
    RBF,
    Bias,
    Kernel,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    RationalQuadratic,
    White,
)

__all__ = [
    "RBF",
    "Bias",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "RationalQuadratic",
    "White",
]
