"""Whole functions drawn from a posterior by pathwise conditioning (Wilson et al. 2020).

A layer's function is a draw g from its prior, plus a kernel interpolant of the residuals at the
inducing points: f(x) = g(x) + k(x, Z) K_uu^-1 (u - g(Z)).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.linalg import cho_solve, cholesky

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.flows.layer_flow import LayerFlow
from deepwarp.core.flows.monotone import elementwise
from deepwarp.core.kernels import Kernel
from deepwarp.core.layer import Layer
from deepwarp.core.layer_output import LayerOutput
from deepwarp.core.likelihoods import Likelihood
from deepwarp.core.marginals.mixture import LogScale
from deepwarp.models.dsvi import interpolation
from deepwarp.models.dsvi.exact import padded
from deepwarp.models.dsvi.model import DeepGP, Draws
from deepwarp.runtime.compiling import compiled

_N_FEATURES = 256


class LayerSample(NamedTuple):
    """One function drawn from a layer: random Fourier features, a linear term and the update."""

    frequency: Floats  # (F, D)
    phase: Floats  # (F,)
    amplitude: Floats  # (F, W)
    slope: Floats  # (D, W)
    kernel: Kernel
    points: Tensor  # (M, D)
    coefficient: Floats  # (M, W)

    def prior(self, x: Tensor) -> Tensor:
        cos = x.__array_namespace__().cos
        return cos(x @ self.frequency.T + self.phase[None]) @ self.amplitude + x @ self.slope


class SamplePath(NamedTuple):
    """One function drawn from the whole deep GP."""

    functions: tuple[LayerSample, ...]
    flows: tuple[LayerFlow | None, ...]
    weights: Tensor  # (1, E), the normal draws for the weights of the flows' networks
    likelihood: Likelihood


def evaluate(path: SamplePath, x: Float[Array, "N D"]) -> tuple[Float[Array, "N T"], LogScale]:
    """G(f) of each output at `x`, and the mean and variance of the log noise scale."""
    h, weights = x, path.weights
    for depth, (function, flow) in enumerate(zip(path.functions, path.flows, strict=True), 1):
        inputs = h
        f = (function.prior(h) + function.kernel(h, function.points) @ function.coefficient)[None]
        if depth == len(path.flows):
            f = path.likelihood.mix_outputs(LayerOutput(inputs[None], f, 0 * f, None)).mean
        if flow is not None:
            used, weights = jnp.split(weights, [flow.n_draws], axis=-1)
            f = elementwise(flow.at(x, used), f, axes=3)
        h = f[0]
    mean, variance = (jnp.broadcast_to(m, h.shape) for m in path.likelihood.log_scale(inputs))
    return h, (mean, variance)


# A sampler holds the factorisations that all the paths of a model share.
Sampler = Callable[[np.random.Generator], SamplePath]


def sparse_sampler(model: DeepGP) -> Sampler:
    roots = [cholesky(np.asarray(compiled(Layer.kuu)(layer)), lower=True) for layer in model.layers]

    def function(layer: Layer, root: Floats, rng: np.random.Generator) -> LayerSample:
        normals = rng.standard_normal((*layer.q_mean.shape, 1))
        u = root @ (layer.q_mean + (np.tril(layer.q_root) @ normals)[..., 0]).T
        drawn = conditioned_sample(
            layer.kernel, np.asarray(layer.inducing), u, layer.jitter, root, rng
        )
        return drawn if layer.skip is None else drawn._replace(slope=drawn.slope + layer.skip)

    def draw(rng: np.random.Generator) -> SamplePath:
        functions = tuple(function(*pair, rng) for pair in zip(model.layers, roots, strict=True))
        weights = rng.standard_normal((1, model.draw_sizes[1]))
        return SamplePath(functions, model.flows, weights, model.observation)

    return draw


def interpolating_sampler(posterior: interpolation.ExactLastLayer, draws: Draws) -> Sampler:
    """Each path reuses one of the fixed draws of the hidden layers, as predictions do."""
    model, n = posterior.model, len(posterior.y)
    inputs, roots, _ = jax.device_get(posterior.factors(draws))
    hidden = jax.device_get(compiled(interpolation.coefficients)(model, draws.hidden[:, 0]))
    y, noise = posterior.y[:, None], posterior.noise[:, None]

    def draw(rng: np.random.Generator) -> SamplePath:
        s, functions = rng.integers(len(inputs)), []
        for layer, coefficient in zip(model.layers, hidden, strict=False):
            none = np.zeros((0, layer.n_inputs)), np.zeros(0), np.zeros((0, layer.width))
            functions.append(
                LayerSample._make(
                    [*none, layer.skip, layer.kernel, layer.inducing, coefficient[s].T]
                )
            )
        last = conditioned_sample(
            model.layers[-1].kernel, inputs[s, :n], y, noise, roots[s, :n, :n], rng
        )
        weights = np.asarray(draws.weights[s : s + 1])
        return SamplePath(
            (*functions, padded_sample(last)), model.flows, weights, model.observation
        )

    return draw


def conditioned_sample(
    kernel: Kernel,
    points: Floats,
    values: Floats,
    noise: Floats | float,
    root: Floats,
    rng: np.random.Generator,
) -> LayerSample:
    """A prior draw conditioned on `values` at `points`, whose covariance is root root^T."""
    n_inputs, width = points.shape[1], values.shape[1]
    frequency, power, slope = kernel.spectrum(n_inputs, _N_FEATURES, rng)
    amplitude = np.sqrt(2 * power)[:, None] * rng.standard_normal((len(power), width))
    slope = np.sqrt(slope)[:, None] * rng.standard_normal((n_inputs, width))
    drawn = LayerSample(
        frequency, rng.uniform(0, 2 * np.pi, len(power)), amplitude, slope, kernel, points, values
    )
    residual = values - drawn.prior(points) - np.sqrt(noise) * rng.standard_normal(values.shape)
    return drawn._replace(coefficient=cho_solve((root, True), residual, check_finite=False))


def padded_sample(function: LayerSample) -> LayerSample:
    points = padded(function.points)
    spare = len(points) - len(function.points)
    return function._replace(
        points=points, coefficient=np.pad(function.coefficient, ((0, spare), (0, 0)))
    )
