"""Averages of the mean response, and of its differences and derivatives."""

from collections.abc import Sequence, Sized

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack

from deepwarp.analysis.questions.answers import Answers
from deepwarp.analysis.questions.query import (
    By,
    Key,
    Model,
    Query,
    Responses,
    input_named,
    read_values,
)
from deepwarp.arguments import Seed, as_confidence
from deepwarp.arrays import Floats, Frame
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.data.columns.kinds import Datetime, Numeric
from deepwarp.estimators.trained import fitted_of
from deepwarp.models.lattice import spread_over
from deepwarp.runtime.progress import clock

_STEPS = 25  # A slope resolves at most this many slices of the training rows.


@clock("Averaging")
def average(
    model: Model,
    X: Frame = None,
    by: By = None,
    weights: Frame = None,
    *,
    confidence: float = 0.95,
    output: object = None,
    random_state: Seed = 0,
) -> pd.DataFrame:
    """The mean response over these rows, with the columns estimate, std, lower and upper.

    Parameters
    ----------
    model : DeepGPRegressor or DeepGPClassifier
        A fitted model. A classifier's response is the probability of each class.
    X : table, default=None
        The rows to average over, or None for the training rows. Their ids are ignored, unless
        `by` names them, so that the answer is of the population of groups.
    by : column or list of columns, default=None
        Gives an answer for each of their values, which become the index.
    weights : array of shape (rows,) or column, default=None
        How much each row counts.
    confidence : float, default=0.95
        The probability from lower to upper.
    output : str or int, default=None
        The output or class that is meant. Otherwise each gets an answer.
    """
    responses, query = Responses(model, output, random_state), Query.of(model, X, by, weights)
    return _answer(responses, query, [query.rows], query.weights, confidence)


@clock("Averaging")
def compare(
    model: Model,
    X: Frame,
    column: Key,
    values: Sequence[object],
    by: By = None,
    *,
    weights: Frame = None,
    confidence: float = 0.95,
    output: object = None,
    random_state: Seed = 0,
) -> pd.DataFrame:
    """The mean change in the response when `column` goes from the first value to the second.

    Every row is given both values in turn. The other arguments are those of `average`.
    """
    if isinstance(values, str) or not isinstance(values, Sized) or len(values) != 2:
        raise ValueError(f"Give two values to compare, as in (2, 3); got {values!r}.")
    j, responses = input_named(model, column), Responses(model, output, random_state)
    query = Query.of(model, X, by, weights, varied=j)
    pair = read_values(fitted_of(model).encoding, j, list(values))
    rows = [query.with_column(j, value) for value in pair]
    sign = responses.direction(j) * np.sign(pair[1] - pair[0])
    return _answer(
        responses, query, rows, hstack([-query.weights, query.weights]), confidence, sign
    )


@clock("Averaging")
def slopes(
    model: Model,
    X: Frame,
    column: Key,
    by: By = None,
    *,
    weights: Frame = None,
    confidence: float = 0.95,
    output: object = None,
    random_state: Seed = 0,
) -> pd.DataFrame:
    """The mean derivative of the response by a column of numbers, or by the day for dates.

    The other arguments are those of `average`.
    """
    j, responses = quantity_named(model, column), Responses(model, output, random_state)
    query, knots = Query.of(model, X, by, weights), training_values(model, j)
    knots = spread_over(knots, _STEPS) if len(knots) > _STEPS else knots
    if np.isnan(at := query.rows.values[:, j]).any():
        raise ValueError(f"{column!r} is missing in some rows, which have no slope. Drop them.")
    # A rough function has no derivative at a point, so each step goes halfway to the next value.
    gaps = np.pad(np.diff(knots), 1, mode="edge")
    step = np.interp(at, knots, np.minimum(gaps[:-1], gaps[1:])) / 2
    low = np.maximum(at - step, np.minimum(at, knots[0]))
    high = np.minimum(at + step, np.maximum(at, knots[-1]))
    by_step = query.weights.multiply(1 / (high - low))
    rows = [query.with_column(j, low), query.with_column(j, high)]
    differences = hstack([-by_step, by_step])
    return _answer(responses, query, rows, differences, confidence, responses.direction(j))


def quantity_named(model: Model, column: Key) -> int:
    j, encoding = input_named(model, column), fitted_of(model).encoding
    if not isinstance(kind := encoding.columns[j], Numeric | Datetime):
        raise ValueError(f"{encoding.names[j]!r} holds {kind}, and no numbers. Compare two values.")
    if encoding.low[j] == encoding.high[j]:
        raise ValueError(f"{encoding.names[j]!r} was the same in every training row. Name another.")
    return j


def training_values(model: Model, column: int) -> Floats:
    """Return a column's distinct values in order, as far as the model keeps them."""
    fitted = fitted_of(model)
    rows = fitted.representative_rows if fitted.sample is None else fitted.sample.rows.values
    values = np.append(rows[:, column], [fitted.encoding.low[column], fitted.encoding.high[column]])
    return np.unique(values[np.abs(values) < np.finfo(np.float64).max])


def _answer(
    responses: Responses,
    query: Query,
    rows: Sequence[EncodedRows],
    weights: csr_array,
    confidence: float,
    sign: float = 0,
) -> Answers:
    """A `sign` of 1 or -1 is one that the answer is known to have."""
    tail = (1 - as_confidence(confidence, "confidence")) / 2
    mean, draws = responses.sums(rows, csr_array(weights))
    mean, draws = (np.where(sign * values < 0, 0, values) for values in (mean, draws))
    ends = np.quantile(draws, [tail, 1 - tail], axis=-1, method="weibull")
    values = np.stack([mean, draws.std(axis=-1, ddof=1), *ends], axis=-1).reshape(-1, 4)
    return Answers.of(values, responses.index(query.index), [*responses.notes, *query.notes])
