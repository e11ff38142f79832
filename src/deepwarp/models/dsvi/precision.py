"""The precision and the jitter that a deep GP is trained in."""

import copy

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import DTypeLike

from deepwarp.core.layer import Layer
from deepwarp.core.parameters import cast
from deepwarp.models.dsvi.model import DeepGP

_EPSILON = float(np.finfo(np.float32).eps)


def precision(model: DeepGP) -> np.dtype[np.floating]:
    """The precision of a step's large products, which is the one that q(u) is stored in."""
    return model.layers[0].q_root.dtype


def with_precision(model: DeepGP, dtype: DTypeLike) -> DeepGP:
    return eqx.tree_at(
        lambda m: [layer.q_root for layer in m.gps], model, replace_fn=lambda a: a.astype(dtype)
    )


def with_more_jitter(model: DeepGP) -> DeepGP:
    """The remedy for a failed step: ten times the jitter, and float64 throughout."""
    layers = [_with_jitter(layer, 10 * layer.jitter) for layer in model.gps]
    return with_precision(eqx.tree_at(lambda m: list(m.gps), model, layers), np.float64)


def noise_headroom(model: DeepGP) -> Array:
    """The ratio of the smallest noise variance to the kernels' rounding error in float32.

    Short lengthscales raise that error. Training in float32 is safe only while the ratio is large.
    """
    error = jnp.zeros(())
    for layer in model.layers:
        kernel, z = cast((layer.kernel, layer.inducing), jnp.float32)
        exact = layer.kernel.diagonal(layer.inducing)
        rounded = jnp.diagonal(kernel(z, z)).astype(exact.dtype)
        error += jnp.mean(jnp.abs(rounded - exact) + _EPSILON * exact)
    lowest = [jnp.min(gp.marginals(gp.inducing)[0]) for gp in model.likelihood.gps]
    log_scale = jnp.min(jnp.stack(lowest)) if lowest else 0.0
    return jnp.min(model.likelihood.noise_variance) * jnp.exp(0.5 * log_scale) / error


def _with_jitter(layer: Layer, jitter: float) -> Layer:
    layer = copy.copy(layer)
    object.__setattr__(layer, "jitter", jitter)  # `tree_at` cannot reach a static field.
    return layer
