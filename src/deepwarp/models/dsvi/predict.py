"""The components of Eq. 14 for any rows, from one fixed set of draws."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from deepwarp.arrays import Floats
from deepwarp.core.layer import PrecomputedLayer
from deepwarp.core.linalg import in_turn
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.core.quadrature import sobol_normals
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.runtime.backend import on_cpu, on_numpy, xp
from deepwarp.runtime.compiling import (
    compiled_tiles,
    in_pieces,
    is_worth_compiling,
    numerics,
    runnable,
)

Answer = TypeVar("Answer")

_POINTS = 512  # rows times paths in a tile, whose products then stay in the cache
_POINTS_ON_A_GPU, _ROWS_ON_A_GPU = 2**14, 512  # which wants few and large products instead
_ROWS, _FEWEST, _MOST = 128, 8, 32  # rows to a compiled call, and the limits on its tiles


def fixed_draws(model: DeepGP, n_samples: int, seed: int) -> Draws:
    """Draws for all rows to share."""
    units, weights = model.draw_sizes
    rng = np.random.default_rng([seed, 3])
    hidden = sobol_normals(n_samples, units, rng)
    of_weights = rng.standard_normal((n_samples, weights))
    return Draws(hidden[:, None], of_weights)


def components(model: DeepGP, draws: Draws, *, many: bool) -> Callable[[Floats], LatentMoments]:
    """As a function of rows. They go through in tiles of one size, so none depends on another."""
    run = by_tiles(_last_layer, model, draws, many=many)
    return lambda x: jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), run(x))


def by_tiles(
    function: Callable[[DeepGP, Draws, Array], Answer], model: DeepGP, draws: Draws, *, many: bool
) -> Callable[[Floats], Answer]:
    """`function` of any rows. All that it gives has the rows on the first axis."""
    paths = len(draws.hidden) if len(model.layers) > 1 else 1
    tile = 1 << int(np.clip(np.log2(_POINTS / paths), 0, 5))
    with numerics():
        frozen = runnable(_frozen, model, many=many)(model)
        if is_worth_compiling(model, many=many):
            program, draws = compiled_tiles(_tiled, 0, 1), jax.device_put(draws)
            size = tile * int(np.clip(_ROWS // tile, _FEWEST, _MOST))
            if not on_cpu():
                size = _ROWS_ON_A_GPU
                tile = min(1 << max((_POINTS_ON_A_GPU // paths).bit_length() - 1, 0), size)
        else:
            program, size = on_numpy()(_tiled), (tile := 2 * tile)  # its calls cost more
    piece = partial(program, function, tile, frozen, draws)

    def run(x: Floats) -> Answer:
        with numerics():
            return in_pieces(piece, x, size)

    return run


def _frozen(model: DeepGP) -> DeepGP:
    return eqx.tree_at(lambda m: list(m.gps), model, replace_fn=PrecomputedLayer)


def _tiled(
    function: Callable[[DeepGP, Draws, Array], Answer],
    tile: int,
    model: DeepGP,
    draws: Draws,
    x: Array,
) -> Answer:
    by_tile = in_turn(partial(function, model, draws), x.reshape(-1, tile, x.shape[1]))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), by_tile)


def _last_layer(model: DeepGP, draws: Draws, x: Array) -> LatentMoments:
    inputs, mean, variance, flow = model.outputs(x, draws)
    log_scale = tuple(xp.broadcast_to(m, mean.shape) for m in model.likelihood.log_scale(inputs))
    last = mean, variance, flow, log_scale
    count = max(len(leaf) for leaf in jax.tree.leaves(last))

    def by_row(leaf: Array) -> Array:
        return xp.moveaxis(xp.broadcast_to(leaf, (count, len(x), *leaf.shape[2:])), 0, 2)

    return LatentMoments(*jax.tree.map(by_row, last))
