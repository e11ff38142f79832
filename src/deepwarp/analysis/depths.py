"""Choosing the depth of a hierarchy by its bound."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from sklearn.base import clone

from deepwarp.estimators.collapsed_regressor import CollapsedDeepGPRegressor
from deepwarp.estimators.lvm import DeepGPLVM


def rank_depths(
    estimator: DeepGPLVM | CollapsedDeepGPRegressor, X: Any, y: Any = None, **fit_arguments: Any
) -> pd.DataFrame:
    """Fit the first 1, 2, ... layers of `estimator`, and list them with the highest bound first.

    The index is the depth. The columns are `latent_dims`, `lower_bound`, `bic`, `n_active` by
    layer, the lowest `snr` of any layer, and the fitted `model`.
    """
    dims = getattr(estimator, "latent_dims", None)
    if not isinstance(dims, tuple | list) or not dims:
        raise ValueError(
            "rank_depths needs the deepest model to try, as in DeepGPLVM(latent_dims=(10, 6, 4))."
        )
    rows = {}
    for depth in range(len(dims), 0, -1):  # the deepest first, which checks every argument
        model = clone(estimator).set_params(**_shallower(estimator.get_params(deep=False), depth))
        model.fit(X, y, **fit_arguments)
        rows[depth] = {
            "latent_dims": model.latent_dims,
            "lower_bound": model.lower_bound_,
            "bic": model.bic_,
            "n_active": tuple(layer.n_active for layer in model.layers_),
            "snr": min(layer.snr.max() for layer in model.layers_),
            "model": model,
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("depth")
    return table.sort_values("lower_bound", ascending=False)


def _shallower(arguments: dict[str, Any], depth: int) -> dict[str, Any]:
    """Each argument with an entry a layer loses those of the dropped layers."""
    full = len(arguments["latent_dims"])
    cut = {}
    for name in ("latent_dims", "n_inducing", "kernel", "groups"):
        if isinstance(value := arguments[name], Sequence) and not isinstance(value, str):
            # What follows the latent layers' entries belongs to the mapping from the inputs.
            kept = depth - max(full - len(value), 0)
            cut[name] = (*value[:kept], *value[full:])
    return cut
