"""A deep GP whose last layer is exact, given whole functions drawn from the hidden layers.

With known noise S and a draw h of the hidden layers, y is N(0, k(h, h) + S). The bound is the
expectation of that log density, less the hidden layers' KL terms. Every draw, conditioned on the
rows, passes through those that have no noise. A hidden layer is its mean given its inducing values.
"""

import math
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.conditional import conditioned
from deepwarp.core.flows.monotone import elementwise
from deepwarp.core.layer import Layer
from deepwarp.core.linalg import in_turn, inverse_cholesky, one_by_one
from deepwarp.models.dsvi.exact import JITTER, lengthscale_prior, log_normal, masked_gram, padded
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.models.exact.censoring import log_evidence
from deepwarp.runtime.backend import is_on_numpy, xp
from deepwarp.runtime.compiling import compiled, in_pieces, runnable

_SHOWN = 128  # rows behind the model for figures
_PIECE = 64


def draw_sizes(model: DeepGP) -> tuple[int, int]:
    """How many normals a draw takes: for the hidden inducing values, and for the flows' weights."""
    return sum(layer.q_mean.size for layer in model.layers[:-1]), model.draw_sizes[1]


def coefficients(model: DeepGP, normals: Float[Array, "S E"]) -> list[Float[Array, "S W M"]]:
    """K_uu^-1 u for each hidden layer and draw."""
    by_layer = []
    for layer in model.layers[:-1]:
        used, normals = xp.split(normals, [layer.q_mean.size], axis=1)
        spread = xp.einsum(
            "wij,swj->swi", xp.tril(layer.q_root), used.reshape(-1, *layer.q_mean.shape)
        )
        by_layer.append((layer.q_mean[None] + spread) @ inverse_cholesky(layer.kuu()))
    return by_layer


def hidden_values(model: DeepGP, x: Float[Array, "N D"], draws: Draws) -> Float[Array, "#S N W"]:
    """The last layer's inputs."""
    h, weights = x[None], draws.weights
    hidden = coefficients(model, draws.hidden[:, 0])
    for layer, flow, coefficient in zip(model.layers, model.flows, hidden, strict=False):
        cross = layer.kernel(h.reshape(-1, layer.n_inputs), layer.inducing).reshape(
            len(h), len(x), -1
        )
        assert layer.skip is not None
        h = cross @ coefficient.mT + h @ (
            layer.skip if is_on_numpy() else jax.lax.stop_gradient(layer.skip)
        )
        if flow is not None:
            used, weights = xp.split(weights, [flow.n_draws], axis=-1)
            h = elementwise(flow.at(x, used), h, axes=3)
    return h


class PaddedBatch(NamedTuple):
    """A step's rows, of which those that are not `seen` only fill it up."""

    x: Array
    y: Array
    shift: Array  # what a stand-in for a censored row adds to it, in the units of f
    noise: Array
    seen: Array
    nugget: Array
    n_rows: Array
    draws: Draws


def bound_per_row(model: DeepGP, block: PaddedBatch) -> Array:
    kernel, seen = model.layers[-1].kernel, block.seen
    # Free inducing points would let a hidden layer learn the targets by heart, at no cost.
    model = eqx.tree_at(
        lambda m: [a.inducing for a in m.layers], model, replace_fn=jax.lax.stop_gradient
    )

    z, log_slope = model.observation.warped(block.y)

    def evidence(h: Array) -> Array:
        k = masked_gram(kernel, h, block.noise + block.nugget * kernel.diagonal(h), seen)
        return log_normal(k, seen * (z + block.shift))

    log = one_by_one(evidence, hidden_values(model, block.x, block.draws)).mean()
    log += seen @ jnp.where(block.shift == 0, log_slope, 0)
    prior = sum(lengthscale_prior(layer.kernel) for layer in model.layers) - _hidden_kl(model)
    return log / seen.sum() - 0.5 * math.log(2 * math.pi) + prior / block.n_rows


def _hidden_kl(model: DeepGP) -> Array:
    flows = (flow.kl() for flow in model.flows if flow is not None)
    return jnp.asarray(sum(layer.kl() for layer in model.layers[:-1]) + sum(flows), jnp.float64)


Factors = tuple[Array, Array, Array]


class ExactLastLayer(NamedTuple):
    """`model` on the training rows, in the units of f. Of its last layer only the kernel counts."""

    model: DeepGP
    x: Floats
    y: Floats
    noise: Floats

    def factors(self, draws: Draws) -> Factors:
        """For each draw, the rows' hidden values and the factor of their covariance; and `seen`."""
        x, noise = padded(self.x), padded(self.noise)
        seen: Tensor = 1.0 * (np.arange(len(x)) < len(self.x))
        return *runnable(_factors, self.model)(self.model, draws, x, noise, seen), seen

    def marginals(
        self, draws: Draws, factors: Factors, x: Floats, *, many: bool
    ) -> tuple[Floats, Floats]:
        """The mean and variance of f, each (rows, S)."""
        run = partial(
            runnable(_marginals, self.model, many=many), self.model, draws, factors, padded(self.y)
        )
        return in_pieces(run, x, _PIECE)

    def roots(self, draws: Draws) -> Floats:
        """For each draw, the factor of the covariance of the rows' targets."""
        return np.asarray(self.factors(draws)[1])[:, : len(self.y), : len(self.y)]

    def lower_bound(self, draws: Draws, side: Floats, rng: np.random.Generator) -> float:
        """On log p(y), of all rows together. Those with a `side` are censored at their target."""
        order = np.argsort(side != 0, kind="stable")
        rows = ExactLastLayer(self.model, self.x[order], self.y[order], self.noise[order])
        each = [log_evidence(root, rows.y, side[order], rng) for root in rows.roots(draws)]
        return float(np.mean(each) - compiled(_hidden_kl)(self.model))

    def sparse(self) -> DeepGP:
        """An ordinary model that stands for this one in figures: the mean draw, on some rows."""
        rows = np.linspace(0, len(self.x) - 1, min(len(self.x), _SHOWN)).astype(int)
        some = ExactLastLayer(self.model, self.x[rows], self.y[rows], self.noise[rows] + 1e-6)
        hidden, weights = (np.zeros((1, size)) for size in draw_sizes(self.model))
        h, factor, _ = jax.device_get(some.factors(Draws(hidden[:, None], weights)))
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


def _q(layer: Layer) -> tuple[Array, Array, Array]:
    return layer.inducing, layer.q_mean, layer.q_root


def without_q(model: DeepGP) -> DeepGP:
    """The last layer cut to one inducing point, so that no shape depends on the rows."""
    inducing, mean, root = _q(model.layers[-1])
    return eqx.tree_at(
        lambda m: _q(m.layers[-1]), model, (inducing[:1], mean[:, :1], root[:, :1, :1])
    )


def _factors(
    model: DeepGP, draws: Draws, x: Array, noise: Array, seen: Array
) -> tuple[Array, Array]:
    kernel, hidden = model.layers[-1].kernel, hidden_values(model, x, draws)

    def factor(h: Array) -> Array:
        return xp.linalg.cholesky(masked_gram(kernel, h, noise + JITTER * kernel.diagonal(h), seen))

    return hidden, in_turn(factor, hidden)


def _marginals(
    model: DeepGP, draws: Draws, factors: Factors, y: Array, x: Array
) -> tuple[Array, Array]:
    kernel, (hidden, roots, seen) = model.layers[-1].kernel, factors

    def given(draw: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        new, h, root = draw
        return conditioned(root, seen * y, seen[:, None] * kernel(h, new), kernel.diagonal(new))

    mean, variance = in_turn(given, (hidden_values(model, x, draws), hidden, roots))
    return mean.T, variance.T
