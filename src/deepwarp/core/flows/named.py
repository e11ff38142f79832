"""The table of flows by name."""

from collections.abc import Callable

from deepwarp.arguments import look_up
from deepwarp.core.flows.base import Compose, Flow, Inverse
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

FLOWS: dict[str, Callable[[], Flow]] = {
    "affine": Affine,
    "arcsinh": Arcsinh,
    "sinh_arcsinh": SinhArcsinh,
    "steptanh": StepTanh,
    "boxcox": BoxCox,
    "inverse_boxcox": lambda: Inverse(BoxCox()),
    "softplus": Softplus,
    "exp": Exp,
    "log": lambda: Inverse(Exp()),
    "spline": Spline,
}


def as_flow(spec: object, role: str = "flow") -> Flow | None:
    """Look up a flow by name. "sinh_arcsinh+affine" applies the two from left to right."""
    if spec is None or isinstance(spec, Flow):
        return spec
    if not isinstance(spec, str):
        raise ValueError(
            f"{role} must be a name such as 'arcsinh', a Flow object or None; got {spec!r}."
        )
    flows = [look_up(name, FLOWS, role)() for name in spec.split("+")]
    return flows[0] if len(flows) == 1 else Compose(*flows)
