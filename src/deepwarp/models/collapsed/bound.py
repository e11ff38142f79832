"""The hierarchy and its bound (Eq. 13 and 15), as a sum of terms that are compiled one by one.

Terms of one shape share a program, whatever their layer or view and however deep the model is.
"""

from collections.abc import Callable
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from deepwarp.arrays import Floats, Ints, Tensor
from deepwarp.core.kernels import Kernel
from deepwarp.core.parameters import Positive, Tree
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.mapping import Mapping, Sheet, Sheets, hidden_term, observed_term
from deepwarp.models.collapsed.outputs import padded_rows
from deepwarp.models.collapsed.parents import Timeline, smooth, standard_kl

Groups = tuple[tuple[int, ...], ...]
# A function of parameters and of constants, and then those two.
Term = tuple[Callable[[PyTree, PyTree], Array], PyTree, PyTree]


@final
class Latents(eqx.Module):
    """q(X_h) of Eq. 11 or, under a time prior, the sites of q(Z)."""

    mean: Float[Array, "N Q"]
    variance: Positive

    @property
    def normals(self) -> Normals:
        return Normals(self.mean, self.variance.value)


_Learned = tuple[Mapping, Latents | None]  # a mapping, and its outputs if they are latent
_Fixed = Sheet | Tensor  # observed outputs, or else which rows of the latent ones are real


class Hierarchy(NamedTuple):
    """Layers count from the data. `mappings[h]` read `latents[h]`, or else the observed inputs.

    `mappings[0]` has one for each view, and `mappings[h]` one for each group of `latents[h - 1]`.
    """

    mappings: tuple[tuple[Mapping, ...], ...]
    latents: tuple[Latents, ...]
    time_kernel: Kernel | None = None


class Data(NamedTuple):
    """All that the bound holds fixed. Of `inputs` and `timeline`, at most one is given."""

    views: tuple[Sheets, ...]
    groups: tuple[Groups, ...]  # the dimensions that each mapping of `mappings[1:]` gives
    inputs: Floats | None = None
    timeline: Timeline | None = None


def bound(model: Hierarchy, data: Data) -> Float[Array, ""]:
    """The lower bound on log p(Y)."""
    return jnp.asarray(sum(function(*arguments) for function, *arguments in terms(model, data)))


def layer_groups(data: Data, h: int) -> list[Ints]:
    """The positions of the outputs of each mapping that reads layer h, among a view or a layer."""
    if h == 0:
        return [np.arange(sum(len(columns) for columns, _ in view)) for view in data.views]
    return [np.array(dims) for dims in data.groups[h - 1]]


def terms(model: Hierarchy, data: Data) -> list[Term]:
    """The terms of Eq. 15. This only selects parameters, so it works on their positions too."""
    rows, seen = padded_rows(len(model.latents[0].mean))
    latents = _take(model.latents, rows)
    summands: list[Term] = []
    for h in range(len(model.mappings)):
        parts = _parts(model, data, h, latents, seen)
        if h == len(latents):
            assert data.inputs is not None
            x = data.inputs[rows]
            summands += [(_under_inputs, learned, (x, fixed)) for learned, fixed in parts]
        elif h == len(latents) - 1 and data.timeline is not None:
            learned, fixed = zip(*parts, strict=True)
            parameters = model.time_kernel, model.latents[h], learned
            summands.append((_under_time, parameters, (data.timeline, rows, fixed)))
        else:
            summands += [(_under_latents, (latents[h], learned), fixed) for learned, fixed in parts]
    if data.inputs is None and data.timeline is None:
        summands.append((_standard_prior, latents[-1], seen))
    return summands


def for_sheet(mapping: Mapping, columns: Ints, sheet: Sheet) -> Mapping:
    """The mapping with the noise of just this sheet's outputs."""
    if mapping.noise.log.ndim == 0:
        return mapping
    noise = _take(mapping.noise, np.resize(columns, len(sheet.seen)))
    return Mapping(mapping.kernel, mapping.inducing, noise)


def _parts(
    model: Hierarchy, data: Data, h: int, latents: tuple[Latents, ...], seen: Floats
) -> list[tuple[_Learned, _Fixed]]:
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


def _mapping_term(x: Normals, learned: _Learned, fixed: _Fixed) -> Array:
    mapping, outputs = learned
    if isinstance(fixed, Sheet):
        return observed_term(mapping, x, fixed)
    assert outputs is not None
    return hidden_term(mapping, x, outputs.normals, fixed)


def _under_latents(parameters: tuple[Latents, _Learned], fixed: _Fixed) -> Array:
    inputs, learned = parameters
    return _mapping_term(inputs.normals, learned, fixed)


def _under_inputs(learned: _Learned, constants: tuple[Array, _Fixed]) -> Array:
    inputs, fixed = constants
    return _mapping_term(Normals(inputs), learned, fixed)


def _under_time(
    parameters: tuple[Kernel, Latents, tuple[_Learned, ...]],
    constants: tuple[Timeline, Array, tuple[_Fixed, ...]],
) -> Array:
    (kernel, sites, learned), (timeline, rows, fixed) = parameters, constants
    marginals, kl = smooth(kernel, sites.normals, timeline)
    x = _take(marginals, rows)
    return sum((_mapping_term(x, *part) for part in zip(learned, fixed, strict=True)), -kl)


def _standard_prior(parent: Latents, seen: Array) -> Array:
    return -standard_kl(parent.normals, seen)


def _take(tree: Tree, index: Ints | Array | tuple[slice, list[int]]) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)
