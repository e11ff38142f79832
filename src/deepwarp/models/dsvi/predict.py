"""The components of Eq. 14 for any rows, from one fixed set of draws."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.discrete import Softmax, normal_rule
from deepwarp.core.flows.base import Flow
from deepwarp.core.frozen import Frozen
from deepwarp.core.likelihoods import Outputs, by_output, log_factor
from deepwarp.core.quadrature import even_normals
from deepwarp.models.dsvi.elbo import class_log_probabilities
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.runtime.compiling import compiled, compiled_tiles, in_pieces, numerics

_POINTS = 512  # rows times paths in a tile, whose products then stay in the cache
_ROWS, _FEWEST, _MOST = 128, 8, 32  # rows to a compiled call, and the limits on its tiles
_CLASS_NODES = 128


class Components(NamedTuple):
    """S equally likely normals for each row, each (rows, S), and the output flow of each.

    Several outputs of a row lie one after another, as if they were rows.
    """

    mean: Floats
    variance: Floats
    flow: Flow | None
    noise: tuple[Floats, Floats]  # the mean and variance of the log factor of the noise variance


def fixed_draws(model: DeepGP, n_samples: int, seed: int) -> Draws:
    """Draws for all rows to share."""
    units, weights = model.draw_sizes
    rng = np.random.default_rng([seed, 3])
    hidden: Any = even_normals(n_samples, units, rng)
    of_weights: Any = rng.standard_normal((n_samples, weights))
    return Draws(hidden[:, None], of_weights)


def components(model: DeepGP, draws: Draws) -> Callable[[Floats], Components]:
    """As a function of rows. They go through in tiles of one size, so none depends on another."""
    run = _by_tiles(_last_layer, model, draws)
    return lambda x: jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), run(x))


def class_probabilities(model: DeepGP, draws: Draws) -> Callable[[Floats], Floats]:
    return _by_tiles(_classes, model, draws)


def _by_tiles(function: Any, model: DeepGP, draws: Draws) -> Callable[[Floats], Any]:
    paths = len(draws.hidden) if len(model.layers) > 1 else 1
    tile = 1 << int(np.clip(np.log2(_POINTS / paths), 0, 5))
    with numerics():
        fixed = compiled(_frozen)(model), jax.device_put(draws)
    piece = partial(compiled_tiles(_tiled, 0, 1), function, tile, *fixed)
    size = tile * int(np.clip(_ROWS // tile, _FEWEST, _MOST))

    def run(x: Floats) -> Any:
        with numerics():
            return in_pieces(piece, x, size)

    return run


def _frozen(model: DeepGP) -> DeepGP:
    return eqx.tree_at(lambda m: list(m.gps), model, replace_fn=Frozen)


def _tiled(function: Any, tile: int, model: DeepGP, draws: Draws, x: Any) -> Any:
    found = jax.lax.map(partial(function, model, draws), x.reshape(-1, tile, x.shape[1]))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), found)


def _classes(model: DeepGP, draws: Draws, x: Any) -> Any:
    assert isinstance(model.likelihood, Softmax)
    last = model.propagate(x, draws)[-1]
    nodes, weights = normal_rule(last.mean.shape[-1], _CLASS_NODES)
    log = class_log_probabilities(model.likelihood, last, nodes[None, None])
    return jax.numpy.einsum("snkc,k->nc", jax.numpy.exp(log), weights) / len(log)


def _last_layer(model: DeepGP, draws: Draws, x: Any) -> Components:
    inputs, mean, variance, flow = model.propagate(x, draws)[-1]
    if isinstance(model.likelihood, Outputs):
        mean, variance = model.likelihood.mixed(mean, variance)
    of_noise = (by_output(m, 2) for m in log_factor(model.likelihood, inputs))
    last = mean, variance, flow, tuple(jax.numpy.broadcast_to(m, mean.shape) for m in of_noise)
    count = max(len(leaf) for leaf in jax.tree.leaves(last))

    def by_row(leaf: Any) -> Any:
        return jax.numpy.moveaxis(
            jax.numpy.broadcast_to(leaf, (count, len(x), *leaf.shape[2:])), 0, 2
        )

    return Components(*jax.tree.map(by_row, last))
