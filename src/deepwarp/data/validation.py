"""Validation of the user's inputs, targets, weights, noise and bounds, before any training."""

import numbers
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepwarp.arguments import by_output, is_auto
from deepwarp.arrays import Floats, Frame, Mask
from deepwarp.data.cells.typed import to_numpy_backend
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.layout import unique_names
from deepwarp.data.files.tables import Table
from deepwarp.data.observations import Observations
from deepwarp.exceptions import warn

# scikit-learn is imported where it is used, since predicting from the command needs none of it.
if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

FLOAT_ARRAY = {"dtype": np.float64, "ensure_all_finite": False, "order": "C"}

Sentinels = tuple[str, ...]  # the values that mark a missing cell

_NEGATIVE_SENTINEL = re.compile(r"-99+(\.9+)?|-3276[78]")
_SENTINEL = re.compile(rf"{_NEGATIVE_SENTINEL.pattern}|999+(\.9+)?|-200|-1")

Bounds = tuple[float | None, float | None]
Labels = NDArray[np.generic]

MAX_CLASSES = 200


class RowError(ValueError):
    """An error about one row. The message must contain "at row" and that row's position."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = int(row)


def require_target(estimator: object, y: Sized | None, n_rows: int | None = None) -> None:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    if n_rows is not None and len(y) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows and y has {len(y)}. "
            "Give one target for each row."
        )


def validate_array(estimator: "BaseEstimator", table: object, *, reset: bool) -> Floats:
    from sklearn.utils.validation import validate_data

    values = validate_data(estimator, table, reset=reset, **FLOAT_ARRAY)
    check_finite(values, "X", getattr(estimator, "feature_names_in_", None), allow_nan=True)
    return values


def reject_rows(values: Floats, bad: Mask, fault: str, remedy: str) -> None:
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        raise RowError(
            f"{bad.sum()} row(s) {fault}, the first being {values[place]:g} at row {place[0]} "
            f"(counted from 0). {remedy}.",
            place[0],
        )


def check_no_empty_columns(values: Floats, names: Sequence[str] | np.ndarray | None) -> None:
    if (empty := np.flatnonzero(np.isnan(values).all(axis=0))).size:
        labels = empty if names is None else np.asarray(names)[empty]
        raise ValueError(
            f"{len(empty)} column(s) have no value at all: {abridged(labels)}. Drop them."
        )


def abridged(labels: Sequence[str] | np.ndarray) -> str:
    """List the first few labels for a message."""
    return ", ".join(map(str, labels[:8])) + (", ..." if len(labels) > 8 else "")


def check_finite(
    values: Floats, name: str, columns: Sequence[str] | None, *, allow_nan: bool = False
) -> None:
    """Raise at the first value that is not finite, or with `allow_nan` at the first infinity."""
    bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
    if not bad.any():
        return
    first = tuple(np.argwhere(bad)[0])
    place = f"row {first[0]}"
    if values.ndim == 2:
        place += f", column {first[1] if columns is None else repr(columns[first[1]])}"
    kind = "NaN" if np.isnan(values[first]) else "infinity"
    raise RowError(
        f"{name} contains {kind} at {place} (counted from 0); {bad.sum()} value(s) in all are not "
        "finite. Drop those rows or fill in the values.",
        first[0],
    )


def as_sentinels(given: object) -> Sentinels:
    """Validate the argument `missing_values`, and return its entries as text."""
    if given is None:
        return ()
    sentinels = [given] if isinstance(given, str) or not isinstance(given, Iterable) else [*given]
    if not all(isinstance(mark, str | int | float | np.number) for mark in sentinels):
        raise ValueError(
            f"missing_values must list numbers or text, such as [-999]; got {given!r}."
        )
    return tuple(map(str, sentinels))


def mask_sentinels(values: Floats, sentinels: Sentinels) -> Floats:
    numbers = pd.to_numeric(list(sentinels), errors="coerce")
    return np.where(np.isin(values, numbers), np.nan, values) if sentinels else values


def as_pandas(rows: Frame) -> Frame:
    """Convert a Polars or Arrow frame or column to pandas. Anything else is returned unchanged."""
    rows = rows.to_pandas() if hasattr(rows, "to_pandas") else rows
    return to_numpy_backend(rows) if isinstance(rows, pd.DataFrame | pd.Series) else rows


def in_seconds(values: Frame) -> Frame:
    """Convert durations to seconds, as is done for inputs. Anything else is returned unchanged."""
    if isinstance(values, pd.DataFrame):
        return (
            values.apply(in_seconds) if len(values.select_dtypes("timedelta").columns) else values
        )
    is_duration = getattr(getattr(values, "dtype", None), "kind", "") == "m"
    return values / np.timedelta64(1, "s") if is_duration else values


def has_feature_names(rows: object) -> bool:
    return isinstance(rows, pd.DataFrame) and all(isinstance(c, str) for c in rows.columns)


def as_table(frame: pd.DataFrame, source: str, sentinels: Sentinels) -> Table:
    names = [*frame] if has_feature_names(frame) else [f"x{j}" for j in range(frame.shape[1])]
    if len(set(names)) < len(names):
        unique_names(source, names)
    cells = frame.set_axis(names, axis=1)
    return Table(source, cells, ReadOptions(sentinels)).with_cells(cells)


def likely_sentinels(values: Floats) -> Iterator[float]:
    """Yield codes such as -999 that probably mark a missing value.

    Instruments and older programs write them. Such a code lies at either end of the column, and is
    far from the other values or is the only negative one.
    """
    distinct = np.unique(values[~np.isnan(values)])
    ends = list(filter(_looks_like_sentinel, (*distinct[:2], *distinct[2:][-2:])))
    for end in ends:
        if len(rest := np.setdiff1d(distinct, [end, *(e for e in ends if abs(e) > 1)])) < 2:
            continue
        is_far = max(rest[0] - end, end - rest[-1]) > np.ptp(rest)
        if _NEGATIVE_SENTINEL.fullmatch(f"{end:.15g}"):
            if is_far or rest[0] >= 0:
                yield float(end)
        # -1 and 999 are often true values, so they need more evidence.
        elif is_far and len(rest) > 3:
            yield float(end)


def _looks_like_sentinel(value: float) -> bool:
    return bool(_SENTINEL.fullmatch(f"{value:.15g}"))


def describe_sentinel(name: str, values: Floats, code: float) -> str:
    return f"{name!r} is {code:.15g} in {np.sum(values == code)} row(s), far from its other values."


def warn_of_sentinels(names: Iterable[str], values: Floats) -> None:
    """Warn of likely sentinels in `values`, which has a column for each name."""
    extremes = zip(np.fmin.reduce(values), np.fmax.reduce(values), strict=True)
    for name, column, ends in zip(names, values.T, extremes, strict=True):
        for code in likely_sentinels(column) if any(map(_looks_like_sentinel, ends)) else ():
            remedy = f"If that marks a missing cell, give missing_values=[{code:.15g}]."
            warn(f"{describe_sentinel(name, column, code)} {remedy}")


def target_observations(
    y: Floats,
    names: Sequence[str],
    weight: object,
    noise: object,
    bounds: Sequence[Bounds] | None,
    censored: Floats | None = None,
) -> Observations:
    """Combine the (rows, outputs) targets with their weights and noise. The inputs stay empty."""
    side = None if bounds is None else np.column_stack(list(map(_censoring_sides, y.T, bounds)))
    if censored is not None:
        side = censored if side is None else np.where(censored, censored, side)
    weights = check_sample_weight(weight, len(y))
    return Observations(y[:, :0], y, weights, side, _known_noise(noise, names, y))


def check_sample_weight(given: object, n_rows: int) -> Floats | None:
    if given is None:
        return None
    weight = _per_row(given, np.ones(n_rows), "sample_weight")
    reject_rows(weight, weight < 0, "have a negative sample_weight", "Weights start at 0")
    return weight


def check_bounds(given: object, names: Sequence[str]) -> tuple[Bounds, ...] | None:
    bounds = tuple(map(_as_bounds, by_output(given, names, "target_bounds", None)))
    return None if set(bounds) == {(None, None)} else bounds


def check_labels(labels: object) -> Labels:
    from sklearn.utils.validation import column_or_1d

    flat = column_or_1d(np.asarray(labels), warn=True)
    if (absent := pd.isna(flat)).any():
        raise RowError(
            f"y contains NaN at row {absent.argmax()} (counted from 0). Drop rows without a label.",
            absent.argmax(),
        )
    return flat


def unique_classes(labels: Labels) -> Labels:
    from sklearn.utils.multiclass import check_classification_targets

    check_classification_targets(labels)
    if len(classes := np.unique(labels)) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes)} classes, and the limit is {MAX_CLASSES}. Merge the rare ones "
            "or, if it is a quantity, use DeepGPRegressor."
        )
    return classes


def check_repeats(rows: Observations) -> None:
    """Raise if noise-free rows have equal inputs but different targets."""
    for y, std in zip(rows.y.T, rows.stds.T, strict=True):
        if not len(exact := np.flatnonzero((std == 0) & ~np.isnan(y))):
            continue
        _, first, group = np.unique(rows.x[exact], axis=0, return_index=True, return_inverse=True)
        if (differ := np.abs(y[exact] - y[exact][first][group]) > 1e-6 * y[exact].std()).any():
            row = int(np.argmax(differ))
            raise ValueError(
                f"Rows {exact[first[group[row]]]} and {exact[row]} (counted from 0) have the same "
                "inputs but other targets, which noise=0 rules out. Add the input that differs, or "
                "leave noise to be learned."
            )


def noise_by_output(given: object) -> object:
    """Convert a table of noise levels to a dict by column name, or else by position."""
    if has_feature_names(table := as_pandas(given)) and table.shape[1] > 1:
        return dict(table.items())
    if not isinstance(given, Mapping) and (values := np.asarray(given)).ndim == 2:
        return dict(enumerate(values.T))
    return given


def _known_noise(given: object, names: Sequence[str], y: Floats) -> Floats | None:
    """Return the known standard deviation of each cell, or None if all noise is learned."""
    if not isinstance(given, Mapping) and np.asarray(given).shape[1:] not in ((), (len(names),)):
        raise ValueError(f"A table of noise needs a column for each of the {len(names)} output(s).")
    stds = np.full_like(y, np.nan)
    for output, value in enumerate(by_output(noise_by_output(given), names, "noise", "auto")):
        if is_auto(value):
            continue
        if value is None or isinstance(value, str | bool):
            raise ValueError(
                "noise must be 'auto', a standard deviation in the target's units, or one for each "
                f"row; got {value!r}."
            )
        stds[:, output] = _per_row(value, y[:, output], "noise")
    reject_rows(stds, stds < 0, "have a negative noise", "It is a standard deviation, from 0 up")
    return None if np.isnan(stds).all() else stds


def _as_bounds(given: object) -> Bounds:
    match given:
        case None:
            return None, None
        case [numbers.Real() | None as lower, numbers.Real() | None as upper]:
            low = -np.inf if lower is None else float(lower)
            high = np.inf if upper is None else float(upper)
        case _:
            raise ValueError(
                f"target_bounds must be a pair such as (0, None) or (0, 1); got {given!r}."
            )
    if not low < high:
        raise ValueError(f"target_bounds must have its lower end below its upper; got {given!r}.")
    return (low if np.isfinite(low) else None), (high if np.isfinite(high) else None)


def _censoring_sides(y: Floats, bounds: Bounds) -> Floats:
    """Return -1 for a target on the lower bound, 1 on the upper bound, and otherwise 0."""
    low, high = np.array(bounds, np.float64)  # An open end is NaN, so comparisons with it fail.
    fault = f"have a target outside target_bounds={bounds}"
    reject_rows(y, (y < low) | (y > high), fault, "Correct them, or widen the bounds")
    return 1.0 * (y == high) - (y == low)


def _per_row(given: object, y: Floats, name: str) -> Floats:
    """Return one number per row. A row without a target may lack it, and gets the largest."""
    from sklearn.utils.validation import check_array

    if isinstance(given, numbers.Real):
        given = np.full(len(y), given)
    finite = "allow-nan" if np.isnan(y).any() else True
    values = check_array(
        given, ensure_2d=False, dtype=np.float64, ensure_all_finite=finite, input_name=name
    )
    if values.shape != y.shape:
        hint = " To cross-validate, give it to fit, which scikit-learn splits." * (name == "noise")
        raise ValueError(
            f"{name} has the shape {values.shape}. Give a value for each of the {len(y)} rows."
            + hint
        )
    reject_rows(y, np.isnan(values) & ~np.isnan(y), f"have a target but no {name}", "Fill it in")
    return np.where(np.isnan(y), values.max(where=~np.isnan(y), initial=0), values)
