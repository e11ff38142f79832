"""The hierarchy and its bound (Eq. 13 and 15), as a sum of terms that are compiled one by one.

Terms of one shape share a program, whatever their layer or view and however deep the model is.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepwarp.arrays import Floats
from deepwarp.core.kernels import Kernel
from deepwarp.core.parameters import Positive
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.mapping import Mapping, Sheet, hidden_term, observed_term
from deepwarp.models.collapsed.outputs import padded_rows
from deepwarp.models.collapsed.parents import Timeline, smooth, standard_kl

Groups = tuple[tuple[int, ...], ...]
Term = tuple[Callable[[Any, Any], Array], Any, Any]  # a function of parameters and of constants


@final
class Latents(eqx.Module):
    """q(X_h) of Eq. 11 or, under a time prior, the sites of q(Z)."""

    mean: Float[Array, "N Q"]
    variance: Positive

    @property
    def normals(self) -> Normals:
        return Normals(self.mean, self.variance.value)


class Hierarchy(NamedTuple):
    """Layers count from the data. `mappings[h]` read `latents[h]`, or else the observed inputs.

    `mappings[0]` has one for each view, and `mappings[h]` one for each group of `latents[h - 1]`.
    """

    mappings: tuple[tuple[Mapping, ...], ...]
    latents: tuple[Latents, ...]
    time_kernel: Kernel | None = None


class Data(NamedTuple):
    """All that the bound holds fixed. Of `inputs` and `timeline`, at most one is given."""

    views: tuple[list[tuple[Any, Sheet]], ...]
    groups: tuple[Groups, ...]  # the dimensions that each mapping of `mappings[1:]` gives
    inputs: Floats | None = None
    timeline: Timeline | None = None


def bound(model: Hierarchy, data: Data) -> Float[Array, ""]:
    """The lower bound on log p(Y)."""
    return jnp.asarray(sum(function(*arguments) for function, *arguments in terms(model, data)))


def layer_groups(data: Data, h: int) -> list[Any]:
    """The positions of the outputs of each mapping that reads layer h, among a view or a layer."""
    if h == 0:
        return [np.arange(sum(len(columns) for columns, _ in view)) for view in data.views]
    return [np.array(dims) for dims in data.groups[h - 1]]


def terms(model: Hierarchy, data: Data) -> list[Term]:
    """The terms of Eq. 15. This only selects parameters, so it works on their positions too."""
    rows, seen = padded_rows(len(model.latents[0].mean))
    latents = _take(model.latents, rows)
    found: list[Term] = []
    for h in range(len(model.mappings)):
        parts = _parts(model, data, h, latents, seen)
        if h == len(latents):
            assert data.inputs is not None
            found += [(_under_inputs, own, (data.inputs[rows], fixed)) for own, fixed in parts]
        elif h == len(latents) - 1 and data.timeline is not None:
            owns, fixed = zip(*parts, strict=True)
            parameters = model.time_kernel, model.latents[h], owns
            found.append((_under_time, parameters, (data.timeline, rows, fixed)))
        else:
            found += [(_under_latents, (latents[h], own), fixed) for own, fixed in parts]
    if data.inputs is None and data.timeline is None:
        found.append((_standard_prior, latents[-1], seen))
    return found


def for_sheet(mapping: Mapping, columns: Any, sheet: Sheet) -> Mapping:
    """The mapping with the noise of just this sheet's outputs."""
    if mapping.noise.log.ndim == 0:
        return mapping
    noise = _take(mapping.noise, np.resize(columns, len(sheet.seen)))
    return Mapping(mapping.kernel, mapping.inducing, noise)


def _parts(
    model: Hierarchy, data: Data, h: int, latents: tuple[Latents, ...], seen: Floats
) -> list[tuple[Any, Any]]:
    """The parameters and constants of each term that reads layer h, apart from that layer."""
    if h == 0:
        return [
            ((for_sheet(mapping, columns, sheet), None), sheet)
            for mapping, view in zip(model.mappings[0], data.views, strict=True)
            for columns, sheet in view
        ]
    return [
        ((mapping, _take(latents[h - 1], (slice(None), list(dims)))), seen)
        for mapping, dims in zip(model.mappings[h], data.groups[h - 1], strict=True)
    ]


def _mapping_term(x: Normals, own: tuple[Mapping, Latents | None], fixed: Any) -> Array:
    mapping, outputs = own
    if outputs is None:
        return observed_term(mapping, x, fixed)
    return hidden_term(mapping, x, outputs.normals, fixed)


def _under_latents(parameters: Any, fixed: Any) -> Array:
    inputs, own = parameters
    return _mapping_term(inputs.normals, own, fixed)


def _under_inputs(own: Any, constants: Any) -> Array:
    inputs, fixed = constants
    return _mapping_term(Normals(inputs), own, fixed)


def _under_time(parameters: Any, constants: Any) -> Array:
    (kernel, sites, owns), (timeline, rows, fixed) = parameters, constants
    marginals, kl = smooth(kernel, sites.normals, timeline)
    x = _take(marginals, rows)
    return sum((_mapping_term(x, *part) for part in zip(owns, fixed, strict=True)), -kl)


def _standard_prior(parent: Latents, seen: Array) -> Array:
    return -standard_kl(parent.normals, seen)


def _take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)
