"""From the regressor's arguments to a checked plan, with every "auto" settled."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from deepwarp.core.arguments import as_count, as_flag, check_verbose, is_auto
from deepwarp.core.discrete import Counts, Softmax
from deepwarp.core.flows.layer_flow import check_layer_flow
from deepwarp.core.flows.named import as_flow
from deepwarp.core.flows.network import FLOW_TYPES
from deepwarp.core.kernels import as_kernel
from deepwarp.core.likelihoods import Gaussian, as_likelihood
from deepwarp.core.names import look_up
from deepwarp.inference.efforts import (
    FEW_ROWS,
    Task,
    automatic,
    effort_named,
    for_task,
    steps_repaid,
)
from deepwarp.inference.idle import idle_arguments
from deepwarp.inference.tails import NOISES
from deepwarp.models.dsvi.initialise import Architecture
from deepwarp.models.dsvi.model import check_last_flows, check_tails
from deepwarp.runtime import memory
from deepwarp.training.jobs import workers
from deepwarp.unused import warn_of_unused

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
_WARM = 0.25  # of the steps
_MOST_EXACT = 8192  # rows
_COMPILING = 40e6  # bytes a layer

_PRECISIONS = {"auto": np.float32, "float64": np.float64}


class Settings(NamedTuple):
    architecture: Architecture
    max_iter: int
    fewest: int  # steps that early stopping leaves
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
    interpolates: bool
    noise_is_open: bool  # whether the user has left the likelihood to us
    any_kernel: bool  # whether the user has left the kernel open
    chosen: dict[str, Any]  # the arguments, with every "auto" filled in

    @property
    def lighter(self) -> tuple[str, ...]:
        """The noises that are left to try."""
        return NOISES[NOISES.index(self.chosen["likelihood"]) + 1 :] if self.noise_is_open else ()

    def with_lighter_noise(self) -> "Settings":
        name = self.lighter[0]
        return self._replace(
            architecture=self.architecture._replace(likelihood=as_likelihood(name)),
            chosen=self.chosen | {"likelihood": name},
        )


def settle(
    arguments: Mapping[str, Any],
    n_rows: int,
    n_inputs: int,
    task: Task | None = None,
    *,
    warm: bool = False,
    noise_found: object = None,
) -> Settings:
    """Check the arguments and fill in the automatic ones.

    A `warm` start takes fewer steps, and keeps the noise that the fit before it has found.
    """
    task, effort = task or Task(), effort_named(arguments["effort"])
    auto = automatic(effort, n_rows, n_inputs, _implied_layers(arguments))
    auto |= for_task(task, effort, n_rows, n_inputs)
    mapped = task.shares is None and any(
        arguments[k] is not None and not is_auto(arguments[k])
        for k in ("output_flow", "target_warp")
    )
    noise = as_likelihood(
        "gaussian" if is_auto(arguments["likelihood"]) else arguments["likelihood"]
    )
    _check_kinds(
        task, n_rows, mapped, counts := isinstance(noise, Counts), isinstance(noise, Gaussian)
    )
    plain = not (mapped or counts or task.n_outputs > 1 or task.shares is not None)
    own_model = not all(is_auto(arguments[k]) for k in _OWN_MODEL)
    auto["exact_gp"] = n_rows <= FEW_ROWS and plain and not own_model
    if isinstance(noise_found, str) and noise_found in NOISES:
        auto["likelihood"] = noise_found
    if mapped or task.known_noise:  # the user's own account of the noise's shape
        auto["likelihood"] = "gaussian"
    if mapped or counts:
        auto["n_members"] = 1
    if warm:
        auto["max_iter"] = round(auto["max_iter"] * _WARM)
    wanted = auto["batch_size"] if is_auto(arguments["batch_size"]) else arguments["batch_size"]
    batch_size = _capped(as_count(wanted, "batch_size"), n_rows, 256)
    epoch = -(-n_rows // batch_size)  # in which every row has its turn
    fewest = epoch if warm else max(epoch, steps_repaid(effort, n_rows))
    auto["max_iter"] = max(auto["max_iter"], fewest)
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
    if (mapped or counts) and (exact or n_members > 1):
        raise ValueError(
            "An output_flow, a target_warp or a likelihood of counts needs n_members=1 and "
            "exact_gp=False."
        )
    if exact and not plain:
        raise ValueError("exact_gp=True takes one output. Leave it out, or fit each on its own.")
    if exact and n_rows > _MOST_EXACT:
        raise ValueError(f"exact_gp takes at most {_MOST_EXACT} rows, not {n_rows}. Turn it off.")
    needs = _needs(given, batch_size, n_rows, n_inputs, task) + [memory.of_exact_gp(n_rows)] * exact
    memory.require(needs, workers(given["n_jobs"], n_members))
    architecture = _architecture(given, n_rows, n_inputs, task)
    for name, reason in idle_arguments(arguments, architecture, task, n_rows):
        warn_of_unused(name, reason)
    used: dict[str, Any] = {"n_inducing": architecture.n_inducing, "batch_size": batch_size}
    return Settings(
        architecture=architecture,
        max_iter=as_count(given["max_iter"], "max_iter"),
        fewest=fewest,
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
        interpolates=task.interpolates(n_rows),
        noise_is_open=is_auto(arguments["likelihood"]) and not (mapped or task.known_noise),
        any_kernel=is_auto(arguments["kernel"]),
        chosen={name: given[name] for name in auto} | used,
    )


def same_model(chosen: Mapping[str, Any] | None, settings: Settings) -> bool:
    """Whether a model that was fitted with `chosen` has the shape that `settings` ask for."""
    shape = (*_OWN_MODEL, "output_flow", "target_warp", "likelihood", "n_members")
    return chosen is not None and all(
        repr(chosen.get(k)) == repr(settings.chosen.get(k)) for k in shape
    )


def _check_kinds(task: Task, n_rows: int, mapped: bool, counts: bool, normal: bool) -> None:
    """Refuse accounts of the target that do not go together."""
    kinds = {
        "an output_flow or target_warp": mapped,
        "a likelihood of counts": counts,
        "several outputs": task.n_outputs > 1 and task.shares is None,
        "target_bounds" if task.bounded else "a known noise": task.bounded or task.known_noise,
    }
    if len(given := [name for name, present in kinds.items() if present]) > 1:
        raise ValueError(f"A model cannot have both {given[0]} and {given[1]}. Leave one out.")
    if task.known_noise and not normal:
        raise ValueError("A known noise is normal. Leave out either noise or likelihood.")
    if task.noise_free and n_rows > FEW_ROWS:
        raise ValueError(
            f"noise=0 takes at most {FEW_ROWS} rows, and there are {n_rows}. Give fewer, or a "
            "small noise, under which the mean passes near the rows."
        )


def _sizes(given: Mapping[str, Any], n_rows: int, task: Task) -> tuple[tuple[int, ...], ...]:
    """Each layer's width, and its inducing points."""
    n_layers = as_count(given["n_layers"], "n_layers")
    widths = (*(as_count(w, "width") for w in _each(given, "width", n_layers - 1)), task.n_outputs)
    counts = (as_count(m, "n_inducing") for m in _each(given, "n_inducing", n_layers))
    return widths, tuple(_capped(m, n_rows, 128) for m in counts)


def _needs(
    given: Mapping[str, Any], batch_size: int, n_rows: int, n_inputs: int, task: Task
) -> list[memory.Need]:
    widths, counts = _sizes(given, n_rows, task)
    samples, paths, members = (
        as_count(given[k], k) for k in ("n_train_samples", "n_predict_samples", "n_members")
    )
    needs = [memory.of_mixture(paths * members)]
    if task.interpolates(n_rows):  # each path has a factor of all rows
        needs.append(memory.Need(8 * 3 * paths * n_rows**2, "Lower n_predict_samples"))
    for h, (m, width, inputs) in enumerate(zip(counts, widths, (n_inputs, *widths), strict=False)):
        # All paths agree until they have passed the first layer.
        needs += memory.of_layer(
            m, width, inputs, batch_size * (samples if h else 1), paths if h else 1
        )
        needs.append(
            memory.Need(8 * members * width * m * m, "Lower n_members, n_inducing or width")
        )
    return needs


def _architecture(given: Mapping[str, Any], n_rows: int, n_inputs: int, task: Task) -> Architecture:
    widths, n_inducing = _sizes(given, n_rows, task)
    n_layers = len(widths)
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
    likelihood = as_likelihood(given["likelihood"]) if task.shares is None else Softmax(task.shares)
    check_tails(likelihood, warp)
    look_up(str(given["flow_type"]), FLOW_TYPES, "flow_type")
    return Architecture(
        widths=widths,
        n_inducing=n_inducing,
        kernels=kernels,
        flows=flows,
        flow_type=given["flow_type"],
        likelihood=likelihood,
        target_warp=warp,
    )


def _implied_layers(arguments: Mapping[str, Any]) -> int | None:
    if not is_auto(arguments["n_layers"]):
        count = as_count(arguments["n_layers"], "n_layers")
        memory.require([memory.Need(_COMPILING * count, "Lower n_layers")])
        return count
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
