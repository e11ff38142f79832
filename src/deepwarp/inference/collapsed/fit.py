"""The fit that both estimators of the 2013 model share, and the steps of `DeepGPLVM` around it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from deepwarp.arrays import Floats, Ints
from deepwarp.data.columns.views import Names, View, view_scaling
from deepwarp.data.dataset import deduplicate_samples
from deepwarp.data.samples.adjustment import Adjustment, CountNormaliser, Covariate, SampleRows
from deepwarp.data.scaling import Scaling
from deepwarp.data.validation import check_no_empty_columns
from deepwarp.exceptions import warn
from deepwarp.inference import needs
from deepwarp.inference.collapsed.configuration import LatentConfig
from deepwarp.inference.collapsed.covariates import covariate_effects
from deepwarp.inference.collapsed.training import bound_data, train_hierarchy
from deepwarp.models.collapsed.bound import Hierarchy
from deepwarp.models.collapsed.encoder import Encoder
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.outputs import MAX_SETS
from deepwarp.models.collapsed.posterior import Levels, export, marginals
from deepwarp.models.collapsed.priors import Dynamics, Timeline
from deepwarp.models.collapsed.relevance import sort_by_relevance
from deepwarp.predictive.latent.embedding import Embedding
from deepwarp.predictive.latent.layers import (
    LatentLayer,
    describe,
    in_units,
    metric,
    warn_of_collapse,
)
from deepwarp.predictive.latent.times import TimeIndex
from deepwarp.runtime import memory
from deepwarp.runtime.compiling import numerics
from deepwarp.runtime.trees import tree_leaves, tree_map
from deepwarp.training.context import RunContext

_UNCONVERGED_GAIN = 0.01  # A last round that gains more nats per cell has not converged.
_MAX_ANCHORS = 4096


class ScaledTable(NamedTuple):
    """The scaled table, with NaN for a missing cell, and the columns that each view models."""

    values: Floats
    scale: Floats
    views: Sequence[View]
    columns: list[Ints]
    names: Names


class FitSummary(NamedTuple):
    """The fitted attributes that both estimators have."""

    layers_: tuple[LatentLayer, ...]
    restart_bounds_: Floats
    lower_bound_: float
    bic_: float
    n_iter_: int


class CollapsedFit(NamedTuple):
    summary: FitSummary
    model: Hierarchy
    levels: Levels
    layers: list[Normals]
    encoder: Encoder | None


def fit_collapsed(
    config: LatentConfig,
    outputs: ScaledTable,
    context: RunContext,
    seed: int,
    inputs: Floats | None = None,
    timeline: Timeline | None = None,
) -> CollapsedFit:
    views = [outputs.values[:, columns] for columns in outputs.columns]
    data = bound_data(views, config, inputs, timeline)
    names = range(outputs.values.shape[1]) if outputs.names is None else outputs.names
    restarts = train_hierarchy(config, views, data, seed, context)
    best = restarts[0]
    with numerics():
        model, data, orders = sort_by_relevance(best.model, data)
        layers = marginals(model, data)
        levels = export(model, data, layers, outputs.columns)
        view_names = [view.name for view in outputs.views]
        described = describe(model, data, layers, levels, view_names, list(map(str, names)))
    modelled = np.concatenate(outputs.columns)
    jacobian = np.sum(~np.isnan(outputs.values[:, modelled]) * np.log(outputs.scale[modelled]))
    bounds = np.array([restart.bound - jacobian for restart in restarts])
    hyperparameters = [(m.kernel, m.noise) for level in model.mappings for m in level]
    n_parameters = sum(map(np.size, tree_leaves([hyperparameters, model.time_kernel])))
    bic = float(n_parameters * np.log(len(views[0])) - 2 * bounds[0])
    summary = FitSummary(described, bounds, float(bounds[0]), bic, best.n_iter)
    if best.gain > _UNCONVERGED_GAIN * max(len(modelled), 25):
        warn(
            f"The bound was still rising fast after max_iter={config.max_iter} iterations, so it "
            "and the active dimensions are not yet to be trusted. Raise max_iter.",
            ConvergenceWarning,
        )
    if (weights := best.weights) is not None:
        widest = int(np.argmin(weights))
        warn(
            f"View {view_names[widest]!r} holds more signals than there are dimensions, and took "
            f"them from a narrower view. So each of its cells was given a weight of "
            f"{weights[widest]:.2g} in training. Raise latent_dims to keep more of it."
        )
    encoder = None if best.encoder is None else best.encoder.permute(orders)
    return CollapsedFit(summary, model, levels, layers, encoder)


def require_memory(
    config: LatentConfig,
    outputs: ScaledTable,
    context: RunContext,
    n_inputs: int = 0,
    timeline: Timeline | None = None,
) -> None:
    spec, n_rows = config.spec, len(outputs.values)
    dims, gapped = (*spec.dims, n_inputs), np.isnan(outputs.values.max(axis=0))
    for view in outputs.columns if config.batch_size is None else ():
        gapped[view] &= len(view) <= MAX_SETS  # Those of a wider view are imputed.
    # An output with missing cells or its own noise has its own q(u).
    shapes = [
        [
            (len(view), len(view) if gapped[view].any() or not spec.shared_noise else 1)
            for view in outputs.columns
        ]
    ]
    shapes += [[(len(group), 1) for group in groups] for groups in spec.groups]
    n_latents = n_rows if config.batch_size is None else n_rows // 5
    requirements = [needs.of_latents(n_latents, sum(spec.dims))]
    for counts, level, n_dims in zip(spec.n_inducing, shapes, dims, strict=False):
        by_mapping = [
            needs.of_mapping(m, n_dims, n_rows, *shape)
            for m, shape in zip(counts, level, strict=True)
        ]
        # The mappings of a level are evaluated one at a time, so only the largest counts.
        requirements += max(by_mapping, key=lambda mapping: sum(need.size for need in mapping))
    if timeline is not None:
        n_bins, length = timeline.rows.shape
        requirements.append(needs.of_time_prior(n_bins, length, spec.dims[-1]))
    memory.require(requirements, context.n_workers(config.n_init))


class PreparedTable(NamedTuple):
    """A training table before and after the removal of library sizes and covariates."""

    rows: SampleRows
    adjustment: Adjustment
    scaling: Scaling
    outputs: ScaledTable
    design: Floats  # the covariates of the rows in `outputs`

    def thinned(self) -> "PreparedTable":
        """Train on only a few copies of any repeated row. Every row is projected in the end."""
        if len(kept := deduplicate_samples(self.outputs.values)) == len(self.design):
            return self
        outputs = self.outputs._replace(values=self.outputs.values[kept])
        return self._replace(outputs=outputs, design=self.design[kept])


def prepare_table(
    rows: SampleRows,
    views: Sequence[View],
    names: Names,
    scale: str,
    counts: Sequence[View],
    covariates: tuple[Covariate, ...],
) -> PreparedTable:
    check_no_empty_columns(rows.values, names)
    normalisers = tuple(CountNormaliser.of(rows.values, view) for view in counts)
    adjustment = Adjustment(normalisers, covariates)
    if covariates:
        check_no_empty_columns(logged := adjustment.apply(rows), names)
        adjustment = adjustment._replace(effects=covariate_effects(logged, rows.design))
    values = adjustment.apply(rows)
    scaling, columns = view_scaling(values, views, scale, names, [view.name for view in counts])
    outputs = ScaledTable(scaling.apply(values), scaling.scale, views, columns, names)
    return PreparedTable(rows, adjustment, scaling, outputs, rows.design)


def fit_embedding(
    table: PreparedTable,
    config: LatentConfig,
    context: RunContext,
    seed: int,
    timing: tuple[TimeIndex, Timeline] | None,
    *,
    whiten: bool,
) -> tuple[Embedding, FitSummary]:
    (time_index, timeline), outputs, dynamics = timing or (None, None), table.outputs, None
    fit = fit_collapsed(config, outputs, context, seed, timeline=timeline)
    if timeline is not None:
        assert fit.model.time_kernel is not None
        sites = fit.model.latents[-1].normals
        dynamics = Dynamics(fit.model.time_kernel, sites, *timeline.by_row())
    kept = np.sort(np.random.default_rng(seed).permutation(len(outputs.values))[:_MAX_ANCHORS])
    anchors, layers = tree_map(lambda a: a[kept], tuple(fit.layers)), fit.summary.layers_
    units = tuple(np.ones(len(a.weights.T)) if whiten else metric(a) for a in layers)
    layers = tuple(map(in_units, layers, units))
    embedding = Embedding(
        fit.levels, anchors, units, table.scaling, tuple(outputs.views), dynamics, time_index
    )._replace(encoder=fit.encoder, adjustment=table.adjustment)
    if timeline is None:  # The training rows should lie just where `transform` puts them.
        placed = zip(layers, embedding.project(table.rows), strict=True)
        layers = tuple(layer._replace(**q._asdict()) for layer, q in placed)
    warn_of_collapse(layers)
    embedding = embedding.with_training_rows(outputs.values[kept], table.design[kept])
    return embedding, fit.summary._replace(layers_=layers)
