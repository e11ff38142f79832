"""The checked configuration of the 2013 model, resolved from an estimator's arguments."""

import math
import numbers
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeGuard

from deepwarp.arguments import as_count, as_flag, check_verbose, is_auto, look_up
from deepwarp.core.kernels import Kernel, as_kernel
from deepwarp.exceptions import warn_of_unused
from deepwarp.inference import needs
from deepwarp.models.collapsed.bound import Groups
from deepwarp.models.collapsed.expectations import summands
from deepwarp.models.collapsed.initialise import HierarchySpec
from deepwarp.models.collapsed.outputs import padded_rows
from deepwarp.runtime import limits, memory

_AUTO: dict[str, object] = {"n_inducing": 50, "init": "gplvm", "max_iter": 1500}
_GREEDY = {"gplvm": True, "pca": False}
_TOLERANCE, _WARM_UP = 0.005, 100
_MINIBATCH_STEPS = 4000


class LatentConfig(NamedTuple):
    spec: HierarchySpec
    greedy: bool  # whether each layer is trained before the next one starts from it
    n_init: int
    max_iter: int
    min_snr: float | None = None
    time_kernel: str | Kernel | None = None
    batch_size: int | None = None
    tolerance: float = _TOLERANCE  # Training stops when a round gains fewer nats per row.
    warm_up: int = _WARM_UP  # For this many iterations, a new layer's noise is fixed.


def resolve_configuration(
    arguments: Mapping[str, object],
    auto: Mapping[str, object],
    view_names: Sequence[str],
    n_rows: int,
    n_inputs: int | None = None,
    *,
    n_columns: int = 1,
) -> LatentConfig:
    """Check the arguments and resolve those that are "auto". `n_inputs` counts observed inputs."""
    auto = _AUTO | dict(auto)
    given = {k: auto[k] if k in auto and is_auto(v) else v for k, v in arguments.items()}
    check_verbose(given["verbose"])
    if (batch_size := given.get("batch_size")) is not None:
        batch_size = min(as_count(batch_size, "batch_size"), len(padded_rows(n_rows)[0]))
        if is_auto(arguments["max_iter"]):
            given["max_iter"] = max(_MINIBATCH_STEPS, -(-n_rows // batch_size))
    listed = widths if _is_listed(widths := given["latent_dims"]) else [widths]
    dims = tuple(as_count(count, "latent_dims") for count in listed)
    if not dims:
        raise ValueError("latent_dims needs at least one layer, as in 5 or (10, 5).")
    memory.require([needs.of_latents(0, sum(dims))])
    # A tuple asks for the paper's hierarchy, whose bounds are to be compared between depths.
    is_flat = n_inputs is None and not _is_listed(widths)
    # Unseen images score better without a linear term.
    has_linear = is_flat and given["scale"] != "view"
    inputs = dims if n_inputs is None else (*dims, n_inputs)
    groups = _groups(given["groups"], dims[: len(inputs) - 1])
    names = [list(view_names), *([str(g) for g in range(len(layer))] for layer in groups)]
    kernels = tuple(
        tuple(_kernel(spec, inputs[h], linear=h > 0 or has_linear) for spec in level)
        for h, level in enumerate(_by_mapping(given["kernel"], "kernel", names))
    )
    max_inducing = len(padded_rows(n_rows)[0])
    n_inducing = tuple(
        tuple(min(as_count(m, "n_inducing"), max_inducing) for m in level)
        for level in _by_mapping(given["n_inducing"], "n_inducing", names)
    )
    if len(dims) == 1 and n_inputs is None:
        for name in ("init", "min_snr", "groups"):
            if arguments[name] not in (None, "auto", auto.get(name)):
                warn_of_unused(name, "it is about upper layers, and latent_dims has one layer")
    # The embedding converges long before the bound does.
    stop_early = is_flat and is_auto(arguments["max_iter"]) and batch_size is None
    shared_noise = as_flag(given["shared_noise"], "shared_noise")
    return LatentConfig(
        spec=HierarchySpec(dims, kernels, n_inducing, groups, shared_noise),
        greedy=look_up(str(given["init"]), _GREEDY, "init"),
        n_init=as_count(given["n_init"], "n_init", limits.RESTARTS),
        max_iter=as_count(given["max_iter"], "max_iter", limits.STEPS),
        min_snr=_check_min_snr(given.get("min_snr")),
        batch_size=batch_size,
        tolerance=_TOLERANCE * (n_columns if stop_early else 1),
        warm_up=_WARM_UP // 2 if stop_early else _WARM_UP,
    )


def _kernel(spec: object, n_inputs: int, *, linear: bool) -> str | Kernel:
    # An RBF alone needs a large variance to fit a linear mapping or the identity.
    spec = ("rbf+linear" if linear else "rbf") if is_auto(spec) else spec
    summands(as_kernel(spec).for_inputs(n_inputs))
    assert isinstance(spec, str | Kernel)
    return spec


def _groups(spec: object, dims: tuple[int, ...]) -> tuple[Groups, ...]:
    if _is_listed(spec) and len(spec) != len(dims):
        raise ValueError(
            f"groups has {len(spec)} entries, but {len(dims)} latent layer(s) have a layer above "
            "them. Give an entry for each: None, 'each', or sizes, as in groups=((3, 2),)."
        )
    groups, entries = [], spec if _is_listed(spec) else [spec] * len(dims)
    for h, (entry, count) in enumerate(zip(entries, dims, strict=True)):
        if entry is None or (isinstance(entry, str) and entry == "each"):
            entry = [count] if entry is None else [1] * count
        sizes = [as_count(size, "groups") for size in entry] if _is_listed(entry) else []
        if sum(sizes) != count:
            raise ValueError(
                f"The groups of layer {h} must be None, 'each', or sizes that add up to its "
                f"{count} dimensions; got {entry!r}."
            )
        groups.append(tuple(tuple(range(*ends)) for ends in pairwise((0, *accumulate(sizes)))))
    return tuple(groups)


def _by_mapping(value: object, what: str, names: list[list[str]]) -> tuple[tuple[object, ...], ...]:
    """Expand one value, or an entry per layer or per mapping, into an entry per mapping."""
    if isinstance(value, Mapping) and len(names) == 1:
        value = [value]
    levels = _broadcast(value, len(names), what, "layer(s) of mappings, counted from the data")
    if isinstance(levels[0], Mapping) and set(levels[0]) == set(names[0]):
        levels = ([levels[0][name] for name in names[0]], *levels[1:])
    if any(isinstance(level, Mapping) for level in levels):
        raise ValueError(
            f"A dict in {what} stands for the first layer, and needs an entry for each view: "
            f"{names[0]}. With more layers, write ({{...}}, value for the next, ...)."
        )
    return tuple(
        _broadcast(level, len(mappings), what, f"mapping(s) in layer {h}")
        for h, (level, mappings) in enumerate(zip(levels, names, strict=True))
    )


def _broadcast(value: object, count: int, what: str, noun: str) -> tuple[object, ...]:
    if _is_listed(value) and len(value) != count:
        raise ValueError(
            f"{what} has {len(value)} entries, but the model has {count} {noun}. Give one "
            "value for all, or one for each."
        )
    return tuple(value) if _is_listed(value) else (value,) * count


def _check_min_snr(value: object) -> float | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Real) or value is True or value <= 0 or not value < math.inf:
        raise ValueError(f"min_snr must be a number above 0, such as 10, or None; got {value!r}.")
    return float(value)


def _is_listed(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, tuple | list)
