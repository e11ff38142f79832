"""Adam, compiled over a run of steps."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

Objective = Callable[[Any, Any], Float[Array, ""]]

# Below this size a parameter's update costs more to compile and to launch than to compute.
_SMALL = 4096


class Layout(NamedTuple):
    """Where a model's parameters lie among a few arrays: the small ones share the first."""

    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, model: PyTree) -> "Layout":
        leaves, structure = jax.tree.flatten(model)
        return cls(structure, tuple(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in leaves))

    def pack(self, tree: PyTree) -> list[Any]:
        pairs = zip(jax.tree.leaves(tree), self.leaves, strict=True)
        arrays = [np.asarray(array, leaf.dtype) for array, leaf in pairs]
        small = np.concatenate([array.ravel() for array in arrays if _shares(array)])
        return [small, *(array for array in arrays if not _shares(array))]

    def unpack(self, arrays: list[Any]) -> PyTree:
        ends = np.cumsum([math.prod(leaf.shape) for leaf in self.leaves if _shares(leaf)])
        small = iter(arrays[0].__array_namespace__().split(arrays[0], ends[:-1]))
        large = iter(arrays[1:])
        return self.structure.unflatten(
            next(small).reshape(leaf.shape) if _shares(leaf) else next(large)
            for leaf in self.leaves
        )


def _shares(leaf: Any) -> bool:
    return bool(leaf.size < _SMALL and leaf.dtype == np.float64)


class State(NamedTuple):
    """The packed parameters and Adam's moments of their gradients."""

    parameters: list[Any]
    moments: optax.ScaleByAdamState

    @classmethod
    def start(cls, parameters: list[Any]) -> "State":
        zeros = [np.zeros_like(array) for array in parameters]
        return cls(parameters, optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros))

    def moved(self, old: Layout, new: Layout) -> "State":
        """The same state for a model that differs only in precision or static settings."""
        count, mu, nu = jax.device_get(self.moments)
        parts = (jax.device_get(self.parameters), mu, nu)
        parameters, mu, nu = (new.pack(old.unpack(part)) for part in parts)
        return State(parameters, optax.ScaleByAdamState(count, mu, nu))


def ascend(
    objective: Objective, layout: Layout, state: State, batches: PyTree, rates: Array, n_steps: int
) -> tuple[State, Array, Array]:
    """Take the first `n_steps` of the stacked batches. Their number is not compiled in.

    Returns the new state, the objective at each step, and whether both are finite.
    """
    adam = optax.scale_by_adam()
    value_and_gradient = jax.value_and_grad(lambda p, batch: objective(layout.unpack(p), batch))

    def step(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        (parameters, moments), values = carry
        value, gradient = value_and_gradient(parameters, jax.tree.map(lambda a: a[i], batches))
        direction, moments = adam.update(gradient, moments)
        pairs = zip(parameters, direction, strict=True)
        parameters = [p + rates[i].astype(p.dtype) * d for p, d in pairs]
        return State(parameters, moments), values.at[i].set(value)

    state, values = jax.lax.fori_loop(0, n_steps, step, (state, jnp.zeros_like(rates)))
    watched = (*state.parameters, *state.moments.nu, values)
    return state, values, jnp.isfinite(sum(jnp.sum(array) for array in watched))
