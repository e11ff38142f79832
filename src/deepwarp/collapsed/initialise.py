"""Starting values, a layer at a time from the data upward (2013, section 4)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from sklearn.utils.extmath import randomized_svd

from deepwarp.collapsed.ard import each_term, slopes, stretched, with_lengthscale
from deepwarp.collapsed.bound import Groups, Hierarchy, Latents
from deepwarp.collapsed.mapping import Mapping
from deepwarp.collapsed.parents import Timeline
from deepwarp.core.inducing import inducing_points
from deepwarp.core.kernels import Kernel, Periodic, White, as_kernel
from deepwarp.core.parameters import Positive
from deepwarp.core.quadrature import Floats

_SNR = 100.0
_VARIANCE = 0.1  # of q(X), beside means of variance 1
_LEAST_SHARE = 1e-3  # of a mapping's ARD weights, so that no dimension starts out of reach
_REFILLS = 6
_WHITE = 0.01  # of the variance of a named kernel's other terms


class Plan(NamedTuple):
    """The shape of a hierarchy. The middle two have an entry for each mapping of each layer."""

    dims: tuple[int, ...]
    kernels: tuple[tuple[str | Kernel, ...], ...]
    n_inducing: tuple[tuple[int, ...], ...]
    groups: tuple[Groups, ...]
    shared_noise: bool = True


def principal_scores(blocks: Sequence[Floats], count: int, rng: np.random.Generator) -> Floats:
    """Principal components of unit variance, and zeros past the data's rank.

    Each block's first component counts the same, so a wide one does not drown a narrow one.
    """
    seed = int(rng.integers(2**31))
    missing = np.isnan(np.hstack(blocks))
    centred = [np.nan_to_num(block - np.nanmean(block, axis=0)) for block in blocks]
    sizes = (randomized_svd(block, 1, random_state=seed)[1][0] for block in centred)
    table = np.hstack([b / max(size, 1e-30) for b, size in zip(centred, sizes, strict=True)])
    for done in range(_REFILLS if missing.any() else 1):
        if done:  # at half the rank, which cannot simply copy the cells that were filled in
            low = (u * s)[:, : max(count // 2, 1)] @ vt[: max(count // 2, 1)]  # type: ignore[has-type]
            table = np.where(missing, low, table)
        u, s, vt = randomized_svd(table - table.mean(axis=0), count, random_state=seed)
    scores = (u * np.sqrt(len(u)))[:, s > 1e-6 * s[0]]
    return np.pad(scores, ((0, 0), (0, count - scores.shape[1])))


def with_layer(
    model: Hierarchy, plan: Plan, views: Sequence[Floats], mean: Floats, rng: np.random.Generator
) -> Hierarchy:
    """One more layer on top, at `mean`. A dimension that is all zeros starts at its prior."""
    empty = ~mean.any(axis=0)
    mean = np.where(empty, 0.1 * rng.standard_normal(mean.shape), mean)
    latents = Latents(mean, Positive(np.where(empty, 1.0, _VARIANCE) * np.ones_like(mean)))
    mappings = _mappings(model, plan, views, mean, ~empty, rng)
    return Hierarchy((*model.mappings, mappings), (*model.latents, latents))


def with_inputs(model: Hierarchy, plan: Plan, x: Floats, rng: np.random.Generator) -> Hierarchy:
    """Observed inputs as the parent."""
    return model._replace(mappings=(*model.mappings, _mappings(model, plan, [], x, None, rng)))


def with_time(model: Hierarchy, spec: str | Kernel, timeline: Timeline) -> Hierarchy:
    """A GP over time as the parent's prior. A lengthscale left open spans a few steps."""
    times = [timeline.times[timeline.sequences == s] for s in range(timeline.sequences.max() + 1)]
    gaps = np.concatenate([np.diff(np.unique(t)) for t in times])
    span = max(np.ptp(t) for t in times)
    length = np.array([np.sqrt(np.median(gaps) * span)])

    def start(term: Any) -> Kernel:
        is_open = getattr(term, "lengthscale", 0) is None and not isinstance(term, Periodic)
        return with_lengthscale(term, length) if is_open else term

    return model._replace(time_kernel=each_term(_kernel(spec, 1.0), start).for_inputs(1))


def rescaled_top(model: Hierarchy) -> Hierarchy:
    """The top layer stretched by its relevance, which leaves the terms below as they are.

    One noise is about to serve all its dimensions, and should blur the least relevant most.
    """
    top = model.latents[-1]
    weights = np.max([slopes(m) / max(slopes(m).max(), 1e-30) for m in model.mappings[-1]], axis=0)
    factors = np.maximum(weights, 1e-3) ** 0.5
    factors /= np.sqrt(np.max(np.var(top.mean * factors, axis=0)) + 1e-6)
    latents = Latents(top.mean * factors, Positive(top.variance.value * factors**2))
    mappings = tuple(stretched(mapping, factors) for mapping in model.mappings[-1])
    return Hierarchy((*model.mappings[:-1], mappings), (*model.latents[:-1], latents))


def _mappings(
    model: Hierarchy, plan: Plan, views: Sequence[Floats], x: Floats, used: Any, rng: Any
) -> tuple[Mapping, ...]:
    h = len(model.mappings)
    if h:
        views = [np.asarray(model.latents[-1].mean)[:, list(dims)] for dims in plan.groups[h - 1]]
    mappings = []
    for y, spec, count in zip(views, plan.kernels[h], plan.n_inducing[h], strict=True):
        shares = np.full(x.shape[1], 1 / x.shape[1]) if used is None else _shares(x * used, y)
        variance = max(float(np.nanmean(y**2)), 1e-4)

        def start(term: Any, shares: Floats = shares) -> Kernel:
            is_open = getattr(term, "lengthscale", 0) is None
            return with_lengthscale(term, shares**-0.5) if is_open else term

        kernel = each_term(_kernel(spec, variance), start).for_inputs(x.shape[1])
        rows = x[~np.isnan(y).all(axis=1)] * np.sqrt(shares)
        z = inducing_points(rows, count, rng) / np.sqrt(shares)
        noise = np.full(() if h or plan.shared_noise else y.shape[1], variance / _SNR)
        mappings.append(Mapping(kernel, z, Positive(noise)))  # type: ignore[arg-type]
    return tuple(mappings)


def _shares(x: Floats, y: Floats) -> Floats:
    """How much of y each column of x explains by a line, as shares of their sum."""
    explained = np.sum((x.T @ np.nan_to_num(y)) ** 2, axis=1) + 1e-30
    return np.maximum(explained / explained.sum(), _LEAST_SHARE)


def _kernel(spec: str | Kernel, variance: float) -> Kernel:
    if isinstance(spec, Kernel):
        return spec
    faint = Positive(_WHITE * variance)
    return each_term(
        as_kernel(spec, variance),
        lambda k: eqx.tree_at(lambda w: w.variance, k, faint) if isinstance(k, White) else k,
    )
