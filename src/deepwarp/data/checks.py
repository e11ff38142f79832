"""Checks of the user's data, made before anything is compiled."""

from collections.abc import Sequence, Sized

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from deepwarp.arrays import Floats, Mask

NUMBERS = {"dtype": np.float64, "ensure_all_finite": False, "order": "C"}


class RowError(ValueError):
    """Its message has the words "at row" and that row's position."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = int(row)


def require_target(estimator: BaseEstimator, y: Sized | None, n_rows: int | None = None) -> None:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    if n_rows is not None and len(y) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows and y has {len(y)}. "
            "Give one target for each row."
        )


def table_with_gaps(estimator: BaseEstimator, table: object, *, reset: bool) -> Floats:
    values = validate_data(estimator, table, reset=reset, **NUMBERS)
    refuse_values(values, "X", getattr(estimator, "feature_names_in_", None), gaps=True)
    return values


def refuse_rows(values: Floats, bad: Mask, fault: str, remedy: str) -> None:
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        raise RowError(
            f"{bad.sum()} row(s) {fault}, the first being {values[place]:g} at row {place[0]} "
            f"(counted from 0). {remedy}.",
            place[0],
        )


def refuse_values(
    values: Floats, name: str, columns: Sequence[str] | None, *, gaps: bool = False
) -> None:
    """Name the first value that is not finite. With `gaps`, NaN marks a missing cell."""
    bad = np.isinf(values) if gaps else ~np.isfinite(values)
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
