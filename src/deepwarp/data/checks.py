"""Checks of the user's data, made before anything is compiled."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from deepwarp.arrays import Floats
from deepwarp.core.flows.base import Flow
from deepwarp.core.flows.host import apply
from deepwarp.data.scaling import Scaling
from deepwarp.inference.tails import Fences

NUMBERS: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": False, "order": "C"}


class RowError(ValueError):
    """Its message has the words "at row" and that row's position."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = int(row)


def require_target(estimator: BaseEstimator, y: Any, n_rows: int | None = None) -> None:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    if n_rows is not None and len(y) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows and y has {len(y)}. "
            "Give one target for each row."
        )


def table_with_gaps(estimator: BaseEstimator, table: Any, *, reset: bool) -> Floats:
    values = validate_data(estimator, table, reset=reset, **NUMBERS)
    refuse_values(values, "X", getattr(estimator, "feature_names_in_", None), gaps=True)
    return values


def target_scaling(
    y: Floats, output_flow: Flow | None, warp: Flow | None, *, robust: bool = False
) -> Scaling:
    """Centre the target unless its zero matters, and see that it lies in the warp's domain.

    `robust` suits noise with heavy tails: a gross outlier then does not squash the other targets.
    """
    bulk = y[~Fences.of(y, 0.1).exclude(y)] if robust else y
    positive = output_flow is not None and not output_flow.traits.whole_range
    anchored = warp is not None and (warp.traits.anchored or not warp.traits.whole_domain)
    scaling = Scaling.of_target(bulk, centred=not (positive or anchored))
    refuse_outside(warp, y, scaling)
    return scaling


def refuse_outside(warp: Flow | None, y: Floats, scaling: Scaling) -> None:
    if warp is None:
        return
    scaled = scaling.apply(y)
    bad = ~np.isfinite(apply(warp, scaled)) | ~np.isfinite(apply(warp, scaled, "log_derivative"))
    if bad.any():
        row = int(np.argmax(bad))
        raise RowError(
            f"{bad.sum()} target(s) lie outside the domain of target_warp, the first being "
            f"{y[row]:g} at row {row} (counted from 0). 'log' needs targets above 0; "
            "'boxcox' and 'sinh_arcsinh' take zeros and negative values.",
            row,
        )


def refuse_values(values: Floats, name: str, columns: Any, *, gaps: bool = False) -> None:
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
