"""Checks that a loaded model that needs JAX fits together. They trace it, and compile nothing."""

from collections.abc import Iterable, Sequence

import jax
import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.kernels import Kernel
from deepwarp.core.layer import Layer
from deepwarp.core.layer_output import LayerOutput
from deepwarp.core.likelihoods import Likelihood, Observed
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.samples.adjustment import Adjustment
from deepwarp.models.collapsed.encoder import Encoder
from deepwarp.models.collapsed.posterior import Levels
from deepwarp.models.dsvi.interpolation import hidden_values
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.persistence.consistency import (
    check_encoding,
    check_indices,
    check_scaling,
    check_training_rows,
    n_rows,
    require_positive,
    require_shape,
)
from deepwarp.persistence.errors import require
from deepwarp.predictive.collapsed import CollapsedGP
from deepwarp.predictive.gps import InterpolatingGP, SparseGP
from deepwarp.predictive.latent.embedding import Embedding
from deepwarp.predictive.latent.layers import LatentLayer
from deepwarp.predictive.posterior import Posterior
from deepwarp.runtime.compiling import numerics


@numerics()
def check_deep(posterior: Posterior, row: Floats, n_outputs: int) -> None:
    match posterior:
        case SparseGP(model=model, draws=draws):
            _check_sparse_gp(model, draws, row, n_outputs)
        case InterpolatingGP(model=model, draws=draws):
            require(n_outputs == 1)
            check_training_rows(model.x, model.y, model.noise, row.shape[1])
            hidden = jax.eval_shape(hidden_values, model.model, row, draws)
            check_kernel(model.model.layers[-1].kernel, hidden.shape[-1])
        case CollapsedGP(levels, draws):
            require(len(draws) + 1 == len(levels) > 1)
            for normals in draws:
                require_shape("the draws", (n_rows(draws[0]), 1, normals.shape[2]), normals)
            widths = [*(normals.shape[2] for normals in draws), row.shape[1]]
            require(_check_levels(levels, n_outputs, widths) == n_outputs)
        case _:
            from deepwarp.persistence.legacy.exact_gp import check_exact_gp

            check_exact_gp(posterior, row, n_outputs)
    if (noise_draws := getattr(posterior, "noise_draws", None)) is not None:
        require(len(noise_draws) > 0, "the noise has no draws")


@numerics()
def check_embedding(
    embedding: Embedding, layers: Sequence[LatentLayer], encodings: Iterable[Encoding]
) -> None:
    widths, n_columns = [len(units) for units in embedding.units], n_rows(embedding.scaling.scale)
    check_scaling(embedding.scaling, n_columns)
    n_modelled = _check_levels(embedding.levels, n_columns, widths)
    check_indices("the views' columns", [view.columns for view in embedding.views], n_columns)
    n_anchors, n_samples = n_rows(embedding.anchors[0].mean), len(layers[0].mean)
    for anchor, layer, units in zip(embedding.anchors, layers, embedding.units, strict=True):
        width = len(units)
        require_shape("the anchors", (n_anchors, width), *anchor)
        require_shape("the latents", (n_samples, width), layer.mean, layer.variance)
        require_shape("the weights", (len(layer.groups), width), layer.weights, layer.relevance)
        require_positive("a unit", units)
        require_positive("a variance", anchor.variance)
    for encoding in encodings:
        check_encoding(encoding)
    if (dynamics := embedding.dynamics) is not None:
        require_shape("the times", (n_samples,), dynamics.times, dynamics.sequences)
        require_shape("the sites", (n_samples, widths[-1]), *dynamics.sites)
        check_kernel(dynamics.kernel, 1)
    if (rows := embedding.training_rows) is not None:
        n_kept = n_rows(rows.anchors)
        require_shape("the kept rows", (n_kept, n_modelled), rows.values, rows.known)
        require_shape("their design", (n_kept, n_rows(rows.design.T)), rows.design)
        check_indices("the kept rows", [rows.anchors], n_anchors)
    if embedding.adjustment is not None:
        _check_adjustment(embedding.adjustment, n_columns)
    if (encoder := embedding.encoder) is not None:
        check_indices("the encoder's gaps", [np.array(encoder.gapped, int)], n_modelled)
        latents = jax.eval_shape(Encoder.__call__, encoder, np.zeros((1, n_modelled)))
        require([x.mean.shape[1] for x in latents] == widths, "the encoder gives other dimensions")


def _check_adjustment(adjustment: Adjustment, n_columns: int) -> None:
    for view in adjustment.counts:
        check_indices("the columns of counts", [view.columns], n_columns)
        require_shape("the typical counts", view.columns.shape, view.typical, view.centre)
    for covariate in adjustment.covariates:
        n_terms = max(len(covariate.levels or covariate.knots), 1)
        require_shape("a covariate", (n_terms,), covariate.mean)
    width = sum(len(covariate.mean) for covariate in adjustment.covariates)
    effects = np.zeros((0, n_columns)) if adjustment.effects is None else adjustment.effects
    require_shape("the covariates' effects", (width, n_columns), effects)


def _check_sparse_gp(model: DeepGP, draws: Draws, row: Floats, n_outputs: int) -> None:
    n_draws, (n_units, n_weights) = n_rows(draws.hidden), model.draw_sizes
    require_shape("the draws", (n_draws, 1, n_units), draws.hidden)
    require_shape("the draws", (n_draws, n_weights), draws.weights)
    model.__check_init__()
    for layer in model.gps:
        _check_layer(layer)
    last = jax.eval_shape(DeepGP.outputs, model, row, draws)
    check_likelihood(model.observation, last, n_outputs)


def check_likelihood(likelihood: Likelihood, last: LayerOutput, n_outputs: int) -> None:
    ones = np.ones((1, 1, n_outputs))
    observed = Observed._make([ones, None, ones, None])
    log = jax.eval_shape(type(likelihood).variational_expectations, likelihood, observed, last)
    require(log.shape[-1] == n_outputs, "the likelihood is of other outputs")
    require(last.mean.shape[-1] == n_outputs or likelihood.is_discrete)


def _check_layer(layer: Layer) -> None:
    (width, m), n_inputs = layer.q_mean.shape, layer.n_inputs
    require_shape("the inducing points", (max(m, 1), n_inputs), layer.inducing)
    require_shape("q_root", (1 if len(layer.q_root) == 1 else width, m, m), layer.q_root)
    if layer.skip is not None:
        require_shape("the skip", (n_inputs, width), layer.skip)
    require(layer.jitter >= 0, "the jitter is below 0")


def check_kernel(kernel: Kernel, n_inputs: int) -> None:
    require(jax.eval_shape(lambda k, x: k(x, x), kernel, np.zeros((1, n_inputs))).shape == (1, 1))


def _check_levels(levels: Levels, n_columns: int, widths: list[int]) -> int:
    """Return how many of the observed columns the lowest mappings model."""
    for h, (level, width) in enumerate(zip(levels, widths, strict=True)):
        for mapping in level:
            _check_layer(mapping.layer)
            mean, _ = jax.eval_shape(Layer.marginals, mapping.layer, np.zeros((1, width)))
            require_shape("a mapping's outputs", mean.shape[1:], mapping.noise, mapping.outputs)
            require_shape("a mapping's amplitude", (), mapping.amplitude)
            require_positive("a variance", mapping.amplitude, mapping.noise)
        n_below = widths[h - 1] if h else n_columns
        outputs = check_indices("outputs", [mapping.outputs for mapping in level], n_below)
        # Each latent dimension has exactly one mapping, and each observed column at most one.
        require(len(set(outputs)) == len(outputs) and (h == 0 or len(outputs) == n_below))
    return sum(len(mapping.outputs) for mapping in levels[0])
