"""Warnings that held-out scores mislead, from the order of the rows or from the scores."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.analysis.scores import censored_scores, class_codes, class_scores, row_scores
from deepwarp.analysis.validation import OURS, HeldOut
from deepwarp.arrays import Floats, Ints
from deepwarp.cli.models import count_doubtful
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.estimators.supervised import Supervised
from deepwarp.estimators.trained import fitted_of
from deepwarp.exceptions import warn
from deepwarp.predictive.distribution import of_output

_MAX_ROWS = 5000
_MAX_DUMMIES = 12  # An input with at most this many values is also dummy-coded.
_MAX_TRAINING_SHARE = 0.02  # A smaller share of training rows flatters no score.
_TIME_NAME = re.compile(
    r"(^|[^a-z])(year|month|week|day|date|time|timestamp|hour)s?($|[^a-z])", re.I
)


def ordering_warnings(x: pd.DataFrame, y: pd.Series) -> Iterator[str]:
    """Warn if the rows look ordered in time, which a random split ignores."""
    risk = "Random held-out rows flatter a model of data that drift"
    for name, column in x.items():
        dated = types.is_datetime64_any_dtype(column)
        rising = (dated or types.is_numeric_dtype(column)) and _is_sorted(column.dropna())
        # A lone time with repeated readings is the axis of a curve.
        named = rising and _TIME_NAME.search(str(name)) and (x.shape[1] > 1 or column.is_unique)
        if named or (dated and (rising or x.shape[1] > 1)):
            how = "look ordered in time, by" if rising else "have a time,"
            yield f"The rows {how} {name!r}. {risk}: try --split {shlex.quote(f'time:{name}')}."
            return
    x, y = x.iloc[:_MAX_ROWS], y.iloc[:_MAX_ROWS]
    if len(y) < 30 or not types.is_numeric_dtype(y) or y.nunique() < 2 or _is_sorted(y):
        return
    standard_error, lag_one = 1 / len(y) ** 0.5, y.rank().autocorr()
    if lag_one < max(0.5, 4 * standard_error) or _is_sweep(x):
        return
    if _ridge_residuals(x, y.rank()).autocorr() > max(0.4, 3 * standard_error):
        yield (
            f"Neighbouring rows have like targets (correlation {lag_one:.2f}), more than their "
            f"inputs account for, so they look ordered in time or in groups. {risk}: give "
            "--split time to score on the last rows, or --split group:COLUMN."
        )


def _is_sweep(x: pd.DataFrame) -> bool:
    """Return whether the rows run along a single input, or through a grid of settings."""
    if x.shape[1] == 1:
        return types.is_numeric_dtype(x.iloc[:, 0]) and _is_sorted(x.iloc[:, 0].dropna())
    codes = x.apply(lambda column: pd.factorize(column)[0])
    one_moves = (codes.diff() != 0).sum(axis=1) == 1
    return bool(one_moves.mean() > 0.5 and codes.to_numpy().max() < len(x) / 4)


def _ridge_residuals(x: pd.DataFrame, y: pd.Series) -> pd.Series:
    """Return the leave-one-out residuals of a ridge regression."""
    numbers = x.select_dtypes("number").iloc[:, :200]
    few = x.loc[:, x.nunique() <= _MAX_DUMMIES].iloc[:, :50].astype("category")
    parts = [numbers, numbers.rank(), *(pd.get_dummies(c, dtype=float) for _, c in few.items())]
    z = pd.concat(parts, axis=1, ignore_index=True)
    u, s, _ = np.linalg.svd(((z - z.mean()) / z.std()).fillna(0), full_matrices=False)
    centred, errors = (y - y.mean()).to_numpy(), []
    for penalty in np.logspace(-4, 3, 8):
        smoother = u * s**2 / (s**2 + penalty)
        errors.append((centred - smoother @ (u.T @ centred)) / (1 - (smoother * u).sum(axis=1)))
    return pd.Series(min(errors, key=np.linalg.norm))


def _is_sorted(column: pd.Series) -> bool:
    return column.nunique() > 2 and (
        column.is_monotonic_increasing or column.is_monotonic_decreasing
    )


INFINITE_NLL = (
    "The NLL is infinite, since the model rules out some of these targets: a fraction for a count, "
    "0 under the warp 'log', or one beyond a bound."
)


def score_warnings(held: HeldOut) -> Iterator[str]:
    if "nll" in held.scores[OURS] and np.isinf(held.scores[OURS]["nll"]).any():
        yield INFINITE_NLL
    coverage, error = held.summaries()[OURS].get("coverage", (1.0, None))
    if coverage < min(0.92, 0.95 - 2 * (error or 0)):
        yield (
            f"The 95% intervals held only {coverage:.0%} of the held-out values. They are too "
            "narrow for rows like these, so leave a wider margin than they do."
        )
    for baseline, what in (
        ("average", "always guessing the average"),
        ("linear", "a linear model"),
    ):
        lead, error = held.lead(baseline)
        if lead < (2 if baseline == "average" else -2) * (error or 0):
            verdict = "was not clearly better" if lead > -2 * (error or 0) else "did worse"
            yield f"On held-out rows the model {verdict} than {what}."
            return


def score_rows(
    model: Supervised,
    inputs: EncodedRows,
    y: pd.DataFrame,
    sides: Floats | None,
    counts: Counter[str],
    ranked: list[tuple[Floats, Ints]],
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each target's scores by row, and add to `counts` what may call for a warning.

    An AUC compares all rows, so those of two classes go to `ranked` with their probability.
    """
    fitted = fitted_of(model)
    if hasattr(model, "classes_"):
        name, y = y.columns[0], class_codes(model.classes_, y.iloc[:, 0])
        counts["unknown"] += (y < 0).sum()
        yield name, class_scores(p := fitted.probabilities(inputs), y)
        if p.shape[1] == 2:
            ranked.append((p[:, 1].copy(), y.astype(np.int8)))
    else:
        for k, (name, values) in enumerate(y.items()):
            if (given := values.notna().to_numpy()).any():
                distribution = of_output(fitted.distribution(inputs.take(given)), k)
                if sides is None or not sides[:, k].any():
                    scores = row_scores(distribution, values[given])
                else:
                    scores = censored_scores(
                        distribution, values[given].to_numpy(), sides[given, k]
                    )
                counts["ruled out"] += np.isinf(scores["nll"]).sum()
                yield name, scores
    known, compared = fitted.count_known(inputs, y)
    flagged = count_doubtful(model.flag_rows(inputs))
    counts.update(rows=len(y), known=known, compared=compared, flagged=flagged)


def warn_of_scored_rows(counts: Counter[str], n_rows: int) -> None:
    if counts["ruled out"]:
        warn(INFINITE_NLL)
    if unknown := counts["unknown"]:
        warn(f"{unknown} row(s) are of a class that the model lacks.")
    if n_unlabelled := n_rows - counts["rows"]:
        warn(f"{n_unlabelled} row(s) without a target were set aside.")
    if (known := counts["known"] / max(counts["compared"], 1)) > _MAX_TRAINING_SHARE:
        warn(
            f"{known:.0%} of these rows are among the model's training rows, so the scores flatter "
            "it. Score on new rows, or read the held-out scores of `deepwarp fit`."
        )
