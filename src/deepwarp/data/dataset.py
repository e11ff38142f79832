"""The table that a model is fitted to: scaled, with its copies counted, in memory or on disk."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Mask, Tensor
from deepwarp.core.flows.inputs import InputFlow, through
from deepwarp.data.copies import HARMLESS, Merged, groups, independence, merged
from deepwarp.data.observations import Observations
from deepwarp.data.sampling import sample_size
from deepwarp.data.scaling import Scaling, is_constant
from deepwarp.data.spool import Spool
from deepwarp.data.targets import Bounds

_FARTHEST = 1e3  # scaled by a sample, an outlier could lie far enough out to overflow float32
_BLOCK = 2**15  # rows of a spool at a time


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
    def ends(self) -> Floats | None:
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
        rows = _runs_once(units.scaled(rows if rows.sides.any() else rows._replace(side=None)))
        # Under a known noise, a weight says how precise a row is, and there is no noise to mistake.
        share = independence(rows.x, rows.y, rows.weight if np.isnan(rows.stds).any() else None)
        share = np.where((rows.stds == 0).all(axis=1), 1, share)
        discount = float(np.average(share, weights=rows.weight)) if evenly else share
        if rows.total >= HARMLESS * rows.weighted(discount).total:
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
        spool = Spool(n_rows, _packed(sample.rows(slice(1))).shape[1], shared=shared)
        total, densities = 0.0, np.zeros(units.n_outputs)
        for rows in blocks:
            spool.append(_packed(rows._replace(x=np.clip(rows.x, -_FARTHEST, _FARTHEST))))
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

    def merged(self) -> Merged:
        """The sample, as an exact GP takes it."""
        return merged(self.sample.weighted(self.discount))

    def kept(self) -> "Dataset":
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
        blocks = (self.unpacked(spool[at : at + _BLOCK]) for at in range(0, len(spool), _BLOCK))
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

    def scattered(self, spread: Floats) -> "Dataset":
        """With each row as two halves, which lie so far below and above it."""
        count = len(self.sample.y)
        twice = self.sample.weighted(0.5).rows(np.tile(np.arange(count), 2))
        steps = np.outer(np.repeat([-1.0, 1.0], count), spread) * (twice.sides == 0)
        return self._replace(sample=twice._replace(y=twice.y + steps), discount=1.0)

    def unpacked(self, numbers: Floats) -> Observations:
        """Rows of the spool, with any leading axes."""
        fields = _present(self.sample)
        leaves = fields.values()
        parts = np.split(numbers, np.cumsum([leaf[0].size for leaf in leaves])[:-1], axis=-1)
        shapes = ((*numbers.shape[:-1], *leaf.shape[1:]) for leaf in leaves)
        arrays: dict[str, Tensor] = dict(zip(fields, map(np.reshape, parts, shapes), strict=True))
        rows = Observations(**arrays)
        return rows.in_units(self.since_spooled) if self.since_spooled else rows


def _packed(rows: Observations) -> Floats:
    return np.column_stack(list(_present(rows).values()))


def _with_fields_of(like: Observations, rows: Observations) -> Observations:
    full: dict[str, Tensor] = {"weight": rows.weights, "side": rows.sides, "std": rows.stds}
    return Observations(rows.x, rows.y, **{k: v for k, v in full.items() if k in _present(like)})


def _present(rows: Observations) -> dict[str, Tensor]:
    return {name: array for name, array in rows._asdict().items() if array is not None}


def _runs_once(rows: Observations) -> Observations:
    """A run without noise tells no more when it is repeated, or has more weight."""
    if not (exact := (rows.stds == 0).all(axis=1)).any():
        return rows
    run = groups(rows.x, rows.stds)
    return rows._replace(weight=np.where(exact, 1 / np.bincount(run)[run], rows.weights))
