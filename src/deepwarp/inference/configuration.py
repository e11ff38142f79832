"""From the estimator's arguments to the kinds of model that take part, usually without JAX."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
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
    FALLBACK_LIKELIHOODS,
    FEW_INPUTS,
    MAX_DENSE_ROWS,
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
# Hidden layers are a move of the exact GPs' search, or else those of a doubly stochastic deep GP,
# which either competes with the exact GPs or is kept whatever its score.
Depth = Literal["never", "exact", "competing", "always"]

NEIGHBOURS = "neighbours"
_BY_OUTPUT = ("likelihood", "target_warp")
# Setting any of these to a value other than its default requests a deep GP.
_DEEP_ARGUMENTS = (
    *("width", "n_inducing", "flow", "flow_type", "output_flow", "natural_gradients"),
    *("batch_size", "learning_rate", "n_train_samples", "n_predict_samples", "init"),
)
_MAX_REQUESTED_DENSE = 8192  # On request, a dense solver takes this many rows.
_MAX_ROWS_TIMES_CLASSES = 2**17  # Beyond this, one deep GP is far faster than a GP for each class.
# In high dimensions, exact GPs are skipped if they would see under a tenth of the rows.
_MAX_SUBSAMPLING_RATIO = 10
_DENSE_MATRICES, _VECCHIA_BYTES_PER_ROW = 8, 6000  # These measure each solver's memory.


class OutputSpec(NamedTuple):
    """How one output is observed."""

    likelihood: Likelihood
    auto_likelihood: bool = False  # If so, the fit may choose another likelihood.
    searches_warp: bool = False  # If so, exact GPs search for a warp of the target.
    warp: Increasing | None = None  # The user gave this warp.
    likelihood_argument: object = None  # The estimator arguments that reproduce this spec.
    warp_argument: object = None
    extremes: tuple[Extremes, ...] = ()  # These targets may need a model of their own.

    @property
    def has_default_likelihood(self) -> bool:
        """Whether the noise is a heteroscedastic Student t, and no warp is given."""
        is_flexible = self.likelihood.is_heavy_tailed and self.likelihood.is_heteroscedastic
        return is_flexible and self.warp is None


class Configuration(NamedTuple):
    task: Task
    outputs: tuple[OutputSpec, ...]
    exact: bool  # If so, exact GPs take part.
    kernel: Kernel | None  # Exact GPs have this one, or else their default.
    max_dense_rows: int  # With more rows, exact GPs use the Vecchia approximation.
    max_steps: int  # This limits an exact GP's Newton steps.
    splits_targets: bool  # If so, point masses and extreme targets are modelled apart.
    depth: Depth
    shallow_settings: dict[str, object]  # These arguments reproduce the exact GPs alone.
    deep: Callable[[], "DeepSpec"]  # This imports JAX, and so is called only when needed.
    by_output: tuple["Configuration", ...] = ()  # It is empty unless each output is fitted alone.

    @property
    def parts(self) -> tuple["Configuration", ...]:
        return self.by_output or (self,)

    @property
    def may_deepen(self) -> bool:
        """Whether exact GPs may get hidden layers, and a classifier a forest."""
        return self.depth != "never" and self.kernel is None

    def settings(self, *, deep: bool) -> dict[str, object]:
        """Return the arguments that would give this fit, with sparse `deep` GPs or without."""
        if not deep:
            return self.shallow_settings
        names = ["input_warp", "exact_gp"]
        if self.exact and self.outputs[0].searches_warp:
            names.append("target_warp")
        return self.deep().settings | {name: self.shallow_settings[name] for name in names}

    def with_outputs(self, outputs: Sequence[OutputSpec]) -> "Configuration":
        pairs = zip(self.by_output, outputs, strict=False)
        by_output = tuple(part.with_outputs([output]) for part, output in pairs)
        return self._replace(outputs=tuple(outputs), by_output=by_output)


def configure(
    arguments: Arguments,
    n_rows: int,
    n_inputs: int,
    task: Task,
    *,
    earlier: Arguments | None = None,
) -> Configuration:
    """Decide whether exact GPs, deep GPs or both are fitted, and resolve their settings.

    Deep GPs are always fitted if an argument, the effort or a warm start (`earlier`) asks for them,
    or if no exact GP is. Otherwise they are tried only on a long table.
    """
    # A grid search may give NumPy's scalars, which must compare as Python's do.
    arguments = {k: v.item() if isinstance(v, np.generic) else v for k, v in arguments.items()}
    effort, solver = effort_named(arguments["effort"]), _solver(arguments["exact_gp"])
    defaults = deep_defaults(effort, n_rows, n_inputs, None)
    defaults |= task_defaults(task, effort, n_rows, n_inputs, task.has_exact_last_layer(n_rows))
    no_deep = arguments["n_members"] == 0 and not isinstance(arguments["n_members"], bool)
    deep_arguments = _arguments_of_deep_gps(arguments, defaults, task)
    if task.roles:
        _check_roles(task.roles[0], [] if no_deep else deep_arguments, solver)
    wants_deep = not (no_deep or task.roles) and bool(
        deep_arguments or earlier or effort.always_deep
    )
    is_large = n_rows > MAX_DENSE_ROWS
    if must_interpolate := task.noise_free and is_large:
        refuses_exact = bool(deep_arguments and not no_deep) or solver is False
        _check_interpolation(n_rows, sample_size(n_inputs), refuses_exact)
        wants_deep = False
    is_worthwhile = bool(task.roles) or _exact_is_worthwhile(n_rows, n_inputs, task)
    may_be_exact = is_worthwhile if solver == "auto" else (solver is not False or not is_large)
    is_shallow = may_be_exact and not wants_deep and not task.has_deep_checkpoint
    if len(task.outputs) > 1 and (task.noise_free or no_deep or is_shallow):
        return _configure_each(arguments, n_rows, n_inputs, task, earlier)

    for_deep = {**arguments, "n_members": "auto", "n_layers": "auto"} if no_deep else arguments
    deep = _LazyDeepSpec(for_deep, n_rows, n_inputs, task, earlier)
    outputs = output_specs(arguments, task)
    wants_deep |= _learns_warp(outputs) and not no_deep
    resolved = {k: defaults.get(k, v) if is_auto(v) else v for k, v in arguments.items()}
    _check_shared(resolved)
    obstacle = _obstacle_to_exact(arguments, task, outputs, n_rows)
    if task.roles and obstacle:
        raise ValueError(f"A model with {task.roles[0]} {obstacle}. Leave one of the two out.")
    if solver == "auto" and not (no_deep or must_interpolate):
        # Exact GPs would dilute a deep GP that the user has shaped.
        is_custom = wants_deep and (task.is_classification or not deep().has_default_architecture)
        is_applicable = not (obstacle or is_custom) and bool((earlier or {}).get("exact_gp", True))
        exact = is_applicable and is_worthwhile
    else:
        exact = is_applicable = solver is not False
        _check_request(solver, no_deep, obstacle)
    max_dense_rows = _max_dense_rows(solver, n_rows, n_inputs) if exact else MAX_DENSE_ROWS
    if wants_deep or not exact:
        deep()  # Its mistakes are then found before any training.

    # If a deep GP is requested, naming its default kernel leaves the exact GPs their own default.
    named, kernel = arguments["kernel"], None
    is_default = is_auto(named) or (wants_deep and named == defaults["kernel"])
    if not is_default and "kernel" not in deep_arguments:
        kernel = as_kernel(named)
        kernel.for_inputs(n_inputs)
    one_layer = deep_defaults(effort, n_rows, n_inputs, 1)
    for name in deep_arguments if no_deep else ():
        if arguments[name] != one_layer.get(name):
            warn_of_unused(name, "n_members=0 fits no deep GP")
    shallow_settings = one_layer | {
        "kernel": "auto" if kernel is None else named,
        "target_warp": "auto" if outputs[0].searches_warp else outputs[0].warp_argument,
        "likelihood": outputs[0].likelihood_argument,
        "n_members": 0,
        "max_iter": resolved["max_iter"],
        "input_warp": arguments["input_warp"],
        "exact_gp": NEIGHBOURS if exact and n_rows > max_dense_rows else exact,
    }
    depth: Depth = "never" if no_deep or kernel is not None else "exact"
    if (
        depth == "exact"
        and is_large
        and not (task.noise_free or task.is_classification or task.roles)
    ):
        depth = "competing"
    return Configuration(
        task,
        outputs,
        exact,
        kernel,
        max_dense_rows,
        max_steps=min(effort.exact_steps, as_count(resolved["max_iter"], "max_iter")),
        # The gates of hurdles and experts are exact GPs, and a mixture of parts is not monotone.
        splits_targets=is_applicable and "monotone" not in task.roles,
        depth="always" if wants_deep or not exact else depth,
        shallow_settings=shallow_settings,
        deep=deep,
    )


def output_specs(
    arguments: Arguments, task: Task, default: str = FALLBACK_LIKELIHOODS[0]
) -> tuple[OutputSpec, ...]:
    """Resolve each output's likelihood and warp, where "auto" stands for the `default`."""
    if task.class_frequencies is not None:
        return (OutputSpec(Softmax(task.class_frequencies)),)
    if "exposure" in task.roles:
        default = "negative_binomial"
    flow, outputs = given_flow(arguments["output_flow"], "output_flow"), []
    likelihoods, warps = (by_output(arguments[k], task.outputs, k, "auto") for k in _BY_OUTPUT)
    for name, named, warp, known in zip(task.outputs, likelihoods, warps, task.noises, strict=True):
        try:
            outputs.append(_output_spec(named, warp, known, flow, default))
            if "exposure" in task.roles and not outputs[-1].likelihood.is_discrete:
                raise ValueError(
                    "exposure is for counts, with likelihood='poisson' or 'negative_binomial'. For "
                    "an amount, divide the target by its exposure instead."
                )
        except ValueError as error:
            if task.width == 1:
                raise
            raise ValueError(f"Output {name!r}: {error}") from None
    return tuple(outputs)


def asks_for_deep_gp(arguments: Arguments) -> bool:
    """Whether any argument, whatever the table, may call for a doubly stochastic deep GP."""
    if repr(arguments["n_members"]) == "0":
        return False
    is_given = (not is_auto(arguments.get(k, "auto")) for k in (*_DEEP_ARGUMENTS, "n_layers"))
    plain: dict[str, list[object]] = {
        "n_members": ["auto"],
        "devices": [None],
        "last_layer": ["gps"],
    }
    plain |= {"exact_gp": ["auto", True, NEIGHBOURS], "target_warp": ["auto", None, "log"]}
    departs = (
        repr(arguments.get(name, values[0])) not in map(repr, values)
        for name, values in plain.items()
    )
    return any(is_given) or any(departs)


def given_flow(value: object, argument: str) -> "Flow | None":
    if value is None or is_auto(value):
        return None
    from deepwarp.core.flows.named import as_flow

    return as_flow(value, argument)


def joined_settings(each: Sequence[Arguments], outputs: Sequence[str]) -> dict[str, object]:
    """Merge the outputs' settings. Any that differ become "auto", except those of `_BY_OUTPUT`."""
    settings = dict(each[0])
    for name in settings:
        if len(set(map(repr, values := [part[name] for part in each]))) > 1:
            settings[name] = one_or_each(outputs, values) if name in _BY_OUTPUT else "auto"
    return settings


def with_auto_depth(settings: Arguments) -> dict[str, object]:
    """Undo `n_members=0` in the settings of exact GPs, since it would rule out what was found."""
    return dict(settings) | dict.fromkeys(("n_layers", "n_members", *_DEEP_ARGUMENTS), "auto")


def _configure_each(
    arguments: Arguments, n_rows: int, n_inputs: int, task: Task, earlier: Arguments | None
) -> Configuration:
    each, parts = {k: by_output(arguments[k], task.outputs, k, "auto") for k in _BY_OUTPUT}, []
    for output, name in enumerate(task.outputs):
        of_output = {**arguments, **{k: entries[output] for k, entries in each.items()}}
        try:
            parts.append(
                configure(of_output, n_rows, n_inputs, task.output(output), earlier=earlier)
            )
        except ValueError as error:
            raise ValueError(f"Output {name!r}: {error}") from None
    outputs = tuple(part.outputs[0] for part in parts)
    return parts[0]._replace(task=task, outputs=outputs, by_output=tuple(parts))


def _output_spec(
    named: object, named_warp: object, known: tuple[float, float], flow: "Flow | None", default: str
) -> OutputSpec:
    warp, (least, most) = given_flow(named_warp, "target_warp"), known
    # A flow, a warp or a known noise is the user's own account of the noise's shape.
    auto_likelihood = is_auto(named) and flow is None and warp is None and bool(np.isnan(least))
    named = default if auto_likelihood else "gaussian" if is_auto(named) else named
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
    warp_argument = None if is_auto(named_warp) else named_warp
    output = OutputSpec(likelihood, auto_likelihood, False, warp, named, warp_argument)
    may_warp = is_auto(named_warp) and flow is None and (output.has_default_likelihood or most == 0)
    return output._replace(searches_warp=bool(may_warp))


@dataclass
class _LazyDeepSpec:
    """It is resolved at its first call. Unlike `functools.cache`, it can be sent to a worker."""

    arguments: Arguments
    n_rows: int
    n_inputs: int
    task: Task
    earlier: Arguments | None
    _spec: "DeepSpec | None" = None

    def __call__(self) -> "DeepSpec":
        from deepwarp.inference.deep.arguments import resolve

        self._spec = self._spec or resolve(
            self.arguments, self.n_rows, self.n_inputs, self.task, earlier=self.earlier
        )
        return self._spec


def _solver(exact_gp: object) -> bool | str:
    if isinstance(exact_gp, str) and exact_gp in ("auto", NEIGHBOURS):
        return exact_gp
    return as_flag(exact_gp, f"exact_gp, unless it is {NEIGHBOURS!r},")


def _exact_is_worthwhile(n_rows: int, n_inputs: int, task: Task) -> bool:
    sees_enough = n_rows <= _MAX_SUBSAMPLING_RATIO * sample_size(n_inputs) or n_inputs <= FEW_INPUTS
    if task.is_classification and task.has_deep_checkpoint:
        return False
    if task.is_classification and task.width > 1 and n_rows * task.width > _MAX_ROWS_TIMES_CLASSES:
        return False
    return n_rows <= MAX_DENSE_ROWS or sees_enough


def _max_dense_rows(solver: bool | str, n_rows: int, n_inputs: int) -> int:
    """Return the dense solver's row limit, and check that the chosen solver fits in memory."""
    limit = _MAX_REQUESTED_DENSE if solver is True else MAX_DENSE_ROWS
    if solver == NEIGHBOURS and n_rows <= limit:
        limit = 0
    per_row = 8 * _DENSE_MATRICES * n_rows if n_rows <= limit else _VECCHIA_BYTES_PER_ROW
    n_bytes = per_row * min(n_rows, sample_size(n_inputs))
    memory.require([memory.Requirement(n_bytes, "Turn exact_gp off")])
    return limit


def _check_request(solver: bool | str, no_deep: bool, obstacle: str) -> None:
    """Refuse arguments that demand exact GPs where none can be had."""
    if solver is False and no_deep:
        raise ValueError("n_members=0 and exact_gp=False leave no model. Leave one of them out.")
    if solver is not False and obstacle:
        cause = "noise=0" if solver == "auto" else f"exact_gp={solver!r}"
        raise ValueError(f"{'n_members=0' if no_deep else cause} {obstacle}. Leave it out.")


def _check_roles(role: str, deep_arguments: Sequence[str], solver: bool | str) -> None:
    if others := [*deep_arguments, *["exact_gp=False"] * (solver is False)]:
        raise ValueError(
            f"{role} needs exact GPs, which find their own hidden layers, but {others[0]} asks for "
            "a sparse deep GP. Leave one of the two out."
        )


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
            f"noise=0 takes at most {MAX_DENSE_ROWS} rows if you ask for a deep GP, and there are "
            f"{n_rows}. Give fewer rows, no deep GP arguments and no exact_gp=False, {remedy}"
        )


def _arguments_of_deep_gps(arguments: Arguments, defaults: Arguments, task: Task) -> list[str]:
    """Return the names of the arguments whose values request a deep GP."""
    # A kernel for each layer asks for layers. So does any kernel of a deep GP in a checkpoint.
    is_layered = isinstance(arguments["kernel"], tuple | list) or task.has_deep_checkpoint
    compared = (*_DEEP_ARGUMENTS, "kernel") if is_layered else _DEEP_ARGUMENTS
    asks = {k: repr(arguments[k]) not in (repr("auto"), repr(defaults[k])) for k in compared}
    asks["n_layers"] = not is_auto(arguments["n_layers"])
    asks["n_members"] = repr(arguments["n_members"]) not in (repr("auto"), "0")
    asks["devices"] = arguments["devices"] is not None
    return [name for name in asks if asks[name]]


def _check_shared(given: Arguments) -> None:
    """Validate the training options now, since a deep GP may be added later in the fit."""
    check_verbose(given["verbose"])
    look_up(str(given["precision"]), PRECISIONS, "precision")
    for name in ("early_stopping", "anneal"):
        as_flag(given[name], name)


def _obstacle_to_exact(
    arguments: Arguments, task: Task, outputs: Sequence[OutputSpec], n_rows: int
) -> str:
    """Return why exact GPs cannot be used, as part of an error message, or else empty text."""
    if len(outputs) > 1:
        return "takes several outputs only without hidden layers"
    if not is_auto(arguments["output_flow"] or "auto"):
        return "takes no output_flow"
    if task.bounded[0] and outputs[0].likelihood.is_discrete:
        return "takes no counts with target_bounds"
    if task.shares_last_gp:
        return "takes last_layer='gps'"
    if _solver(arguments["exact_gp"]) is True and n_rows > _MAX_REQUESTED_DENSE:
        return f"takes at most {_MAX_REQUESTED_DENSE} rows, not {n_rows}"
    if _learns_warp(outputs):
        return "takes no target_warp that is learned, since exact GPs find their own"
    return ""


def _learns_warp(outputs: Sequence[OutputSpec]) -> bool:
    return any(len(to_vector(output.warp)) for output in outputs)
