"""What guides the optimiser: the size of each parameter's steps, and a floor under the SNR."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from deepwarp.arrays import Floats, Mask
from deepwarp.core.kernels import Kernel
from deepwarp.core.linalg import inverse_and_log_det
from deepwarp.core.parameters import Positive, Tree
from deepwarp.models.collapsed.ard import each_term, slopes
from deepwarp.models.collapsed.bound import Data, Hierarchy, Term, layer_groups
from deepwarp.models.collapsed.mapping import Mapping

Floor = tuple[Array, Array, Array]  # which dimensions lead, which pairs count, and the log SNR

_STIFFNESS = 2.0  # nats a row for each squared unit of log SNR below the floor
_LEADING = 0.15  # of the largest relevance


def step_sizes(model: Hierarchy, data: Data, *, settling: bool = False, lowest: int = 0) -> PyTree:
    """About 1 / sqrt(curvature) for every parameter, in the model's order, and 0 to hold one.

    While `settling`, the noise and kernel variances are held, so that no layer takes its signal
    for noise before its latents are in order. Layers below `lowest` are held altogether.
    """
    n_rows = len(model.latents[0].mean)
    mappings = [
        [
            _scaled(_of_mapping(mapping, len(outputs), n_rows, settling), h >= lowest)
            for mapping, outputs in zip(level, layer_groups(data, h), strict=True)
        ]
        for h, level in enumerate(model.mappings)
    ]
    latents = [
        _scaled((np.minimum(x.variance.value, 1) ** 0.5, np.full(x.mean.shape, 1.4)), h >= lowest)
        for h, x in enumerate(model.latents)
    ]
    return mappings, latents, _filled(model.time_kernel, (not settling) * 0.3 * n_rows**-0.5)


def leading(model: Hierarchy) -> list[Mask]:
    """For each layer below the top, which dimensions hold a large share of its relevance."""
    masks = []
    for level, latents in zip(model.mappings[:-1], model.latents, strict=False):
        relevance = np.array([slopes(mapping) * latents.mean.var(axis=0) for mapping in level])
        masks.append((relevance >= _LEADING * relevance.max(axis=1, keepdims=True)).any(axis=0))
    return masks


def snr_floor(model: Hierarchy, data: Data, least: float, masks: list[Mask]) -> list[Term]:
    """A penalty on each leading dimension whose variance is under `least` times its noise.

    Holding the noise would not do, as the dimension can shrink. Nor would a floor on a layer's
    average, which one inflated dimension meets for all. Layers that the data do not pin can also
    shear until their dimensions are copies of one, so there only a dimension's own variance counts.
    """
    return [
        (
            floor_penalty,
            (model.latents[h].mean[:, dims], mapping.noise.log),
            (mask[dims], np.outer(mask[dims], mask[dims]) * (h > 0), np.log(least)),
        )
        for h, mask in enumerate(masks)
        for mapping, dims in zip(model.mappings[h + 1], layer_groups(data, h + 1), strict=True)
    ]


def floor_penalty(parameters: tuple[Array, Array], constants: Floor) -> Array:
    (mean, log_noise), (mask, coupled, log_least) = parameters, constants
    centred, identity = mean - mean.mean(axis=0, keepdims=True), jnp.eye(len(mask))
    kept = centred.T @ centred / len(mean) * jnp.where(coupled, 1, identity)
    covariance = kept + 1e-12 * identity
    log_unshared = -jnp.log(jnp.diagonal(inverse_and_log_det(covariance)[0]))
    shortfall = jnp.maximum(log_least + log_noise - log_unshared, 0)
    return -_STIFFNESS * len(mean) * jnp.sum(jnp.where(mask, shortfall**2, 0))


def _of_mapping(
    mapping: Mapping, n_outputs: int, n_rows: int, settling: bool
) -> tuple[Kernel, Floats, Positive]:
    count, size = len(mapping.inducing), 1 / np.sqrt(n_outputs * len(mapping.inducing) + n_rows)

    def of_term(term: Kernel) -> Kernel:
        held = getattr(term, "variance", None) if settling else None
        return jax.tree.map(lambda a: _filled(a, 0 if a is held else size), term, is_leaf=_is(held))

    # An inducing point is pinned about as well as the N / M rows around it are, taken together.
    sharpness = 1 + n_outputs * slopes(mapping) * np.mean(1 / mapping.noise_variance)
    inducing = 2 * np.sqrt(count / n_rows / sharpness) * np.ones_like(mapping.inducing)
    cells = n_rows * n_outputs / mapping.noise.log.size
    noise = _filled(mapping.noise, (not settling) * np.sqrt(2 / cells))
    return each_term(mapping.kernel, of_term), inducing, noise


def _is(node: object) -> Callable[[object], bool]:
    return lambda other: node is not None and other is node


def _filled(tree: Tree, value: float) -> Tree:
    return jax.tree.map(lambda leaf: np.full(np.shape(leaf), value, np.float64), tree)


def _scaled(tree: Tree, factor: float) -> Tree:
    return jax.tree.map(lambda leaf: factor * leaf, tree)
