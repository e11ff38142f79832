"""The random effects that a study's groups call for, and the uncertainty of their variances."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.special import ndtri, stdtrit

from deepwarp.arrays import Floats, Ints
from deepwarp.core.kernels import Feature, GroupEffects
from deepwarp.data.dataset import group_ids
from deepwarp.models.exact.covariance import Covariance

_MAX_INPUTS = 12  # A group's curve runs over this many inputs, which each cost four parameters.
_MIN_DF = 2.0
_MIN_GROUPS = 50  # A subset of the rows spreads over this many groups, if there are so many.


def initial_effects(features: Sequence[Feature], x: Floats) -> Iterator[GroupEffects]:
    """Yield a term for each column of ids, and for each combination whose cells have several rows.

    Labels such as cask 1 and 2 of every batch look crossed, and their combination nests them.
    """
    ids = [j for j, feature in enumerate(features) if feature.role == "group"]
    inputs = np.array([not own.role and own.axis not in ("time", "cycle") for own in features])
    partitions = list[Ints]()
    for columns in (c for size in range(len(ids)) for c in combinations(ids, size + 1)):
        group = group_ids(x[:, columns])
        is_known = any(np.array_equal(group, other) for other in partitions)
        if len(columns) == 1 or not (is_known or np.mean(np.bincount(group)[group] > 1) < 0.5):
            partitions.append(group)
            within = _within_shares(x, group) * inputs
            varying = np.argsort(-within, kind="stable")[: min(np.sum(within > 1e-9), _MAX_INPUTS)]
            yield GroupEffects.of(columns, sorted(varying.tolist()))


def with_variance_uncertainty(covariance: Covariance, x: Floats) -> Covariance:
    """Widen the group effects until normal 95% intervals are as wide as Student's.

    Their variance is estimated from the groups' means, less one for each input that is constant
    within the groups and so competes with them.
    """

    def widened(effects: GroupEffects) -> GroupEffects:
        group, inputs = group_ids(x[:, effects.ids]), covariance.inputs(x)
        between = inputs[np.unique(group, return_index=True)[1]]
        between = between[:, _within_shares(inputs, group) < 1e-9]
        rank = np.linalg.matrix_rank(between - between.mean(axis=0)) if between.size else 0
        df = max(len(between) - 1 - rank, len(between) / 2, _MIN_DF)
        return effects.replace(inflation=float(stdtrit(df, 0.975) / ndtri(0.975)) ** 2)

    return covariance.replace(effects=tuple(map(widened, covariance.effects)))


def rows_of_some_groups(features: Sequence[Feature], x: Floats, count: int) -> Ints:
    """Return whole groups with at least `count` rows, since single rows show no group effects."""
    ids = [j for j, feature in enumerate(features) if feature.role == "group"]
    if not ids:
        return np.arange(len(x))
    group = max((group_ids(x[:, j]) for j in ids), key=np.max)
    rank = np.random.default_rng(0).permutation(group.max() + 1)[group]
    return np.flatnonzero(rank <= max(np.sort(rank)[count - 1], _MIN_GROUPS - 1))


def _within_shares(x: Floats, group: Ints) -> Floats:
    """Return the share of each input's variance that lies within the groups."""
    means = np.zeros((group.max() + 1, x.shape[1]))
    np.add.at(means, group, x / np.bincount(group)[group, None])
    return np.var(x - means[group], axis=0) / np.maximum(np.var(x, axis=0), 1e-12)
