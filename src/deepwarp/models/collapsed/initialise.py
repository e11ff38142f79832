"""Starting values, a layer at a time from the data upward (2013, section 4)."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import numpy as np
from numpy.random import Generator

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.inducing import inducing_points
from deepwarp.core.kernels import Kernel, Periodic, White, as_kernel
from deepwarp.core.parameters import Positive
from deepwarp.models.collapsed import ard
from deepwarp.models.collapsed.bound import Groups, Hierarchy, Latents
from deepwarp.models.collapsed.mapping import Mapping
from deepwarp.models.collapsed.parents import Timeline
from deepwarp.models.collapsed.scores import noise_share, principal_scores, unrolled

_SNR = 100.0
_VARIANCE = 0.1  # of q(X), beside means of variance 1
_LEAST_SHARE = 1e-3  # of a mapping's ARD weights, so that no dimension starts out of reach
_MOST_UNROLLED = 2000  # rows
_WHITE = 0.01  # of the variance of a named kernel's other terms


class Plan(NamedTuple):
    """The shape of a hierarchy. The middle two have an entry for each mapping of each layer."""

    dims: tuple[int, ...]
    kernels: tuple[tuple[str | Kernel, ...], ...]
    n_inducing: tuple[tuple[int, ...], ...]
    groups: tuple[Groups, ...]
    shared_noise: bool = True


def with_layer(
    model: Hierarchy,
    plan: Plan,
    views: Sequence[Floats],
    rng: Generator,
    *,
    source: Floats | None = None,
    unroll: bool = False,
    shake: float = 0.0,
) -> Hierarchy:
    """One more layer, at the principal components of what lies below or else of `source`."""
    h, seed = len(model.latents), int(rng.integers(2**31))
    if h:
        model = _rescaled_top(model)
        views = _below(model, plan)
        source = np.asarray(model.latents[-1].mean) if source is None else source
    blocks = views if source is None else [source]
    scores = principal_scores(blocks, plan.dims[h], seed)
    if unroll and len(scores) <= _MOST_UNROLLED:
        scores = unrolled(blocks, plan.dims[h], 3 + seed % 6)
        scores = principal_scores([scores], plan.dims[h], seed)
    empty = ~scores.any(axis=0)  # such a dimension starts at its prior
    mean: Tensor = scores + np.where(empty, 0.1, shake) * rng.standard_normal(scores.shape)
    latents = Latents(mean, Positive(np.where(empty, 1.0, _VARIANCE) * np.ones_like(mean)))
    mappings = tuple(
        _mapping(plan, (h, number), mean, y, _shares(scores, y), rng)
        for number, y in enumerate(views)
    )
    if h and (blur := model.latents[-1].variance.value.mean()) > np.mean(np.hstack(views) ** 2):
        # The layer below has collapsed: there is nothing but noise to explain.
        mappings = tuple(Mapping(m.kernel, m.inducing, Positive(blur)) for m in mappings)
    return Hierarchy((*model.mappings, mappings), (*model.latents, latents))


def with_inputs(model: Hierarchy, plan: Plan, x: Floats, rng: Generator) -> Hierarchy:
    """Observed inputs as the parent."""
    h, shares = len(model.latents), np.full(x.shape[1], 1 / x.shape[1])
    mappings = (
        _mapping(plan, (h, g), x, y, shares, rng) for g, y in enumerate(_below(model, plan))
    )
    return model._replace(mappings=(*model.mappings, tuple(mappings)))


def with_time(model: Hierarchy, spec: str | Kernel, timeline: Timeline) -> Hierarchy:
    """A GP over time as the parent's prior. A lengthscale left open spans a few steps."""
    times = [timeline.times[timeline.sequences == s] for s in range(timeline.sequences.max() + 1)]
    gaps = np.concatenate([np.diff(np.unique(t)) for t in times])
    span = max(np.ptp(t) for t in times)
    length = np.array([np.sqrt(np.median(gaps) * span)])

    def start(term: Kernel) -> Kernel:
        if ard.lacks_lengthscale(term) and not isinstance(term, Periodic):
            return ard.with_lengthscale(term, length)
        return term

    return model._replace(time_kernel=ard.each_term(_kernel(spec, 1.0), start).for_inputs(1))


def _rescaled_top(model: Hierarchy) -> Hierarchy:
    """The top layer stretched by its relevance, which leaves the terms below as they are.

    One noise is about to serve all its dimensions, and should blur the least relevant most.
    """
    top = model.latents[-1]
    slopes = (ard.slopes(mapping) for mapping in model.mappings[-1])
    weights = np.max([slope / max(slope.max(), 1e-30) for slope in slopes], axis=0)
    factors = np.maximum(weights, 1e-3) ** 0.5
    spread = top.mean.var(axis=0) + top.variance.value.mean(axis=0)
    factors /= np.sqrt(np.max(spread * factors**2))
    latents = Latents(top.mean * factors, Positive(top.variance.value * factors**2))
    mappings = tuple(ard.stretched(mapping, factors) for mapping in model.mappings[-1])
    return Hierarchy((*model.mappings[:-1], mappings), (*model.latents[:-1], latents))


def _below(model: Hierarchy, plan: Plan) -> list[Floats]:
    top = np.asarray(model.latents[-1].mean)
    return [top[:, list(dims)] for dims in plan.groups[len(model.latents) - 1]]


def _mapping(
    plan: Plan, place: tuple[int, int], x: Floats, y: Floats, shares: Floats, rng: Generator
) -> Mapping:
    """`shares` are the starting ARD weights."""
    h, number = place
    variance = max(float(np.nanmean(y**2)), 1e-4)
    stretch = np.sqrt(np.maximum(shares, _LEAST_SHARE))

    def start(term: Kernel) -> Kernel:
        return ard.with_lengthscale(term, 1 / stretch) if ard.lacks_lengthscale(term) else term

    left = max(0 if h else _starting_noise(y, deep=len(plan.dims) > 1), 1 / _SNR)
    kernel = _kernel(plan.kernels[h][number], variance * (1 - left))
    kernel = ard.each_term(kernel, start).for_inputs(x.shape[1])
    rows = x[~np.isnan(y).all(axis=1)] * stretch
    z: Tensor = inducing_points(rows, plan.n_inducing[h][number], rng) / stretch
    noise = np.full(() if h or plan.shared_noise else y.shape[1], variance * left)
    return Mapping(kernel, z, Positive(noise))


def _starting_noise(view: Floats, *, deep: bool) -> float:
    """With far too little, a faint signal is drowned in detail and then dropped with it.

    Upper layers grow from that detail, so beneath them only a very noisy view starts with much.
    """
    return noise_share(view) - 0.4 if deep else 0.5 * noise_share(view)


def _shares(x: Floats, y: Floats) -> Floats:
    """How much of y each column of x explains by a line, as shares of their sum."""
    explained = np.sum((x.T @ np.nan_to_num(y)) ** 2, axis=1) + 1e-30
    return np.maximum(explained / explained.sum(), _LEAST_SHARE)


def _kernel(spec: str | Kernel, variance: float) -> Kernel:
    if isinstance(spec, Kernel):
        return spec
    faint = Positive(_WHITE * variance)
    return ard.each_term(
        as_kernel(spec, variance),
        lambda k: eqx.tree_at(lambda w: w.variance, k, faint) if isinstance(k, White) else k,
    )
