"""Splitting rows between the devices of a mesh."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from deepwarp.runtime.backend import is_on_numpy
from deepwarp.runtime.lazy import Array, jax, jnp
from deepwarp.runtime.trees import tree_map

if TYPE_CHECKING:
    from jax.sharding import Mesh

Tree = TypeVar("Tree")

ROWS = "deepwarp_rows"  # the one axis of our meshes


def shard(array: np.ndarray, count: int, axis: int, *, weights: bool = False) -> np.ndarray:
    """Cut `axis` into `count` equal shards, which lie along a new first axis.

    Copies of a row pad the last shard. `weights` are padded with zeros, and scaled so that the
    mean of the shards' weighted sums is the whole sum.
    """
    widths = [(0, -size % count * (place == axis)) for place, size in enumerate(array.shape)]
    padded = np.pad(array * count, widths) if weights else np.pad(array, widths, "edge")
    return np.stack(np.split(padded, count, axis))


def replicate(tree: Tree, count: int) -> Tree:
    """Repeat each array along a new first axis, once for each of `count` shards."""
    return tree_map(lambda a: np.broadcast_to(a, (count, *np.shape(a))), tree)


def shard_rows(tree: Tree) -> Tree:
    """Under a mesh, ask that each device take some rows of these arrays."""
    if is_on_numpy() or ROWS not in jax.sharding.get_abstract_mesh().auto_axes:
        return tree
    return jax.lax.with_sharding_constraint(tree, jax.P(ROWS))


def sum_over_rows(
    function: Callable[..., Array], weights: Array, rows: Array, shared: Array
) -> Array:
    """`function(weights, rows, shared)`, a weighted sum over rows. Under a mesh, it is split.

    The compiler would not split a loop over blocks of rows by itself.
    """
    mesh = jax.sharding.get_abstract_mesh()
    if ROWS not in mesh.auto_axes:  # There is no mesh, or the rows are already one shard.
        return function(weights, rows, shared)
    spare = -len(rows) % mesh.size
    return jax.shard_map(
        lambda *share: jax.lax.psum(function(*share), ROWS),
        in_specs=(jax.P(None, ROWS), jax.P(ROWS), jax.P()),
        out_specs=jax.P(),
        check_vma=False,
    )(jnp.pad(weights, ((0, 0), (0, spare))), jnp.pad(rows, ((0, spare), (0, 0))), shared)


def place_on_mesh(tree: Tree, mesh: "Mesh | None", *axes: str) -> Tree:
    """Replicate the arrays or, given the mesh's axis, shard them. Each process puts its part."""
    if mesh is None:
        return tree
    sharding = jax.NamedSharding(mesh, jax.P(*axes))
    return tree_map(
        lambda a: jax.make_array_from_callback(np.shape(a), sharding, np.asarray(a).__getitem__),
        tree,
    )
