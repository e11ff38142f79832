"""A deep GP whose last layer is exact, given whole functions drawn from the hidden layers.

With known noise S and a draw h of the hidden layers, y is N(0, k(h, h) + S). The bound is the
expectation of that log density, less the hidden layers' KL terms. Every draw, conditioned on the
rows, passes through those that have no noise. A hidden layer is its mean given its inducing values.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from deepwarp.arrays import Floats
from deepwarp.core.flows.layer_flow import elementwise
from deepwarp.core.layer import Layer
from deepwarp.core.linalg import inverse_cholesky, one_by_one
from deepwarp.models.dsvi.censoring import log_evidence
from deepwarp.models.dsvi.exact import JITTER, lengthscale_prior, log_normal, padded
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.models.dsvi.problem import hardened
from deepwarp.runtime.compiling import compiled, in_pieces

_SHOWN = 128  # rows behind the model for figures
_PIECE = 64
# Shares of the kernel's variance. Below the last, the gradients are too wild to learn from.
_FIRST_NUGGET, _WARM_NUGGET, _LAST_NUGGET = 1e-2, 1e-3, 1e-5


def draw_sizes(model: DeepGP) -> tuple[int, int]:
    """How many normals a draw takes: for the hidden inducing values, and for the flows' weights."""
    return sum(layer.q_mean.size for layer in model.layers[:-1]), model.draw_sizes[1]


def coefficients(model: DeepGP, normals: Float[Array, "S E"]) -> list[Float[Array, "S W M"]]:
    """K_uu^-1 u for each hidden layer and draw."""
    found = []
    for layer in model.layers[:-1]:
        own, normals = jnp.split(normals, [layer.q_mean.size], axis=1)
        spread = jnp.einsum(
            "wij,swj->swi", jnp.tril(layer.q_root), own.reshape(-1, *layer.q_mean.shape)
        )
        found.append((layer.q_mean[None] + spread) @ inverse_cholesky(layer.kuu()))
    return found


def warped(model: DeepGP, x: Float[Array, "N D"], draws: Draws) -> Float[Array, "#S N W"]:
    """The last layer's inputs."""
    h, weights = x[None], draws.weights
    hidden = coefficients(model, draws.hidden[:, 0])
    for layer, flow, own in zip(model.layers, model.flows, hidden, strict=False):
        cross = layer.kernel(h.reshape(-1, layer.n_inputs), layer.inducing).reshape(
            len(h), len(x), -1
        )
        assert layer.skip is not None
        h = cross @ own.mT + h @ jax.lax.stop_gradient(layer.skip)
        if flow is not None:
            used, weights = jnp.split(weights, [flow.n_draws], axis=-1)
            h = elementwise(flow.at(x, used), h, axes=3)
    return h


class Block(NamedTuple):
    """A step's rows, of which those that are not `seen` only fill it up."""

    x: Array
    y: Array
    noise: Array
    seen: Array
    nugget: Array
    n_rows: Array
    draws: Draws


def bound_per_row(model: DeepGP, block: Block) -> Array:
    kernel, seen = model.layers[-1].kernel, block.seen
    # Free inducing points would let a hidden layer learn the targets by heart, at no cost.
    model = eqx.tree_at(
        lambda m: [a.inducing for a in m.layers], model, replace_fn=jax.lax.stop_gradient
    )

    def evidence(h: Array) -> Array:
        noise = block.noise + block.nugget * kernel.diagonal(h)
        k = kernel(h, h) * jnp.outer(seen, seen) + jnp.diag(seen * noise + (1 - seen))
        return log_normal(k, seen * block.y) / seen.sum() - 0.5 * math.log(2 * math.pi)

    prior = sum(lengthscale_prior(layer.kernel) for layer in model.layers) - _hidden_kl(model)
    return one_by_one(evidence, warped(model, block.x, block.draws)).mean() + prior / block.n_rows


def _hidden_kl(model: DeepGP) -> Array:
    flows = (flow.kl() for flow in model.flows if flow is not None)
    return jnp.asarray(sum(layer.kl() for layer in model.layers[:-1]) + sum(flows), jnp.float64)


class Steps(NamedTuple):
    """A nugget smooths the bound at first, and has all but gone after `cooling` steps."""

    batch_size: int
    n_samples: int  # pairs of a draw and its mirror image
    cooling: int
    warm: bool

    def nuggets(self, start: int, count: int) -> Floats:
        first = _WARM_NUGGET if self.warm else _FIRST_NUGGET
        cooled = np.minimum((start + 1 + np.arange(count)) / max(self.cooling, 1), 1)
        return first * (_LAST_NUGGET / first) ** cooled


@final
class InterpolationProblem:
    """Its objective only guides training. `Conditioned.lower_bound` is the bound."""

    run_length = 50

    def __init__(self, start: "Conditioned", steps: Steps, seed: int) -> None:
        model, *self._data = start
        self._steps, self._seed = steps, seed
        self._sizes = draw_sizes(model)
        self.objective: Callable[[Any, Any], Array] = bound_per_row

    def batches(self, start: int) -> Any:
        rng, count = np.random.default_rng([self._seed, 1, start]), self.run_length
        n_rows, steps = len(self._data[0]), self._steps
        size, nugget = min(n_rows + -n_rows % 32, steps.batch_size), steps.nuggets(start, count)
        rows = np.array([np.resize(rng.permutation(n_rows), size) for _ in range(count)])
        seen = np.broadcast_to(1.0 * (np.arange(size) < n_rows), rows.shape)
        hidden, weights = (rng.standard_normal((count, steps.n_samples, n)) for n in self._sizes)
        # A draw and its mirror image cancel most of each other's noise.
        draws: Any = np.hstack([hidden, -hidden])[:, :, None], np.hstack([weights, -weights])
        data: Any = (*(a[rows] for a in self._data), seen, nugget, np.full(count, 1.0 * n_rows))
        return Block._make([*data, Draws(*draws)])

    def review(self, model: DeepGP) -> DeepGP:
        return model

    def harden(self, model: DeepGP) -> DeepGP:
        return hardened(model)


def hidden_distributions(model: DeepGP) -> list[tuple[Any, Any]]:
    return [(layer.q_mean, layer.q_root) for layer in model.layers[:-1]]


class Conditioned(NamedTuple):
    """`model` on the training rows. Of its last layer only the kernel counts."""

    model: DeepGP
    x: Floats
    y: Floats
    noise: Floats

    @property
    def likelihood(self) -> Any:
        return self.model.likelihood

    def factors(self, draws: Draws) -> tuple[Array, Array, Array]:
        """For each draw, the rows' hidden values and the factor of their covariance; and `seen`."""
        x, noise = padded(self.x), padded(self.noise)
        seen: Any = 1.0 * (np.arange(len(x)) < len(self.x))
        return *compiled(_factors)(self.model, draws, x, noise, seen), seen

    def marginals(self, draws: Draws, factors: Any, x: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of f, each (rows, S)."""
        run = partial(compiled(_marginals), self.model, draws, factors, padded(self.y))
        return in_pieces(run, x, _PIECE)

    def roots(self, draws: Draws) -> Floats:
        """For each draw, the factor of the covariance of the rows' targets."""
        return np.asarray(self.factors(draws)[1])[:, : len(self.y), : len(self.y)]

    def left_out(self, draws: Draws) -> tuple[Floats, Floats]:
        """The mean and variance of y at each training row, given the others; each (rows, S)."""
        root = np.linalg.inv(self.roots(draws))
        spread = 1 / np.sum(root**2, axis=1)
        return (self.y - spread * np.einsum("si,sij->sj", root @ self.y, root)).T, spread.T

    def lower_bound(self, draws: Draws, side: Floats, rng: np.random.Generator) -> float:
        """On log p(y), of all rows together. Those with a `side` are censored at their target."""
        order = np.argsort(side != 0, kind="stable")
        rows = Conditioned(self.model, self.x[order], self.y[order], self.noise[order])
        each = [log_evidence(root, rows.y, side[order], rng) for root in rows.roots(draws)]
        return float(np.mean(each) - compiled(_hidden_kl)(self.model))

    def sparse(self) -> DeepGP:
        """An ordinary model that stands for this one in figures: the mean draw, on some rows."""
        rows = np.linspace(0, len(self.x) - 1, min(len(self.x), _SHOWN)).astype(int)
        some = Conditioned(self.model, self.x[rows], self.y[rows], self.noise[rows] + 1e-6)
        hidden, weights = (np.zeros((1, size)) for size in draw_sizes(self.model))
        h, factor, _ = jax.device_get(some.factors(Draws(hidden[:, None], weights)))  # type: ignore[arg-type]
        h, factor = h[0, : len(rows)], factor[0, : len(rows), : len(rows)]
        last = self.model.layers[-1]
        kuu = factor @ factor.T + np.diag(last.jitter - some.noise)
        root = np.linalg.cholesky(kuu)
        covariance = np.linalg.inv(np.eye(len(rows)) + root.T @ (root / some.noise[:, None]))
        q = (
            h,
            (covariance @ root.T @ (some.y / some.noise))[None],
            np.linalg.cholesky(covariance)[None],
        )
        return eqx.tree_at(lambda m: _q(m.layers[-1]), self.model, q)


def _q(layer: Layer) -> tuple[Any, ...]:
    return layer.inducing, layer.q_mean, layer.q_root


def without_q(model: DeepGP) -> DeepGP:
    """The last layer cut to one inducing point, so that no shape depends on the rows."""
    inducing, mean, root = _q(model.layers[-1])
    return eqx.tree_at(
        lambda m: _q(m.layers[-1]), model, (inducing[:1], mean[:, :1], root[:, :1, :1])
    )


def _factors(model: DeepGP, draws: Draws, x: Array, noise: Array, seen: Array) -> Any:
    kernel, hidden = model.layers[-1].kernel, warped(model, x, draws)

    def factor(h: Array) -> Array:
        added = noise + JITTER * kernel.diagonal(h)
        k = kernel(h, h) * jnp.outer(seen, seen) + jnp.diag(seen * added + (1 - seen))
        return jnp.linalg.cholesky(k)

    return hidden, jax.lax.map(factor, hidden)


def _marginals(model: DeepGP, draws: Draws, factors: Any, y: Array, x: Array) -> Any:
    kernel, (hidden, roots, seen) = model.layers[-1].kernel, factors

    def given(draw: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        new, h, root = draw
        stacked = seen[:, None] * jnp.column_stack([kernel(h, new), y])
        a = solve_triangular(root, stacked, lower=True)
        variance = kernel.diagonal(new) - jnp.sum(a[:, :-1] ** 2, axis=0)
        return a[:, -1] @ a[:, :-1], jnp.maximum(variance, 1e-12)

    mean, variance = jax.lax.map(given, (warped(model, x, draws), hidden, roots))
    return mean.T, variance.T
