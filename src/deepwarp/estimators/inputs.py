"""Checks of the user's data, made before anything is compiled."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d, validate_data

from deepwarp.core.flows.base import Flow
from deepwarp.core.flows.host import apply
from deepwarp.core.quadrature import Floats
from deepwarp.estimators.scaling import Scaling

_NUMBERS: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": False, "order": "C"}


def training_data(estimator: BaseEstimator, inputs: Any, target: Any) -> tuple[Floats, Floats]:
    _refuse_text(inputs)
    each = (_NUMBERS, _NUMBERS | {"ensure_2d": False})
    x, y = validate_data(estimator, inputs, target, validate_separately=each)
    y = column_or_1d(y, warn=True)
    if len(x) != len(y):
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {len(x)} rows and y has {len(y)}. "
            "Give one target for each row."
        )
    _refuse_non_finite(x, "X", getattr(estimator, "feature_names_in_", None))
    _refuse_non_finite(y, "y", None)
    return x, y


def new_rows(estimator: BaseEstimator, inputs: Any) -> Floats:
    _refuse_text(inputs)
    x = validate_data(estimator, inputs, reset=False, **_NUMBERS)
    _refuse_non_finite(x, "X", getattr(estimator, "feature_names_in_", None))
    return x


def target_scaling(y: Floats, output_flow: Flow | None, warp: Flow | None) -> Scaling:
    """Centre the target unless its zero matters, and see that it lies in the warp's domain."""
    positive = output_flow is not None and not output_flow.traits.whole_range
    anchored = warp is not None and (warp.traits.anchored or not warp.traits.whole_domain)
    if positive or anchored:
        scaling = Scaling.of(y, centred=False)
    else:
        scaling = Scaling.of(y, if_constant=1e-6)
    if warp is not None:
        scaled = scaling.apply(y)
        bad = ~np.isfinite(apply(warp, scaled)) | ~np.isfinite(
            apply(warp, scaled, "log_derivative")
        )
        if bad.any():
            row = int(np.argmax(bad))
            raise ValueError(
                f"{bad.sum()} target(s) lie outside the domain of target_warp, the first being "
                f"{y[row]:g} at row {row} (counted from 0). 'log' needs targets above 0; "
                "'boxcox' and 'sinh_arcsinh' take zeros and negative values."
            )
    return scaling


def _refuse_text(table: Any) -> None:
    """Name a data frame's column of words, where NumPy would name only the word."""
    if not hasattr(table, "select_dtypes"):
        return
    for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
        try:
            column.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {name!r} of X is not numeric ({error}). Encode it as numbers, for "
                "example with OneHotEncoder, or drop it."
            ) from None


def _refuse_non_finite(values: Floats, name: str, columns: Any) -> None:
    bad = ~np.isfinite(values)
    if not bad.any():
        return
    first = tuple(np.argwhere(bad)[0])
    place = f"row {first[0]}"
    if values.ndim == 2:
        place += f", column {first[1] if columns is None else repr(columns[first[1]])}"
    kind = "NaN" if np.isnan(values[first]) else "infinity"
    raise ValueError(
        f"{name} contains {kind} at {place} (counted from 0); {bad.sum()} value(s) in all are not "
        "finite. Drop those rows or fill in the values."
    )
