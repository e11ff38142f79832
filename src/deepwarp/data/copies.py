"""Rows that are the same: replicates that agree by chance, or a table that was pasted twice.

A setting is a row of inputs, and a reading is a setting with its target. Where a setting shows
different targets, its copies are readings like any other. Where none does, copies are more likely
one reading written down again, which cannot show that there is no noise.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.data.observations import Observations

Groups = Ints

_DIGITS = 5  # of scaled values, so that a copy that went through float32 is still one
_SURE = 1 / 3  # if this share of repeated settings show different targets, ties are chance
HARMLESS = 1.25  # rows for each independent reading: so few mislead an exact GP, but no sparse one
_FEW_READINGS = 16  # with many copies each, so few are an experiment and no slip
FEW_SETTINGS = 5  # So few cannot predict one another.


def groups(*columns: ArrayLike) -> Groups:
    """A number for each row, the same for equal rows, in order of first appearance."""
    table = np.nan_to_num(np.column_stack(columns).astype(np.float64) + 0.0, nan=np.pi * 1e300)
    _, first, group = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[group]


def independence(x: Floats, y: Floats, weight: Floats | None = None) -> Floats:
    """For each scaled row, how much of an independent reading a unit of its weight is."""
    setting, reading = _readings(x, y)
    value = groups(np.round(y, _DIGITS))[_firsts(reading)]
    copies, frequency = _totals(reading), (_totals(value)[value] - 1) / max(len(value) - 1, 1)
    believed = partial(_independent, setting=setting, reading=reading, frequency=frequency)
    share = (believed(copies) / copies)[reading]
    if weight is None:
        return share
    # Weights keep their proportions, but cannot make more readings than as many copies would.
    return share * min(believed(_totals(reading, weight)).sum() / (weight @ share), 1)


def _readings(x: Floats, y: Floats) -> tuple[Groups, Groups]:
    """Each row's setting, and its reading."""
    setting = groups(np.round(x, _DIGITS))
    return setting, groups(setting, np.round(y, _DIGITS))


def _independent(counts: Floats, setting: Groups, reading: Groups, frequency: Floats) -> Floats:
    """Of each reading's `counts`, how many are believed.

    `frequency` is the share of the other readings that have its target.
    """
    least = counts / len(counts) if len(counts) <= _FEW_READINGS else 1.0
    if (counts % 1 == 0).all() and counts.max() < 2**53:  # the whole table may be repeated
        counts = counts / np.gcd.reduce(counts.astype(np.int64))
    varied = _varied(setting, reading)
    n_varied = len(np.unique(setting[varied[reading]]))
    # A tie is evidence of copying only as far as it is unlikely, which one of rare events is not.
    n_tied = np.sum((1 - frequency ** np.maximum(counts - 1, 0))[~varied & (counts > 1)])
    by_chance = min(n_varied / max(n_varied + n_tied, 1) / _SURE, 1)
    believed = np.where(varied, counts, 1 + by_chance * np.maximum(counts - 1, 0))
    return np.maximum(believed, least)


def settings_of(table: pd.DataFrame) -> Groups:
    """A number for each row, shared by those with the same inputs, which are held out together.

    Each row has its own where the settings are too few to predict one another: new rows can then
    only be more readings of the same ones.
    """
    varying = table.loc[:, table.nunique(dropna=False) > 1]
    codes = [np.zeros(len(table)), *(pd.factorize(column)[0] for _, column in varying.items())]
    is_one_category = varying.shape[1] == 1 and varying.select_dtypes(["number", "datetime"]).empty
    setting = groups(*codes)
    return np.arange(len(table)) if is_one_category or setting.max() < FEW_SETTINGS else setting


def thinned(x: Floats, y: Floats) -> tuple[Groups, Groups]:
    """For a model without weights: the rows to fit to, and where among them each row has a copy."""
    share, reading = independence(x, y), _readings(x, y)[1]
    if len(share) < HARMLESS * share.sum():
        return np.arange(len(x)), np.arange(len(x))
    turn = pd.Series(reading).groupby(reading).cumcount().to_numpy()
    kept = np.flatnonzero(turn < np.round(_totals(reading, share))[reading])
    return kept, _firsts(reading[kept])[reading]


def thinned_samples(values: Floats) -> Groups:
    """The same without a target. Only a column that hardly repeats shows that copies are such."""
    n_distinct = groups(values).max() + 1
    if len(values) < HARMLESS * n_distinct or pd.DataFrame(values).nunique().max() < n_distinct / 2:
        return np.arange(len(values))
    return thinned(values, np.zeros(len(values)))[0]


class Merged(NamedTuple):
    """Each distinct row once, with the weight of all its copies."""

    rows: Observations
    group: Groups  # where each of the given rows has gone
    held_out: Floats  # the share of a row that leaves when it is left out to be scored


def merged(rows: Observations) -> Merged:
    """Of one output."""
    group = groups(rows.x, rows.y, rows.sides)
    total = _totals(group, rows.weights)
    distinct = rows.rows(_firsts(group))._replace(weight=total)
    if rows.std is not None:
        with np.errstate(divide="ignore"):
            variance = total / _totals(group, rows.weights / rows.std[:, 0] ** 2)
        distinct = distinct._replace(std=np.sqrt(variance)[:, None])
    # Beside other targets at its setting, a copy is a reading of its own. Otherwise all leave.
    varied = _varied(groups(rows.x), group)
    return Merged(distinct, group, np.where(varied, np.minimum(1 / total, 1), 1.0))


def _totals(group: Groups, weight: Floats | None = None) -> Floats:
    return np.bincount(group, weight).astype(np.float64)


def _firsts(group: Groups) -> Groups:
    return np.unique(group, return_index=True)[1]


def _varied(setting: Groups, reading: Groups) -> Mask:
    """For each distinct reading, whether its setting has another."""
    of_reading = setting[_firsts(reading)]
    return np.bincount(of_reading)[of_reading] > 1
