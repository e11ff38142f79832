"""From the regressor's arguments to a checked plan, with every "auto" settled."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from deepwarp.core.flows.layer_flow import check_layer_flow
from deepwarp.core.flows.named import as_flow
from deepwarp.core.flows.network import FLOW_TYPES
from deepwarp.core.kernels import as_kernel
from deepwarp.core.likelihoods import as_likelihood
from deepwarp.core.names import look_up
from deepwarp.dsvi.initialise import Architecture
from deepwarp.dsvi.model import check_last_flows, check_tails
from deepwarp.estimators.arguments import as_count, as_flag, check_verbose, is_auto
from deepwarp.estimators.efforts import FEW_ROWS, automatic, effort_named

# The protocol of the 2023 paper, section 5.
PAPER: dict[str, Any] = {
    "n_layers": 2,
    "width": 1,
    "n_inducing": 100,
    "kernel": "rbf",
    "flow": "arcsinh",
    "flow_type": "fixed",
    "output_flow": None,
    "target_warp": None,
    "likelihood": "gaussian",
    "n_members": 1,
    "exact_gp": False,
    "natural_gradients": False,
    "max_iter": 80_000,
    "early_stopping": False,
    "anneal": False,
    "batch_size": 200,
    "learning_rate": 0.01,
    "n_train_samples": 1,
    "n_predict_samples": 100,
}

# Whoever sets one of these has a model in mind, and gets no exact GP beside it unasked.
_OWN_MODEL = ("n_layers", "width", "n_inducing", "kernel", "flow", "flow_type")
_MOST_EXACT = 8192  # rows

_PRECISIONS = {"auto": np.float32, "float64": np.float64}


class Settings(NamedTuple):
    architecture: Architecture
    max_iter: int
    early_stopping: bool
    anneal: bool
    batch_size: int
    learning_rate: float
    n_train_samples: int
    n_predict_samples: int
    precision: Any
    natural: bool
    n_members: int
    exact_iterations: int  # 0 for no exact GP
    chosen: dict[str, Any]  # the arguments, with every "auto" filled in


def settle(arguments: Mapping[str, Any], n_rows: int, n_inputs: int) -> Settings:
    """Check the arguments and fill in the automatic ones."""
    effort = effort_named(arguments["effort"])
    auto = automatic(effort, n_rows, n_inputs, _implied_layers(arguments))
    mapped = any(
        arguments[k] is not None and not is_auto(arguments[k])
        for k in ("output_flow", "target_warp")
    )
    auto["exact_gp"] = (
        n_rows <= FEW_ROWS and not mapped and all(is_auto(arguments[k]) for k in _OWN_MODEL)
    )
    if mapped:  # a flow or warp is the user's own account of the noise's shape
        auto |= {"likelihood": "gaussian", "n_members": 1}
    given = {
        name: auto[name] if name in auto and is_auto(value) else value
        for name, value in arguments.items()
    }
    rate = given["learning_rate"]
    if (
        isinstance(rate, bool)
        or not isinstance(rate, numbers.Real)
        or not 0 < float(rate) < math.inf
    ):
        raise ValueError(f"learning_rate must be a number above 0, such as 0.01; got {rate!r}.")
    check_verbose(given["verbose"])
    exact, n_members = (
        as_flag(given["exact_gp"], "exact_gp"),
        as_count(given["n_members"], "n_members"),
    )
    if mapped and (exact or n_members > 1):
        raise ValueError("An output_flow or target_warp needs n_members=1 and exact_gp=False.")
    if exact and n_rows > _MOST_EXACT:
        raise ValueError(f"exact_gp takes at most {_MOST_EXACT} rows, not {n_rows}. Turn it off.")
    architecture = _architecture(given, n_rows, n_inputs)
    batch_size = _capped(as_count(given["batch_size"], "batch_size"), n_rows, 256)
    used = {"n_inducing": architecture.n_inducing, "batch_size": batch_size}
    return Settings(
        architecture=architecture,
        max_iter=as_count(given["max_iter"], "max_iter"),
        early_stopping=as_flag(given["early_stopping"], "early_stopping"),
        anneal=as_flag(given["anneal"], "anneal"),
        batch_size=batch_size,
        learning_rate=float(rate),
        n_train_samples=as_count(given["n_train_samples"], "n_train_samples"),
        n_predict_samples=as_count(given["n_predict_samples"], "n_predict_samples"),
        precision=look_up(str(given["precision"]), _PRECISIONS, "precision"),
        natural=as_flag(given["natural_gradients"], "natural_gradients"),
        n_members=n_members,
        exact_iterations=exact
        * min(effort.exact_iterations * (1 + (n_rows <= 512)), given["max_iter"]),
        chosen={name: given[name] for name in auto} | used,
    )


def _architecture(given: Mapping[str, Any], n_rows: int, n_inputs: int) -> Architecture:
    n_layers = as_count(given["n_layers"], "n_layers")
    widths = (*(as_count(w, "width") for w in _each(given, "width", n_layers - 1)), 1)
    sizes = (as_count(m, "n_inducing") for m in _each(given, "n_inducing", n_layers))
    kernels = _each(given, "kernel", n_layers)
    for kernel, inputs in zip(kernels, (n_inputs, *widths), strict=False):
        as_kernel(kernel).for_inputs(inputs)
    if not isinstance(given["flow"], tuple | list):
        as_flow(given["flow"])  # a slip is named even if there is no hidden layer
    hidden = map(as_flow, _each(given, "flow", n_layers - 1))
    flows = (*hidden, as_flow(given["output_flow"], "output_flow"))
    for flow in flows:
        if flow is not None:
            check_layer_flow(flow)
    warp = as_flow(given["target_warp"], "target_warp")
    check_last_flows(flows[-1], warp)
    likelihood = as_likelihood(given["likelihood"])
    check_tails(likelihood, warp)
    look_up(str(given["flow_type"]), FLOW_TYPES, "flow_type")
    return Architecture(
        widths=widths,
        n_inducing=tuple(_capped(m, n_rows, 128) for m in sizes),
        kernels=kernels,
        flows=flows,
        flow_type=given["flow_type"],
        likelihood=likelihood,
        target_warp=warp,
    )


def _implied_layers(arguments: Mapping[str, Any]) -> int | None:
    if not is_auto(arguments["n_layers"]):
        return as_count(arguments["n_layers"], "n_layers")
    for name, last in (("width", 1), ("flow", 1), ("kernel", 0), ("n_inducing", 0)):
        if isinstance(arguments[name], tuple | list):
            return len(arguments[name]) + last
    return None


def _capped(size: int, n_rows: int, least: int) -> int:
    """No more than the rows can use, in steps so coarse that a few more rows compile nothing."""
    return min(size, max(least, 1 << (n_rows - 1).bit_length()))


def _each(given: Mapping[str, Any], name: str, count: int) -> tuple[Any, ...]:
    value = given[name]
    if not isinstance(value, tuple | list):
        return (value,) * count
    if len(value) != count:
        kind = "hidden layer" if name in ("width", "flow") else "layer"
        raise ValueError(
            f"{name} has {len(value)} entries, but n_layers={given['n_layers']} makes {count} "
            f"{kind}(s). Give one value for all, or one for each {kind}."
        )
    return tuple(value)
