"""The components of Eq. 14 for any rows, from one fixed set of draws."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from deepwarp.core.discrete import Softmax
from deepwarp.core.flows.base import Flow
from deepwarp.core.likelihoods import Outputs, by_output, log_factor
from deepwarp.core.quadrature import Floats, even_normals
from deepwarp.core.runtime import compiled, in_pieces, numerics
from deepwarp.dsvi.elbo import class_log_probabilities
from deepwarp.dsvi.model import DeepGP, Draws

_NUMBERS = 2**19  # in the largest array of one compiled call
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


def components(model: DeepGP, draws: Draws, x: Floats) -> Components:
    """Rows go through in pieces of one size, so nothing depends on how many there are."""
    size = _piece_size(model, len(draws.hidden))
    with numerics():
        found = in_pieces(partial(compiled(_last_layer), *jax.device_put((model, draws))), x, size)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), found)


def class_probabilities(model: DeepGP, draws: Draws, x: Floats) -> Floats:
    size = _piece_size(model, len(draws.hidden))
    with numerics():
        return in_pieces(partial(compiled(_classes), *jax.device_put((model, draws))), x, size)


def _classes(model: DeepGP, draws: Draws, x: Any) -> Any:
    assert isinstance(model.likelihood, Softmax)
    last = model.propagate(x, draws)[-1]
    log, weights = class_log_probabilities(model.likelihood, last, _CLASS_NODES)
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


def _piece_size(model: DeepGP, n_samples: int) -> int:
    first, *others = (layer.q_mean.size for layer in model.layers)
    return int(np.clip(_NUMBERS // max([first, *(n_samples * n for n in others)]), 1, 256))
