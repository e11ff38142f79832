"""Flows, the base class for your own, and the check that every flow should pass."""

from deepwarp.core.flows.base import Compose, Flow, Inverse
from deepwarp.core.flows.check import check_flow
from deepwarp.core.flows.elementary import (
    Affine,
    Arcsinh,
    BoxCox,
    Exp,
    SinhArcsinh,
    Softplus,
    StepTanh,
)
from deepwarp.core.flows.spline import Spline
from deepwarp.core.parameters import Positive

__all__ = [
    "Affine",
    "Arcsinh",
    "BoxCox",
    "Compose",
    "Exp",
    "Flow",
    "Inverse",
    "Positive",
    "SinhArcsinh",
    "Softplus",
    "Spline",
    "StepTanh",
    "check_flow",
]
