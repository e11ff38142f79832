"""Splitting rows between the devices of a mesh."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from deepwarp.runtime.backend import is_on_numpy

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
    return jax.tree.map(lambda a: np.broadcast_to(a, (count, *np.shape(a))), tree)


def shard_rows(tree: Tree) -> Tree:
    """Under a mesh, ask that each device take some rows of these arrays."""
    if is_on_numpy() or ROWS not in jax.sharding.get_abstract_mesh().auto_axes:
        return tree
    return jax.lax.with_sharding_constraint(tree, PartitionSpec(ROWS))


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
        in_specs=(PartitionSpec(None, ROWS), PartitionSpec(ROWS), PartitionSpec()),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(jnp.pad(weights, ((0, 0), (0, spare))), jnp.pad(rows, ((0, spare), (0, 0))), shared)


def place_on_mesh(tree: Tree, mesh: Mesh | None, *axes: str) -> Tree:
    """Replicate the arrays or, given the mesh's axis, shard them. Each process puts its part."""
    if mesh is None:
        return tree
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.tree.map(
        lambda a: jax.make_array_from_callback(np.shape(a), sharding, np.asarray(a).__getitem__),
        tree,
    )
