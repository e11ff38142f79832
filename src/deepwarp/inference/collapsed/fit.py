"""What the two estimators of the 2013 model share in a fit."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from deepwarp.arrays import Floats
from deepwarp.data.columns.views import View
from deepwarp.inference.collapsed.recipe import Recipe
from deepwarp.inference.collapsed.staging import laid_out, train_hierarchy
from deepwarp.models.collapsed.amortised.encoder import Encoder
from deepwarp.models.collapsed.bound import Hierarchy
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.parents import Timeline
from deepwarp.models.collapsed.posterior import Levels, export, marginals
from deepwarp.models.collapsed.structure import by_relevance
from deepwarp.predictive.latent.layers import describe
from deepwarp.runtime import memory
from deepwarp.runtime.compiling import numerics
from deepwarp.training.harness import Harness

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
    encoder: Encoder | None


def fit_collapsed(
    estimator: Any,
    recipe: Recipe,
    outputs: Outputs,
    harness: Harness,
    seed: int,
    inputs: Floats | None = None,
    timeline: Timeline | None = None,
) -> Fitted:
    """Train, and set the attributes that both estimators have."""
    views = [outputs.values[:, columns] for columns in outputs.columns]
    data = laid_out(views, recipe, inputs=inputs, timeline=timeline)
    names = range(outputs.values.shape[1]) if outputs.names is None else outputs.names
    restarts = train_hierarchy(recipe, views, data, seed, harness)
    with numerics():
        model, data, orders = by_relevance(restarts[0].model, data)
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
    encoder = restarts[0].encoder
    return Fitted(model, levels, layers, None if encoder is None else encoder.reordered(orders))


def require_memory(
    recipe: Recipe,
    outputs: Outputs,
    harness: Harness,
    n_inputs: int = 0,
    timeline: Timeline | None = None,
) -> None:
    plan, n_rows = recipe.plan, len(outputs.values)
    dims, gapped = (*plan.dims, n_inputs), np.isnan(outputs.values.max(axis=0))
    # With gaps or a noise of its own, an output has its own q(u).
    shapes = [
        [
            (len(own), len(own) if gapped[own].any() or not plan.shared_noise else 1)
            for own in outputs.columns
        ]
    ]
    shapes += [[(len(own), 1) for own in groups] for groups in plan.groups]
    needs = [
        memory.of_latents(n_rows if recipe.batch_size is None else n_rows // 5, sum(plan.dims))
    ]
    for counts, level, n_dims in zip(plan.n_inducing, shapes, dims, strict=False):
        each = [
            memory.of_mapping(m, n_dims, n_rows, *own) for m, own in zip(counts, level, strict=True)
        ]
        needs += max(each, key=lambda own: sum(need.size for need in own))  # they take turns
    if timeline is not None:
        needs.append(memory.of_time_prior(len(timeline.rows), len(timeline.rows.T), plan.dims[-1]))
    memory.require(needs, harness.at_a_time(recipe.n_init))
