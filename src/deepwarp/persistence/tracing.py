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
from deepwarp.models.collapsed.amortised.encoder import Encoder
from deepwarp.models.collapsed.posterior import Levels
from deepwarp.models.dsvi.exact import ExactPosterior
from deepwarp.models.dsvi.interpolation import ExactLastLayer, hidden_values
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.persistence.consistency import check_places, check_scaling, count_features, shaped
from deepwarp.persistence.faults import hold
from deepwarp.predictive.collapsed import CollapsedGP
from deepwarp.predictive.gps import ExactGP, InterpolatingGP, SparseGP
from deepwarp.predictive.latent.embedding import Embedding
from deepwarp.predictive.latent.layers import LatentLayer
from deepwarp.predictive.posterior import Posterior
from deepwarp.runtime.compiling import numerics


@numerics()
def check_deep(posterior: Posterior, row: Floats, n_outputs: int) -> None:
    match posterior:
        case SparseGP(model=model, draws=draws):
            _deep(model, draws, row, n_outputs)
        case ExactGP(model=model):
            _rows(model, row, n_outputs)
            _kernel(model.kernel, row.shape[1])
            _likelihood(
                model.likelihood, LayerOutput._make([row[None], *np.ones((2, 1, 1, 1)), None]), 1
            )
        case InterpolatingGP(model=model, draws=draws):
            _rows(model, row, n_outputs)
            hidden = jax.eval_shape(hidden_values, model.model, row, draws)
            _kernel(model.model.layers[-1].kernel, hidden.shape[-1])
        case CollapsedGP(levels, draws):
            hold(len(draws) + 1 == len(levels) > 1)
            for normals in draws:
                shaped("the draws", (max(len(draws[0]), 1), 1, normals.shape[2]), normals)
            widths = [*(normals.shape[2] for normals in draws), row.shape[1]]
            hold(len(_levels(levels, n_outputs, widths)) == n_outputs)
    if (noise_draws := getattr(posterior, "noise_draws", None)) is not None:
        hold(len(noise_draws) > 0, "the noise has no draws")


@numerics()
def check_embedding(
    embedding: Embedding, layers: Sequence[LatentLayer], encodings: Iterable[Encoding]
) -> None:
    widths, count = [len(units) for units in embedding.units], len(embedding.scaling.scale)
    check_scaling(embedding.scaling, count)
    modelled = _levels(embedding.levels, count, widths)
    check_places("the views' columns", [view.columns for view in embedding.views], count)
    for anchor, layer, units in zip(embedding.anchors, layers, embedding.units, strict=True):
        hold((units > 0).all(), "a unit is not above 0")
        shaped("the anchors", (max(len(embedding.anchors[0].mean), 1), len(units)), *anchor)
        shaped("the latents", (len(layers[0].mean), len(units)), layer.mean, layer.variance)
        shaped("the weights", (len(layer.groups), len(units)), layer.weights, layer.relevance)
        hold((anchor.variance > 0).all(), "a variance is not above 0")
    for encoding in encodings:
        count_features(encoding)
    if (dynamics := embedding.dynamics) is not None:
        shaped("the times", (len(layers[0].mean),), dynamics.times, dynamics.sequences)
        shaped("the sites", (len(dynamics.times), widths[-1]), *dynamics.sites)
        _kernel(dynamics.kernel, 1)
    if (kept := embedding.precedents) is not None:
        shaped("the precedents", (max(len(kept.anchors), 1), len(modelled)), *kept[:2])
        shaped("their design", (len(kept.anchors), max(kept.design.shape[1], 1)), kept.design)
        check_places("the precedents", [kept.anchors], len(embedding.anchors[0].mean))
    if embedding.adjustment is not None:
        _adjustment(embedding.adjustment, count)
    if embedding.encoder is not None:
        check_places("the encoder's gaps", [np.array(embedding.encoder.gapped, int)], len(modelled))
        latents = jax.eval_shape(Encoder.__call__, embedding.encoder, np.zeros((1, len(modelled))))
        hold([x.mean.shape[1] for x in latents] == widths, "the encoder gives other dimensions")


def _adjustment(adjustment: Adjustment, count: int) -> None:
    for view in adjustment.counts:
        check_places("the columns of counts", [view.columns], count)
        shaped("the typical counts", view.columns.shape, view.typical, view.centre)
    for covariate in adjustment.covariates:
        shaped("a covariate", (max(len(covariate.levels or covariate.knots), 1),), covariate.mean)
    width = sum(len(covariate.mean) for covariate in adjustment.covariates)
    effects = np.zeros((0, count)) if adjustment.effects is None else adjustment.effects
    shaped("the covariates' effects", (width, count), effects)


def _rows(model: ExactPosterior | ExactLastLayer, row: Floats, n_outputs: int) -> None:
    shaped("the training rows", (max(len(model.y), 1), row.shape[1]), model.x)
    shaped("the training rows", (len(model.y),), model.y, model.noise)
    hold((model.noise >= 0).all() and n_outputs == 1, "a variance is below 0")


def _deep(model: DeepGP, draws: Draws, row: Floats, n_outputs: int) -> None:
    count, (units, weights) = max(len(draws.hidden), 1), model.draw_sizes
    shaped("the draws", (count, 1, units), draws.hidden)
    shaped("the draws", (count, weights), draws.weights)
    model.__check_init__()
    for layer in model.gps:
        _layer(layer)
    _likelihood(model.observation, jax.eval_shape(DeepGP.outputs, model, row, draws), n_outputs)


def _likelihood(likelihood: Likelihood, last: LayerOutput, n_outputs: int) -> None:
    ones = np.ones((1, 1, n_outputs))
    observed = Observed._make([ones, None, ones, None])
    log = jax.eval_shape(type(likelihood).expectation, likelihood, observed, last)
    hold(log.shape[-1] == n_outputs, "the likelihood is of other outputs")
    hold(last.mean.shape[-1] == n_outputs or likelihood.traits.discrete)


def _layer(layer: Layer) -> None:
    (width, m), n_inputs = layer.q_mean.shape, layer.n_inputs
    shaped("the inducing points", (max(m, 1), n_inputs), layer.inducing)
    shaped("q_root", (1 if len(layer.q_root) == 1 else width, m, m), layer.q_root)
    if layer.skip is not None:
        shaped("the skip", (n_inputs, width), layer.skip)
    hold(layer.jitter >= 0, "the jitter is below 0")


def _kernel(kernel: Kernel, n_inputs: int) -> None:
    hold(jax.eval_shape(lambda k, x: k(x, x), kernel, np.zeros((1, n_inputs))).shape == (1, 1))


def _levels(levels: Levels, count: int, widths: list[int]) -> Ints:
    """Which of the `count` columns the lowest mappings give."""
    for h, (level, width) in enumerate(zip(levels, widths, strict=True)):
        for link in level:
            _layer(link.layer)
            mean, _ = jax.eval_shape(Layer.marginals, link.layer, np.zeros((1, width)))
            shaped("a mapping's outputs", mean.shape[1:], link.noise, link.outputs)
            hold(float(link.amplitude) > 0 and (link.noise > 0).all(), "a variance is not above 0")
        given = check_places(
            "outputs", [link.outputs for link in level], widths[h - 1] if h else count
        )
        hold(len(set(given)) == len(given) and (h == 0 or len(given) == widths[h - 1]))
    return np.concatenate([link.outputs for link in levels[0]])
