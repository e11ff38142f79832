"""Initialisation of a hierarchy, a layer at a time from the data upward (2013, section 4)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.extmath import randomized_svd

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.inducing import inducing_points
from deepwarp.core.kernels import Kernel, Periodic, White, as_kernel
from deepwarp.core.parameters import Positive
from deepwarp.models.collapsed.bound import Groups, Hierarchy, Latents
from deepwarp.models.collapsed.mapping import (
    Mapping,
    lacks_lengthscale,
    map_terms,
    rescale_inputs,
    slopes,
    with_lengthscale,
)
from deepwarp.models.collapsed.priors import Timeline

_MAX_SNR = 100.0
_LATENT_VARIANCE = 0.1  # q(X) starts with this variance, while its means have variance 1.
_MIN_ARD_SHARE = 1e-3  # No dimension starts with so small an ARD weight that it cannot recover.
_MAX_ISOMAP_ROWS = 2000
_WHITE_SHARE = 0.01  # A white term that is given by name starts at this share of the variance.
_IMPUTATION_ROUNDS, _SIGNAL_COMPONENTS = 5, 10


class HierarchySpec(NamedTuple):
    """The shape of a hierarchy. `kernels` and `n_inducing` are given by layer and by mapping."""

    dims: tuple[int, ...]
    kernels: tuple[tuple[str | Kernel, ...], ...]
    n_inducing: tuple[tuple[int, ...], ...]
    groups: tuple[Groups, ...]
    shared_noise: bool = True


def with_layer(
    model: Hierarchy,
    spec: HierarchySpec,
    views: Sequence[Floats],
    rng: Generator,
    *,
    source: Floats | None = None,
    use_isomap: bool = False,
    perturbation: float = 0.0,
) -> Hierarchy:
    """Add a top layer, at the principal components of the layer below or else of `source`."""
    h, seed = len(model.latents), int(rng.integers(2**31))
    if h:
        model = _rescaled_top(model)
        views = _top_groups(model, spec)
        source = np.asarray(model.latents[-1].mean) if source is None else source
    blocks = views if source is None else [source]
    scores = principal_scores(blocks, spec.dims[h], seed)
    if use_isomap and len(scores) <= _MAX_ISOMAP_ROWS:
        scores = isomap(blocks, spec.dims[h], 3 + seed % 6)
        scores = principal_scores([scores], spec.dims[h], seed)
    empty = ~scores.any(axis=0)  # Such a dimension starts at its prior.
    mean: Tensor = scores + np.where(empty, 0.1, perturbation) * rng.standard_normal(scores.shape)
    latents = Latents(mean, Positive(np.where(empty, 1.0, _LATENT_VARIANCE) * np.ones_like(mean)))
    mappings = tuple(
        _mapping(spec, (h, number), mean, y, _ard_shares(scores, y), rng)
        for number, y in enumerate(views)
    )
    if h and (variance := model.latents[-1].variance.value.mean()) > np.mean(np.hstack(views) ** 2):
        # The layer below has collapsed, so there is only noise to explain.
        mappings = tuple(Mapping(m.kernel, m.inducing, Positive(variance)) for m in mappings)
    return Hierarchy((*model.mappings, mappings), (*model.latents, latents))


def with_inputs(model: Hierarchy, spec: HierarchySpec, x: Floats, rng: Generator) -> Hierarchy:
    """Add the mappings from observed inputs, which are then the parent."""
    h, shares = len(model.latents), np.full(x.shape[1], 1 / x.shape[1])
    mappings = (
        _mapping(spec, (h, g), x, y, shares, rng) for g, y in enumerate(_top_groups(model, spec))
    )
    return model._replace(mappings=(*model.mappings, tuple(mappings)))


def with_time(model: Hierarchy, spec: str | Kernel, timeline: Timeline) -> Hierarchy:
    """Give the parent a GP prior over time. An unset lengthscale starts at a few time steps."""
    times = [timeline.times[timeline.sequences == s] for s in range(timeline.sequences.max() + 1)]
    gaps = np.concatenate([np.diff(np.unique(t)) for t in times])
    span = max(np.ptp(t) for t in times)
    length = np.array([np.sqrt(np.median(gaps) * span)])

    def start(term: Kernel) -> Kernel:
        if lacks_lengthscale(term) and not isinstance(term, Periodic):
            return with_lengthscale(term, length)
        return term

    return model._replace(time_kernel=map_terms(_kernel(spec, 1.0), start).for_inputs(1))


def _rescaled_top(model: Hierarchy) -> Hierarchy:
    """Stretch the top layer's dimensions by their relevance, leaving the terms below unchanged.

    The next mapping has one noise for all of them, which should blur the least relevant most.
    """
    top = model.latents[-1]
    by_mapping = map(slopes, model.mappings[-1])
    weights = np.max([slope / max(slope.max(), 1e-30) for slope in by_mapping], axis=0)
    factors = np.maximum(weights, 1e-3) ** 0.5
    variance = top.mean.var(axis=0) + top.variance.value.mean(axis=0)
    factors /= np.sqrt(np.max(variance * factors**2))
    latents = Latents(top.mean * factors, Positive(top.variance.value * factors**2))
    mappings = tuple(rescale_inputs(mapping, factors) for mapping in model.mappings[-1])
    return Hierarchy((*model.mappings[:-1], mappings), (*model.latents[:-1], latents))


def _top_groups(model: Hierarchy, spec: HierarchySpec) -> list[Floats]:
    top = np.asarray(model.latents[-1].mean)
    return [top[:, list(dims)] for dims in spec.groups[len(model.latents) - 1]]


def _mapping(
    spec: HierarchySpec,
    place: tuple[int, int],
    x: Floats,
    y: Floats,
    shares: Floats,
    rng: Generator,
) -> Mapping:
    """A new mapping from x to y, whose ARD weights start at `shares`."""
    h, number = place
    variance = max(float(np.nanmean(y**2)), 1e-4)
    scale = np.sqrt(np.maximum(shares, _MIN_ARD_SHARE))

    def start(term: Kernel) -> Kernel:
        return with_lengthscale(term, 1 / scale) if lacks_lengthscale(term) else term

    unexplained = max(0 if h else _initial_noise(y, deep=len(spec.dims) > 1), 1 / _MAX_SNR)
    kernel = _kernel(spec.kernels[h][number], variance * (1 - unexplained))
    kernel = map_terms(kernel, start).for_inputs(x.shape[1])
    rows = x[~np.isnan(y).all(axis=1)] * scale
    z: Tensor = inducing_points(rows, spec.n_inducing[h][number], rng) / scale
    noise = np.full(() if h or spec.shared_noise else y.shape[1], variance * unexplained)
    return Mapping(kernel, z, Positive(noise))


def _initial_noise(view: Floats, *, deep: bool) -> float:
    """If the noise starts far too small, a faint signal is lost in detail and dropped with it.

    Upper layers grow from that detail, so in a deep model only a very noisy view starts high.
    """
    return noise_share(view) - 0.4 if deep else 0.5 * noise_share(view)


def _ard_shares(x: Floats, y: Floats) -> Floats:
    """The variance of y that each column of x explains linearly, as a share of their sum."""
    explained = np.sum((x.T @ np.nan_to_num(y)) ** 2, axis=1) + 1e-30
    return np.maximum(explained / explained.sum(), _MIN_ARD_SHARE)


def _kernel(spec: str | Kernel, variance: float) -> Kernel:
    if isinstance(spec, Kernel):
        return spec
    white = Positive(_WHITE_SHARE * variance)
    return map_terms(
        as_kernel(spec, variance),
        lambda k: k.replace(variance=white) if isinstance(k, White) else k,
    )


def principal_scores(blocks: Sequence[Floats], count: int, seed: int) -> Floats:
    """Principal component scores of unit variance, with zeros beyond the data's rank.

    The blocks are scaled so that their first components weigh the same. Missing cells are imputed.
    """
    missing, centred = np.isnan(np.hstack(blocks)), [centre_columns(block) for block in blocks]
    sizes = (randomized_svd(block, 1, random_state=seed)[1][0] for block in centred)
    table = np.hstack([b / max(size, 1e-30) for b, size in zip(centred, sizes, strict=True)])
    for _ in range(_IMPUTATION_ROUNDS * missing.any()):
        # At half the rank, the fit cannot simply copy the imputed cells.
        u, s, vt = randomized_svd(table, max(count // 2, 1), random_state=seed)
        table = np.where(missing, (u * s) @ vt, table)
    u, s, _ = randomized_svd(centre_columns(table), count, random_state=seed)
    scores = (u * np.sqrt(len(u)))[:, s > 1e-6 * s[0]]
    return np.pad(scores, ((0, 0), (0, count - scores.shape[1])))


def noise_share(view: Floats) -> float:
    """The share of a view's variance that ten principal components leave unexplained."""
    table = centre_columns(view)
    values = randomized_svd(table, _SIGNAL_COMPONENTS, random_state=0)[1]
    return float(1 - values @ values / max(np.vdot(table, table), 1e-300))


def isomap(blocks: Sequence[Floats], count: int, neighbours: int) -> Floats:
    """Isomap coordinates, which straighten a curve that principal components would fold."""
    table = np.hstack([b / (np.linalg.norm(b) + 1e-30) for b in map(centre_columns, blocks)])
    graph = kneighbors_graph(table, min(neighbours, len(table) - 1), mode="distance").toarray()
    # The spanning tree keeps the graph connected.
    tree = minimum_spanning_tree(euclidean_distances(table) + 1e-12).toarray()
    squares = shortest_path(csr_array(np.maximum(graph, tree)), directed=False) ** 2
    values, vectors = np.linalg.eigh(-0.5 * centre_columns(centre_columns(squares).T))
    return (vectors * np.sqrt(np.maximum(values, 0)))[:, -count:]


def centre_columns(block: Floats) -> Floats:
    """Centre the columns, and put 0 in the missing cells."""
    return np.nan_to_num(block - np.nanmean(block, axis=0))
