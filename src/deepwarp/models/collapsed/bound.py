"""The hierarchy of mappings and latents, and its collapsed bound (Eq. 13 and 15).

The bound is a sum of terms that are compiled separately. Terms of one shape share a compiled
program, whatever their layer or view and however deep the model is.
"""

from collections.abc import Callable
from typing import NamedTuple, final

import numpy as np
from jaxtyping import Float

from deepwarp.arrays import Floats, Ints, Tensor
from deepwarp.core.kernels import Kernel
from deepwarp.core.parameters import Module, Positive, Tree
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.mapping import (
    Mapping,
    OutputBlock,
    OutputBlocks,
    hidden_term,
    observed_term,
)
from deepwarp.models.collapsed.outputs import padded_rows
from deepwarp.models.collapsed.priors import Timeline, smooth, standard_kl
from deepwarp.runtime.lazy import Array, PyTree, jnp
from deepwarp.runtime.trees import tree_map

Groups = tuple[tuple[int, ...], ...]
# A term is a function, with the parameters and the constants to call it on.
Term = tuple[Callable[[PyTree, PyTree], Array], PyTree, PyTree]


@final
class Latents(Module):
    """q(X_h) of Eq. 11 or, under a time prior, the pseudo-observations that define q(Z)."""

    mean: Float[Array, "N Q"]
    variance: Positive

    @property
    def normals(self) -> Normals:
        return Normals(self.mean, self.variance.value)


_Parameters = tuple[Mapping, Latents | None]  # a mapping, and its outputs if they are latent
_Constants = OutputBlock | Tensor  # observed outputs, or the padding mask of latent ones


class Hierarchy(NamedTuple):
    """Layers count from the data. `mappings[h]` take `latents[h]`, or else the observed inputs.

    `mappings[0]` has a mapping for each view, and `mappings[h]` for each group of `latents[h - 1]`.
    """

    mappings: tuple[tuple[Mapping, ...], ...]
    latents: tuple[Latents, ...]
    time_kernel: Kernel | None = None


class Data(NamedTuple):
    """The constants of the bound. At most one of `inputs` and `timeline` is given."""

    views: tuple[OutputBlocks, ...]
    groups: tuple[Groups, ...]  # the output dimensions of each mapping in `mappings[1:]`
    inputs: Floats | None = None
    timeline: Timeline | None = None


def bound(model: Hierarchy, data: Data) -> Float[Array, ""]:
    """The lower bound on log p(Y)."""
    return jnp.asarray(sum(function(*arguments) for function, *arguments in terms(model, data)))


def layer_groups(data: Data, h: int) -> list[Ints]:
    """For each mapping from layer h, the positions of its outputs in its view or layer."""
    if h == 0:
        return [np.arange(sum(len(columns) for columns, _ in view)) for view in data.views]
    return [np.array(dims) for dims in data.groups[h - 1]]


def terms(model: Hierarchy, data: Data) -> list[Term]:
    """The terms of Eq. 15.

    Parameters are only selected, so the leaves of `model` may be their indices in a flat vector.
    """
    rows, seen = padded_rows(len(model.latents[0].mean))
    latents = _take(model.latents, rows)
    summands: list[Term] = []
    for h in range(len(model.mappings)):
        parts = _term_arguments(model, data, h, latents, seen)
        if h == len(latents):
            assert data.inputs is not None
            x = data.inputs[rows]
            summands += [(_given_inputs, learned, (x, fixed)) for learned, fixed in parts]
        elif h == len(latents) - 1 and data.timeline is not None:
            learned, fixed = zip(*parts, strict=True)
            parameters = model.time_kernel, model.latents[h], learned
            summands.append((_given_time, parameters, (data.timeline, rows, fixed)))
        else:
            summands += [(_given_latents, (latents[h], learned), fixed) for learned, fixed in parts]
    if data.inputs is None and data.timeline is None:
        summands.append((_standard_prior, latents[-1], seen))
    return summands


def for_block(mapping: Mapping, columns: Ints, block: OutputBlock) -> Mapping:
    """The mapping with the noise variances of just this block's outputs."""
    if mapping.noise.log.ndim == 0:
        return mapping
    noise = _take(mapping.noise, np.resize(columns, len(block.seen)))
    return Mapping(mapping.kernel, mapping.inducing, noise)


def _term_arguments(
    model: Hierarchy, data: Data, h: int, latents: tuple[Latents, ...], seen: Floats
) -> list[tuple[_Parameters, _Constants]]:
    """The parameters and constants of each mapping from layer h, without that layer's q(X)."""
    if h == 0:
        return [
            ((for_block(mapping, columns, block), None), block)
            for mapping, view in zip(model.mappings[0], data.views, strict=True)
            for columns, block in view
        ]
    return [
        ((mapping, _take(latents[h - 1], (slice(None), list(dims)))), seen)
        for mapping, dims in zip(model.mappings[h], data.groups[h - 1], strict=True)
    ]


def _mapping_term(x: Normals, learned: _Parameters, fixed: _Constants) -> Array:
    mapping, outputs = learned
    if isinstance(fixed, OutputBlock):
        return observed_term(mapping, x, fixed)
    assert outputs is not None
    return hidden_term(mapping, x, outputs.normals, fixed)


def _given_latents(parameters: tuple[Latents, _Parameters], fixed: _Constants) -> Array:
    inputs, learned = parameters
    return _mapping_term(inputs.normals, learned, fixed)


def _given_inputs(learned: _Parameters, constants: tuple[Array, _Constants]) -> Array:
    inputs, fixed = constants
    return _mapping_term(Normals(inputs), learned, fixed)


def _given_time(
    parameters: tuple[Kernel, Latents, tuple[_Parameters, ...]],
    constants: tuple[Timeline, Array, tuple[_Constants, ...]],
) -> Array:
    (kernel, sites, learned), (timeline, rows, fixed) = parameters, constants
    marginals, kl = smooth(kernel, sites.normals, timeline)
    x = _take(marginals, rows)
    return sum((_mapping_term(x, *part) for part in zip(learned, fixed, strict=True)), -kl)


def _standard_prior(parent: Latents, seen: Array) -> Array:
    return -standard_kl(parent.normals, seen)


def _take(tree: Tree, index: Ints | Array | tuple[slice, list[int]]) -> Tree:
    return tree_map(lambda leaf: leaf[index], tree)
