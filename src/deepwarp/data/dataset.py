"""The table that a model is fitted to: scaled, with its copies counted, in memory or on disk."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats, Ints, Mask, Tensor
from deepwarp.core.flows.inputs import InputFlow, through
from deepwarp.data.observations import Observations
from deepwarp.data.scaling import Scaling, is_constant
from deepwarp.data.spool import Spool
from deepwarp.data.streams import sample_size
from deepwarp.data.validation import Bounds

Groups = Ints

_DIGITS = 5  # of scaled values, so that a copy that went through float32 is still one
_REPLICATE_SHARE = (
    1 / 3
)  # if this share of repeated settings show different targets, ties are chance
_MAX_DUPLICATION = (
    1.25  # rows for each independent reading: so few mislead an exact GP, but no sparse one
)
_FEW_OBSERVATIONS = 16  # with many copies each, so few are an experiment and no slip
FEW_DISTINCT_INPUTS = 5  # So few cannot predict one another.

_MAX_ABS_INPUT = 1e3  # scaled by a sample, an outlier could lie far enough out to overflow float32
_CHUNK_ROWS = 2**15  # rows of a spool at a time


def group_ids(*columns: ArrayLike) -> Groups:
    """A number for each row, the same for equal rows, in order of first appearance."""
    table = np.nan_to_num(np.column_stack(columns).astype(np.float64) + 0.0, nan=np.pi * 1e300)
    _, first, group = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[group]


def independent_share(x: Floats, y: Floats, weight: Floats | None = None) -> Floats:
    """For each scaled row, how much of an independent reading a unit of its weight is."""
    setting, reading = _duplicate_groups(x, y)
    value = group_ids(np.round(y, _DIGITS))[_first_rows(reading)]
    copies, frequency = (
        _group_sums(reading),
        (_group_sums(value)[value] - 1) / max(len(value) - 1, 1),
    )
    believed = partial(_effective_counts, setting=setting, reading=reading, frequency=frequency)
    share = (believed(copies) / copies)[reading]
    if weight is None:
        return share
    # Weights keep their proportions, but cannot make more readings than as many copies would.
    return share * min(believed(_group_sums(reading, weight)).sum() / (weight @ share), 1)


def _duplicate_groups(x: Floats, y: Floats) -> tuple[Groups, Groups]:
    """Each row's setting, and its reading."""
    setting = group_ids(np.round(x, _DIGITS))
    return setting, group_ids(setting, np.round(y, _DIGITS))


def _effective_counts(
    counts: Floats, setting: Groups, reading: Groups, frequency: Floats
) -> Floats:
    """Of each reading's `counts`, how many are believed.

    `frequency` is the share of the other readings that have its target.
    """
    least = counts / len(counts) if len(counts) <= _FEW_OBSERVATIONS else 1.0
    if (counts % 1 == 0).all() and counts.max() < 2**53:  # the whole table may be repeated
        counts = counts / np.gcd.reduce(counts.astype(np.int64))
    varied = _has_other_target(setting, reading)
    n_varied = len(np.unique(setting[varied[reading]]))
    # A tie is evidence of copying only as far as it is unlikely, which one of rare events is not.
    n_tied = np.sum((1 - frequency ** np.maximum(counts - 1, 0))[~varied & (counts > 1)])
    by_chance = min(n_varied / max(n_varied + n_tied, 1) / _REPLICATE_SHARE, 1)
    believed = np.where(varied, counts, 1 + by_chance * np.maximum(counts - 1, 0))
    return np.maximum(believed, least)


def replicate_groups(table: pd.DataFrame) -> Groups:
    """A number for each row, shared by those with the same inputs, which are held out together.

    Each row has its own where the settings are too few to predict one another: new rows can then
    only be more readings of the same ones.
    """
    varying = table.loc[:, table.nunique(dropna=False) > 1]
    codes = [np.zeros(len(table)), *(pd.factorize(column)[0] for _, column in varying.items())]
    is_one_category = varying.shape[1] == 1 and varying.select_dtypes(["number", "datetime"]).empty
    setting = group_ids(*codes)
    return (
        np.arange(len(table)) if is_one_category or setting.max() < FEW_DISTINCT_INPUTS else setting
    )


def deduplicate(x: Floats, y: Floats) -> tuple[Groups, Groups]:
    """For a model without weights: the rows to fit to, and where among them each row has a copy."""
    share, reading = independent_share(x, y), _duplicate_groups(x, y)[1]
    if len(share) < _MAX_DUPLICATION * share.sum():
        return np.arange(len(x)), np.arange(len(x))
    turn = pd.Series(reading).groupby(reading).cumcount().to_numpy()
    kept = np.flatnonzero(turn < np.round(_group_sums(reading, share))[reading])
    return kept, _first_rows(reading[kept])[reading]


def deduplicate_samples(values: Floats) -> Groups:
    """The same without a target. Only a column that hardly repeats shows that copies are such."""
    n_distinct = group_ids(values).max() + 1
    if (
        len(values) < _MAX_DUPLICATION * n_distinct
        or pd.DataFrame(values).nunique().max() < n_distinct / 2
    ):
        return np.arange(len(values))
    return deduplicate(values, np.zeros(len(values)))[0]


class DistinctRows(NamedTuple):
    """Each distinct row once, with the weight of all its copies."""

    rows: Observations
    group: Groups  # where each of the given rows has gone
    held_out: Floats  # the share of a row that leaves when it is left out to be scored


def merge_duplicates(rows: Observations) -> DistinctRows:
    """Of one output."""
    group = group_ids(rows.x, rows.y, rows.sides)
    total = _group_sums(group, rows.weights)
    distinct = rows.rows(_first_rows(group))._replace(weight=total)
    if rows.std is not None:
        with np.errstate(divide="ignore"):
            variance = total / _group_sums(group, rows.weights / rows.std[:, 0] ** 2)
        distinct = distinct._replace(std=np.sqrt(variance)[:, None])
    # Beside other targets at its setting, a copy is a reading of its own. Otherwise all leave.
    varied = _has_other_target(group_ids(rows.x), group)
    return DistinctRows(distinct, group, np.where(varied, np.minimum(1 / total, 1), 1.0))


def _group_sums(group: Groups, weight: Floats | None = None) -> Floats:
    return np.bincount(group, weight).astype(np.float64)


def _first_rows(group: Groups) -> Groups:
    return np.unique(group, return_index=True)[1]


def _has_other_target(setting: Groups, reading: Groups) -> Mask:
    """For each distinct reading, whether its setting has another."""
    of_reading = setting[_first_rows(reading)]
    return np.bincount(of_reading)[of_reading] > 1


class Units(NamedTuple):
    """From the user's units to the model's. With one output, `y` has no axis."""

    x: Scaling
    y: Scaling
    bounds: tuple[Bounds, ...] | None = None  # by output, in the user's units
    flows: tuple[InputFlow, ...] = ()  # that the user asked for, after the scaling of x
    piles: tuple[Bounds, ...] | None = None  # as the bounds: the point masses that were found

    @property
    def n_outputs(self) -> int:
        return int(np.size(self.y.scale))

    @property
    def bound_array(self) -> Floats | None:
        """The lower bounds and the upper ones, each shaped as `y` is. An open one is infinite."""
        return self._as_array(self.bounds)

    @property
    def point_masses(self) -> Floats | None:
        """The same of the piles."""
        return self._as_array(self.piles)

    @property
    def has_piles(self) -> bool:
        return any(pile is not None for pair in self.piles or () for pile in pair)

    def _as_array(self, pairs: tuple[Bounds, ...] | None) -> Floats | None:
        if pairs is None:
            return None
        ends = np.array(pairs, np.float64)
        ends = np.where(np.isnan(ends), [-np.inf, np.inf], ends)
        return ends.T.reshape(2, *np.shape(self.y.scale))

    def output(self, index: int) -> "Units":
        y, own = Scaling(*(np.ravel(a)[index] for a in self.y)), slice(index, index + 1)
        bounds, piles = self.bounds and self.bounds[own], self.piles and self.piles[own]
        return self._replace(y=y, bounds=bounds, piles=piles)

    def scaled(self, rows: Observations) -> Observations:
        return rows._replace(x=through(self.flows, self.x.apply(rows.x))).in_units(self.y)


class Dataset(NamedTuple):
    units: Units
    sample: Observations  # all rows, unless there is a spool
    total: float  # how many rows they all count as
    densities: Floats  # as `Observations.densities`, of all rows
    discount: Floats | float = 1.0  # on the sample's weights, for copies that they leave in
    spool: Spool | None = None
    since_spooled: Scaling | None = None  # still to be applied to the spool's targets
    is_constant: bool = False  # whether all targets were equal

    @classmethod
    def in_memory(cls, units: Units, rows: Observations, *, evenly: bool = False) -> "Dataset":
        """With the weight that the rows have as independent readings, or `evenly` its mean."""
        constant = bool(is_constant(rows.y).all())
        rows = _discount_noise_free_repeats(
            units.scaled(rows if rows.sides.any() else rows._replace(side=None))
        )
        # Under a known noise, a weight says how precise a row is, and there is no noise to mistake.
        share = independent_share(
            rows.x, rows.y, rows.weight if np.isnan(rows.stds).any() else None
        )
        share = np.where((rows.stds == 0).all(axis=1), 1, share)
        discount = float(np.average(share, weights=rows.weight)) if evenly else share
        if rows.total >= _MAX_DUPLICATION * rows.weighted(discount).total:
            rows, discount = rows.weighted(discount), 1.0
        return cls(units, rows, rows.total, rows.densities, discount, is_constant=constant)

    @classmethod
    def spooled(
        cls,
        units: Units,
        sample: Observations,
        rest: Iterable[Observations],
        n_rows: int,
        *,
        shared: bool,
    ) -> "Dataset":
        blocks = map(units.scaled, chain([sample], rest))
        return cls._written(units, units.scaled(sample), blocks, n_rows, shared=shared)

    @classmethod
    def _written(
        cls,
        units: Units,
        sample: Observations,
        blocks: Iterable[Observations],
        n_rows: int,
        *,
        shared: bool,
    ) -> "Dataset":
        spool = Spool(n_rows, _pack(sample.rows(slice(1))).shape[1], shared=shared)
        total, densities = 0.0, np.zeros(units.n_outputs)
        for rows in blocks:
            spool.append(_pack(rows._replace(x=np.clip(rows.x, -_MAX_ABS_INPUT, _MAX_ABS_INPUT))))
            total, densities = total + rows.total, densities + rows.densities
        return cls(units, sample, total, densities, spool=spool)

    @property
    def n_rows(self) -> int:
        return len(self.sample.x if self.spool is None else self.spool)

    @property
    def log_jacobian(self) -> float:
        """What a log density of all rows loses on the way to the user's units."""
        return float(self.densities @ np.log(np.ravel(self.units.y.scale)))

    @property
    def known_variance(self) -> Floats:
        """By output, the mean variance of a known noise, which stands for that of a new row."""
        return np.mean(self.sample.stds**2, axis=0, where=~np.isnan(self.sample.y))

    def distinct_rows(self) -> DistinctRows:
        """The sample, as an exact GP takes it."""
        return merge_duplicates(self.sample.weighted(self.discount))

    def subsample(self) -> "Dataset":
        """The rows that a model may keep: all, or as many as a sample has."""
        (n_rows, width), rows = self.sample.x.shape, self.sample.weighted(self.discount)
        if self.spool is None and n_rows <= sample_size(width):
            return self
        some = np.random.default_rng(0).permutation(n_rows)[: sample_size(width)]
        return self.of_rows(rows.rows(np.sort(some)))

    def output(self, index: int) -> "Dataset":
        return self._changed(self.units.output(index), lambda rows: rows.output(index))

    def where(self, kept: Callable[[Observations], Mask]) -> "Dataset":
        return self._changed(self.units, lambda rows: rows.rows(kept(rows)))

    def _changed(self, units: Units, change: Callable[[Observations], Observations]) -> "Dataset":
        sample, spool = change(self.sample.weighted(self.discount)), self.spool
        if spool is None:
            return Dataset(units, sample, sample.total, sample.densities)
        blocks = (
            self.unpacked(spool[at : at + _CHUNK_ROWS]) for at in range(0, len(spool), _CHUNK_ROWS)
        )
        alike = (_with_fields_of(sample, change(rows)) for rows in blocks)
        return self._written(units, sample, alike, len(spool), shared=spool.is_shared)

    def of_rows(self, rows: Observations) -> "Dataset":
        """With others in the place of the sample, which have its discount in their weights."""
        return Dataset(self.units, rows, rows.total, rows.densities)

    def rescaled(self, scaling: Scaling) -> "Dataset":
        """With the targets in other units."""
        return self._replace(
            units=self.units._replace(y=self.units.y.then(scaling)),
            sample=self.sample.in_units(scaling),
            since_spooled=self.since_spooled.then(scaling) if self.since_spooled else scaling,
        )

    def with_spread(self, spread: Floats) -> "Dataset":
        """With each row as two halves, which lie so far below and above it."""
        count = len(self.sample.y)
        twice = self.sample.weighted(0.5).rows(np.tile(np.arange(count), 2))
        steps = np.outer(np.repeat([-1.0, 1.0], count), spread) * (twice.sides == 0)
        return self._replace(sample=twice._replace(y=twice.y + steps), discount=1.0)

    def unpacked(self, numbers: Floats) -> Observations:
        """Rows of the spool, with any leading axes."""
        fields = _present_fields(self.sample)
        leaves = fields.values()
        parts = np.split(numbers, np.cumsum([leaf[0].size for leaf in leaves])[:-1], axis=-1)
        shapes = ((*numbers.shape[:-1], *leaf.shape[1:]) for leaf in leaves)
        arrays: dict[str, Tensor] = dict(zip(fields, map(np.reshape, parts, shapes), strict=True))
        rows = Observations(**arrays)
        return rows.in_units(self.since_spooled) if self.since_spooled else rows


def _pack(rows: Observations) -> Floats:
    return np.column_stack(list(_present_fields(rows).values()))


def _with_fields_of(like: Observations, rows: Observations) -> Observations:
    full: dict[str, Tensor] = {"weight": rows.weights, "side": rows.sides, "std": rows.stds}
    return Observations(
        rows.x, rows.y, **{k: v for k, v in full.items() if k in _present_fields(like)}
    )


def _present_fields(rows: Observations) -> dict[str, Tensor]:
    return {name: array for name, array in rows._asdict().items() if array is not None}


def _discount_noise_free_repeats(rows: Observations) -> Observations:
    """A run without noise tells no more when it is repeated, or has more weight."""
    if not (exact := (rows.stds == 0).all(axis=1)).any():
        return rows
    run = group_ids(rows.x, rows.stds)
    return rows._replace(weight=np.where(exact, 1 / np.bincount(run)[run], rows.weights))
