"""Covariance functions for every model. They run on NumPy and under JAX."""

import operator
from functools import reduce

from deepwarp.arguments import look_up
from deepwarp.core.kernels.base import ARDKernel, Feature, Kernel, Product, Sum, evaluate
from deepwarp.core.kernels.degenerate import Bias, Degenerate, Interactions, Linear, MainEffects
from deepwarp.core.kernels.groups import GroupEffects, Hierarchical
from deepwarp.core.kernels.hidden import Cokriging, HiddenLayer, HiddenUnit
from deepwarp.core.kernels.spatial import Anisotropic
from deepwarp.core.kernels.stationary import (
    RBF,
    LaplaceProduct,
    Matern12,
    Matern32,
    Matern52,
    MaternMixture,
    Periodic,
    Radial,
    RationalQuadratic,
    White,
)
from deepwarp.core.kernels.temporal import (
    CalendarEffect,
    DampedTrend,
    DriftingSeason,
    OrnsteinUhlenbeck,
    Season,
    Temporal,
)

__all__ = [
    "KERNELS",
    "RBF",
    "ARDKernel",
    "Anisotropic",
    "Bias",
    "CalendarEffect",
    "Cokriging",
    "DampedTrend",
    "Degenerate",
    "DriftingSeason",
    "Feature",
    "GroupEffects",
    "HiddenLayer",
    "HiddenUnit",
    "Hierarchical",
    "Interactions",
    "Kernel",
    "LaplaceProduct",
    "Linear",
    "MainEffects",
    "Matern12",
    "Matern32",
    "Matern52",
    "MaternMixture",
    "OrnsteinUhlenbeck",
    "Periodic",
    "Product",
    "Radial",
    "RationalQuadratic",
    "Season",
    "Sum",
    "Temporal",
    "White",
    "as_kernel",
    "evaluate",
]

KERNELS: dict[str, type[ARDKernel | Bias | White]] = {
    "rbf": RBF,
    "matern12": Matern12,
    "matern32": Matern32,
    "matern52": Matern52,
    "rational_quadratic": RationalQuadratic,
    "linear": Linear,
    "periodic": Periodic,
    "bias": Bias,
    "white": White,
}


def as_kernel(spec: object, variance: float = 1.0, lengthscale: float | None = None) -> Kernel:
    """Return the kernel behind a name such as "rbf*periodic+linear", each term with `variance`."""
    if isinstance(spec, Kernel):
        return spec
    if not isinstance(spec, str):
        raise ValueError(f"kernel must be a name such as 'rbf' or a Kernel object, got {spec!r}.")

    def factor(name: str, variance: float = 1.0) -> Kernel:
        kind = look_up(name, KERNELS, "kernel")
        if issubclass(kind, ARDKernel):
            return kind(lengthscale=lengthscale, variance=variance)
        return kind(variance=variance)

    def term(text: str) -> Kernel:
        first, *others = text.split("*")
        return reduce(operator.mul, map(factor, others), factor(first, variance))

    return reduce(operator.add, map(term, spec.split("+")))
