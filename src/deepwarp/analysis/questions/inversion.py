"""The input at which the mean response has a given value, such as the dose that halves it."""

import numbers

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, eye_array, kron

from deepwarp.analysis.questions.answers import Answers
from deepwarp.analysis.questions.contrasts import quantity_named, training_values
from deepwarp.analysis.questions.query import By, Key, Model, Query, Responses
from deepwarp.arguments import Seed, as_confidence
from deepwarp.arrays import Floats, Frame, Mask
from deepwarp.data.columns.kinds import Numeric
from deepwarp.data.dataset import group_ids
from deepwarp.estimators.trained import fitted_of
from deepwarp.exceptions import warn
from deepwarp.models.lattice import spread_over
from deepwarp.runtime.progress import clock

_FINEST, _COARSEST, _POINTS = 96, 11, 5120  # The curves share so many points between them.
_MAX_CURVES = 2000


@clock("Inverting")
def invert(
    model: Model,
    X: Frame,
    column: Key,
    value: float,
    *,
    by: By = None,
    confidence: float = 0.95,
    output: object = None,
    random_state: Seed = 0,
) -> pd.DataFrame:
    """For each row, the value of `column` at which the mean response is `value`.

    The search keeps to the column's training range. If the curve does not reach the value there,
    the estimate is NaN, with a warning. An end of the interval beyond that range is infinite.

    With `by`, or with None for `X`, the curves of the rows are averaged first. The other arguments
    are those of `average`.
    """
    tail, j = (1 - as_confidence(confidence, "confidence")) / 2, quantity_named(model, column)
    encoding, responses = fitted_of(model).encoding, Responses(model, output, random_state)
    if not isinstance(encoding.columns[j], Numeric):
        raise ValueError(f"invert needs numbers, and {column!r} holds dates. Give it in days.")
    if not isinstance(value, numbers.Real) or not np.isfinite(value):
        raise ValueError(f"value must be a number in the target's units; got {value!r}.")
    if len(responses.names) > 1:
        raise ValueError(f"Say which output is meant: one of {responses.names[:8]}.")
    query = Query.of(model, X, by, varied=j)
    setting = group_ids(*query.with_column(j, 0.0))
    answer = np.arange(len(query.index))
    if by is None and X is not None:  # Rows that differ only in this column share a curve.
        first, answer = np.unique(setting, return_index=True)[1], setting
        index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(setting))
        query = Query(query.rows.take(first), eye_array(len(first)), index, query.notes)
    if (n_curves := query.weights.shape[0]) > _MAX_CURVES:
        raise ValueError(f"invert takes at most {_MAX_CURVES:,} distinct rows; got {n_curves:,}.")
    count = int(np.clip(_POINTS / (setting.max() + 1), _COARSEST, _FINEST))
    grid = spread_over(training_values(model, j), count)
    rows = [query.with_column(j, at) for at in grid]
    mean, draws = responses.sums(
        rows, csr_array(kron(eye_array(len(grid)), query.weights)), _POINTS
    )
    gaps = (
        np.concatenate([mean[..., None], draws], axis=-1).reshape(len(grid), n_curves, -1) - value
    )
    if sign := responses.direction(j):  # Sorting makes a curve monotone, if it is not yet.
        gaps = sign * np.sort(sign * gaps, axis=0)
    values, n_crossings = _solve(grid, gaps, tail)
    notes = _notes(encoding.names[j], grid, gaps[..., 0], value, values, n_crossings)
    for note in notes:
        warn(note)
    return Answers.of(values[answer], query.index, [*notes, *responses.notes, *query.notes])


def _solve(grid: Floats, gaps: Floats, tail: float) -> tuple[Floats, Floats]:
    """Find the zeros of `gaps`, which are (grid, curves, functions) with the mean first.

    A draw's zero is the one nearest to the mean's first. A draw that has none would have it beyond
    the end towards which the mean runs.
    """
    crosses = (gaps[:-1] * gaps[1:] <= 0) & (gaps[:-1] != gaps[1:])
    of_mean, cells = crosses[..., 0], np.arange(len(grid) - 1)[:, None]
    anchor = np.where(of_mean.any(axis=0), of_mean.argmax(axis=0), np.abs(gaps[..., 0]).argmin(0))
    cell = np.where(crosses, np.abs(cells - anchor)[..., None], len(grid)).argmin(axis=0)
    left, right = (np.take_along_axis(gaps, cell[None] + k, 0)[0] for k in (0, 1))
    is_reached = crosses.any(axis=0)
    zeros = grid[cell] + np.diff(grid)[cell] * left / np.where(is_reached, left - right, 1)
    rises = (gaps[-1, :, :1] > gaps[0, :, :1]) == (gaps[0] < 0)
    zeros = np.where(is_reached, zeros, np.where(rises, np.inf, -np.inf))
    lower = np.quantile(zeros[:, 1:], tail, axis=1, method="lower")
    upper = np.quantile(zeros[:, 1:], 1 - tail, axis=1, method="higher")
    is_bounded = np.isfinite(lower) & np.isfinite(upper)
    std = np.where(is_bounded, zeros[:, 1:].clip(grid[0], grid[-1]).std(axis=1, ddof=1), np.inf)
    estimate = np.where(is_reached[:, 0], zeros[:, 0], np.nan)
    return np.column_stack([estimate, std, lower, upper]), of_mean.sum(axis=0)


def _notes(
    name: str, grid: Floats, gaps: Floats, value: float, values: Floats, n_crossings: Floats
) -> list[str]:
    span, notes = f"{name!r} from {grid[0]:.4g} to {grid[-1]:.4g}", list[str]()

    def where(curves: Mask) -> str:
        return f" on {curves.sum()} of {len(curves)} curves" * (len(curves) > 1)

    if (never := n_crossings == 0).any():
        low, high = value + gaps[:, never].min(), value + gaps[:, never].max()
        notes.append(
            f"The mean never reaches {value:g}{where(never)}: for {span}, it runs from {low:.4g} "
            f"to {high:.4g}. So there is no estimate."
        )
    if (open_ended := np.isinf(values[:, 1]) & ~never).any():
        notes.append(
            f"The true curve may not reach {value:g} for {span}{where(open_ended)}, so the "
            "interval has an open end."
        )
    if (again := n_crossings > 1).any():
        notes.append(f"The mean passes {value:g} more than once{where(again)}. The first is given.")
    return notes
