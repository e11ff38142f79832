"""The ELBO of a table, as the training loop wants it: batches, precision and safeguards."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import DTypeLike

from deepwarp.arrays import Floats
from deepwarp.core.layer import Layer
from deepwarp.core.likelihoods import parts
from deepwarp.core.parameters import cast
from deepwarp.models.dsvi.elbo import Batch, batch_elbo, logit_shape
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.runtime.compiling import compiled
from deepwarp.runtime.sharding import dealt, to_all

_EPSILON = float(np.finfo(np.float32).eps)
_LEAST_HEADROOM = 300  # on nearly noise-free data, float32 began to cost accuracy below 100
_RUN_NUMBERS = 2**22  # at most this many are drawn ahead


class Extras(NamedTuple):
    """What else is known of each row, if anything. `Batch` has the meanings."""

    weight: Floats | None = None
    side: Floats | None = None
    noise: Floats | None = None


class Data(NamedTuple):
    """Training rows, in the model's units."""

    x: Floats
    y: Floats
    extras: Extras = Extras()

    def weighted(self, factor: Floats | float) -> "Data":
        weight = np.ones(len(self.x)) if self.extras.weight is None else self.extras.weight
        return self._replace(extras=self.extras._replace(weight=weight * factor))

    def rows(self, index: Any) -> "Data":
        return jax.tree.map(lambda a: a[index], self)

    @property
    def total(self) -> float:
        """How many rows they count as."""
        return float(len(self.x) if self.extras.weight is None else self.extras.weight.sum())


# From a first step and a count, each step's rows and how many rows each stands for.
Steps = Callable[[int, int], tuple[Data, Floats]]


def _elbo_per_row(model: DeepGP, step: tuple[Batch, Array]) -> Array:
    batch, n_rows = step
    return batch_elbo(model, batch._replace(x=batch.x.astype(precision(model)))) / n_rows


@final
class TableProblem:
    """Random numbers are drawn here, in NumPy: inside the step they cost as much as a product."""

    def __init__(
        self, model: DeepGP, steps: Steps, n_rows: float, *, n_samples: int, seed: int
    ) -> None:
        self._steps, self.n_rows, self._seed = steps, n_rows, seed
        (_, size, n_inputs), (units, weights) = steps(0, 1)[0].x.shape, model.draw_sizes
        self._shapes = (n_samples, size, units), (n_samples, weights)
        self._of_logits = logit_shape(model, n_samples, size)
        numbers = size * n_inputs + sum(map(math.prod, (*self._shapes, self._of_logits or (0,))))
        self.objective: Callable[[Any, Any], Array] = _elbo_per_row
        self.run_length = next(n for n in (50, 10, 1) if n == 1 or n * numbers <= _RUN_NUMBERS)

    def batches(self, start: int) -> Any:
        (x, y, (own, side, noise)), weight = self._steps(start, self.run_length)
        rng = np.random.default_rng([self._seed, 1, start])
        draws: Any = (rng.standard_normal((len(x), *s), np.float32) for s in self._shapes)
        data: Any = x, y, weight if own is None else weight * own, Draws(*draws), side, noise
        logits = self._of_logits and rng.standard_normal((len(x), *self._of_logits), np.float32)
        return Batch._make([*data, logits]), np.full(len(x), self.n_rows)

    def shares(self, start: int, count: int) -> Any:
        batch, n_rows = self.batches(start)
        rows = jax.tree.map(lambda a: dealt(a, count, 1), batch._replace(weight=None, draws=None))
        draws = Draws(dealt(batch.draws.hidden, count, 2), to_all(batch.draws.weights, count))
        weight = dealt(batch.weight, count, 1, weights=True)
        return rows._replace(weight=weight, draws=draws), to_all(n_rows, count)

    def review(self, model: DeepGP) -> DeepGP:
        if precision(model) == np.float32 and compiled(_headroom)(model) < _LEAST_HEADROOM:
            return with_precision(model, np.float64)
        return model

    def harden(self, model: DeepGP) -> DeepGP:
        return hardened(model)


def hardened(model: DeepGP) -> DeepGP:
    layers = [_with_jitter(layer, 10 * layer.jitter) for layer in model.gps]
    return with_precision(eqx.tree_at(lambda m: list(m.gps), model, layers), np.float64)


def inducing_distributions(model: DeepGP) -> list[tuple[Any, Any]]:
    """The mean and root of every q(u)."""
    return [(layer.q_mean, layer.q_root) for layer in model.gps]


def precision(model: DeepGP) -> np.dtype[Any]:
    """The precision of a step's large products, which is the one that q(u) is stored in."""
    return model.layers[0].q_root.dtype


def with_precision(model: DeepGP, dtype: DTypeLike) -> DeepGP:
    return eqx.tree_at(
        lambda m: [layer.q_root for layer in m.gps], model, replace_fn=lambda a: a.astype(dtype)
    )


def _with_jitter(layer: Layer, jitter: float) -> Layer:
    layer = copy.copy(layer)
    object.__setattr__(layer, "jitter", jitter)  # tree_at cannot reach a static field
    return layer


def _headroom(model: DeepGP) -> Array:
    """The noise variance over float32's error in the kernels, which short lengthscales raise."""
    error = jnp.zeros(())
    for layer in model.layers:
        kernel, z = cast((layer.kernel, layer.inducing), jnp.float32)
        exact = layer.kernel.diagonal(layer.inducing)
        rounded = jnp.diagonal(kernel(z, z)).astype(exact.dtype)
        error += jnp.mean(jnp.abs(rounded - exact) + _EPSILON * exact)
    of_noise = parts(model.likelihood)[1]
    lowest = 0 if of_noise is None else jnp.min(of_noise.marginals(of_noise.inducing)[0])
    return model.likelihood.noise_variance * jnp.exp(0.5 * lowest) / error
