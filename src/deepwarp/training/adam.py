"""Adam, with natural gradients for some parameters, compiled over a run of steps."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, PyTree, PyTreeDef

from deepwarp.arrays import Tensor
from deepwarp.runtime.sharding import ROWS
from deepwarp.training.natural import NaturalGradient, natural_step

Objective = Callable[[PyTree, PyTree], Float[Array, ""]]

# Below this size a parameter's update costs more to compile and to launch than to compute.
_SMALL = 4096
_PARTS = ("model", "first_moment", "second_moment")  # as a checkpoint names them


class Packing(NamedTuple):
    """Where a model's parameters lie among a few arrays: the small ones share the first."""

    structure: PyTreeDef
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    pairs: tuple[tuple[int, int], ...] = ()  # the (mean, root) leaves that take natural gradients

    @classmethod
    def of(cls, model: PyTree, natural: NaturalGradient | None = None) -> "Packing":
        leaves, structure = jax.tree.flatten(model)
        numbered = jax.tree.unflatten(structure, range(len(leaves)))
        pairs = () if natural is None else natural.select(numbered)
        shapes = tuple(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in leaves)
        return cls(structure, shapes, tuple(pairs))

    @property
    def separate(self) -> list[int]:
        """The leaves that have an array of their own, with the pairs last."""
        paired = [index for pair in self.pairs for index in pair]
        large = (i for i, a in enumerate(self.leaves) if a.size >= _SMALL or a.dtype != np.float64)
        return [index for index in large if index not in paired] + paired

    def pack(self, tree: PyTree) -> list[Tensor]:
        pairs, separate = zip(jax.tree.leaves(tree), self.leaves, strict=True), self.separate
        arrays = [np.asarray(array, leaf.dtype) for array, leaf in pairs]
        small = np.concatenate([a.ravel() for i, a in enumerate(arrays) if i not in separate])
        return [small, *(arrays[index] for index in separate)]

    def unpack(self, arrays: list[Tensor]) -> PyTree:
        large = dict(zip(self.separate, arrays[1:], strict=True))
        ends = np.cumsum([leaf.size for i, leaf in enumerate(self.leaves) if i not in large])
        small = iter(arrays[0].__array_namespace__().split(arrays[0], ends[:-1]))
        return self.structure.unflatten(
            large[i] if i in large else next(small).reshape(leaf.shape)
            for i, leaf in enumerate(self.leaves)
        )


class State(NamedTuple):
    """The packed parameters and Adam's moments of their gradients."""

    parameters: list[Tensor]
    moments: optax.ScaleByAdamState

    @classmethod
    def start(cls, parameters: list[Tensor]) -> "State":
        zeros = [np.zeros_like(array) for array in parameters]
        return cls(parameters, optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros))

    def to_checkpoint(self, packing: Packing) -> dict[str, PyTree]:
        """The state for a checkpoint, with the parameters and each moment shaped as the model."""
        parameters, (count, mu, nu) = jax.device_get(self)
        models = map(packing.unpack, (parameters, mu, nu))
        return dict(zip(_PARTS, models, strict=True)) | {"count": int(count)}

    @classmethod
    def from_checkpoint(cls, packing: Packing, parts: dict[str, PyTree]) -> "State":
        """Invert `to_checkpoint`. The model may differ in its precision or static settings."""
        parameters, mu, nu = (packing.pack(parts[name]) for name in _PARTS)
        return cls(parameters, optax.ScaleByAdamState(np.array(parts["count"], np.int32), mu, nu))


def ascend(
    objective: Objective,
    packing: Packing,
    state: State,
    batches: PyTree,
    rates: Array,
    n_steps: int,
    natural: tuple[float, int],
    all_reduce: Callable[[PyTree], PyTree] = lambda tree: tree,
) -> tuple[State, Array, Array]:
    """Take a step on each of the first `n_steps` batches. That number is not compiled in.

    `natural` holds the ratio of the pairs' rate to Adam's, and the number of rows.
    Returns the new state, the objective at each step, and whether both are finite.
    """
    adam, (ratio, n_rows) = optax.scale_by_adam(), natural
    n = len(state.parameters) - 2 * len(packing.pairs)
    value_and_gradient = jax.value_and_grad(lambda p, batch: objective(packing.unpack(p), batch))

    def step(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        (parameters, moments), values = carry
        batch = jax.tree.map(lambda a: a[i], batches)
        value, gradient = all_reduce(value_and_gradient(parameters, batch))
        _, mu, nu = moments
        with jax.numpy_dtype_promotion("standard"):  # Optax raises a float to its count's power
            direction, updated = adam.update(gradient[:n], moments._replace(mu=mu[:n], nu=nu[:n]))
        moved = [
            p + rates[i].astype(p.dtype) * d for p, d in zip(parameters, direction, strict=False)
        ]
        for j in range(n, len(parameters), 2):
            (mean, root), (d_mean, d_root) = parameters[j : j + 2], gradient[j : j + 2]
            moved += natural_step(mean, root, d_mean, d_root, ratio * rates[i], n_rows)
        moments = updated._replace(mu=updated.mu + mu[n:], nu=updated.nu + nu[n:])
        return State(moved, moments), values.at[i].set(value)

    state, values = jax.lax.fori_loop(0, n_steps, step, (state, jnp.zeros_like(rates)))
    watched = (*state.parameters, *state.moments.nu, values)
    total = sum(jnp.sum(array).astype(values.dtype) for array in watched)
    return state, values, jnp.isfinite(total)


def ascend_sharded(
    mesh: Mesh, objective: Objective, packing: Packing, state: State, shards: PyTree, *rest: PyTree
) -> tuple[State, Array, Array]:
    """`ascend` with a shard of each batch on each device. All step along the mean gradient."""

    def on_device(state: State, share: PyTree, rest: PyTree) -> tuple[State, Array, Array]:
        batches, (rates, n_steps, natural) = jax.tree.map(lambda a: a[0], share), rest
        all_reduce = partial(jax.lax.pmean, axis_name=ROWS)
        return ascend(objective, packing, state, batches, rates, n_steps, natural, all_reduce)

    every, split = PartitionSpec(), PartitionSpec(ROWS)
    run = jax.shard_map(
        on_device, mesh=mesh, in_specs=(every, split, every), out_specs=every, check_vma=False
    )
    return run(state, shards, rest)
