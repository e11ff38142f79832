"""From a table and its recipe to all that a `DeepGPLVM` keeps."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from deepwarp.arrays import Floats
from deepwarp.data.columns.views import Names, View, view_scaling
from deepwarp.data.dataset import deduplicate_samples
from deepwarp.data.samples.adjustment import Adjustment, CountNormaliser, Covariate, SampleRows
from deepwarp.data.scaling import Scaling
from deepwarp.data.validation import check_no_empty_columns
from deepwarp.inference.collapsed.effects import effects_of
from deepwarp.inference.collapsed.fit import Outputs, Summary, fit_collapsed
from deepwarp.inference.collapsed.recipe import Recipe
from deepwarp.models.collapsed.forecast import Dynamics
from deepwarp.models.collapsed.parents import Timeline
from deepwarp.predictive.latent.embedding import Embedding
from deepwarp.predictive.latent.layers import in_units, metric, warn_of_collapse
from deepwarp.predictive.latent.times import Clock
from deepwarp.training.context import RunContext

_ANCHORS = 4096


class Prepared(NamedTuple):
    rows: SampleRows
    adjustment: Adjustment
    scaling: Scaling
    outputs: Outputs
    design: Floats  # of the outputs' rows

    def thinned(self) -> "Prepared":
        """With few copies of any row, for the outputs. Every row is placed in the end."""
        if len(kept := deduplicate_samples(self.outputs.values)) == len(self.design):
            return self
        outputs = self.outputs._replace(values=self.outputs.values[kept])
        return self._replace(outputs=outputs, design=self.design[kept])


def prepared(
    rows: SampleRows,
    views: Sequence[View],
    names: Names,
    scale: str,
    counted: Sequence[View],
    covariates: tuple[Covariate, ...],
) -> Prepared:
    check_no_empty_columns(rows.values, names)
    adjustment = Adjustment(
        tuple(CountNormaliser.of(rows.values, view) for view in counted), covariates
    )
    if covariates:
        check_no_empty_columns(logged := adjustment.apply(rows), names)
        adjustment = adjustment._replace(effects=effects_of(logged, rows.design))
    values = adjustment.apply(rows)
    scaling, columns = view_scaling(values, views, scale, names, [view.name for view in counted])
    outputs = Outputs(scaling.apply(values), scaling.scale, views, columns, names)
    return Prepared(rows, adjustment, scaling, outputs, rows.design)


def fit_embedding(
    table: Prepared,
    recipe: Recipe,
    context: RunContext,
    seed: int,
    timing: tuple[Clock, Timeline] | None,
    *,
    whiten: bool,
) -> tuple[Embedding, Summary]:
    (clock, timeline), outputs, dynamics = timing or (None, None), table.outputs, None
    fit = fit_collapsed(recipe, outputs, context, seed, timeline=timeline)
    if timeline is not None:
        assert fit.model.time_kernel is not None
        sites = fit.model.latents[-1].normals
        dynamics = Dynamics(fit.model.time_kernel, sites, *timeline.by_row())
    kept = np.sort(np.random.default_rng(seed).permutation(len(outputs.values))[:_ANCHORS])
    anchors, layers = jax.tree.map(lambda a: a[kept], tuple(fit.layers)), fit.summary.layers_
    units = tuple(np.ones(len(a.weights.T)) if whiten else metric(a) for a in layers)
    layers = tuple(map(in_units, layers, units))
    embedding = Embedding(
        fit.levels, anchors, units, table.scaling, tuple(outputs.views), dynamics, clock
    )._replace(encoder=fit.encoder, adjustment=table.adjustment)
    if timeline is None:  # so that the training rows lie just where `transform` puts them
        placed = zip(layers, embedding.place(table.rows), strict=True)
        layers = tuple(layer._replace(**q._asdict()) for layer, q in placed)
    warn_of_collapse(layers)
    embedding = embedding.remembering(outputs.values[kept], table.design[kept])
    return embedding, fit.summary._replace(layers_=layers)
