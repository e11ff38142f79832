"""What the two estimators of the 2013 model share in a fit."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_random_state

from deepwarp.collapsed.bound import Data, Hierarchy
from deepwarp.collapsed.expectations import Normals
from deepwarp.collapsed.outputs import sheets
from deepwarp.collapsed.parents import Timeline
from deepwarp.collapsed.posterior import Levels, export, marginals
from deepwarp.collapsed.structure import by_relevance
from deepwarp.core.quadrature import Floats
from deepwarp.core.runtime import numerics
from deepwarp.estimators.latent_layer import describe
from deepwarp.estimators.staging import Recipe, train_hierarchy
from deepwarp.estimators.views import View

_UNFINISHED = 0.01  # nats a cell, gained in the last round


class Outputs(NamedTuple):
    """The scaled table, with NaN for a missing cell, and the columns that each view models."""

    values: Floats
    scale: Floats
    views: Sequence[View]
    columns: list[Any]
    names: Any


class Fitted(NamedTuple):
    model: Hierarchy
    levels: Levels
    layers: list[Normals]
    seed: int


def fit_collapsed(
    estimator: Any,
    recipe: Recipe,
    outputs: Outputs,
    inputs: Floats | None = None,
    timeline: Timeline | None = None,
) -> Fitted:
    """Train, and set the attributes that both estimators have."""
    seed = int(check_random_state(estimator.random_state).randint(2**31))
    views = [outputs.values[:, columns] for columns in outputs.columns]
    laid_out = tuple(sheets(view, shared_noise=recipe.plan.shared_noise) for view in views)
    data = Data(laid_out, recipe.plan.groups, inputs, timeline)
    names = range(outputs.values.shape[1]) if outputs.names is None else outputs.names
    with numerics():
        restarts = train_hierarchy(recipe, views, data, seed, estimator.verbose)
        model, data = by_relevance(restarts[0].model, data)
        layers = marginals(model, data)
        levels = export(model, data, layers, outputs.columns)
        view_names = [view.name for view in outputs.views]
        estimator.layers_ = describe(model, data, layers, levels, view_names, list(map(str, names)))
    modelled = np.concatenate(outputs.columns)
    jacobian = np.sum(~np.isnan(outputs.values[:, modelled]) * np.log(outputs.scale[modelled]))
    estimator.restart_bounds_ = np.array([restart.bound - jacobian for restart in restarts])
    estimator.lower_bound_ = float(estimator.restart_bounds_[0])
    counted = [[(m.kernel, m.noise) for m in level] for level in model.mappings], model.time_kernel
    n_parameters = sum(np.size(leaf) for leaf in jax.tree.leaves(counted))
    estimator.bic_ = float(n_parameters * np.log(len(views[0])) - 2 * estimator.lower_bound_)
    estimator.n_iter_ = restarts[0].n_iter
    if restarts[0].gain > _UNFINISHED * max(len(modelled), 25):
        warnings.warn(
            f"The bound was still rising fast after max_iter={recipe.max_iter} iterations, so it "
            "and the active dimensions are not yet to be trusted. Raise max_iter.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return Fitted(model, levels, layers, seed)
