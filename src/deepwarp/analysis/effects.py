"""Which inputs a fitted model depends on, and how each changes its prediction."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from deepwarp.analysis.mixtures import Mixture
from deepwarp.arrays import Floats, Mask
from deepwarp.data.columns.encoding import EncodedRows, Encoding
from deepwarp.data.columns.kinds import Boolean, Categorical, Datetime
from deepwarp.data.columns.roles import POPULATION, Group
from deepwarp.predictive.distribution import PredictiveDistribution, of_output
from deepwarp.predictive.fitted import Fitted

_MAX_LEVELS = 12
MAX_PERMUTED = 128  # So many columns are permuted one at a time.
_BLOCK_CELLS = 2**20


def predict_at(
    fitted: Fitted, values: Floats, *, noise: bool = True, output: int = 0
) -> PredictiveDistribution:
    """The prediction for rows as the model's encoding reads them."""
    return of_output(fitted.distribution(EncodedRows.of(values), noise=noise), output)


def is_discrete(encoding: Encoding, column: int) -> bool:
    return isinstance(encoding.columns[column], Boolean | Categorical)


def typical_row(
    encoding: Encoding, values: Floats, median: Literal["midpoint", "higher"] = "midpoint"
) -> Floats:
    """Each column's most common level, or its median. Ids stand for the population."""
    row = np.full(values.shape[1], np.nan)
    for j in encoding.used:
        if not len(known := values[~np.isnan(values[:, j]), j]):
            continue
        if isinstance(encoding.columns[j], Group):
            row[j] = POPULATION
        elif is_discrete(encoding, j):
            row[j] = np.bincount(known.astype(int)).argmax()
        else:
            row[j] = np.quantile(known, 0.5, method=median)
    if (mixture := Mixture.find(encoding, values)) is not None:
        # The medians of parts that are often 0 would make no recipe.
        row[mixture.columns] = np.nanmean(values[:, mixture.columns], axis=0)
        return mixture.balanced(row[None])[0]
    return row


def sweep(
    encoding: Encoding, values: Floats, column: int, count: int, margin: float = 0.0
) -> Floats:
    """A typical row, with one column run over its range or its most common levels.

    If it is a part of a mixture, the other parts make way for it.
    """
    known = values[~np.isnan(values[:, column]), column]
    if is_discrete(encoding, column):
        along = np.unique(known)[:_MAX_LEVELS]
    else:
        pad = margin * np.ptp(known) if np.ptp(known) else 1.0
        # An amount such as a dose has no values below 0.
        low = max(known.min() - pad, 0) if known.min() >= 0 < np.ptp(known) else known.min() - pad
        along = np.linspace(low, known.max() + pad, count)
    if isinstance(dated := encoding.columns[column], Datetime):
        along = dated.align_to_cycles(along, known[0])
    rows = np.tile(typical_row(encoding, values), (len(along), 1))
    rows[:, column] = along
    if (mixture := Mixture.find(encoding, values)) is None or column not in mixture.columns:
        return rows
    return mixture.balanced(rows[rows[:, column] <= mixture.total], [column])


def permutation_importance(
    errors: Callable[[Floats], Floats], values: Floats, donors: Floats, seed: int
) -> Floats:
    """For each cell, how much its row's error grows if it is replaced by one of `donors`.

    `errors` takes copies of all the rows, as (copies, rows, columns). A wide table's columns are
    first replaced in groups, and those outside the groups that matter most are given 0.
    """
    rng, others, before = np.random.default_rng(seed), values.copy(), errors(values[None])
    for j, column in enumerate(donors.T):
        if len(known := column[~np.isnan(column)]):
            others[:, j] = rng.choice(known, len(values))

    def growth(masks: Mask) -> Floats:
        pieces = np.array_split(masks, 1 + (len(masks) * values.size - 1) // _BLOCK_CELLS)
        copies = (np.where(piece[:, None], others, values) for piece in pieces if len(piece))
        return np.vstack([errors(own) for own in copies]) - before

    columns, importance = np.arange(values.shape[1]), np.zeros(values.shape)
    if len(columns) > MAX_PERMUTED:
        groups = rng.permutation(columns) % MAX_PERMUTED
        sizes = np.abs(growth(groups == np.arange(MAX_PERMUTED)[:, None])).mean(axis=1)
        columns = np.lexsort((groups, -sizes[groups]))[: max(MAX_PERMUTED, np.sum(groups == 0))]
    importance[:, columns] = growth(columns[:, None] == np.arange(values.shape[1])).T
    return importance
