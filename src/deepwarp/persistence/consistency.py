"""Whether the parts out of a file fit together. Models are only traced, which compiles nothing."""

from typing import Any

import jax
import numpy as np

from deepwarp.core.discrete import Softmax
from deepwarp.core.layer import Layer
from deepwarp.core.likelihoods import Outputs, log_factor, parts
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Categorical
from deepwarp.data.scaling import Scaling
from deepwarp.models.collapsed.amortised.encoder import Encoder
from deepwarp.models.collapsed.posterior import Levels
from deepwarp.models.dsvi.exact import ExactPosterior
from deepwarp.models.dsvi.interpolation import Conditioned, warped
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.persistence.faults import hold
from deepwarp.predictive.cascade import Cascade
from deepwarp.predictive.committee import Committee
from deepwarp.predictive.latent.embedding import Embedding
from deepwarp.predictive.posterior import Member, Posterior


def check_regressor(estimator: Any) -> None:
    own: Posterior = estimator._posterior
    row = _inputs(estimator)
    _deep(own.model, own.draws, row)
    for member in own.others:
        _member(member, row)
    hold(sum(other.weight for other in own.others) < 1 + 1e-6, "the weights add up to over 1")
    noise = own.model.likelihood
    _outputs(own.y_scaling, len(noise.mixing) if isinstance(noise, Outputs) else 1)
    if own.noise_draws is not None:
        _shaped("the noise's draws", (max(np.size(own.noise_draws), 1),), own.noise_draws)
    if own.bounds is not None:
        low, high = own.bounds
        hold(float(-np.inf if low is None else low) < float(np.inf if high is None else high))


def check_classifier(estimator: Any) -> None:
    own: Committee = estimator._posterior
    row, classes = _inputs(estimator), estimator.classes_
    hold(len(own.models) > 0, "there is no model")
    for model, draws in zip(own.models, own.draws, strict=True):
        _deep(model, draws, row)
        assert isinstance(model.likelihood, Softmax)
        _shaped("the classes", classes.shape, model.likelihood.bias)


def check_collapsed_regressor(estimator: Any) -> None:
    own: Cascade = estimator._posterior
    row, widths = _inputs(estimator), [draws.shape[2] for draws in own.draws]
    for draws, width in zip(own.draws, widths, strict=True):
        _shaped("the draws", (max(len(own.draws[0]), 1), 1, width), draws)
    _outputs(own.y_scaling, count := np.size(own.y_scaling.scale))
    hold(len(_levels(own.levels, count, [*widths, row.shape[1]])) == count)


def check_lvm(estimator: Any) -> None:
    own: Embedding = estimator._posterior
    layers = estimator.layers_
    widths, count = [len(units) for units in own.units], len(own.scaling.scale)
    _scaling(own.scaling, count)
    modelled = _levels(own.levels, count, widths)
    _places("the views' columns", [view.columns for view in own.views], count)
    for anchor, layer, units in zip(own.anchors, layers, own.units, strict=True):
        hold((units > 0).all(), "a unit is not above 0")
        _shaped("the anchors", (max(len(own.anchors[0].mean), 1), len(units)), *anchor)
        _shaped("the latents", (len(layers[0].mean), len(units)), layer.mean, layer.variance)
        _shaped("the weights", (len(layer.groups), len(units)), layer.weights, layer.relevance)
        hold((anchor.variance > 0).all(), "a variance is not above 0")
    for encoding in estimator._encodings.values():
        _features(encoding)
    if (dynamics := own.dynamics) is not None:
        _shaped("the times", (len(layers[0].mean),), dynamics.times, dynamics.sequences)
        _shaped("the sites", (len(dynamics.times), widths[-1]), *dynamics.sites)
        _kernel(dynamics.kernel, np.zeros((1, 1)))
    if own.encoder is not None:
        _places("the encoder's gaps", [np.array(own.encoder.gapped, int)], len(modelled))
        found = jax.eval_shape(Encoder.__call__, own.encoder, np.zeros((1, len(modelled))))
        hold([x.mean.shape[1] for x in found] == widths, "the encoder gives other dimensions")


def _inputs(estimator: Any) -> Any:
    """A row as the model reads it."""
    count, encoding = _features(estimator._encoding), estimator._encoding
    hold(len(encoding.names) == estimator.n_features_in_, "the columns differ in number")
    _shaped("the kept rows", (len(estimator._runs), len(encoding.names)), estimator._runs)
    _scaling(estimator._posterior.x_scaling, count)
    return np.zeros((1, count))


def _features(encoding: Encoding) -> int:
    widths, gaps = [len(labels) for labels in encoding.labels()], encoding.gaps
    _shaped("the columns' ranges", (len(widths),), encoding.low, encoding.high)
    for column in encoding.columns:
        if isinstance(column, Categorical) and column.means is not None:
            _shaped("the levels' means", (len(column.levels), column.means.shape[1]), column.means)
    if gaps is not None:
        _shaped("the donors", (max(len(gaps.donors), 1), sum(widths)), gaps.donors, gaps.known)
        _shaped("the counts of gaps", (len(widths),), gaps.counts)
        _scaling(gaps.scaling, sum(widths))
        owner = np.repeat(range(len(widths)), widths)
        hold(np.array_equal(gaps.owner, owner))
    return encoding.completed(np.zeros((1, len(widths)))).shape[1]


def _member(member: Member, row: Any) -> None:
    model, draws, weight = member
    hold(weight > 0, "a member's weight is not above 0")
    if isinstance(model, DeepGP):
        return _deep(model, draws, row)
    _shaped("the training rows", (max(len(model.y), 1), row.shape[1]), model.x)
    _shaped("the training rows", (len(model.y),), model.y, model.noise)
    hold((model.noise >= 0).all(), "a variance is below 0")
    if isinstance(model, Conditioned):
        _kernel(model.model.layers[-1].kernel, jax.eval_shape(warped, model.model, row, draws), 1)
    if isinstance(model, ExactPosterior):
        _kernel(model.kernel, row)
        _noise(model.likelihood, row)


def _deep(model: DeepGP, draws: Draws | None, row: Any) -> None:
    assert draws is not None
    count, (units, weights) = max(len(draws.hidden), 1), model.draw_sizes
    _shaped("the draws", (count, 1, units), draws.hidden)
    _shaped("the draws", (count, weights), draws.weights)
    model.__check_init__()
    for layer in model.gps:
        _layer(layer)
    jax.eval_shape(DeepGP.propagate, model, row, draws)
    if not isinstance(model.likelihood, Softmax):
        _noise(model.likelihood, np.zeros((1, model.layers[-1].n_inputs)))
    if model.target_warp is not None:
        hold(jax.eval_shape(lambda warp, y: warp(y), model.target_warp, row[0, 0]).shape == ())


def _noise(likelihood: Any, row: Any) -> None:
    if parts(likelihood)[1] is not None:
        jax.eval_shape(log_factor, likelihood, row)
    shapes = {(), (len(likelihood.mixing),)} if isinstance(likelihood, Outputs) else {()}
    hold({np.shape(a) for a in jax.tree.leaves(parts(likelihood)[0])} <= shapes)


def _layer(layer: Layer) -> None:
    (width, m), n_inputs = layer.q_mean.shape, layer.n_inputs
    _shaped("the inducing points", (max(m, 1), n_inputs), layer.inducing)
    _shaped("q_root", (1 if len(layer.q_root) == 1 else width, m, m), layer.q_root)
    if layer.skip is not None:
        _shaped("the skip", (n_inputs, width), layer.skip)
    hold(layer.jitter >= 0, "the jitter is below 0")


def _kernel(kernel: Any, rows: Any, axes: int = 0) -> None:
    row = np.zeros(rows.shape[axes:])
    hold(jax.eval_shape(lambda k, x: k(x, x), kernel, row).shape == (1, 1))


def _levels(levels: Levels, count: int, widths: list[int]) -> Any:
    """Which of the `count` columns the lowest mappings give."""
    for h, (level, width) in enumerate(zip(levels, widths, strict=True)):
        for link in level:
            _layer(link.layer)
            mean, _ = jax.eval_shape(Layer.marginals, link.layer, np.zeros((1, width)))
            _shaped("a mapping's outputs", mean.shape[1:], link.noise, link.outputs)
            hold(float(link.amplitude) > 0 and (link.noise > 0).all(), "a variance is not above 0")
        given = _places("outputs", [link.outputs for link in level], widths[h - 1] if h else count)
        hold(len(set(given)) == len(given) and (h == 0 or len(given) == widths[h - 1]))
    return np.concatenate([link.outputs for link in levels[0]])


def _places(what: str, groups: list[Any], count: int) -> Any:
    found = np.concatenate(groups)
    hold(((found >= 0) & (found < count)).all(), f"{what} are out of range")
    return found


def _outputs(scaling: Scaling, count: int) -> None:
    _scaling(scaling, None if count == 1 and np.ndim(scaling.scale) == 0 else count)


def _scaling(scaling: Scaling, count: int | None) -> None:
    _shaped("a scaling", () if count is None else (count,), *scaling)
    hold(np.all(scaling.scale > 0), "a scale is not above 0")


def _shaped(what: str, shape: tuple[int, ...], *arrays: Any) -> None:
    for array in arrays:
        hold(np.shape(array) == shape, f"{what} should have the shape {shape}")
