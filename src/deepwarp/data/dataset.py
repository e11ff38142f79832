"""The scaled training data, in memory or on disk, with duplicate rows discounted.

Equal rows may be replicates that agree by chance, or one record that was entered twice. Where the
same inputs also show different targets, equal rows count as replicates. Where they never do, equal
rows are more likely duplicates, which are no evidence that the noise is small.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats, Ints, Mask, Tensor
from deepwarp.core.flows.inputs import InputFlow, warp_inputs
from deepwarp.data.observations import Observations
from deepwarp.data.scaling import Scaling, is_constant
from deepwarp.data.spool import Spool
from deepwarp.data.streams import sample_size
from deepwarp.data.validation import Bounds

Groups = Ints

_DIGITS = 5  # Rounding the scaled values lets a duplicate match after a trip through float32.
# All ties count as chance if this share of repeated inputs show different targets.
_REPLICATE_SHARE = 1 / 3
# With fewer rows than this per independent observation, duplicates mislead only an exact GP.
_MAX_DUPLICATION = 1.25
_FEW_OBSERVATIONS = 16  # Up to this many distinct rows, each repeated often, are a design.
FEW_DISTINCT_INPUTS = 5  # With no more distinct inputs, replicates are not held out together.

_MAX_ABS_INPUT = 1e3  # Under the sample's scaling, an outlier could overflow float32.
_CHUNK_ROWS = 2**15  # rows read from a spool at a time


def group_ids(*columns: ArrayLike) -> Groups:
    """Number the distinct rows in order of first appearance, and return each row's number."""
    # Adding 0.0 turns -0.0 into 0.0, and the sentinel makes all NaNs equal.
    table = np.nan_to_num(np.column_stack(columns).astype(np.float64) + 0.0, nan=np.pi * 1e300)
    _, first, group = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[group]


def rounded(values: Floats) -> Floats:
    """Round scaled values so that equal ones have equal bytes. Adding 0.0 turns -0.0 into 0.0."""
    return np.round(values, _DIGITS) + 0.0


def independent_share(x: Floats, y: Floats, weight: Floats | None = None) -> Floats:
    """Return the fraction of each scaled row's weight that counts as independent evidence."""
    input_id, row_id = _duplicate_groups(x, y)
    value = group_ids(rounded(y))[_first_rows(row_id)]
    copies = _group_sums(row_id)
    frequency = (_group_sums(value)[value] - 1) / max(len(value) - 1, 1)
    effective = partial(_effective_counts, input_id=input_id, row_id=row_id, frequency=frequency)
    share = (effective(copies) / copies)[row_id]
    if weight is None:
        return share
    # Weights keep their proportions, but count for no more than as many duplicates would.
    return share * min(effective(_group_sums(row_id, weight)).sum() / (weight @ share), 1)


def _duplicate_groups(x: Floats, y: Floats) -> tuple[Groups, Groups]:
    """Group the rows by their inputs, and by their inputs and targets together."""
    input_id = group_ids(rounded(x))
    return input_id, group_ids(input_id, rounded(y))


def _effective_counts(
    counts: Floats, input_id: Groups, row_id: Groups, frequency: Floats
) -> Floats:
    """Return how many of each distinct row's `counts` are independent observations.

    `frequency` is the share of the other distinct rows that have the same target.
    """
    min_count = counts / len(counts) if len(counts) <= _FEW_OBSERVATIONS else 1.0
    if (counts % 1 == 0).all() and counts.max() < 2**53:  # The whole table may be repeated.
        counts = counts / np.gcd.reduce(counts.astype(np.int64))
    varied = _has_other_target(input_id, row_id)
    n_varied = len(np.unique(input_id[varied[row_id]]))
    # A tie is evidence of duplication only if it is unlikely, and ties in a common value are not.
    n_tied = np.sum((1 - frequency ** np.maximum(counts - 1, 0))[~varied & (counts > 1)])
    replicate_probability = min(n_varied / max(n_varied + n_tied, 1) / _REPLICATE_SHARE, 1)
    effective = np.where(varied, counts, 1 + replicate_probability * np.maximum(counts - 1, 0))
    return np.maximum(effective, min_count)


def replicate_groups(table: pd.DataFrame) -> Groups:
    """Number the rows so that those with equal inputs are held out together.

    Each row is its own group if there are too few distinct inputs to predict one another, since new
    rows can then only repeat those inputs.
    """
    varying = table.loc[:, table.nunique(dropna=False) > 1]
    codes = [np.zeros(len(table)), *(pd.factorize(column)[0] for _, column in varying.items())]
    is_one_category = varying.shape[1] == 1 and varying.select_dtypes(["number", "datetime"]).empty
    input_id = group_ids(*codes)
    too_few = is_one_category or input_id.max() < FEW_DISTINCT_INPUTS
    return np.arange(len(table)) if too_few else input_id


def deduplicate(x: Floats, y: Floats) -> tuple[Groups, Groups]:
    """Return the rows to keep for a model without weights, and each row's index among them."""
    share, row_id = independent_share(x, y), _duplicate_groups(x, y)[1]
    if len(share) < _MAX_DUPLICATION * share.sum():
        return np.arange(len(x)), np.arange(len(x))
    repeat = pd.Series(row_id).groupby(row_id).cumcount().to_numpy()
    kept = np.flatnonzero(repeat < np.round(_group_sums(row_id, share))[row_id])
    return kept, _first_rows(row_id[kept])[row_id]


def deduplicate_samples(values: Floats) -> Groups:
    """Return the rows to keep of a table without a target.

    Equal rows count as duplicates only if some column has so many values that ties are unlikely.
    """
    n_distinct = group_ids(values).max() + 1
    if (
        len(values) < _MAX_DUPLICATION * n_distinct
        or pd.DataFrame(values).nunique().max() < n_distinct / 2
    ):
        return np.arange(len(values))
    return deduplicate(values, np.zeros(len(values)))[0]


class DistinctRows(NamedTuple):
    """Each distinct row once, with the total weight of its duplicates."""

    rows: Observations
    group: Groups  # each original row's index in `rows`
    loo_fraction: Floats  # the share of a row's weight that leave-one-out removes


def merge_duplicates(rows: Observations) -> DistinctRows:
    """Merge the equal rows of a single output."""
    group = group_ids(rows.x, rows.y, rows.sides)
    total = _group_sums(group, rows.weights)
    distinct = rows.rows(_first_rows(group))._replace(weight=total)
    if rows.std is not None:
        with np.errstate(divide="ignore"):
            variance = total / _group_sums(group, rows.weights / rows.std[:, 0] ** 2)
        distinct = distinct._replace(std=np.sqrt(variance)[:, None])
    # Where its inputs also show other targets, a duplicate is a replicate and is left out alone.
    # Otherwise all duplicates are left out together.
    varied = _has_other_target(group_ids(rows.x), group)
    return DistinctRows(distinct, group, np.where(varied, np.minimum(1 / total, 1), 1.0))


def _group_sums(group: Groups, weight: Floats | None = None) -> Floats:
    return np.bincount(group, weight).astype(np.float64)


def _first_rows(group: Groups) -> Groups:
    return np.unique(group, return_index=True)[1]


def _has_other_target(input_id: Groups, row_id: Groups) -> Mask:
    """Return whether each distinct row's inputs also occur with another target."""
    input_of_row = input_id[_first_rows(row_id)]
    return np.bincount(input_of_row)[input_of_row] > 1


class Units(NamedTuple):
    """The maps from the user's units to the model's. With one output, `y` has no axis."""

    x: Scaling
    y: Scaling
    bounds: tuple[Bounds, ...] | None = None  # by output, in the user's units
    flows: tuple[InputFlow, ...] = ()  # the user's own, applied after the scaling of x
    point_masses: tuple[Bounds, ...] | None = None  # at the ends of each output's range

    @property
    def n_outputs(self) -> int:
        return int(np.size(self.y.scale))

    @property
    def bound_array(self) -> Floats | None:
        """The lower and upper bounds, each shaped as `y`. An open end is infinite."""
        return self._as_array(self.bounds)

    @property
    def point_mass_array(self) -> Floats | None:
        """The lower and upper point masses, in the form of `bound_array`."""
        return self._as_array(self.point_masses)

    @property
    def has_point_masses(self) -> bool:
        return any(mass is not None for pair in self.point_masses or () for mass in pair)

    def _as_array(self, pairs: tuple[Bounds, ...] | None) -> Floats | None:
        if pairs is None:
            return None
        ends = np.array(pairs, np.float64)
        ends = np.where(np.isnan(ends), [-np.inf, np.inf], ends)
        return ends.T.reshape(2, *np.shape(self.y.scale))

    def output(self, index: int) -> "Units":
        y, own = Scaling(*(np.ravel(a)[index] for a in self.y)), slice(index, index + 1)
        masses = self.point_masses and self.point_masses[own]
        return self._replace(y=y, bounds=self.bounds and self.bounds[own], point_masses=masses)

    def scaled(self, rows: Observations) -> Observations:
        return rows._replace(x=warp_inputs(self.flows, self.x.apply(rows.x))).in_units(self.y)


class Dataset(NamedTuple):
    """Scaled observations. A table too long for memory has a sample here, and all rows on disk."""

    units: Units
    sample: Observations  # all rows, unless there is a spool
    total: float  # the total weight of all rows
    n_uncensored: Floats  # as `Observations.n_uncensored`, of all rows
    discount: Floats | float = 1.0  # a factor on the sample's weights that allows for duplicates
    spool: Spool | None = None
    spool_scaling: Scaling | None = None  # still to be applied to the spool's targets
    is_constant: bool = False  # whether all targets were equal

    @classmethod
    def in_memory(cls, units: Units, rows: Observations, *, evenly: bool = False) -> "Dataset":
        """Scale the rows and discount duplicates. With `evenly`, all rows get the mean discount."""
        constant = bool(is_constant(rows.y).all())
        rows = _discount_noise_free_repeats(
            units.scaled(rows if rows.sides.any() else rows._replace(side=None))
        )
        # If the noise is known, a weight only gives a row's precision, and cannot bias an estimate
        # of the noise.
        share = independent_share(
            rows.x, rows.y, rows.weight if np.isnan(rows.stds).any() else None
        )
        share = np.where((rows.stds == 0).all(axis=1), 1, share)
        discount = float(np.average(share, weights=rows.weight)) if evenly else share
        if rows.total >= _MAX_DUPLICATION * rows.weighted(discount).total:
            rows, discount = rows.weighted(discount), 1.0
        return cls(units, rows, rows.total, rows.n_uncensored, discount, is_constant=constant)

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
        """Scale the sample and the `rest` of the rows, and write them all to a temporary file."""
        blocks = map(units.scaled, chain([sample], rest))
        return cls._write_spool(units, units.scaled(sample), blocks, n_rows, shared=shared)

    @classmethod
    def _write_spool(
        cls,
        units: Units,
        sample: Observations,
        blocks: Iterable[Observations],
        n_rows: int,
        *,
        shared: bool,
    ) -> "Dataset":
        spool = Spool(n_rows, _pack(sample.rows(slice(1))).shape[1], shared=shared)
        total, n_uncensored = 0.0, np.zeros(units.n_outputs)
        for rows in blocks:
            spool.append(_pack(rows._replace(x=np.clip(rows.x, -_MAX_ABS_INPUT, _MAX_ABS_INPUT))))
            total, n_uncensored = total + rows.total, n_uncensored + rows.n_uncensored
        return cls(units, sample, total, n_uncensored, spool=spool)

    @property
    def n_rows(self) -> int:
        return len(self.sample.x if self.spool is None else self.spool)

    @property
    def log_jacobian(self) -> float:
        """The term to subtract from a log density of all targets to give it in the user's units."""
        return float(self.n_uncensored @ np.log(np.ravel(self.units.y.scale)))

    @property
    def known_variance(self) -> Floats:
        """The mean known noise variance of each output, which is assumed for new rows."""
        return np.mean(self.sample.stds**2, axis=0, where=~np.isnan(self.sample.y))

    def distinct_rows(self) -> DistinctRows:
        """Return the sample with its duplicates merged, as an exact GP needs it."""
        return merge_duplicates(self.sample.weighted(self.discount))

    def subsample(self) -> "Dataset":
        """Return the rows that a model may store: all, or a random sample of a long table."""
        (n_rows, width), rows = self.sample.x.shape, self.sample.weighted(self.discount)
        if self.spool is None and n_rows <= sample_size(width):
            return self
        some = np.random.default_rng(0).permutation(n_rows)[: sample_size(width)]
        return self.of_rows(rows.rows(np.sort(some)))

    def output(self, index: int) -> "Dataset":
        return self._map_rows(self.units.output(index), lambda rows: rows.output(index))

    def where(self, kept: Callable[[Observations], Mask]) -> "Dataset":
        return self._map_rows(self.units, lambda rows: rows.rows(kept(rows)))

    def _map_rows(self, units: Units, change: Callable[[Observations], Observations]) -> "Dataset":
        sample, spool = change(self.sample.weighted(self.discount)), self.spool
        if spool is None:
            return Dataset(units, sample, sample.total, sample.n_uncensored)
        blocks = (
            self.unpacked(spool[at : at + _CHUNK_ROWS]) for at in range(0, len(spool), _CHUNK_ROWS)
        )
        alike = (_with_fields_of(sample, change(rows)) for rows in blocks)
        return self._write_spool(units, sample, alike, len(spool), shared=spool.is_shared)

    def of_rows(self, rows: Observations) -> "Dataset":
        """Return a dataset of other rows, whose weights already include any discount."""
        return Dataset(self.units, rows, rows.total, rows.n_uncensored)

    def rescaled(self, scaling: Scaling) -> "Dataset":
        """Apply a further scaling to the targets."""
        return self._replace(
            units=self.units._replace(y=self.units.y.then(scaling)),
            sample=self.sample.in_units(scaling),
            spool_scaling=self.spool_scaling.then(scaling) if self.spool_scaling else scaling,
        )

    def with_pseudo_variance(self, spread: Floats) -> "Dataset":
        """Split each row into two of half the weight, `spread` below and above its target."""
        count = len(self.sample.y)
        twice = self.sample.weighted(0.5).rows(np.tile(np.arange(count), 2))
        steps = np.outer(np.repeat([-1.0, 1.0], count), spread) * (twice.sides == 0)
        return self._replace(sample=twice._replace(y=twice.y + steps), discount=1.0)

    def unpacked(self, numbers: Floats) -> Observations:
        """Convert rows of the spool, which may have any leading axes, back to observations."""
        fields = _present_fields(self.sample)
        leaves = fields.values()
        parts = np.split(numbers, np.cumsum([leaf[0].size for leaf in leaves])[:-1], axis=-1)
        shapes = ((*numbers.shape[:-1], *leaf.shape[1:]) for leaf in leaves)
        arrays: dict[str, Tensor] = dict(zip(fields, map(np.reshape, parts, shapes), strict=True))
        rows = Observations(**arrays)
        return rows.in_units(self.spool_scaling) if self.spool_scaling else rows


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
    """Give each noise-free input a total weight of 1, since repeating it adds no information."""
    if not (exact := (rows.stds == 0).all(axis=1)).any():
        return rows
    run = group_ids(rows.x, rows.stds)
    return rows._replace(weight=np.where(exact, 1 / np.bincount(run)[run], rows.weights))
