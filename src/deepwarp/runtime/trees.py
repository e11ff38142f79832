"""The functions of `jax.tree`, for code that also runs without JAX.

Until JAX is imported, a tree is made of tuples, lists, dictionaries and our own dataclasses.
"""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

from deepwarp.arrays import Tensor
from deepwarp.runtime.lazy import has_jax, jax

Tree = TypeVar("Tree")


def tree_map(function: Callable[..., Tensor], tree: Tree, *others: Tree) -> Tree:
    return (jax.tree.map if has_jax() else plain_map)(function, tree, *others)


def tree_leaves(tree: object) -> list[Tensor]:
    if has_jax():
        return jax.tree.leaves(tree)
    plain_map((leaves := list[Tensor]()).append, tree)
    return leaves


def on_host(tree: Tree) -> Tree:
    """Return it with NumPy's arrays in place of JAX's."""
    return jax.device_get(tree) if has_jax() else tree


def plain_map(function: Callable[..., Tensor], tree: Tensor, *others: Tensor) -> Tensor:
    if tree is None:
        return None
    if isinstance(tree, dict):
        return {k: plain_map(function, tree[k], *(own[k] for own in others)) for k in sorted(tree)}
    if isinstance(tree, tuple | list):
        items = [plain_map(function, *each) for each in zip(tree, *others, strict=True)]
        return getattr(tree, "_make", type(tree))(items)
    if not hasattr(tree, "replace") or not dataclasses.is_dataclass(kind := type(tree)):
        return function(tree, *others)
    names = [field.name for field in dataclasses.fields(kind) if not field.metadata.get("static")]
    return tree.replace(
        **{n: plain_map(function, *(getattr(own, n) for own in (tree, *others))) for n in names}
    )
