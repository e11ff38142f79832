"""Signs, in a table or in its scores, that a good-looking result should not be believed."""

import re
import shlex
from collections.abc import Iterator

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.analysis.validation import OURS, HeldOut
from deepwarp.data.files.tables import spread

_ROWS = 5000
_GIVEAWAY = 0.99  # a correlation with the target
_TIMELY = re.compile(r"(^|[^a-z])(year|month|week|day|date|time|timestamp|hour)s?($|[^a-z])", re.I)
_SENTINEL = re.compile(r"-99+(\.9+)?|999+(\.9+)?|-32768|-200|-1")


def of_table(x: pd.DataFrame, y: pd.Series) -> Iterator[str]:
    yield from _sentinels(pd.concat([x, y], axis=1).select_dtypes("number"))
    some = spread(len(y), _ROWS)
    if x.shape[1] > 1 and len(y) >= 20 and y.nunique() > 1:
        yield from _giveaways(x.iloc[some], y.iloc[some])


def _sentinels(numbers: pd.DataFrame) -> Iterator[str]:
    for name, column in numbers.items():
        for end in {column.min(), column.max()}:
            if not _SENTINEL.fullmatch(f"{end:g}"):
                continue
            rest = column[column != end].dropna()
            gap = min(abs(rest.min() - end), abs(rest.max() - end))
            if rest.nunique() > 3 and gap > rest.max() - rest.min():
                yield (
                    f"{name!r} is {end:g} in {(column == end).sum()} row(s), far from its other "
                    f"values. If that marks a missing cell, give --missing={end:g}."
                )


def _giveaways(x: pd.DataFrame, y: pd.Series) -> Iterator[str]:
    advice = "If it is worked out from the target, or not known in advance, --drop it."
    giveaways = [str(name) for name, column in x.items() if _agreement(column, y) > _GIVEAWAY]
    for name in giveaways[:5]:
        yield f"{name!r} all but gives the target away, so the scores may flatter. {advice}"
    if not types.is_numeric_dtype(y):
        return
    numbers = x.select_dtypes("number").assign(**{"\0": y}).dropna()
    if giveaways or not 3 < numbers.shape[1] + 1 < len(numbers) / 2:
        return
    scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy()
    weights = np.linalg.lstsq(scaled[:, :-1], scaled[:, -1])[0]
    parts = list(numbers.columns[:-1][np.abs(weights) > 0.01])
    if parts and np.std(scaled[:, :-1] @ weights - scaled[:, -1]) < 1e-3:
        yield (
            f"The target is a weighted sum of {', '.join(map(repr, parts[:8]))}, which give it "
            "away. If one of them is not known in advance, --drop it."
        )


def _agreement(column: pd.Series, y: pd.Series) -> float:
    """The correlation of the target with the column, with its ranks, or with its levels' means."""
    column, y = column[column.notna()], y[column.notna()]
    if len(y) < 20 or column.nunique() < 2 or y.nunique() < 2:
        return 0.0
    if not types.is_numeric_dtype(y):  # the share of the best constant guess's errors that go
        if column.nunique() > len(y) / 5:
            return 0.0
        wrong = len(y) - pd.crosstab(column, y).max(axis=1).sum()
        return float(1 - wrong / (len(y) - y.value_counts().max()))
    if isinstance(column.dtype, pd.CategoricalDtype):
        groups = y.groupby(column, observed=True)
        others = (groups.transform("sum") - y) / (groups.transform("size") - 1)
        return float(np.nan_to_num(others.fillna(y.mean()).corr(y)))
    linear = abs(column.corr(y)) if types.is_numeric_dtype(column) else 0.0
    return max(linear, abs(column.rank().corr(y.rank())))


def of_order(x: pd.DataFrame, y: pd.Series) -> Iterator[str]:
    """Whether the rows look ordered in time, which a random split ignores."""
    risk = "Random held-out rows flatter a model of data that drift"
    for name, column in x.items():
        dated = types.is_datetime64_any_dtype(column)
        rising = (dated or types.is_numeric_dtype(column)) and _is_sorted(column.dropna())
        if (dated and (rising or x.shape[1] > 1)) or (rising and _TIMELY.search(str(name))):
            how = "look ordered in time, by" if rising else "have a time,"
            yield f"The rows {how} {name!r}. {risk}: try --split {shlex.quote(f'time:{name}')}."
            return
    if len(y) >= 30 and types.is_numeric_dtype(y) and y.nunique() > 1 and not _is_sorted(y):
        alike = y.rank().autocorr()
        numbers = x.select_dtypes("number")
        by_input = x.shape[1] == 1 or any(
            _is_sorted(c) and not c.is_unique for _, c in numbers.items()
        )
        if alike > max(0.5, 4 / len(y) ** 0.5) and not by_input:
            yield (
                f"Neighbouring rows have like targets (correlation {alike:.2f}), so they look "
                f"ordered in time or in groups. {risk}: give --split time to score on the last "
                "rows, or --split group:COLUMN."
            )


def _is_sorted(column: pd.Series) -> bool:
    return column.nunique() > 2 and (
        column.is_monotonic_increasing or column.is_monotonic_decreasing
    )


RULED_OUT = (
    "The NLL is infinite, since the model rules out some of these targets: a fraction for a count, "
    "0 under the warp 'log', or one beyond a bound. A pile of equal targets at an end of the "
    "training rows is taken for a bound, unless you fit with --likelihood gaussian."
)


def of_scores(held: HeldOut) -> Iterator[str]:
    if "nll" in held.scores[OURS] and np.isinf(held.scores[OURS]["nll"]).any():
        yield RULED_OUT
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
