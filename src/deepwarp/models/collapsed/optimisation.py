"""Aids to optimising the bound: a preconditioner, and a floor under each layer's SNR."""

import numpy as np

from deepwarp.arrays import Floats, Mask
from deepwarp.core.kernels import Kernel
from deepwarp.core.linalg import inverse_and_log_det
from deepwarp.core.parameters import Positive, Tree
from deepwarp.models.collapsed.bound import Data, Hierarchy, Term, layer_groups
from deepwarp.models.collapsed.mapping import Mapping, map_terms, slopes
from deepwarp.runtime.lazy import Array, PyTree, jnp
from deepwarp.runtime.trees import tree_map

PenaltyConstants = tuple[Array, Array, Array]  # leading dimensions, coupled pairs, log(min_snr)

_PENALTY_WEIGHT = 2.0  # nats per row, for each squared unit of log SNR below the floor
_LEADING_SHARE = 0.15  # A leading dimension has this share of the largest relevance.


def step_sizes(model: Hierarchy, data: Data, *, warm_up: bool = False, lowest: int = 0) -> PyTree:
    """A diagonal preconditioner: about 1 / sqrt(curvature) for each parameter, or 0 to fix it.

    During the `warm_up`, the noise and kernel variances are fixed, so that no layer explains its
    signal as noise before its latents are in order. Layers below `lowest` are fixed altogether.
    """
    n_rows = len(model.latents[0].mean)
    mappings = [
        [
            _scaled(_of_mapping(mapping, len(outputs), n_rows, warm_up), h >= lowest)
            for mapping, outputs in zip(level, layer_groups(data, h), strict=True)
        ]
        for h, level in enumerate(model.mappings)
    ]
    latents = [
        _scaled((np.minimum(x.variance.value, 1) ** 0.5, np.full(x.mean.shape, 1.4)), h >= lowest)
        for h, x in enumerate(model.latents)
    ]
    return mappings, latents, _full_like(model.time_kernel, (not warm_up) * 0.3 * n_rows**-0.5)


def leading_dims(model: Hierarchy) -> list[Mask]:
    """For each layer below the top, a mask of the dimensions with much of its relevance."""
    masks = []
    for level, latents in zip(model.mappings[:-1], model.latents, strict=False):
        relevance = np.array([slopes(mapping) * latents.mean.var(axis=0) for mapping in level])
        largest = relevance.max(axis=1, keepdims=True)
        masks.append(np.any(relevance >= _LEADING_SHARE * largest, axis=0))
    return masks


def snr_penalties(
    model: Hierarchy, data: Data, min_snr: float | None, masks: list[Mask]
) -> list[Term]:
    """A penalty on each leading dimension whose variance is under `min_snr` times its noise.

    Fixing the noise would not work, because the dimension can shrink. Nor would a floor on a
    layer's average, which one inflated dimension meets for all. Layers that the data do not
    constrain can also shear until their dimensions are copies of each other, so above layer 0 the
    variance that counts is conditional on the other leading dimensions.
    """
    if min_snr is None:
        return []
    return [
        (
            snr_penalty,
            (model.latents[h].mean[:, dims], mapping.noise.log),
            (mask[dims], np.outer(mask[dims], mask[dims]) * (h > 0), np.log(min_snr)),
        )
        for h, mask in enumerate(masks)
        for mapping, dims in zip(model.mappings[h + 1], layer_groups(data, h + 1), strict=True)
    ]


def snr_penalty(parameters: tuple[Array, Array], constants: PenaltyConstants) -> Array:
    (mean, log_noise), (mask, coupled, log_min_snr) = parameters, constants
    centred, identity = mean - mean.mean(axis=0, keepdims=True), jnp.eye(len(mask))
    masked = centred.T @ centred / len(mean) * jnp.where(coupled, 1, identity)
    covariance = masked + 1e-12 * identity
    log_conditional = -jnp.log(jnp.diagonal(inverse_and_log_det(covariance)[0]))
    shortfall = jnp.maximum(log_min_snr + log_noise - log_conditional, 0)
    return -_PENALTY_WEIGHT * len(mean) * jnp.sum(jnp.where(mask, shortfall**2, 0))


def _of_mapping(
    mapping: Mapping, n_outputs: int, n_rows: int, warm_up: bool
) -> tuple[Kernel, Floats, Positive]:
    count, size = len(mapping.inducing), 1 / np.sqrt(n_outputs * len(mapping.inducing) + n_rows)

    def of_term(term: Kernel) -> Kernel:
        sizes = _full_like(term, size)
        return sizes.replace(variance=Positive(1.0)) if warm_up else sizes

    # An inducing point is determined about as well as the N / M rows around it together.
    curvature = 1 + n_outputs * slopes(mapping) * np.mean(1 / mapping.noise_variance)
    inducing = 2 * np.sqrt(count / n_rows / curvature) * np.ones_like(mapping.inducing)
    cells = n_rows * n_outputs / mapping.noise.log.size
    noise = _full_like(mapping.noise, (not warm_up) * np.sqrt(2 / cells))
    return map_terms(mapping.kernel, of_term), inducing, noise


def _full_like(tree: Tree, value: float) -> Tree:
    return tree_map(lambda leaf: np.full(np.shape(leaf), value, np.float64), tree)


def _scaled(tree: Tree, factor: float) -> Tree:
    return tree_map(lambda leaf: factor * leaf, tree)
