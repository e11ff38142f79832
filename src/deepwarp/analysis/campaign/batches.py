"""The next batch: by design or by search, with any settings that it shares, on the best sources."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.search import Pool, Search, Strategy
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.analysis.campaign.surrogate import ResponseModel
from deepwarp.analysis.space import design
from deepwarp.analysis.space.region import FeasibleRegion
from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.data.dataset import group_ids

_GLOBAL = 1024  # runs in the first pool
_MAX_CANDIDATES = 20_000  # More candidates than this are subsampled.
_N_SETTINGS = 4  # So many settings of a plate are compared by the batches that they allow.
_MAX_SETTINGS = 32  # So many are tried, if most leave too few runs.


class Proposal(NamedTuple):
    """The picks and, if models chose them, what `assess` needs from the search."""

    values: Floats
    rows: Ints | None = None  # the picks' positions among the candidates
    baseline: Ints | None = None  # the positions of the finished runs that a pick has to beat
    failure_model: ResponseModel | None = None
    regret: Callable[[], float] = lambda: np.nan  # computed only on demand


def next_batch(
    campaign: Campaign, n: int, rng: np.random.Generator, strategy: Strategy
) -> Proposal:
    size = max(_GLOBAL, 4 * n) if campaign.is_informed else design.pool_size(n)
    values = _sample(campaign, campaign.region, size, rng)
    batch = (
        _by_models(campaign, values, n, rng, strategy)
        if campaign.is_informed
        else _by_design(campaign, values, n, rng, strategy)
    )
    if (candidates := campaign.candidates) is None:
        return batch
    ids = group_ids(np.vstack([candidates, batch.values])[:, list(campaign.space.axes)])
    first = np.unique(ids[: len(candidates)], return_index=True)[1]
    return batch._replace(rows=first[ids[len(candidates) :]])


def _sample(
    campaign: Campaign, region: FeasibleRegion, size: int, rng: np.random.Generator
) -> Floats:
    if (values := campaign.candidates) is None:
        return region.sample(size, rng)
    return values[
        np.sort(rng.permutation(np.flatnonzero(region.contains(values)))[:_MAX_CANDIDATES])
    ]


def _plates(campaign: Campaign, runs: Floats) -> list[FeasibleRegion]:
    """Return the region under the shared settings of each of these runs in turn."""
    runs = runs[
        np.argsort(campaign.space.absent(runs)[:, campaign.shared].any(axis=1), kind="stable")
    ]
    settings = pd.DataFrame(runs[:, campaign.shared]).drop_duplicates().to_numpy()[:_MAX_SETTINGS]
    return [
        campaign.region.holding(dict(zip(campaign.shared, own, strict=True))) for own in settings
    ]


def _by_design(
    campaign: Campaign, values: Floats, n: int, rng: np.random.Generator, strategy: Strategy
) -> Proposal:
    space, regions = campaign.space, [campaign.region]
    earlier = np.vstack([campaign.done, campaign.pending, campaign.failed])
    if campaign.shared:
        # A first plate takes the most central setting, and a later one the farthest from the rest.
        u, before = (
            space.to_unit(own)[:, [list(space.axes).index(j) for j in campaign.shared]]
            for own in (values, earlier)
        )
        gaps = (
            np.abs(u[:, None] - np.unique(before, axis=0)).sum(axis=2).min(axis=1, initial=np.inf)
        )
        regions = _plates(
            campaign, values[np.lexsort((np.abs(u - u.mean(axis=0)).sum(axis=1), -gaps))]
        )
    most = 0
    for region in regions:
        own = _sample(campaign, region, design.pool_size(n), rng) if campaign.shared else values
        own = own[~space.isin(own, earlier) & ~pd.DataFrame(own).duplicated().to_numpy()]
        if (most := max(most, len(own))) < n:
            continue
        seen = earlier if campaign.sources is None else campaign.sources.variants(earlier)[0]
        seen = seen[region.contains(seen, recorded=True)]
        if campaign.candidates is None:
            picks = design.choose_from_region(region, own, seen, n, rng)
        else:
            picks = own[design.choose_from_candidates(region.space, own, seen, n, rng)]
        return Proposal(
            picks if strategy.rounds_left == 1 else _on_first_sources(campaign, picks, earlier, rng)
        )
    raise _too_few(campaign, most, n)


def _by_models(
    campaign: Campaign, values: Floats, n: int, rng: np.random.Generator, strategy: Strategy
) -> Proposal:
    search = Search(campaign, values, rng, strategy)
    is_free, whole = campaign.candidates is None, search.first
    pool = whole = search.refined(whole, campaign.region, n) if is_free else whole
    if campaign.shared:
        region, pool = _best_plate(campaign, search, whole, n, rng)
        pool = search.refined(pool, region, n) if is_free else pool
    if len(chosen := search.picks(pool, n)) < n:
        raise _too_few(campaign, len(chosen), n)
    picks = pool.runs.values[chosen]
    picks = picks if strategy.rounds_left == 1 else _on_best_sources(campaign, search, picks)
    return Proposal(
        picks, None, search.records, search.failure_model, partial(search.regret, whole)
    )


def _best_plate(
    campaign: Campaign, search: Search, whole: Pool, n: int, rng: np.random.Generator
) -> tuple[FeasibleRegion, Pool]:
    """Try the settings of the best single runs, each with the whole batch that it would allow."""
    leaders = whole.runs.values[[*search.picks(whole, _N_SETTINGS), *np.argsort(-whole.alone)]]
    tried = list[tuple[int, float, FeasibleRegion, Pool]]()
    for region in _plates(campaign, leaders):
        values = _sample(campaign, region, max(_GLOBAL // 4, 2 * n), rng)
        if campaign.candidates is None:
            near = region.perturb(leaders[: _GLOBAL // 4], rng)
            values = np.vstack([values, near[~region.space.isin(near, values)]])
        chosen = search.picks(pool := search.pool(values), n)
        tried.append(
            (
                len(chosen),
                search.gain(pool.runs.take(np.array(chosen, int))) if chosen else 0.0,
                region,
                pool,
            )
        )
        if sum(count == n for count, *_ in tried) == _N_SETTINGS:
            break
    return max(tried, key=lambda plate: plate[:2])[2:]


def _are_possible(campaign: Campaign, variants: Floats) -> Mask:
    """Whether each run can be made on each source, as (sources, runs)."""
    sources = campaign.sources
    assert sources is not None
    tried = np.vstack([campaign.pending, campaign.failed, campaign.done])
    each = []
    for level, values in zip(sources.levels[1:], variants[1:], strict=True):
        allowed = campaign.region.holding({sources.column: level}).contains(values)
        offered = campaign.candidates is None or campaign.space.isin(values, campaign.candidates)
        each.append(allowed & offered & ~campaign.space.isin(values, tried))
    return np.array([np.ones(variants.shape[1], bool), *each])


def _on_first_sources(
    campaign: Campaign, picks: Floats, earlier: Floats, rng: np.random.Generator
) -> Floats:
    """Give each source a part of the plate that fills the space by itself."""
    if (sources := campaign.sources) is None:
        return picks
    variants, left, picks = sources.variants(picks), np.arange(len(picks)), picks.copy()
    possible = _are_possible(campaign, variants)
    counts = sources.first_plate(
        len(picks), int(np.sum(earlier[:, sources.column] == sources.levels[0]))
    )
    for k in np.flatnonzero(counts):
        part = left[
            design.choose_from_candidates(
                campaign.space, variants[0, left], picks[:0], counts[k], rng
            )
        ]
        picks[part[possible[k, part]]], left = (
            variants[k, part[possible[k, part]]],
            np.setdiff1d(left, part),
        )
    return picks


def _on_best_sources(campaign: Campaign, search: Search, picks: Floats) -> Floats:
    if (sources := campaign.sources) is None or not campaign.results:
        return picks
    variants = sources.variants(picks)
    flat, shape = variants.reshape(-1, picks.shape[1]), variants.shape[:2]
    draws, noise = search.surrogate.draws(flat), partial(search.surrogate.noise_variance, flat)
    worth = sum(
        sources.worth(draws[name].reshape(*shape, -1), noise(name).reshape(shape))
        for name in campaign.results
    )
    return variants[
        np.where(_are_possible(campaign, variants), worth, -np.inf).argmax(axis=0),
        range(len(picks)),
    ]


def _too_few(campaign: Campaign, count: int, n: int) -> ValueError:
    alike = " with the same shared settings" * bool(campaign.shared)
    return ValueError(
        f"Only {count} distinct row(s){alike} are left to suggest, beside the pending, failed and "
        f"finished runs. Widen the choice, or ask for fewer than {n}."
    )
