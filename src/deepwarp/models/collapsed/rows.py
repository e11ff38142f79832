"""The bound on log p(y*) of a new row, as a function of its own q(x*), with q(u) held."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.kernels import Kernel
from deepwarp.core.layer import Layer
from deepwarp.models.collapsed.expectations import Normals, expectations
from deepwarp.models.collapsed.predict import Readout, places
from deepwarp.models.collapsed.quick.expectations import Psi, Shape, Weights, parts
from deepwarp.runtime.compiling import compiled, compiled_wide, in_pieces

_Value = tuple[Floats, Floats, Normals]  # each row's term, its Psi1, and the term's gradient
# The sum over a link's outputs of (y <f> - <f^2> / 2) / noise: of x, the weights on Psi1, and rows.
_Term = Callable[[Normals, Floats, Ints], _Value]

_SMALL = 1000  # inducing points squared, under which compiling is most of the time
_SLOTS = 48  # points to a compiled call


@final
class RowBounds:
    """For a block of rows. A point holds the means of all layers, then their log variances."""

    def __init__(
        self, readouts: Sequence[Sequence[Readout]], y: Floats, prior_variance: float
    ) -> None:
        self._readouts, self._prior_variance = readouts, prior_variance
        ends = np.cumsum([level[0].link.layer.n_inputs for level in readouts])
        self._spans = [np.arange(a, b) for a, b in zip((0, *ends), ends, strict=False)]
        self._constant, self._linear, self._terms = np.zeros(len(y)), [], [list[_Term]()]
        for readout, columns in zip(
            readouts[0], places([r.link for r in readouts[0]]), strict=True
        ):
            cells, noise = y[:, columns], readout.link.noise
            seen, cells = ~np.isnan(cells), np.nan_to_num(cells)
            self._constant -= 0.5 * (cells**2 @ (1 / noise) + seen @ np.log(2 * math.pi * noise))
            self._linear.append((cells / noise) @ readout.first)
            self._terms[0].append(_term(readout, seen))
        for level in readouts[1:]:
            self._terms.append([_term(r, np.ones((1, len(r.first)), bool)) for r in level])

    def __call__(self, point: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """The value and gradient at each point, which is of one of the `rows`."""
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

        value += self._constant[rows] + add_prior(top, 0.0, self._prior_variance)
        for h, (level, span) in enumerate(zip(self._readouts, self._spans, strict=True)):
            for number, (link, first, _) in enumerate(level):
                if h == 0:
                    linear = self._linear[number][rows]
                else:
                    dims = self._spans[h - 1][link.outputs]
                    linear = (mean[:, dims] / link.noise) @ first
                x = Normals(mean[:, span], variance[:, span])
                term, psi1, slopes = self._terms[h][number](x, linear, rows)
                value += term + (add_prior(dims, psi1 @ first.T, link.noise) if h else 0)
                d_mean[:, span] += slopes.mean
                d_log[:, span] += slopes.variance * x.variance
        return value, gradient


def _term(readout: Readout, seen: Mask) -> _Term:
    """For rows that have these cells, or for any if there is one pattern."""
    seen = seen[:1] if (seen == seen[0]).all() else seen
    (layer, amplitude, noise, _), squares = readout.link, -0.5 * readout.squares(seen)
    flat = -0.5 * amplitude * (seen @ (1 / noise))
    if not parts(layer.kernel):
        return partial(_compiled_term, layer, flat, squares)
    shape = Shape.of(layer.kernel, np.asarray(layer.inducing))
    return partial(_quick_term, shape, Weights.of(shape, flat, squares))


def _quick_term(shape: Shape, weights: Weights, x: Normals, linear: Floats, rows: Ints) -> _Value:
    psi, weights = Psi(shape, x), weights.of_rows(rows)
    return psi.total(weights, linear), psi.psi1, Normals(*psi.to_rows(weights, linear)[:2])


def _compiled_term(
    layer: Layer, flat: Floats, squares: Floats, x: Normals, linear: Floats, rows: Ints
) -> _Value:
    run = (compiled if squares[0].size < _SMALL else compiled_wide)(_with_gradient)
    (i, j), rows = np.triu_indices(squares.shape[1]), rows % len(flat)
    weights = flat[rows], linear, (squares[:, i, j] * (2 - (i == j)))[rows]
    return in_pieces(lambda piece: run(layer.kernel, layer.inducing, *piece), (weights, x), _SLOTS)


def _with_gradient(
    kernel: Kernel, z: Array, weights: tuple[Array, Array, Array], x: Normals
) -> tuple[Array, Array, Normals]:
    def total(x: Normals) -> tuple[Array, Array]:
        (psi0, psi1, psi2), (flat, linear, pairs) = expectations(kernel, z, x), weights
        return flat * psi0 + jnp.sum(linear * psi1, axis=1) + jnp.sum(pairs * psi2, axis=1), psi1

    terms, pull_back, psi1 = jax.vjp(total, x, has_aux=True)
    return terms, psi1, pull_back(jnp.ones_like(terms))[0]
