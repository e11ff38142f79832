"""The arguments that a model of some shape has no use for."""

from collections.abc import Iterator, Mapping

from deepwarp.core.arguments import is_auto
from deepwarp.inference.efforts import Task
from deepwarp.models.dsvi.initialise import Architecture

# `from_paper` gives these beside any number of layers.
_OF_THE_PAPER: dict[str, object] = {"width": 1, "flow": "arcsinh", "flow_type": "fixed"}


def idle_arguments(
    arguments: Mapping[str, object], plan: Architecture, task: Task, n_rows: int
) -> Iterator[tuple[str, str]]:
    """Each one's name, and why."""
    shallow, exact = len(plan.widths) == 1, task.interpolates(n_rows)
    flowing = task.by_flows or any(flow is not None for flow in plan.flows)
    idle = {
        "width": shallow and "n_layers=1 has no hidden layer",
        "flow": shallow and "n_layers=1 has no hidden layer, and its own flow is output_flow",
        "flow_type": not flowing and "the model has no flow",
        "n_inducing": shallow and exact and "under this known noise, one layer is an exact GP",
        "devices": exact and "under this known noise the fit runs on one device",
    }
    for name, reason in idle.items():
        value = arguments[name]
        stated = not is_auto(value) and value not in (None, (), _OF_THE_PAPER.get(name))
        if reason and stated:
            yield name, reason
