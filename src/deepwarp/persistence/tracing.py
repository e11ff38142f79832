"""Whether a model that needs JAX fits together. It is only traced, which compiles nothing."""

from collections.abc import Iterable, Sequence

import jax
import numpy as np

from deepwarp.arrays import Floats, Ints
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
    check_indices,
    check_scaling,
    check_training_rows,
    count_features,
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
                require_shape("the draws", (max(len(draws[0]), 1), 1, normals.shape[2]), normals)
            widths = [*(normals.shape[2] for normals in draws), row.shape[1]]
            require(len(_check_levels(levels, n_outputs, widths)) == n_outputs)
        case _:
            from deepwarp.persistence.legacy.exact_gp import check_exact_gp

            check_exact_gp(posterior, row, n_outputs)
    if (noise_draws := getattr(posterior, "noise_draws", None)) is not None:
        require(len(noise_draws) > 0, "the noise has no draws")


@numerics()
def check_embedding(
    embedding: Embedding, layers: Sequence[LatentLayer], encodings: Iterable[Encoding]
) -> None:
    widths, count = [len(units) for units in embedding.units], len(embedding.scaling.scale)
    check_scaling(embedding.scaling, count)
    modelled = _check_levels(embedding.levels, count, widths)
    check_indices("the views' columns", [view.columns for view in embedding.views], count)
    for anchor, layer, units in zip(embedding.anchors, layers, embedding.units, strict=True):
        require((units > 0).all(), "a unit is not above 0")
        require_shape("the anchors", (max(len(embedding.anchors[0].mean), 1), len(units)), *anchor)
        require_shape("the latents", (len(layers[0].mean), len(units)), layer.mean, layer.variance)
        require_shape(
            "the weights", (len(layer.groups), len(units)), layer.weights, layer.relevance
        )
        require((anchor.variance > 0).all(), "a variance is not above 0")
    for encoding in encodings:
        count_features(encoding)
    if (dynamics := embedding.dynamics) is not None:
        require_shape("the times", (len(layers[0].mean),), dynamics.times, dynamics.sequences)
        require_shape("the sites", (len(dynamics.times), widths[-1]), *dynamics.sites)
        check_kernel(dynamics.kernel, 1)
    if (kept := embedding.precedents) is not None:
        require_shape("the precedents", (max(len(kept.anchors), 1), len(modelled)), *kept[:2])
        require_shape(
            "their design", (len(kept.anchors), max(kept.design.shape[1], 1)), kept.design
        )
        check_indices("the precedents", [kept.anchors], len(embedding.anchors[0].mean))
    if embedding.adjustment is not None:
        _check_adjustment(embedding.adjustment, count)
    if embedding.encoder is not None:
        check_indices(
            "the encoder's gaps", [np.array(embedding.encoder.gapped, int)], len(modelled)
        )
        latents = jax.eval_shape(Encoder.__call__, embedding.encoder, np.zeros((1, len(modelled))))
        require([x.mean.shape[1] for x in latents] == widths, "the encoder gives other dimensions")


def _check_adjustment(adjustment: Adjustment, count: int) -> None:
    for view in adjustment.counts:
        check_indices("the columns of counts", [view.columns], count)
        require_shape("the typical counts", view.columns.shape, view.typical, view.centre)
    for covariate in adjustment.covariates:
        require_shape(
            "a covariate", (max(len(covariate.levels or covariate.knots), 1),), covariate.mean
        )
    width = sum(len(covariate.mean) for covariate in adjustment.covariates)
    effects = np.zeros((0, count)) if adjustment.effects is None else adjustment.effects
    require_shape("the covariates' effects", (width, count), effects)


def _check_sparse_gp(model: DeepGP, draws: Draws, row: Floats, n_outputs: int) -> None:
    count, (units, weights) = max(len(draws.hidden), 1), model.draw_sizes
    require_shape("the draws", (count, 1, units), draws.hidden)
    require_shape("the draws", (count, weights), draws.weights)
    model.__check_init__()
    for layer in model.gps:
        _check_layer(layer)
    check_likelihood(
        model.observation, jax.eval_shape(DeepGP.outputs, model, row, draws), n_outputs
    )


def check_likelihood(likelihood: Likelihood, last: LayerOutput, n_outputs: int) -> None:
    ones = np.ones((1, 1, n_outputs))
    observed = Observed._make([ones, None, ones, None])
    log = jax.eval_shape(type(likelihood).expectation, likelihood, observed, last)
    require(log.shape[-1] == n_outputs, "the likelihood is of other outputs")
    require(last.mean.shape[-1] == n_outputs or likelihood.traits.discrete)


def _check_layer(layer: Layer) -> None:
    (width, m), n_inputs = layer.q_mean.shape, layer.n_inputs
    require_shape("the inducing points", (max(m, 1), n_inputs), layer.inducing)
    require_shape("q_root", (1 if len(layer.q_root) == 1 else width, m, m), layer.q_root)
    if layer.skip is not None:
        require_shape("the skip", (n_inputs, width), layer.skip)
    require(layer.jitter >= 0, "the jitter is below 0")


def check_kernel(kernel: Kernel, n_inputs: int) -> None:
    require(jax.eval_shape(lambda k, x: k(x, x), kernel, np.zeros((1, n_inputs))).shape == (1, 1))


def _check_levels(levels: Levels, count: int, widths: list[int]) -> Ints:
    """Which of the `count` columns the lowest mappings give."""
    for h, (level, width) in enumerate(zip(levels, widths, strict=True)):
        for link in level:
            _check_layer(link.layer)
            mean, _ = jax.eval_shape(Layer.marginals, link.layer, np.zeros((1, width)))
            require_shape("a mapping's outputs", mean.shape[1:], link.noise, link.outputs)
            require(
                float(link.amplitude) > 0 and (link.noise > 0).all(), "a variance is not above 0"
            )
        given = check_indices(
            "outputs", [link.outputs for link in level], widths[h - 1] if h else count
        )
        require(len(set(given)) == len(given) and (h == 0 or len(given) == widths[h - 1]))
    return np.concatenate([link.outputs for link in levels[0]])
