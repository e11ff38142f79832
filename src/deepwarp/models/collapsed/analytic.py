"""The bound of one latent layer in NumPy, with its gradient by hand, so that nothing is compiled.

It covers the default kernel, an RBF with an optional linear term:

    k(x, z) = scale exp(-|x - z|_w^2 / 2) + x . (slopes z)

The tests compare it with JAX's gradient of `bound.py`.
"""

import math
import operator
from functools import cache
from typing import NamedTuple, final

import numpy as np
from scipy.linalg import lapack

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.correlations import squared_distances
from deepwarp.core.kernels import RBF, Kernel, Linear
from deepwarp.core.parameters import LOG_LIMIT
from deepwarp.models.collapsed.bound import Data, Hierarchy
from deepwarp.models.collapsed.expectations import Normals, summands, to_square
from deepwarp.models.collapsed.mapping import JITTER, MIN_NOISE, LatentCells, Mapping, OutputBlock
from deepwarp.runtime.backend import on_numpy
from deepwarp.runtime.trees import tree_leaves


class KernelParameters(NamedTuple):
    """The parameters of the kernel and the inducing points, or a gradient in them."""

    scale: float
    w: Floats  # (Q,)
    slopes: Floats  # (Q,)
    z: Floats  # (M, Q)

    @classmethod
    def of(cls, kernel: Kernel, z: Floats) -> "KernelParameters":
        (rbf, *linear), n_dims = analytic_terms(kernel), z.shape[1]
        slopes = sum((k.variance.value * k.weights(n_dims) for k in linear), np.zeros(n_dims))
        w = np.asarray(rbf.weights(n_dims))
        return cls(float(rbf.variance.value), w, np.asarray(slopes), z)

    @property
    def z_linear(self) -> Floats:
        """The linear term is k(x, z_i) = x . z_linear_i."""
        return self.z * self.slopes


def analytic_terms(kernel: Kernel) -> list[RBF | Linear]:
    """The RBF term and any linear term, or an empty list if the kernel has another form."""
    terms = summands(kernel)
    ard = [k for k in terms if isinstance(k, RBF | Linear) and k.columns is None]
    is_supported = len(ard) == len(terms) and [*map(type, ard)] in ([RBF], [RBF, Linear])
    return ard if is_supported else []


class PsiWeights(NamedTuple):
    """The coefficients of a linear combination of psi statistics, which is to be differentiated.

    The first axis runs over the rows, or has length 1 if all rows agree.
    """

    psi0: Floats  # (N,)
    pairs: Floats  # (N, T), on the RBF-RBF part of Psi2
    cross: Floats  # (N, M, Q), on <k_rbf(x, z_i) x>
    quadratic: Floats  # (N, Q, Q), on <x x^T>

    @classmethod
    def of(cls, params: KernelParameters, psi0: Floats, psi2: Floats) -> "PsiWeights":
        """Build them from symmetric (N, M, M) weights on Psi2."""
        (i, j), cross = _pairs(len(params.z)), psi2 @ params.z_linear
        return cls(psi0, psi2[:, i, j] * (2 - (i == j)), 2 * cross, params.z_linear.T @ cross)

    def of_rows(self, rows: Ints) -> "PsiWeights":
        return PsiWeights._make(a if len(a) == 1 else a[rows] for a in self)

    def by_row(self, seen: Floats) -> "PsiWeights":
        """Turn weights for each set of columns into weights for each row."""
        if len(seen) == 1:
            return self
        return PsiWeights._make(np.tensordot(seen, a, (0, 0)) for a in self)


@final
class PsiStatistics:
    """The psi statistics and their vector-Jacobian products.

    If there is only one set of columns, every row must be observed.
    """

    def __init__(self, params: KernelParameters, x: Normals) -> None:
        (scale, w, slopes, z), (i, j) = params, _pairs(len(params.z))
        self._params, self._x, self._delta = params, x, z[i] - z[j]
        self._single = _RBFExpectation(w, z, np.log(scale), x)
        log_scale = 2 * np.log(scale) - 0.25 * self._delta**2 @ w
        self._double = _RBFExpectation(2 * w, 0.5 * (z[i] + z[j]), log_scale, x)
        # q(x) times an RBF is still Gaussian, with its mean shrunk toward z_i.
        self._shrink = 1 / self._single.widening
        self.psi0 = scale + (x.mean**2 + x.variance) @ slopes
        self.psi1 = self._single.values + x.mean @ params.z_linear.T

    def psi2(self, seen: Floats) -> tuple[Floats, Floats]:
        """Psi2 summed over each set's rows, and the derivative that `parameter_gradient` needs."""
        (mean, variance), z_linear, z = self._x, self._params.z_linear, self._params.z
        rbf = seen[:, None] * self._single.values.T
        cross = rbf @ (self._shrink * mean) + z * (rbf @ (1 - self._shrink))
        squares = seen[:, None] * mean.T @ mean + (seen @ variance)[:, None] * np.eye(len(z.T))
        half = (cross + 0.5 * z_linear @ squares) @ z_linear.T
        square = to_square(seen @ self._double.values, len(z))
        return square + half + half.mT, cross + z_linear @ squares

    def total(self, weights: PsiWeights, psi1: Floats) -> Floats:
        """Each row's weighted sum of statistics, where `psi1` holds the weights on Psi1."""
        (mean, variance), (with_x, with_z) = self._x, self._cross_terms(weights)
        quadratic = _row_matmul(mean, weights.quadratic) * mean
        quadratic += np.diagonal(weights.quadratic, 0, 1, 2) * variance
        cross = with_x * self._shrink * mean + with_z * (1 - self._shrink)
        own = weights.psi0 * self.psi0 + np.vecdot(psi1, self.psi1)
        return own + np.vecdot(weights.pairs, self._double.values) + np.sum(quadratic + cross, 1)

    def input_gradient(self, weights: PsiWeights, psi1: Floats) -> "_InputGradient":
        """The gradient of `total` in each row's means and variances."""
        (mean, variance), (_, w, slopes, z), shrink = self._x, self._params, self._shrink
        (with_x, with_z), cross = self._cross_terms(weights), weights.cross.mT
        on_rbf = psi1 + _row_matmul(shrink * mean, cross) + _row_matmul(1 - shrink, cross * z.T)
        single, double = self._single.gradient(on_rbf), self._double.gradient(weights.pairs)
        on_widening = (with_z - with_x * mean) * shrink**2
        on_squares = weights.psi0[:, None] * slopes
        d_mean = 2 * (on_squares * mean + _row_matmul(mean, weights.quadratic)) + with_x * shrink
        d_mean += psi1 @ self._params.z_linear + single.mean + double.mean
        d_variance = on_squares + np.diagonal(weights.quadratic, 0, 1, 2) + on_widening * w
        d_variance = d_variance + single.variance + double.variance
        d_w = single.w + 2 * double.w + np.sum(on_widening * variance, axis=0)
        return _InputGradient(d_mean, d_variance, d_w, (single, double))

    def parameter_gradient(
        self, weights: PsiWeights, psi1: Floats, rows: "_InputGradient", d_linear: Floats
    ) -> KernelParameters:
        """The gradient of `total` in the parameters. `d_linear` is the part through Psi2."""
        (mean, variance), (scale, w, slopes, z) = self._x, self._params
        d_z, log_single = self._single.centre_gradient(rows.rbfs[0])
        d_middle, log_double = self._double.centre_gradient(rows.rbfs[1])
        first, second = _pair_indicators(len(z))
        on_delta = 0.5 * log_double[:, None] * self._delta
        d_centre, d_delta = 0.5 * d_middle, w * on_delta
        d_z += first @ (d_centre - d_delta) + second @ (d_centre + d_delta)
        if len(weights.cross) == 1:
            d_z += weights.cross[0] * (self._single.values.T @ (1 - self._shrink))
        else:
            d_z += np.einsum("niq,ni,nq->iq", weights.cross, self._single.values, 1 - self._shrink)
        d_linear, on_psi0 = d_linear + psi1.T @ mean, np.broadcast_to(weights.psi0, len(mean))
        return KernelParameters(
            on_psi0.sum() + (log_single.sum() + 2 * log_double.sum()) / scale,
            rows.w - 0.5 * np.sum(on_delta * self._delta, axis=0),
            on_psi0 @ (mean**2 + variance) + np.sum(d_linear * z, axis=0),
            d_z + d_linear * slopes,
        )

    def _cross_terms(self, weights: PsiWeights) -> tuple[Floats, Floats]:
        rbf = self._single.values
        return _row_matmul(rbf, weights.cross), _row_matmul(rbf, weights.cross * self._params.z)


class _RBFGradient(NamedTuple):
    mean: Floats
    variance: Floats
    w: Floats
    by_cell: Floats  # Times `by_centre`, these are the weighted expectations.
    by_centre: Floats | float


class _InputGradient(NamedTuple):
    mean: Floats
    variance: Floats
    w: Floats
    rbfs: tuple[_RBFGradient, _RBFGradient]


@final
class _RBFExpectation:
    """<scale_t exp(-|x_n - centre_t|_w^2 / 2)>, for each row n and centre t."""

    def __init__(self, w: Floats, centres: Floats, log_scale: Floats | float, x: Normals) -> None:
        self.widening = 1 + w * x.variance
        self._x, self._centres, self._precision = x, centres, w / self.widening
        offset = -0.5 * np.sum(np.log(self.widening) + self._precision * x.mean**2, axis=1)
        self._by_row = np.column_stack(
            [self._precision * x.mean, -0.5 * self._precision, offset, np.ones(len(offset))]
        )
        ones = np.ones(len(centres))
        self._by_centre = np.vstack([centres.T, centres.T**2, ones, log_scale * ones])
        exponent = self._by_row @ self._by_centre
        self.values = np.exp(exponent, out=exponent)

    def gradient(self, weights: Floats) -> _RBFGradient:
        (mean, variance), precision, n_dims = self._x, self._precision, self._centres.shape[1]
        shared = len(weights) == 1  # Shared weights scale the small factor, not the large one.
        cells, by_centre = (self.values, weights[0]) if shared else (self.values * weights, 1.0)
        sums = cells @ (self._by_centre[:-1] * by_centre).T
        first, second, count = sums[:, :n_dims], sums[:, n_dims:-1], sums[:, -1:]
        squares = (mean * count - 2 * first) * mean + second
        d_w = -0.5 * np.sum((squares / self.widening + variance * count) / self.widening, axis=0)
        d_variance = 0.5 * precision * (precision * squares - count)
        return _RBFGradient(precision * (first - mean * count), d_variance, d_w, cells, by_centre)

    def centre_gradient(self, grad: _RBFGradient) -> tuple[Floats, Floats]:
        """The gradient in the centres, and in their log scales."""
        sums, n_dims = (self._by_row.T @ grad.by_cell * grad.by_centre).T, len(grad.w)
        return sums[:, :n_dims] + 2 * sums[:, n_dims:-2] * self._centres, sums[:, -1]


def _row_matmul(rows: Floats, matrices: Floats) -> Floats:
    """Multiply each row by its own matrix, or by the one that all share."""
    return rows @ matrices[0] if len(matrices) == 1 else (rows[:, None] @ matrices)[:, 0]


_pairs = cache(np.triu_indices)


@cache
def _pair_indicators(size: int) -> list[Floats]:
    """Two (M, T) indicator matrices: of each pair's first inducing point, and of its second."""
    return [np.eye(size)[:, end] for end in _pairs(size)]


def has_analytic_gradient(model: Hierarchy, data: Data) -> bool:
    if len(model.mappings) > 1 or data.timeline is not None:
        return False
    return all(analytic_terms(m.kernel) and not m.noise.log.ndim for m in model.mappings[0])


@final
class AnalyticBound:
    """The bound and its gradient as a function of one flat vector of parameters.

    `indices` is the model with each number replaced by its position in that vector.
    """

    def __init__(self, indices: Hierarchy, data: Data) -> None:
        (latents,), (mappings,) = indices.latents, indices.mappings
        self._means, self._logs = np.asarray(latents.mean), np.asarray(latents.variance.log)
        self._is_log = np.ones(sum(map(np.size, tree_leaves(indices))), bool)
        for plain in (latents.mean, *(mapping.inducing for mapping in mappings)):
            self._is_log[plain] = False
        self._terms = [
            (_Indices.of(mapping), *_observed_rows(block))
            for mapping, view in zip(mappings, data.views, strict=True)
            for _, block in view
        ]

    def __call__(self, vector: Floats, moving: Mask | None = None) -> tuple[float, Floats]:
        clipped = np.where(self._is_log, np.clip(vector, -LOG_LIMIT, LOG_LIMIT), vector)
        with on_numpy():
            try:
                value, gradient = self._with_gradient(clipped)
            except np.linalg.LinAlgError:  # JAX gives NaN here, and the line search backs off.
                return math.nan, np.zeros_like(vector)
        return value, gradient * (clipped == vector)

    def _with_gradient(self, vector: Floats) -> tuple[float, Floats]:
        mean, variance = vector[self._means], np.exp(vector[self._logs])
        value = -0.5 * np.sum(mean**2 + variance - 1 - vector[self._logs])
        gradient, d_mean, d_variance = np.zeros_like(vector), -mean, 0.5 / variance - 0.5
        for indices, rows, block in self._terms:
            params, noise = indices.read(vector)
            term = _observed_term(params, noise, Normals(mean[rows], variance[rows]), block)
            indices.add(gradient, vector, term)
            value += term.value
            d_mean[rows] += term.x.mean
            d_variance[rows] += term.x.variance
        gradient[self._means], gradient[self._logs] = d_mean, d_variance * variance
        return float(value), gradient


class _ValueAndGradient(NamedTuple):
    """A mapping's term of the bound, and its gradient in each argument."""

    value: float
    params: KernelParameters
    noise: float
    x: Normals


class _Indices(NamedTuple):
    """The positions of a mapping's parameters in the vector. All but z are logarithms."""

    kernels: list[tuple[Ints, Ints]]  # the variance and lengthscales of each term
    z: Ints
    noise: Ints

    @classmethod
    def of(cls, mapping: Mapping) -> "_Indices":
        kernels = [
            (k.variance.log, k.lengthscale.log)
            for k in analytic_terms(mapping.kernel)
            if k.lengthscale
        ]
        return cls._make([kernels, mapping.inducing, mapping.noise.log])

    def read(self, vector: Floats) -> tuple[KernelParameters, float]:
        (scale, lengthscales), *linear = ((vector[v], vector[s]) for v, s in self.kernels)
        w = np.exp(-2 * lengthscales)
        slopes = sum((np.exp(v - 2 * s) for v, s in linear), np.zeros_like(w))
        params = KernelParameters(float(np.exp(scale)), w, slopes, vector[self.z])
        return params, math.hypot(np.exp(vector[self.noise]), MIN_NOISE)

    def add(self, gradient: Floats, vector: Floats, term: _ValueAndGradient) -> None:
        (params, noise), ((scale, lengthscales), *linear) = self.read(vector), self.kernels
        gradient[scale] += term.params.scale * params.scale
        gradient[lengthscales] -= 2 * term.params.w * params.w
        for variance, lengthscales in linear:
            gradient[variance] += term.params.slopes @ params.slopes
            gradient[lengthscales] -= 2 * term.params.slopes * params.slopes
        gradient[self.z] += term.params.z
        gradient[self.noise] += term.noise * (noise - MIN_NOISE**2 / noise)


def _observed_term(
    params: KernelParameters, noise: float, x: Normals, block: OutputBlock
) -> _ValueAndGradient:
    (values, seen, count, latent), (scale, w, slopes, z) = block, params
    psi = PsiStatistics(params, x)
    identity, counts = np.eye(len(z)), count[:, None, None]
    rbf = scale * np.exp(-0.5 * np.maximum(squared_distances(z * w**0.5, z * w**0.5), 0))
    amplitude = scale + np.mean(z**2 @ slopes)
    whiten = _inverse_cholesky(rbf + params.z_linear @ z.T + JITTER * amplitude * identity)
    psi2, by_linear = psi.psi2(seen)
    a, projection = whiten @ psi2 @ whiten.T, psi.psi1 @ whiten.T
    root = np.stack([_inverse_cholesky(b) for b in identity + a / noise])
    covariance, projected = root.mT @ root, projection.T @ values
    mean = covariance @ projected / noise  # the mean of the optimal q(u)
    outer, on_projection = mean @ mean.mT, np.sum(values @ mean.mT, axis=0)
    squares, fitted, entropy = np.vdot(values, values), np.vdot(projected, mean), 0.0
    if latent is not None:
        gain = projection @ covariance[0] / noise
        cell_variance = latent.count * latent.variance
        moved = cell_variance[:, None] * gain
        outer, on_projection = outer + gain.T @ moved, on_projection + moved
        squares, fitted = squares + cell_variance.sum(), fitted + np.vdot(moved, projection)
        entropy = 0.5 * latent.count @ np.log(2 * math.pi * math.e * latent.variance)
    cells, traces = count @ seen.sum(axis=1), np.trace(a, axis1=1, axis2=2)
    residual = squares - fitted + count @ (seen @ psi.psi0 - traces)
    log_det = -2 * count @ np.sum(np.log(np.diagonal(root, 0, 1, 2)), axis=1)
    value = entropy - 0.5 * (cells * np.log(2 * math.pi * noise) + log_det + residual / noise)

    change = counts * (covariance - identity) + outer
    d_noise = 0.5 * (residual - fitted + np.vdot(change, a) + count @ traces) / noise**2
    d_noise -= 0.5 * cells / noise
    on_psi2, on_psi1 = -0.5 / noise * whiten.T @ change @ whiten, on_projection @ whiten / noise
    weights = PsiWeights.of(params, -0.5 * count / noise, on_psi2).by_row(seen)
    rows = psi.input_gradient(weights, on_psi1)
    d_linear = 2 * np.sum(on_psi2 @ by_linear, axis=0)
    d_params = psi.parameter_gradient(weights, on_psi1, rows, d_linear)
    on_k = -0.5 * whiten.T @ np.sum(change + counts * a / noise, axis=0) @ whiten
    d_params = KernelParameters._make(map(operator.add, d_params, _kuu_gradient(params, rbf, on_k)))
    return _ValueAndGradient(value, d_params, d_noise, Normals(rows.mean, rows.variance))


def _kuu_gradient(params: KernelParameters, rbf: Floats, on_k: Floats) -> KernelParameters:
    """The gradient of the sum of K_uu, with its jitter, under the symmetric weights `on_k`."""
    (scale, w, slopes, z), jitter = params, JITTER * np.trace(on_k)
    on_rbf = on_k * rbf
    delta = on_rbf.sum(axis=1)[:, None] * z - on_rbf @ z
    linear = on_k @ z + jitter * z / len(z)
    d_w, d_slopes = -np.sum(delta * z, axis=0), np.sum(linear * z, axis=0)
    d_z = 2 * (linear * slopes - delta * w)
    return KernelParameters(on_rbf.sum() / scale + jitter, d_w, d_slopes, d_z)


def _inverse_cholesky(k: Floats) -> Floats:
    return lapack.dtrtri(np.linalg.cholesky(k), lower=True)[0]


def _observed_rows(block: OutputBlock) -> tuple[Ints, OutputBlock]:
    """Drop the rows that are padding or wholly missing."""
    rows = np.flatnonzero(block.seen.any(axis=0))
    latent_cells = block.latent_cells and LatentCells._make(a[rows] for a in block.latent_cells)
    return rows, OutputBlock(block.values[:, rows], block.seen[:, rows], block.count, latent_cells)
