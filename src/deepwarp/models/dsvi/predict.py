"""Prediction with a deep GP: the normals of Eq. 14 at any rows, from one fixed set of draws."""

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

Result = TypeVar("Result")

_POINTS = 512  # A tile holds this many rows times paths that its products stay in the CPU cache.
_POINTS_ON_A_GPU, _ROWS_ON_A_GPU = 2**14, 512  # A GPU prefers few large products.
_ROWS, _MIN_TILES, _MAX_TILES = 128, 8, 32  # A compiled call takes about this many rows, in tiles.


def fixed_draws(model: DeepGP, n_samples: int, seed: int) -> Draws:
    """Draws that all rows share, so that predictions are smooth and repeatable."""
    units, weights = model.draw_sizes
    rng = np.random.default_rng([seed, 3])
    hidden = sobol_normals(n_samples, units, rng)
    of_weights = rng.standard_normal((n_samples, weights))
    return Draws(hidden[:, None], of_weights)


def components(model: DeepGP, draws: Draws, *, many: bool) -> Callable[[Floats], LatentMoments]:
    """The last GP's moments as a function of the rows."""
    run = tiled(_last_layer, model, draws, many=many)
    return lambda x: jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), run(x))


def tiled(
    function: Callable[[DeepGP, Draws, Array], Result], model: DeepGP, draws: Draws, *, many: bool
) -> Callable[[Floats], Result]:
    """Apply `function` to tiles of a fixed number of rows, so no result depends on other rows.

    Every array that `function` returns must have the rows on its first axis.
    """
    paths = len(draws.hidden) if len(model.layers) > 1 else 1
    tile = 1 << int(np.clip(np.log2(_POINTS / paths), 0, 5))
    with numerics():
        precomputed = runnable(_precompute, model, many=many)(model)
        if is_worth_compiling(model, many=many):
            program, draws = compiled_tiles(_map_tiles, 0, 1), jax.device_put(draws)
            size = tile * int(np.clip(_ROWS // tile, _MIN_TILES, _MAX_TILES))
            if not on_cpu():
                size = _ROWS_ON_A_GPU
                tile = min(1 << max((_POINTS_ON_A_GPU // paths).bit_length() - 1, 0), size)
        else:
            program, size = on_numpy()(_map_tiles), (tile := 2 * tile)  # NumPy's calls cost more.
    chunk = partial(program, function, tile, precomputed, draws)

    def run(x: Floats) -> Result:
        with numerics():
            return in_pieces(chunk, x, size)

    return run


def _precompute(model: DeepGP) -> DeepGP:
    return eqx.tree_at(lambda m: list(m.gps), model, replace_fn=PrecomputedLayer)


def _map_tiles(
    function: Callable[[DeepGP, Draws, Array], Result],
    tile: int,
    model: DeepGP,
    draws: Draws,
    x: Array,
) -> Result:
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
