"""A deep GP whose last layer is exact, given whole functions drawn from the hidden layers.

With known noise S and a draw h of the hidden layers, y is N(0, k(h, h) + S). The bound is the
expectation of that log density, less the hidden layers' KL terms. Every draw, conditioned on the
rows, interpolates those that have no noise. A hidden layer is taken to be its conditional mean
given its inducing values.
"""

import math
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from deepwarp.arrays import Floats, Matrix, Tensor, Vector
from deepwarp.core.conditional import conditional, whitened
from deepwarp.core.flows.monotone import elementwise
from deepwarp.core.layer import Layer
from deepwarp.core.linalg import in_turn, inverse_cholesky, one_by_one
from deepwarp.models.dsvi.exact import JITTER, lengthscale_prior, log_normal, masked_gram, padded
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.runtime.backend import is_on_numpy, xp
from deepwarp.runtime.compiling import compiled, in_pieces, runnable

_FIGURE_ROWS = 128  # The sparse approximation for figures has this many inducing points.
_CHUNK = 64


def draw_sizes(model: DeepGP) -> tuple[int, int]:
    """The number of normals in a draw: for the hidden inducing values, and for flow weights."""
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
    """The inputs of the last layer under each draw."""
    h, weights = x[None], draws.weights
    hidden = coefficients(model, draws.hidden[:, 0])
    for layer, flow, coefficient in zip(model.layers, model.flows, hidden, strict=False):
        cross = layer.kernel(h.reshape(-1, layer.n_inputs), layer.inducing)
        assert layer.skip is not None
        skip = layer.skip if is_on_numpy() else jax.lax.stop_gradient(layer.skip)
        h = cross.reshape(len(h), len(x), -1) @ coefficient.mT + h @ skip
        if flow is not None:
            used, weights = xp.split(weights, [flow.n_draws], axis=-1)
            h = elementwise(flow.at(x, used), h, axes=3)
    return h


class PaddedBatch(NamedTuple):
    """The rows of one step. Those where `seen` is 0 are padding."""

    x: Array
    y: Array
    shift: Array  # from a censored target to the mean of its EP site, in the units of f
    noise: Array
    seen: Array
    nugget: Array
    n_rows: Array
    draws: Draws


def bound_per_row(model: DeepGP, batch: PaddedBatch) -> Array:
    kernel, seen = model.layers[-1].kernel, batch.seen
    # Free inducing points would let a hidden layer memorise the targets at no cost.
    model = eqx.tree_at(
        lambda m: [a.inducing for a in m.layers], model, replace_fn=jax.lax.stop_gradient
    )

    z, log_slope = model.observation.warped(batch.y)

    def evidence(h: Array) -> Array:
        k = masked_gram(kernel, h, batch.noise + batch.nugget * kernel.diagonal(h), seen)
        return log_normal(k, seen * (z + batch.shift))

    log = one_by_one(evidence, hidden_values(model, batch.x, batch.draws)).mean()
    log += seen @ jnp.where(batch.shift == 0, log_slope, 0)
    prior = sum(lengthscale_prior(layer.kernel) for layer in model.layers) - _hidden_kl(model)
    return log / seen.sum() - 0.5 * math.log(2 * math.pi) + prior / batch.n_rows


def _hidden_kl(model: DeepGP) -> Array:
    flows = (flow.kl() for flow in model.flows if flow is not None)
    return jnp.asarray(sum(layer.kl() for layer in model.layers[:-1]) + sum(flows), jnp.float64)


Factors = tuple[Array, Array, Array]


class ExactLastLayer(NamedTuple):
    """`model` conditioned on its training rows, which are in the units of f.

    Only the kernel of its last layer is used.
    """

    model: DeepGP
    x: Matrix
    y: Vector
    noise: Vector

    def factors(self, draws: Draws) -> Factors:
        """The rows' hidden values and Cholesky factor under each draw, and the padding mask."""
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
        return in_pieces(run, x, _CHUNK)

    def roots(self, draws: Draws) -> Floats:
        """The Cholesky factor of the targets' covariance under each draw."""
        return np.asarray(self.factors(draws)[1])[:, : len(self.y), : len(self.y)]

    def lower_bound(self, draws: Draws, side: Floats, rng: np.random.Generator) -> float:
        """The bound on log p(y) of all rows. A row with a nonzero `side` is censored."""
        order = np.argsort(side != 0, kind="stable")
        rows = ExactLastLayer(self.model, self.x[order], self.y[order], self.noise[order])
        each = [censored_log_density(root, rows.y, side[order], rng) for root in rows.roots(draws)]
        return float(np.mean(each) - compiled(_hidden_kl)(self.model))

    def sparse(self) -> DeepGP:
        """A sparse model that approximates this one in figures: the mean draw, on some rows."""
        rows = np.linspace(0, len(self.x) - 1, min(len(self.x), _FIGURE_ROWS)).astype(int)
        subset = ExactLastLayer(self.model, self.x[rows], self.y[rows], self.noise[rows] + 1e-6)
        hidden, weights = (np.zeros((1, size)) for size in draw_sizes(self.model))
        h, factor, _ = jax.device_get(subset.factors(Draws(hidden[:, None], weights)))
        h, factor = h[0, : len(rows)], factor[0, : len(rows), : len(rows)]
        last = self.model.layers[-1]
        kuu = factor @ factor.T + np.diag(last.jitter - subset.noise)
        root = np.linalg.cholesky(kuu)
        covariance = np.linalg.inv(np.eye(len(rows)) + root.T @ (root / subset.noise[:, None]))
        q = (
            h,
            (covariance @ root.T @ (subset.y / subset.noise))[None],
            np.linalg.cholesky(covariance)[None],
        )
        return eqx.tree_at(lambda m: _q(m.layers[-1]), self.model, q)


def _q(layer: Layer) -> tuple[Array, Array, Array]:
    return layer.inducing, layer.q_mean, layer.q_root


def drop_last_inducing(model: DeepGP) -> DeepGP:
    """Keep one inducing point in the last layer, so that no shape depends on the rows."""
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

    def of_draw(draw: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        new, h, root = draw
        return conditional(root, seen * y, seen[:, None] * kernel(h, new), kernel.diagonal(new))

    mean, variance = in_turn(of_draw, (hidden_values(model, x, draws), hidden, roots))
    return mean.T, variance.T


def censored_log_density(root: Floats, y: Floats, side: Floats, rng: np.random.Generator) -> float:
    """Return log p(y) from the Cholesky factor of its covariance, with the censored rows last.

    The GHK simulator estimates their probability without bias, so that on average its logarithm is
    a lower bound.
    """
    n_points, n_chains = int(np.sum(side == 0)), 16
    normals, log_probability = np.zeros((len(y), n_chains)), np.zeros(n_chains)
    normals[:n_points] = (white := whitened(root[:n_points, :n_points], y[:n_points]))[:, None]
    density = -0.5 * np.sum(white**2 + np.log(2 * np.pi * np.diag(root)[:n_points] ** 2))
    for i in range(n_points, len(y)):
        log_beyond = log_ndtr(side[i] * (root[i, :i] @ normals[:i] - y[i]) / root[i, i])
        normals[i] = -side[i] * ndtri_exp(log_beyond - rng.exponential(size=n_chains))
        log_probability += log_beyond
    return float(density + logsumexp(log_probability) - np.log(n_chains))
