"""The bound on log p(y*) of a new row, as a function of its own q(x*), with q(u) fixed."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import final

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.kernels import Kernel
from deepwarp.core.layer import Layer
from deepwarp.models.collapsed.analytic import (
    KernelParameters,
    PsiStatistics,
    PsiWeights,
    analytic_terms,
)
from deepwarp.models.collapsed.expectations import Normals, expectations
from deepwarp.models.collapsed.posterior import Decoder, output_positions
from deepwarp.runtime.compiling import compiled, compiled_wide, in_pieces
from deepwarp.runtime.lazy import Array, jax, jnp

_RowValues = tuple[Floats, Floats, Normals]  # each row's term, Psi1 and gradient
# A mapping's term is the sum over its outputs of (y <f> - <f^2> / 2) / noise. Its arguments are
# q(x), the weights on Psi1, and the rows.
_RowTerm = Callable[[Normals, Floats, Ints], _RowValues]

_SMALL_PSI2 = 1000  # With fewer entries in Psi2, compiling takes most of the time.
_CHUNK = 48


@final
class NewRowBound:
    """The bounds of some new rows. A point holds all layers' means, then their log variances."""

    def __init__(
        self, decoders: Sequence[Sequence[Decoder]], y: Floats, prior_variance: float
    ) -> None:
        self._decoders, self._prior_variance = decoders, prior_variance
        ends = np.cumsum([level[0].mapping.layer.n_inputs for level in decoders])
        self._spans = [np.arange(a, b) for a, b in zip((0, *ends), ends, strict=False)]
        self._constant, self._linear, self._terms = np.zeros(len(y)), [], [list[_RowTerm]()]
        by_view = output_positions([decoder.mapping for decoder in decoders[0]])
        for decoder, columns in zip(decoders[0], by_view, strict=True):
            cells, noise = y[:, columns], decoder.mapping.noise
            seen, cells = ~np.isnan(cells), np.nan_to_num(cells)
            self._constant -= 0.5 * (cells**2 @ (1 / noise) + seen @ np.log(2 * math.pi * noise))
            self._linear.append((cells / noise) @ decoder.alpha)
            self._terms[0].append(_term(decoder, seen))
        for level in decoders[1:]:
            self._terms.append([_term(r, np.ones((1, len(r.alpha)), bool)) for r in level])

    def __call__(self, point: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """The value and gradient at each point, for the row that `rows` gives it."""
        mean, log_variance = np.split(point, 2, axis=1)
        variance, top = np.exp(log_variance), self._spans[-1]
        # In these entropies, each log(2 pi) cancels that of a prior.
        value = 0.5 * np.sum(log_variance + 1, axis=1)
        gradient = np.hstack([np.zeros_like(mean), np.full_like(mean, 0.5)])
        d_mean, d_log = np.split(gradient, 2, axis=1)

        def add_prior(dims: Ints, centre: Floats | float, noise: Floats | float) -> Floats:
            """The part of <log N(x | f, noise)> that does not depend on f."""
            d_mean[:, dims] += (centre - mean[:, dims]) / noise
            d_log[:, dims] -= 0.5 * variance[:, dims] / noise
            square = mean[:, dims] ** 2 + variance[:, dims]
            return -0.5 * np.sum(square / noise + np.log(noise), axis=1)

        value += self._constant[rows] + add_prior(top, 0.0, self._prior_variance)
        for h, (level, span) in enumerate(zip(self._decoders, self._spans, strict=True)):
            for number, (mapping, alpha, _) in enumerate(level):
                if h == 0:
                    linear = self._linear[number][rows]
                else:
                    dims = self._spans[h - 1][mapping.outputs]
                    linear = (mean[:, dims] / mapping.noise) @ alpha
                x = Normals(mean[:, span], variance[:, span])
                term, psi1, grad = self._terms[h][number](x, linear, rows)
                value += term + (add_prior(dims, psi1 @ alpha.T, mapping.noise) if h else 0)
                d_mean[:, span] += grad.mean
                d_log[:, span] += grad.variance * x.variance
        return value, gradient


def _term(decoder: Decoder, seen: Mask) -> _RowTerm:
    """The term for rows with these observed cells. If all share one pattern, it fits any row."""
    seen = seen[:1] if (seen == seen[0]).all() else seen
    (layer, amplitude, noise, _), on_psi2 = decoder.mapping, -0.5 * decoder.squares(seen)
    on_psi0 = -0.5 * amplitude * (seen @ (1 / noise))
    if not analytic_terms(layer.kernel):
        return partial(_compiled_term, layer, on_psi0, on_psi2)
    params = KernelParameters.of(layer.kernel, np.asarray(layer.inducing))
    return partial(_analytic_term, params, PsiWeights.of(params, on_psi0, on_psi2))


def _analytic_term(
    params: KernelParameters, weights: PsiWeights, x: Normals, linear: Floats, rows: Ints
) -> _RowValues:
    psi, weights = PsiStatistics(params, x), weights.of_rows(rows)
    return psi.total(weights, linear), psi.psi1, Normals(*psi.input_gradient(weights, linear)[:2])


def _compiled_term(
    layer: Layer, on_psi0: Floats, on_psi2: Floats, x: Normals, linear: Floats, rows: Ints
) -> _RowValues:
    run = (compiled if on_psi2[0].size < _SMALL_PSI2 else compiled_wide)(_with_gradient)
    (i, j), rows = np.triu_indices(on_psi2.shape[1]), rows % len(on_psi0)
    weights = on_psi0[rows], linear, (on_psi2[:, i, j] * (2 - (i == j)))[rows]
    return in_pieces(lambda chunk: run(layer.kernel, layer.inducing, *chunk), (weights, x), _CHUNK)


def _with_gradient(
    kernel: Kernel, z: Array, weights: tuple[Array, Array, Array], x: Normals
) -> tuple[Array, Array, Normals]:
    def total(x: Normals) -> tuple[Array, Array]:
        (psi0, psi1, psi2), (on_psi0, linear, pairs) = expectations(kernel, z, x), weights
        return on_psi0 * psi0 + jnp.sum(linear * psi1, axis=1) + jnp.sum(pairs * psi2, axis=1), psi1

    terms, pull_back, psi1 = jax.vjp(total, x, has_aux=True)
    return terms, psi1, pull_back(jnp.ones_like(terms))[0]
