"""Which kinds of model a fit is to try. For the usual arguments, that is told without JAX."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, final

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
from deepwarp.arrays import Floats
from deepwarp.core.flows.monotone import Increasing
from deepwarp.core.traits import NAMED_TRAITS, Misfits, Traits, no_counts
from deepwarp.data.streams import sample_size
from deepwarp.exceptions import warn_of_unused
from deepwarp.inference.efforts import (
    FEW_INPUTS,
    FEW_ROWS,
    NOISES,
    PRECISIONS,
    Task,
    automatic,
    effort_named,
    for_task,
)
from deepwarp.inference.piles import Extremes
from deepwarp.runtime import memory

if TYPE_CHECKING:
    from deepwarp.inference.deep.spec import Spec

Arguments = Mapping[str, object]
Depth = Literal["never", "earned", "always"]

_BY_OUTPUT = ("likelihood", "target_warp")
# To give any of these a value that "auto" would not is to ask for hidden layers.
_OF_DEPTH = (
    *("width", "n_inducing", "kernel", "flow", "flow_type", "output_flow", "natural_gradients"),
    *("batch_size", "learning_rate", "n_train_samples", "n_predict_samples", "init"),
)
_MOST_EXACT = 8192  # rows
_MOST_EVENTS = 8192  # rows times classes, since each class takes a fit
# Among many inputs, the kept rows of a table so many times longer add nothing to hidden layers.
_THINNEST = 10
_NEIGHBOURLY = 6000  # bytes for each kept row
NEIGHBOURS = "neighbours"


class Observation(NamedTuple):
    """What is known of how one output is observed."""

    traits: Traits
    is_open: bool = False  # whether its noise is ours to choose
    finds_warp: bool = False  # whether an exact GP may warp it
    warp: Increasing | None = None  # that the user gave
    misfits: Callable[[Floats], Misfits | None] | None = None
    extremes: tuple[Extremes, ...] = ()  # targets that may need a model of their own

    @property
    def is_usual(self) -> bool:
        """Whether it has the noise of "auto", by that name or its own."""
        return self.traits == NAMED_TRAITS[NOISES[0]] and self.warp is None


@final
class Deferred:
    """The spec of the deep GPs, which is settled when it is first asked for."""

    def __init__(self, settle: Callable[[], "Spec"] | None, spec: "Spec | None" = None) -> None:
        self._settle, self._spec = settle, spec

    def __call__(self) -> "Spec":
        if self._spec is None:
            assert self._settle is not None
            self._spec = self._settle()
        return self._spec


class Configuration(NamedTuple):
    task: Task
    outputs: tuple[Observation, ...]
    exact: bool  # whether GPs that keep their rows take part
    most_exact: int  # rows, beyond which such a GP reads only the neighbours of each
    finds_piles: bool
    depth: Depth
    max_steps: int  # of an exact GP
    shallow_settings: dict[str, object]  # the arguments that would give exact GPs alone
    deep: Deferred
    alone: tuple["Configuration", ...] = ()  # by output, if each is fitted alone

    @property
    def parts(self) -> tuple["Configuration", ...]:
        return self.alone or (self,)

    def settings(self, *, deep: bool) -> dict[str, object]:
        """The arguments that would give this fit, if it has ended with `deep` GPs or without."""
        if not deep:
            return self.shallow_settings
        own = ["input_warp", "exact_gp"]
        own += ["target_warp"] * (self.exact and self.outputs[0].finds_warp)
        return self.deep().settings | {name: self.shallow_settings[name] for name in own}

    def with_outputs(self, outputs: Sequence[Observation]) -> "Configuration":
        alone = (one.with_outputs([own]) for one, own in zip(self.alone, outputs, strict=False))
        return self._replace(outputs=tuple(outputs), alone=tuple(alone))


def configure(
    arguments: Arguments,
    n_rows: int,
    n_inputs: int,
    task: Task,
    *,
    earlier: Arguments | None = None,
) -> Configuration:
    """Check the arguments. To go on from the `earlier` settings of deep GPs is to ask for them."""
    effort = effort_named(arguments["effort"])
    kept, long = sample_size(n_inputs), n_rows > FEW_ROWS
    usual = automatic(effort, n_rows, n_inputs, None)
    usual |= for_task(task, effort, n_rows, n_inputs, task.interpolates(n_rows))
    none = arguments["n_members"] == 0 and not isinstance(arguments["n_members"], bool)
    wishes = _wishes(arguments, usual)
    asked = not none and bool(wishes or earlier or effort.always_deep)
    each = {k: by_output(arguments[k], task.outputs, k, "auto") for k in _BY_OUTPUT}
    way, several = _way(arguments["exact_gp"]), len(task.outputs) > 1
    repays = not long or (
        task.shares is None and (n_rows <= _THINNEST * kept or n_inputs <= FEW_INPUTS)
    )
    few = not long or way in (True, NEIGHBOURS) or (way == "auto" and repays)
    if task.noise_free and long:
        _check_interpolation(n_rows, kept, asked=bool(wishes and not none) or way is False)
        asked = False
    if several and (task.noise_free or none or (few and not asked and not task.shares_layers)):
        alone = []
        for output, name in enumerate(task.outputs):
            narrowed = {**arguments, **{k: entries[output] for k, entries in each.items()}}
            try:
                alone.append(
                    configure(narrowed, n_rows, n_inputs, task.output(output), earlier=earlier)
                )
            except ValueError as error:
                raise ValueError(f"Output {name!r}: {error}") from None
        outputs = tuple(outline.outputs[0] for outline in alone)
        return alone[0]._replace(task=task, outputs=outputs, alone=tuple(alone))

    deep_arguments = {**arguments, "n_members": "auto", "n_layers": "auto"} if none else arguments
    deep = Deferred(partial(_settled, deep_arguments, n_rows, n_inputs, task, earlier))
    plain = [_by_name(task, *own) for own in zip(*each.values(), task.noises, strict=True)]
    if None in plain or not is_auto(arguments["output_flow"] or "auto"):
        outputs = deep().observations
        asked = asked or (not none and deep().learns_warp)
    else:
        outputs = tuple(filter(None, plain))
    given = {k: usual.get(k, value) if is_auto(value) else value for k, value in arguments.items()}
    _check_shared(given)
    fault = _rules_out_exact(arguments, task, outputs, n_rows)
    if any(output.warp is not None for output in outputs) and deep().learns_warp:
        fault = fault or "takes no target_warp that is learned, since exact GPs find their own"
    if way == "auto" and not (none or (task.noise_free and long)):
        usual_layers = not asked or (task.shares is None and deep().is_usual)
        suits = not fault and usual_layers and bool((earlier or {}).get("exact_gp", True))
        exact = suits and repays
    elif (suits := (exact := way is not False)) and fault:
        cause = "n_members=0" if none else f"exact_gp={way!r}" if way != "auto" else "noise=0"
        raise ValueError(f"{cause} {fault}. Leave it out.")
    most_exact = _MOST_EXACT if way is True else FEW_ROWS * (long or way != NEIGHBOURS)
    if none and not exact:
        raise ValueError("n_members=0 and exact_gp=False leave no model. Leave one of them out.")
    if exact:
        by_row = 8 * 8 * n_rows if n_rows <= most_exact else _NEIGHBOURLY
        memory.require([memory.Requirement(by_row * min(n_rows, kept), "Turn exact_gp off")])
    if asked or not exact:
        deep()  # whose mistakes are found before any training
    shallow = automatic(effort, n_rows, n_inputs, 1)
    for name in wishes if none else ():
        if arguments[name] != shallow.get(name):
            warn_of_unused(name, "n_members=0 fits no deep GP")
    shallow |= {"n_members": 0, "input_warp": arguments["input_warp"]}
    shallow["exact_gp"] = exact and (n_rows <= most_exact or NEIGHBOURS)
    shallow |= _named(each, outputs[0]) | {"max_iter": given["max_iter"]}
    shallow["target_warp"] = "auto" if outputs[0].finds_warp else shallow["target_warp"]
    simple = (
        none or task.shares is not None or (task.noise_free if long else outputs[0].traits.discrete)
    )
    depth: Depth = "always" if asked or not exact else "never" if simple else "earned"
    max_steps = min(effort.exact_steps, as_count(given["max_iter"], "max_iter"))
    return Configuration(task, outputs, exact, most_exact, suits, depth, max_steps, shallow, deep)


def joined_settings(each: Sequence[Arguments], outputs: Sequence[str]) -> dict[str, object]:
    """From those of outputs that were fitted alone. Only two arguments take a dict by output."""
    settings = dict(each[0])
    for name in settings:
        if len({repr(own[name]) for own in each}) > 1:
            values = [own[name] for own in each]
            settings[name] = one_or_each(outputs, values) if name in _BY_OUTPUT else "auto"
    return settings


def _settled(
    arguments: Arguments, n_rows: int, n_inputs: int, task: Task, earlier: Arguments | None
) -> "Spec":
    from deepwarp.inference.deep.settling import settle

    return settle(arguments, n_rows, n_inputs, task, earlier=earlier)


def _way(exact_gp: object) -> bool | str:
    if isinstance(exact_gp, str) and exact_gp in ("auto", NEIGHBOURS):
        return exact_gp
    return as_flag(exact_gp, f"exact_gp, unless it is {NEIGHBOURS!r},")


def _check_interpolation(n_rows: int, kept: int, *, asked: bool) -> None:
    """Past the few rows of an exact last layer, only neighbours pass through every row."""
    remedy = "or a small noise, under which the mean passes near the rows."
    if n_rows > kept:
        raise ValueError(
            f"noise=0 takes at most {kept} rows of so many columns, and there are {n_rows}. Give "
            f"fewer, {remedy}"
        )
    if asked:
        raise ValueError(
            f"noise=0 takes at most {FEW_ROWS} rows if you ask for a deep GP, and there are "
            f"{n_rows}. Give fewer, no arguments of the layers, {remedy}"
        )


def _wishes(arguments: Arguments, usual: Arguments) -> list[str]:
    """The arguments that ask for deep GPs."""
    names = [k for k in _OF_DEPTH if repr(arguments[k]) not in (repr("auto"), repr(usual[k]))]
    names += [k for k in ("n_layers",) if not is_auto(arguments[k])]
    names += [k for k in ("n_members",) if not is_auto(arguments[k]) and repr(arguments[k]) != "0"]
    return names + [k for k in ("devices",) if arguments[k] is not None]


def _by_name(
    task: Task, likelihood: object, warp: object, known: tuple[float, float]
) -> Observation | None:
    """None if only the parts themselves can tell."""
    if task.shares is not None:
        return Observation(Traits(discrete=True))
    if not (warp is None or is_auto(warp)) or not isinstance(likelihood, str):
        return None
    if not np.isnan(known[0]):
        normal = likelihood in ("auto", "gaussian")
        return (
            Observation(Traits(known=True), False, is_auto(warp) and not known[1])
            if normal
            else None
        )
    name = NOISES[0] if is_auto(likelihood) else likelihood
    if (traits := NAMED_TRAITS.get(name)) is None:
        return None
    finds_warp = is_auto(warp) and name == NOISES[0]
    misfits = no_counts if traits.discrete else None
    return Observation(traits, is_auto(likelihood), finds_warp, None, misfits)


def _named(each: Mapping[str, list[object]], output: Observation) -> dict[str, object]:
    """The first output's likelihood and warp, with "auto" filled in."""
    likelihood, warp = (each[name][0] for name in _BY_OUTPUT)
    usual = NOISES[0] if output.is_open else "gaussian"
    return {
        "likelihood": usual if is_auto(likelihood) else likelihood,
        "target_warp": None if is_auto(warp) else warp,
    }


def _check_shared(given: Arguments) -> None:
    """The arguments that hidden layers may yet need, though they do not ask for any."""
    check_verbose(given["verbose"])
    look_up(str(given["precision"]), PRECISIONS, "precision")
    for name in ("early_stopping", "anneal"):
        as_flag(given[name], name)


def _rules_out_exact(
    arguments: Arguments, task: Task, outputs: Sequence[Observation], n_rows: int
) -> str:
    if len(outputs) > 1:
        return "takes several outputs only without hidden layers"
    if not is_auto(arguments["output_flow"] or "auto"):
        return "takes no output_flow"
    if task.bounded[0] and outputs[0].traits.discrete:
        return "takes no counts with target_bounds"
    if task.by_flows or (task.width > 1 and n_rows * task.width > _MOST_EVENTS):
        return f"takes last_layer='gps', and at most {_MOST_EVENTS} rows times classes"
    too_long = n_rows > _MOST_EXACT and (
        task.shares is not None or _way(arguments["exact_gp"]) is True
    )
    return f"takes at most {_MOST_EXACT} rows, not {n_rows}" * too_long
