"""From the estimator's arguments to the kinds of model that take part, usually without JAX."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from deepwarp.arguments import (
    as_count,
    as_flag,
    by_output,
    check_verbose,
    is_auto,
    look_up,
    one_or_each,
)
from deepwarp.core.flows.monotone import Increasing
from deepwarp.core.kernels import Kernel, as_kernel
from deepwarp.core.likelihoods import Known, Likelihood, Softmax, as_likelihood, with_warp
from deepwarp.core.parameters import to_vector
from deepwarp.data.streams import sample_size
from deepwarp.exceptions import warn_of_unused
from deepwarp.inference.defaults import (
    FEW_INPUTS,
    FEW_ROWS,
    NOISES,
    PRECISIONS,
    Task,
    deep_defaults,
    effort_named,
    task_defaults,
)
from deepwarp.inference.targets import Extremes
from deepwarp.runtime import memory

if TYPE_CHECKING:
    from deepwarp.core.flows.base import Flow
    from deepwarp.inference.deep.spec import DeepSpec

Arguments = Mapping[str, object]
Depth = Literal["never", "if needed", "always"]

NEIGHBOURS = "neighbours"
_BY_OUTPUT = ("likelihood", "target_warp")
# To give any of these a value that "auto" would not is to ask for a deep GP.
_OF_DEEP_GPS = (
    *("width", "n_inducing", "flow", "flow_type", "output_flow", "natural_gradients"),
    *("batch_size", "learning_rate", "n_train_samples", "n_predict_samples", "init"),
)
_MOST_DENSE = 8192  # This bounds the rows of a dense solver, and rows times classes.
# Among many inputs, a sample of a table so many times longer adds nothing to a deep GP.
_THINNEST = 10
_NEIGHBOURS_BYTES = 6000  # A fit by neighbours needs so many for each row.


class OutputSpec(NamedTuple):
    """How one output is observed."""

    likelihood: Likelihood
    is_open: bool = False  # If so, the fit may choose another likelihood.
    finds_warp: bool = False  # If so, exact GPs search for a warp of the target.
    warp: Increasing | None = None  # This one is given.
    given: tuple[object, object] = (None, None)  # These arguments name the likelihood and the warp.
    extremes: tuple[Extremes, ...] = ()  # These targets may need a model of their own.

    @property
    def is_automatic(self) -> bool:
        """Whether it is what "auto" gives, by that name or its own."""
        is_flexible = self.likelihood.is_heavy_tailed and self.likelihood.is_heteroscedastic
        return is_flexible and self.warp is None


class Configuration(NamedTuple):
    task: Task
    outputs: tuple[OutputSpec, ...]
    exact: bool  # If so, exact GPs take part.
    kernel: Kernel | None  # Exact GPs have this one, or else their default.
    most_dense: int  # Beyond so many rows, they condition each on its neighbours.
    max_steps: int  # They take at most so many Newton steps.
    splits_targets: bool  # If so, point masses and extreme targets are modelled apart.
    depth: Depth
    shallow_settings: dict[str, object]  # These arguments would give the exact GPs alone.
    deep: Callable[[], "DeepSpec"]  # This imports JAX, and so is called only when needed.
    by_output: tuple["Configuration", ...] = ()  # It is empty unless each output is fitted alone.

    @property
    def parts(self) -> tuple["Configuration", ...]:
        return self.by_output or (self,)

    def settings(self, *, deep: bool) -> dict[str, object]:
        """Return the arguments that would give this fit, with `deep` GPs or without."""
        if not deep:
            return self.shallow_settings
        own = ["input_warp", "exact_gp"]
        own += ["target_warp"] * (self.exact and self.outputs[0].finds_warp)
        return self.deep().settings | {name: self.shallow_settings[name] for name in own}

    def with_outputs(self, outputs: Sequence[OutputSpec]) -> "Configuration":
        each = (
            part.with_outputs([own]) for part, own in zip(self.by_output, outputs, strict=False)
        )
        return self._replace(outputs=tuple(outputs), by_output=tuple(each))


def configure(
    arguments: Arguments,
    n_rows: int,
    n_inputs: int,
    task: Task,
    *,
    earlier: Arguments | None = None,
) -> Configuration:
    """Check the arguments. To go on from the `earlier` settings of deep GPs is to ask for them."""
    effort, solver = effort_named(arguments["effort"]), _solver(arguments["exact_gp"])
    n_sampled, is_long = sample_size(n_inputs), n_rows > FEW_ROWS
    usual = deep_defaults(effort, n_rows, n_inputs, None)
    usual |= task_defaults(task, effort, n_rows, n_inputs, task.interpolates(n_rows))
    no_deep = arguments["n_members"] == 0 and not isinstance(arguments["n_members"], bool)
    of_deep = _arguments_of_deep_gps(arguments, usual, task)
    wants_deep = not no_deep and bool(of_deep or earlier or effort.always_deep)
    is_dense_enough = n_rows <= _THINNEST * n_sampled or n_inputs <= FEW_INPUTS
    exact_pays = not is_long or (task.shares is None and is_dense_enough)
    if must_interpolate := task.noise_free and is_long:
        _check_interpolation(n_rows, n_sampled, bool(of_deep and not no_deep) or solver is False)
        wants_deep = False
    has_exact = not is_long or solver in (True, NEIGHBOURS) or (solver == "auto" and exact_pays)
    is_shallow = has_exact and not wants_deep and not task.has_deep_checkpoint
    if len(task.outputs) > 1 and (task.noise_free or no_deep or is_shallow):
        return _configure_each(arguments, n_rows, n_inputs, task, earlier)

    for_deep = {**arguments, "n_members": "auto", "n_layers": "auto"} if no_deep else arguments
    deep = cache(partial(_deep_spec, for_deep, n_rows, n_inputs, task, earlier))
    outputs = output_specs(arguments, task)
    learns_warp = any(len(to_vector(output.warp)) for output in outputs)
    wants_deep |= learns_warp and not no_deep
    given = {k: usual.get(k, value) if is_auto(value) else value for k, value in arguments.items()}
    _check_shared(given)
    obstacle = _obstacle_to_exact(arguments, task, outputs, n_rows, learns_warp)
    if solver == "auto" and not (no_deep or must_interpolate):
        is_usual = not wants_deep or (task.shares is None and deep().is_usual)
        exact_suits = not obstacle and is_usual and bool((earlier or {}).get("exact_gp", True))
        exact = exact_suits and exact_pays
    elif (exact_suits := (exact := solver is not False)) and obstacle:
        cause = (
            "n_members=0" if no_deep else "noise=0" if solver == "auto" else f"exact_gp={solver!r}"
        )
        raise ValueError(f"{cause} {obstacle}. Leave it out.")
    if no_deep and not exact:
        raise ValueError("n_members=0 and exact_gp=False leave no model. Leave one of them out.")
    most_dense = _MOST_DENSE if solver is True else FEW_ROWS * (is_long or solver != NEIGHBOURS)
    if exact:
        by_row = 8 * 8 * n_rows if n_rows <= most_dense else _NEIGHBOURS_BYTES
        memory.require([memory.Requirement(by_row * min(n_rows, n_sampled), "Turn exact_gp off")])
    if wants_deep or not exact:
        deep()  # Its mistakes are then found before any training.

    # Beside a deep GP, to name the kernel that its layers would have anyway changes nothing.
    named = arguments["kernel"]
    is_default = is_auto(named) or "kernel" in of_deep or (wants_deep and named == usual["kernel"])
    kernel = None if is_default else as_kernel(named)
    if kernel is not None:
        kernel.for_inputs(n_inputs)
    shallow = deep_defaults(effort, n_rows, n_inputs, 1)
    for name in of_deep if no_deep else ():
        if arguments[name] != shallow.get(name):
            warn_of_unused(name, "n_members=0 fits no deep GP")
    shallow |= {"max_iter": given["max_iter"], "n_members": 0}
    shallow |= {"input_warp": arguments["input_warp"], "kernel": "auto" if is_default else named}
    shallow["exact_gp"] = exact and (n_rows <= most_dense or NEIGHBOURS)
    shallow["likelihood"], warp = outputs[0].given
    shallow["target_warp"] = "auto" if outputs[0].finds_warp else warp
    # Hidden layers have not been seen to help classes or a few counts.
    stays_shallow = no_deep or kernel is not None or task.shares is not None
    stays_shallow |= task.noise_free if is_long else outputs[0].likelihood.is_discrete
    depth: Depth = (
        "always" if wants_deep or not exact else "never" if stays_shallow else "if needed"
    )
    max_steps = min(effort.exact_steps, as_count(given["max_iter"], "max_iter"))
    of_exact = exact, kernel, most_dense, max_steps, exact_suits
    return Configuration(task, outputs, *of_exact, depth, shallow, deep)


def output_specs(
    arguments: Arguments, task: Task, noise: str = NOISES[0]
) -> tuple[OutputSpec, ...]:
    """Resolve each output's likelihood and warp, where the likelihood "auto" stands for `noise`."""
    if task.shares is not None:
        return (OutputSpec(Softmax(task.shares)),)
    flow, outputs = given_flow(arguments["output_flow"], "output_flow"), []
    likelihoods, warps = (by_output(arguments[k], task.outputs, k, "auto") for k in _BY_OUTPUT)
    for name, named, warp, known in zip(task.outputs, likelihoods, warps, task.noises, strict=True):
        try:
            outputs.append(_output_spec(named, warp, known, flow, noise))
        except ValueError as error:
            raise ValueError(f"Output {name!r}: {error}") if task.width > 1 else error from None
    return tuple(outputs)


def given_flow(value: object, argument: str) -> "Flow | None":
    if value is None or is_auto(value):
        return None
    from deepwarp.core.flows.named import as_flow

    return as_flow(value, argument)


def joined_settings(each: Sequence[Arguments], outputs: Sequence[str]) -> dict[str, object]:
    """Join those of outputs that were fitted alone. Only two arguments take a dict by output."""
    settings = dict(each[0])
    for name in settings:
        if len({repr(own[name]) for own in each}) > 1:
            values = [own[name] for own in each]
            settings[name] = one_or_each(outputs, values) if name in _BY_OUTPUT else "auto"
    return settings


def _configure_each(
    arguments: Arguments, n_rows: int, n_inputs: int, task: Task, earlier: Arguments | None
) -> Configuration:
    each, parts = {k: by_output(arguments[k], task.outputs, k, "auto") for k in _BY_OUTPUT}, []
    for output, name in enumerate(task.outputs):
        own = {**arguments, **{k: entries[output] for k, entries in each.items()}}
        try:
            parts.append(configure(own, n_rows, n_inputs, task.output(output), earlier=earlier))
        except ValueError as error:
            raise ValueError(f"Output {name!r}: {error}") from None
    outputs = tuple(part.outputs[0] for part in parts)
    return parts[0]._replace(task=task, outputs=outputs, by_output=tuple(parts))


def _output_spec(
    named: object, named_warp: object, known: tuple[float, float], flow: "Flow | None", noise: str
) -> OutputSpec:
    warp, (least, most) = given_flow(named_warp, "target_warp"), known
    # A flow, a warp or a known noise is the user's own account of the noise's shape.
    is_open = is_auto(named) and flow is None and warp is None and bool(np.isnan(least))
    named = noise if is_open else "gaussian" if is_auto(named) else named
    likelihood = as_likelihood(named)
    if not np.isnan(least):
        if likelihood.is_discrete or likelihood.is_heavy_tailed or likelihood.is_heteroscedastic:
            raise ValueError("A known noise is normal. Leave out either noise or likelihood.")
        if warp is not None and most > 0:
            raise ValueError(
                "A known noise is in the target's units, and under a target_warp the noise is in "
                "warped ones. Give an output_flow instead, such as 'exp' for the warp 'log'."
            )
        if flow is not None and least == 0:
            raise ValueError(
                "With noise=0, an output_flow is the inverse of a target_warp. Give that instead, "
                "such as 'log' for the flow 'exp'."
            )
        likelihood = Known()
    with_warp(likelihood, warp).check_flow(flow)
    given = named, None if is_auto(named_warp) else named_warp
    output = OutputSpec(likelihood, is_open, False, warp, given)
    may_warp = is_auto(named_warp) and flow is None and (output.is_automatic or most == 0)
    return output._replace(finds_warp=bool(may_warp))


def _deep_spec(
    arguments: Arguments, n_rows: int, n_inputs: int, task: Task, earlier: Arguments | None
) -> "DeepSpec":
    from deepwarp.inference.deep.arguments import resolve

    return resolve(arguments, n_rows, n_inputs, task, earlier=earlier)


def _solver(exact_gp: object) -> bool | str:
    if isinstance(exact_gp, str) and exact_gp in ("auto", NEIGHBOURS):
        return exact_gp
    return as_flag(exact_gp, f"exact_gp, unless it is {NEIGHBOURS!r},")


def _check_interpolation(n_rows: int, n_sampled: int, wants_deep: bool) -> None:
    """On a long table, only the Vecchia approximation passes through every row."""
    remedy = "or a small noise, under which the mean passes near the rows."
    if n_rows > n_sampled:
        raise ValueError(
            f"noise=0 takes at most {n_sampled} rows of so many columns, and there are {n_rows}. "
            f"Give fewer, {remedy}"
        )
    if wants_deep:
        raise ValueError(
            f"noise=0 takes at most {FEW_ROWS} rows if you ask for a deep GP, and there are "
            f"{n_rows}. Give fewer, no arguments of the layers, {remedy}"
        )


def _arguments_of_deep_gps(arguments: Arguments, usual: Arguments, task: Task) -> list[str]:
    """Return the names of those that ask for a deep GP."""
    # A kernel for each layer asks for layers. So does any kernel of a deep GP in a checkpoint.
    is_layered = isinstance(arguments["kernel"], tuple | list) or task.has_deep_checkpoint
    compared = (*_OF_DEEP_GPS, *["kernel"] * is_layered)
    names = [k for k in compared if repr(arguments[k]) not in (repr("auto"), repr(usual[k]))]
    names += ["n_layers"] * (not is_auto(arguments["n_layers"]))
    names += ["n_members"] * (repr(arguments["n_members"]) not in (repr("auto"), "0"))
    return names + ["devices"] * (arguments["devices"] is not None)


def _check_shared(given: Arguments) -> None:
    """Check the arguments that a deep GP may yet need, though they do not ask for one."""
    check_verbose(given["verbose"])
    look_up(str(given["precision"]), PRECISIONS, "precision")
    for name in ("early_stopping", "anneal"):
        as_flag(given[name], name)


def _obstacle_to_exact(
    arguments: Arguments, task: Task, outputs: Sequence[OutputSpec], n_rows: int, learns_warp: bool
) -> str:
    """Return the words of whatever rules exact GPs out, or empty text."""
    if len(outputs) > 1:
        return "takes several outputs only without hidden layers"
    if not is_auto(arguments["output_flow"] or "auto"):
        return "takes no output_flow"
    if task.bounded[0] and outputs[0].likelihood.is_discrete:
        return "takes no counts with target_bounds"
    if task.by_flows or (task.width > 1 and n_rows * task.width > _MOST_DENSE):
        return f"takes last_layer='gps', and at most {_MOST_DENSE} rows times classes"
    is_dense = task.shares is not None or _solver(arguments["exact_gp"]) is True
    if is_dense and n_rows > _MOST_DENSE:
        return f"takes at most {_MOST_DENSE} rows, not {n_rows}"
    return "takes no target_warp that is learned, since exact GPs find their own" * learns_warp
