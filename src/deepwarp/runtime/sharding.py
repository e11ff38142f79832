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
    """`axis` cut into `count` equal shares, which lie along a new first axis.

    Copies of a row fill the last share. `weights` give those none, and the others so much that
    the mean over the shares is the whole.
    """
    widths = [(0, -size % count * (place == axis)) for place, size in enumerate(array.shape)]
    padded = np.pad(array * count, widths) if weights else np.pad(array, widths, "edge")
    return np.stack(np.split(padded, count, axis))


def replicate(tree: Tree, count: int) -> Tree:
    """The same for each of `count` shares."""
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
    if ROWS not in mesh.auto_axes:  # no mesh, or the rows are one device's share already
        return function(weights, rows, shared)
    spare = -len(rows) % mesh.size
    return jax.shard_map(
        lambda *share: jax.lax.psum(function(*share), ROWS),
        in_specs=(PartitionSpec(None, ROWS), PartitionSpec(ROWS), PartitionSpec()),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(jnp.pad(weights, ((0, 0), (0, spare))), jnp.pad(rows, ((0, spare), (0, 0))), shared)


def place_on_mesh(tree: Tree, mesh: Mesh | None, *axes: str) -> Tree:
    """On every device or, with the mesh's axis, split by the first. Each process gives its own."""
    if mesh is None:
        return tree
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.tree.map(
        lambda a: jax.make_array_from_callback(np.shape(a), sharding, np.asarray(a).__getitem__),
        tree,
    )
