"""The targets as `fit` is given them, with their weights, known noise and bounds."""

import numbers
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from deepwarp.arguments import by_output, is_auto
from deepwarp.arrays import Floats
from deepwarp.data.checks import RowError, refuse_rows
from deepwarp.data.frames import as_pandas, has_names
from deepwarp.data.observations import Observations

Bounds = tuple[float | None, float | None]
Labels = NDArray[np.generic]

MOST_CLASSES = 200


def target_readings(
    y: Floats, names: Sequence[str], weight: object, noise: object, bounds: Sequence[Bounds] | None
) -> Observations:
    """Of these (rows, outputs), as yet without their inputs."""
    side = None if bounds is None else np.column_stack(list(map(_sides, y.T, bounds)))
    return Observations(y[:, :0], y, checked_weights(weight, len(y)), side, _stds(noise, names, y))


def checked_weights(given: object, n_rows: int) -> Floats | None:
    if given is None:
        return None
    weight = _each_row(given, np.ones(n_rows), "sample_weight")
    refuse_rows(weight, weight < 0, "have a negative sample_weight", "Weights start at 0")
    return weight


def checked_bounds(given: object, names: Sequence[str]) -> tuple[Bounds, ...] | None:
    bounds = tuple(map(_pair, by_output(given, names, "target_bounds", None)))
    return None if set(bounds) == {(None, None)} else bounds


def checked_labels(labels: object) -> Labels:
    flat = column_or_1d(np.asarray(labels), warn=True)
    if (gaps := pd.isna(flat)).any():
        raise RowError(
            f"y contains NaN at row {gaps.argmax()} (counted from 0). Drop rows without a label.",
            gaps.argmax(),
        )
    return flat


def classes_of(labels: Labels) -> Labels:
    check_classification_targets(labels)
    if len(classes := np.unique(labels)) > MOST_CLASSES:
        raise ValueError(
            f"y has {len(classes)} classes, and the limit is {MOST_CLASSES}. Merge the rare ones "
            "or, if it is a quantity, use DeepGPRegressor."
        )
    return classes


def check_repeats(rows: Observations) -> None:
    """Without noise, equal inputs must have given equal targets."""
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
    """A table of it as a dict: by its columns' names, or else by their positions."""
    if has_names(table := as_pandas(given)) and table.shape[1] > 1:
        return dict(table.items())
    if not isinstance(given, Mapping) and (values := np.asarray(given)).ndim == 2:
        return dict(enumerate(values.T))
    return given


def _stds(given: object, names: Sequence[str], y: Floats) -> Floats | None:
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
        stds[:, output] = _each_row(value, y[:, output], "noise")
    refuse_rows(stds, stds < 0, "have a negative noise", "It is a standard deviation, from 0 up")
    return None if np.isnan(stds).all() else stds


def _pair(given: object) -> Bounds:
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


def _sides(y: Floats, bounds: Bounds) -> Floats:
    low, high = np.array(bounds, np.float64)  # an open end is NaN, which no target passes
    fault = f"have a target outside target_bounds={bounds}"
    refuse_rows(y, (y < low) | (y > high), fault, "Correct them, or widen the bounds")
    return 1.0 * (y == high) - (y == low)


def _each_row(given: object, y: Floats, name: str) -> Floats:
    """A number for each row. One without a target may lack it, and gets the largest."""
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
    refuse_rows(y, np.isnan(values) & ~np.isnan(y), f"have a target but no {name}", "Fill it in")
    return np.where(np.isnan(y), values.max(where=~np.isnan(y), initial=0), values)
