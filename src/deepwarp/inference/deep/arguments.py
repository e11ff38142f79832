"""Resolve an estimator's arguments into a `DeepSpec`, the configuration of a deep GP."""

import math
import numbers
from collections.abc import Iterator, Mapping
from functools import partial
from typing import cast

import equinox as eqx

from deepwarp.arguments import as_count, as_flag, is_auto, look_up, one_or_each
from deepwarp.core.flows.base import Flow
from deepwarp.core.flows.layer_flow import check_layer_flow
from deepwarp.core.flows.named import as_flow
from deepwarp.core.flows.network import FLOW_TYPES
from deepwarp.core.kernels import as_kernel
from deepwarp.exceptions import warn, warn_of_unused
from deepwarp.inference import needs
from deepwarp.inference.configuration import OutputSpec, given_flow, output_specs
from deepwarp.inference.deep.spec import DeepSpec
from deepwarp.inference.defaults import (
    FALLBACK_LIKELIHOODS,
    MANY_ROWS,
    PAPER,
    PRECISIONS,
    Effort,
    Task,
    deep_defaults,
    effort_named,
    required_steps,
    task_defaults,
)
from deepwarp.models.dsvi.initialise import INITIAL_VALUES, Architecture
from deepwarp.runtime import limits, memory
from deepwarp.training.jobs import n_workers

Arguments = Mapping[str, object]

# `from_paper` sets these even without a hidden layer, so they cause no unused-argument warning.
_OF_ANY_DEPTH = {name: PAPER[name] for name in ("width", "flow")}
_WARM = 0.25  # A warm start takes this share of the steps.
_MIN_PATHS = 8


def resolve(
    arguments: Arguments,
    n_rows: int,
    n_inputs: int,
    task: Task | None = None,
    *,
    earlier: Arguments | None = None,
) -> DeepSpec:
    """Check the arguments and fill in the automatic ones.

    A warm start from the `earlier` settings takes fewer steps, and keeps the likelihood.
    """
    task, effort, noise = task or Task(), effort_named(arguments["effort"]), _noise_found(earlier)
    output_flow = given_flow(arguments["output_flow"], "output_flow")
    outputs = output_specs(arguments, task, noise)
    interpolates = task.has_exact_last_layer(n_rows) and output_flow is None
    of_task = task_defaults(task, effort, n_rows, n_inputs, interpolates)
    auto = deep_defaults(effort, n_rows, n_inputs, _implied_layers(arguments)) | of_task
    given, min_iter = _filled_in(arguments, auto, effort, n_rows, warm=earlier is not None)
    built = partial(_architecture, n_rows=n_rows, task=task, flow=output_flow, outputs=outputs)
    architecture, usual = (
        built(given),
        built(deep_defaults(effort, n_rows, n_inputs, None) | of_task),
    )
    # With an exact last layer, kernel="auto" alternates kernels between the ensemble members.
    any_kernel = is_auto(arguments["kernel"])
    max_iter = as_count(given["max_iter"], "max_iter", limits.STEPS)
    given["n_inducing"] = architecture.n_inducing
    given["target_warp"] = one_or_each(task.outputs, [output.warp_argument for output in outputs])
    spec = DeepSpec(
        architecture=architecture,
        max_iter=max_iter,
        min_iter=min_iter,
        early_stopping=as_flag(given["early_stopping"], "early_stopping"),
        anneal=as_flag(given["anneal"], "anneal"),
        batch_size=as_count(given["batch_size"], "batch_size"),
        learning_rate=_rate(given["learning_rate"]),
        n_train_samples=as_count(given["n_train_samples"], "n_train_samples"),
        n_predict_samples=as_count(given["n_predict_samples"], "n_predict_samples"),
        may_drop_paths=is_auto(arguments["n_predict_samples"])
        and n_rows > MANY_ROWS
        and not task.is_classification,
        precision=look_up(str(given["precision"]), PRECISIONS, "precision"),
        natural=as_flag(given["natural_gradients"], "natural_gradients"),
        n_members=as_count(given["n_members"], "n_members", limits.RESTARTS),
        has_default_architecture=_same_layers(architecture, usual)
        and (any_kernel or not interpolates),
        interpolates=interpolates,
        any_kernel=any_kernel,
        auto_likelihood=noise,
        outputs=outputs,
        likelihoods={
            name: o.likelihood_argument for name, o in zip(task.outputs, outputs, strict=True)
        },
        chosen={name: given[name] for name in auto},
    )
    at_a_time = n_workers(cast(int | None, given["n_jobs"]), spec.n_members)
    memory.require(needs.of_deep_gps(spec, n_rows, n_inputs), at_a_time)
    for kernel, inputs in zip(architecture.kernels, (n_inputs, *architecture.widths), strict=False):
        as_kernel(kernel).for_inputs(inputs)
    for name, reason in _unused(spec):
        if arguments[name] not in (None, (), "auto", auto.get(name), _OF_ANY_DEPTH.get(name)):
            warn_of_unused(name, reason)
    if len(architecture.widths) > 1:
        warn_of_few_paths(spec.n_predict_samples)
    return spec


def _filled_in(
    arguments: Arguments, auto: Arguments, effort: Effort, n_rows: int, *, warm: bool
) -> tuple[dict[str, object], int]:
    """Return the arguments with each "auto" filled in, and the fewest steps before stopping."""
    given = {k: auto.get(k, value) if is_auto(value) else value for k, value in arguments.items()}
    given["batch_size"] = size = _capped(as_count(given["batch_size"], "batch_size"), n_rows, 256)
    epoch = -(-n_rows // size)
    min_iter = epoch if warm else max(epoch, required_steps(effort, n_rows))
    if is_auto(arguments["max_iter"]):
        steps = as_count(auto["max_iter"], "max_iter") * (_WARM if warm else 1)
        given["max_iter"] = max(round(steps), min_iter)
    return given, min_iter


def _same_layers(first: Architecture, second: Architecture) -> bool:
    plans = (plan._replace(kernels=tuple(map(as_kernel, plan.kernels))) for plan in (first, second))
    return bool(eqx.tree_equal(*plans))


def warn_of_few_paths(count: int) -> None:
    if count < _MIN_PATHS:
        warn(
            f"n_predict_samples={count} cannot carry the hidden layers' uncertainty, so intervals "
            f"may be far too narrow. Give at least {_MIN_PATHS}, or leave it out."
        )


def _noise_found(settings: Arguments | None) -> str:
    named = (settings or {}).get("likelihood")
    values = named.values() if isinstance(named, Mapping) else [named]
    return next(
        (noise for noise in FALLBACK_LIKELIHOODS if noise in map(str, values)),
        FALLBACK_LIKELIHOODS[0],
    )


def _rate(value: object) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not 0 < float(value) < math.inf
    ):
        raise ValueError(f"learning_rate must be a number above 0, such as 0.01; got {value!r}.")
    return float(value)


def _architecture(
    given: Arguments, n_rows: int, task: Task, flow: Flow | None, outputs: tuple[OutputSpec, ...]
) -> Architecture:
    n_layers = as_count(given["n_layers"], "n_layers")
    widths = (as_count(width, "width") for width in _each(given, "width", n_layers - 1))
    counts = (as_count(m, "n_inducing") for m in _each(given, "n_inducing", n_layers))
    kernels = _each(given, "kernel", n_layers)
    if not isinstance(given["flow"], tuple | list):
        as_flow(given["flow"])  # A mistake is named even if there is no hidden layer.
    last = as_flow("affine") if task.shares_last_gp else flow
    flows = (*map(as_flow, _each(given, "flow", n_layers - 1)), last)
    for each in filter(None, flows):
        check_layer_flow(each)
    look_up(flow_type := str(given["flow_type"]), FLOW_TYPES, "flow_type")
    return Architecture(
        widths=(*widths, task.width),
        n_inducing=tuple(_capped(m, n_rows, 128) for m in counts),
        kernels=tuple(k if isinstance(k, str) else as_kernel(k) for k in kernels),
        flows=flows,
        flow_type=flow_type,
        likelihoods=tuple(output.likelihood for output in outputs),
        warps=tuple(cast("Flow | None", output.warp) for output in outputs),
        n_classes=None if task.class_frequencies is None else len(task.class_frequencies),
        start=look_up(str(given["init"]), INITIAL_VALUES, "init"),
    )


def _unused(spec: DeepSpec) -> Iterator[tuple[str, str]]:
    """Yield the arguments that this model has no use for, each with the reason."""
    layers, interpolates = spec.architecture, spec.interpolates
    if len(layers.widths) == 1:
        yield "width", "n_layers=1 has no hidden layer"
        yield "flow", "n_layers=1 has no hidden layer, and its own flow is output_flow"
        if interpolates:
            yield "n_inducing", "under this known noise, one layer is an exact GP"
    if not any(layers.flows):
        yield "flow_type", "the model has no flow"
    if interpolates:
        yield "devices", "under this known noise the fit runs on one device"


def _implied_layers(arguments: Arguments) -> int | None:
    if not is_auto(arguments["n_layers"]):
        count = as_count(arguments["n_layers"], "n_layers")
        memory.require([needs.of_compiling(count)])
        return count
    for name, last in (("width", 1), ("flow", 1), ("kernel", 0), ("n_inducing", 0)):
        if isinstance(value := arguments[name], tuple | list):
            return len(value) + last
    return None


def _capped(size: int, n_rows: int, least: int) -> int:
    """Cap a size at `n_rows` rounded up to a power of two, which limits recompilation."""
    return min(size, max(least, 1 << (n_rows - 1).bit_length()))


def _each(given: Arguments, name: str, count: int) -> tuple[object, ...]:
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
