"""Choosing the depth of a hierarchy by its bound."""

from collections.abc import Sequence
from functools import partial

import pandas as pd
from sklearn.base import clone

from deepwarp.arrays import Frame
from deepwarp.estimators.base import configure_subfit, parallel_fits
from deepwarp.estimators.collapsed_regressor import CollapsedDeepGPRegressor
from deepwarp.estimators.lvm import DeepGPLVM
from deepwarp.training.jobs import run_all


def rank_depths(
    estimator: DeepGPLVM | CollapsedDeepGPRegressor,
    X: Frame,
    y: Frame = None,
    **fit_arguments: Frame,
) -> pd.DataFrame:
    """Fit the first 1, 2, ... layers of `estimator`, and list them with the highest bound first.

    The index is the depth. The columns are `latent_dims`, `lower_bound`, `bic`, `n_active` by
    layer, the lowest `snr` of any layer, and the fitted `model`. `n_jobs` depths are fitted at
    a time.
    """
    dims = getattr(estimator, "latent_dims", None)
    if not isinstance(dims, tuple | list) or not dims:
        raise ValueError(
            "rank_depths needs the deepest model to try, as in DeepGPLVM(latent_dims=(10, 6, 4))."
        )
    depths = range(len(dims), 0, -1)  # The deepest comes first, since it checks every argument.
    n_jobs, arguments = parallel_fits(estimator, len(dims)), estimator.get_params(deep=False)
    jobs, rows = [], {}
    for depth in depths:
        model = clone(estimator).set_params(**_truncate(arguments, depth, len(dims)))
        configure_subfit(model, f"depth-{depth}", side_by_side=n_jobs > 1)
        jobs.append(partial(model.fit, X, y, **fit_arguments))
    for depth, model in zip(depths, run_all(jobs, n_jobs, estimator.verbose), strict=True):
        model.set_params(n_jobs=estimator.n_jobs, verbose=estimator.verbose)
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


def _truncate(arguments: dict[str, object], depth: int, full: int) -> dict[str, object]:
    """Cut the arguments that have an entry for each layer down to `depth` layers."""
    cut: dict[str, object] = {}
    for name in ("latent_dims", "n_inducing", "kernel", "groups"):
        if isinstance(value := arguments[name], Sequence) and not isinstance(value, str):
            # What follows the latent layers' entries belongs to the mapping from the inputs.
            kept = depth - max(full - len(value), 0)
            cut[name] = (*value[:kept], *value[full:])
    if depth == 1 < full and "min_snr" in arguments:  # These arguments concern upper layers.
        cut |= {"init": "auto", "min_snr": "auto", "groups": None}
    return cut
