"""What the two estimators of the 2013 model share in a fit."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from deepwarp.arrays import Floats, Ints
from deepwarp.data.columns.views import Names, View
from deepwarp.exceptions import warn
from deepwarp.inference import needs
from deepwarp.inference.collapsed.recipe import Recipe
from deepwarp.inference.collapsed.staging import laid_out, train_hierarchy
from deepwarp.models.collapsed.amortised.encoder import Encoder
from deepwarp.models.collapsed.bound import Hierarchy
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.outputs import MOST_SETS
from deepwarp.models.collapsed.parents import Timeline
from deepwarp.models.collapsed.posterior import Levels, export, marginals
from deepwarp.models.collapsed.structure import by_relevance
from deepwarp.predictive.latent.layers import LatentLayer, describe
from deepwarp.runtime import memory
from deepwarp.runtime.compiling import numerics
from deepwarp.training.context import RunContext

_UNFINISHED = 0.01  # nats a cell, gained in the last round


class Outputs(NamedTuple):
    """The scaled table, with NaN for a missing cell, and the columns that each view models."""

    values: Floats
    scale: Floats
    views: Sequence[View]
    columns: list[Ints]
    names: Names


class Summary(NamedTuple):
    """The attributes that both estimators have."""

    layers_: tuple[LatentLayer, ...]
    restart_bounds_: Floats
    lower_bound_: float
    bic_: float
    n_iter_: int


class CollapsedFit(NamedTuple):
    summary: Summary
    model: Hierarchy
    levels: Levels
    layers: list[Normals]
    encoder: Encoder | None


def fit_collapsed(
    recipe: Recipe,
    outputs: Outputs,
    context: RunContext,
    seed: int,
    inputs: Floats | None = None,
    timeline: Timeline | None = None,
) -> CollapsedFit:
    views = [outputs.values[:, columns] for columns in outputs.columns]
    data = laid_out(views, recipe, inputs=inputs, timeline=timeline)
    names = range(outputs.values.shape[1]) if outputs.names is None else outputs.names
    restarts = train_hierarchy(recipe, views, data, seed, context)
    with numerics():
        model, data, orders = by_relevance(restarts[0].model, data)
        layers = marginals(model, data)
        levels = export(model, data, layers, outputs.columns)
        view_names = [view.name for view in outputs.views]
        described = describe(model, data, layers, levels, view_names, list(map(str, names)))
    modelled = np.concatenate(outputs.columns)
    jacobian = np.sum(~np.isnan(outputs.values[:, modelled]) * np.log(outputs.scale[modelled]))
    bounds = np.array([restart.bound - jacobian for restart in restarts])
    counted = [[(m.kernel, m.noise) for m in level] for level in model.mappings], model.time_kernel
    n_parameters = sum(np.size(leaf) for leaf in jax.tree.leaves(counted))
    bic = float(n_parameters * np.log(len(views[0])) - 2 * bounds[0])
    summary = Summary(described, bounds, float(bounds[0]), bic, restarts[0].n_iter)
    if restarts[0].gain > _UNFINISHED * max(len(modelled), 25):
        warn(
            f"The bound was still rising fast after max_iter={recipe.max_iter} iterations, so it "
            "and the active dimensions are not yet to be trusted. Raise max_iter.",
            ConvergenceWarning,
        )
    if (weights := restarts[0].weights) is not None:
        widest = int(np.argmin(weights))
        warn(
            f"View {view_names[widest]!r} holds more signals than there are dimensions, and took "
            f"them from a narrower view. So each of its cells was given a weight of "
            f"{weights[widest]:.2g} in training. Raise latent_dims to keep more of it."
        )
    encoder = restarts[0].encoder
    return CollapsedFit(
        summary, model, levels, layers, None if encoder is None else encoder.reordered(orders)
    )


def require_memory(
    recipe: Recipe,
    outputs: Outputs,
    context: RunContext,
    n_inputs: int = 0,
    timeline: Timeline | None = None,
) -> None:
    plan, n_rows = recipe.plan, len(outputs.values)
    dims, gapped = (*plan.dims, n_inputs), np.isnan(outputs.values.max(axis=0))
    for view in outputs.columns if recipe.batch_size is None else ():
        gapped[view] &= len(view) <= MOST_SETS  # a wider view's are filled
    # With gaps or a noise of its own, an output has its own q(u).
    shapes = [
        [
            (len(view), len(view) if gapped[view].any() or not plan.shared_noise else 1)
            for view in outputs.columns
        ]
    ]
    shapes += [[(len(group), 1) for group in groups] for groups in plan.groups]
    wants = [needs.of_latents(n_rows if recipe.batch_size is None else n_rows // 5, sum(plan.dims))]
    for counts, level, n_dims in zip(plan.n_inducing, shapes, dims, strict=False):
        each = [
            needs.of_mapping(m, n_dims, n_rows, *shape)
            for m, shape in zip(counts, level, strict=True)
        ]
        wants += max(
            each, key=lambda mapping: sum(need.size for need in mapping)
        )  # they take turns
    if timeline is not None:
        wants.append(needs.of_time_prior(len(timeline.rows), len(timeline.rows.T), plan.dims[-1]))
    memory.require(wants, context.n_workers(recipe.n_init))
