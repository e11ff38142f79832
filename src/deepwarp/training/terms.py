"""An objective that is a sum of terms, each of which reads some of a model's parameters."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, TypeVar, final

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask, Tensor
from deepwarp.runtime.compiling import compiled, compiled_wide
from deepwarp.runtime.distributed import explain_connection_errors
from deepwarp.runtime.lazy import Array, PyTree, jax
from deepwarp.runtime.sharding import place_on_mesh
from deepwarp.runtime.trees import tree_leaves, tree_map

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from deepwarp.training.adam import Packing

Model = TypeVar("Model")
Term = tuple[Callable[[PyTree, PyTree], Array], PyTree, PyTree]


def flatten(tree: PyTree) -> np.ndarray:
    """All the leaves in one vector."""
    return np.concatenate([np.ravel(leaf) for leaf in tree_leaves(tree)])


def unflatten(model: Model, vector: Floats | Ints) -> Model:
    """A model like this one, with the leaves in `vector`."""
    pieces = iter(np.split(vector, np.cumsum([np.size(leaf) for leaf in tree_leaves(model)])))
    return tree_map(lambda leaf: next(pieces).reshape(np.shape(leaf)), model)


def positions(model: Model) -> Model:
    """The model with each number's place in the flat vector."""
    return unflatten(model, np.arange(len(flatten(model))))


@final
class SumOfTerms:
    """The value and gradient as functions of one flat vector, with a program for each term.

    `terms(model)` lists (function, parameters, constants). It may only select parameters: it is
    called once, on their positions in the vector. `small` prefers a quick compilation.
    The terms run under the `mesh`, between whose devices they may split their sums.
    """

    def __init__(
        self,
        model: Model,
        terms: Callable[[Model], Iterable[Term]],
        *,
        small: bool = False,
        mesh: "Mesh | None" = None,
    ) -> None:
        from deepwarp.training.adam import Packing  # It imports JAX.

        put = jax.device_put if mesh is None else partial(place_on_mesh, mesh=mesh)
        self._mesh = mesh
        self._size = len(flatten(model))
        self._run = (compiled if small else compiled_wide)(_value_and_gradient, 0, 1)
        self._terms = [
            (function, Packing.of(places), flatten(places), put(constants))
            for function, places, constants in terms(positions(model))
        ]

    def __call__(self, vector: Floats, moving: Mask | None = None) -> tuple[float, Floats]:
        """With the mask `moving`, terms that read none of those parameters are left out."""
        mesh, total, gradient = self._mesh, 0.0, np.zeros(self._size)
        with nullcontext() if mesh is None else jax.set_mesh(mesh), explain_connection_errors(mesh):
            # All terms are launched before any result is read, so that they overlap.
            results = [
                (places, self._run(function, packing, vector[places], constants))
                for function, packing, places, constants in self._terms
                if moving is None or moving[places].any()
            ]
            for places, (value, slope) in results:
                total += float(value)
                gradient += np.bincount(places, np.asarray(slope), self._size)
        return total, gradient


def _value_and_gradient(
    function: Callable[[PyTree, PyTree], Array],
    packing: "Packing",
    vector: Array,
    constants: PyTree,
) -> tuple[Array, Array]:
    result = jax.value_and_grad(lambda v: function(_unflatten(packing, v), constants))(vector)
    if jax.sharding.get_abstract_mesh().empty:
        return result
    return jax.lax.with_sharding_constraint(result, jax.P())  # Each process needs it all.


def _unflatten(packing: "Packing", vector: Tensor) -> PyTree:
    ends = np.cumsum([leaf.size for leaf in packing.leaves])
    pieces = vector.__array_namespace__().split(vector, ends[:-1])
    shaped = (piece.reshape(leaf.shape) for piece, leaf in zip(pieces, packing.leaves, strict=True))
    return packing.structure.unflatten(shaped)
