"""The bound on log p(y*) of a new row, as a function of its own q(x*), with q(u) held."""

import math
from collections.abc import Sequence
from functools import partial
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from deepwarp.arrays import Floats, Ints
from deepwarp.core.kernels import Kernel
from deepwarp.models.collapsed.expectations import Normals, expectations
from deepwarp.models.collapsed.predict import Readout
from deepwarp.runtime.compiling import compiled, compiled_wide

_SMALL = 500  # pairs of inducing points, under which compiling is most of the time


@final
class RowBounds:
    """For a block of rows. A point holds the means of all layers, then their log variances."""

    def __init__(
        self, readouts: Sequence[Sequence[Readout]], y: Floats, prior_variance: float, repeats: int
    ) -> None:
        self._readouts, self._prior_variance = readouts, prior_variance
        ends = np.cumsum([level[0].link.layer.n_inputs for level in readouts])
        self._spans = [np.arange(a, b) for a, b in zip((0, *ends), ends, strict=False)]
        self._views = []
        for link, first, second in readouts[0]:
            cells = y[:, link.outputs]
            weight, cells = ~np.isnan(cells) / link.noise, np.nan_to_num(cells)
            squares = weight * (cells**2 + link.noise * np.log(2 * math.pi * link.noise))
            parts = (weight * cells) @ first, weight @ second, link.amplitude * weight.sum(axis=1)
            repeated = [np.repeat(a, repeats, axis=0) for a in (-0.5 * squares.sum(axis=1), *parts)]
            self._views.append((repeated[0], jax.device_put(repeated[1:])))

    def __call__(self, point: Floats) -> tuple[Floats, Floats]:
        mean, log_variance = np.split(point, 2, axis=1)
        variance, top = np.exp(log_variance), self._spans[-1]
        value = 0.5 * np.sum(log_variance + 1, axis=1)  # entropies; each 2 pi cancels a prior's
        gradient = np.hstack([np.zeros_like(mean), np.full_like(mean, 0.5)])
        d_mean, d_log = np.split(gradient, 2, axis=1)

        def add_prior(dims: Ints, centre: Floats | float, noise: Floats | float) -> Floats:
            """The part of <log N(x | f, noise)> that does not hold f."""
            d_mean[:, dims] += (centre - mean[:, dims]) / noise
            d_log[:, dims] -= 0.5 * variance[:, dims] / noise
            square = mean[:, dims] ** 2 + variance[:, dims]
            return -0.5 * np.sum(square / noise + np.log(noise), axis=1)

        value += add_prior(top, 0.0, self._prior_variance)
        for h, (level, span) in enumerate(zip(self._readouts, self._spans, strict=True)):
            for number, (link, first, second) in enumerate(level):
                if h == 0:
                    rest, weights = self._views[number]
                else:
                    dims, weight = self._spans[h - 1][link.outputs], 1 / link.noise
                    linear = (mean[:, dims] * weight) @ first
                    weights = [linear, weight @ second, link.amplitude * weight.sum()]
                run = (compiled if second.shape[1] < _SMALL else compiled_wide)(_with_gradient)
                x, layer = (mean[:, span], log_variance[:, span]), link.layer
                term, psi1, slopes = jax.device_get(run(x, layer.kernel, layer.inducing, *weights))
                if h:
                    rest = add_prior(dims, psi1 @ first.T, link.noise)
                value += term + rest
                d_mean[:, span] += slopes[0]
                d_log[:, span] += slopes[1]
        return value, gradient


def _with_gradient(
    x: tuple[Array, Array], *constants: PyTree
) -> tuple[Array, Array, tuple[Array, Array]]:
    terms, pull_back, psi1 = jax.vjp(partial(_of_function, *constants), x, has_aux=True)
    return terms, psi1, pull_back(jnp.ones_like(terms))[0]


def _of_function(
    kernel: Kernel, z: Array, linear: Array, quadratic: Array, flat: Array, x: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Each row's sum over outputs of (y <f> - <f^2> / 2) / noise."""
    psi0, psi1, psi2 = expectations(kernel, z, Normals(x[0], jnp.exp(x[1])))
    square = flat * psi0 + jnp.sum(psi2 * jnp.atleast_2d(quadratic), axis=1)
    return jnp.sum(psi1 * linear, axis=1) - 0.5 * square, psi1
