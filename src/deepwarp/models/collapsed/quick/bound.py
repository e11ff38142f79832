"""The bound of one latent layer and its gradient on NumPy. `SumOfTerms` is the plain twin."""

import math
import operator
from typing import NamedTuple, final

import jax
import numpy as np
from scipy.linalg import lapack

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.correlations import squared_distances
from deepwarp.core.parameters import LOG_LIMIT
from deepwarp.models.collapsed.bound import Data, Hierarchy
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.mapping import JITTER, LEAST_NOISE, Filling, Mapping, Sheet
from deepwarp.models.collapsed.quick.expectations import Psi, Shape, Weights, parts
from deepwarp.runtime.backend import on_numpy


def is_written_out(model: Hierarchy, data: Data) -> bool:
    if len(model.mappings) > 1 or data.timeline is not None:
        return False
    return all(parts(m.kernel) and not m.noise.log.ndim for m in model.mappings[0])


@final
class QuickBound:
    """As a function of one flat vector. `places` is the model with positions for its numbers."""

    def __init__(self, places: Hierarchy, data: Data) -> None:
        (latents,), (mappings,) = places.latents, places.mappings
        self._means, self._logs = np.asarray(latents.mean), np.asarray(latents.variance.log)
        self._is_log = np.ones(sum(map(np.size, jax.tree.leaves(places))), bool)
        for plain in (latents.mean, *(mapping.inducing for mapping in mappings)):
            self._is_log[plain] = False
        self._terms = [
            (_Places.of(mapping), *_seen_rows(sheet))
            for mapping, view in zip(mappings, data.views, strict=True)
            for _, sheet in view
        ]

    def __call__(self, vector: Floats, moving: Mask | None = None) -> tuple[float, Floats]:
        within = np.where(self._is_log, np.clip(vector, -LOG_LIMIT, LOG_LIMIT), vector)
        with on_numpy():
            try:
                value, gradient = self._with_gradient(within)
            except np.linalg.LinAlgError:  # where JAX gives NaN, from which a search backs off
                return math.nan, np.zeros_like(vector)
        return value, gradient * (within == vector)

    def _with_gradient(self, vector: Floats) -> tuple[float, Floats]:
        mean, variance = vector[self._means], np.exp(vector[self._logs])
        value = -0.5 * np.sum(mean**2 + variance - 1 - vector[self._logs])
        gradient, d_mean, d_variance = np.zeros_like(vector), -mean, 0.5 / variance - 0.5
        for places, rows, sheet in self._terms:
            shape, noise = places.read(vector)
            term = _observed_term(shape, noise, Normals(mean[rows], variance[rows]), sheet)
            places.add(gradient, vector, term)
            value += term.value
            d_mean[rows] += term.x.mean
            d_variance[rows] += term.x.variance
        gradient[self._means], gradient[self._logs] = d_mean, d_variance * variance
        return float(value), gradient


class _Term(NamedTuple):
    """A value, and its gradient in each argument."""

    value: float
    shape: Shape
    noise: float
    x: Normals


class _Places(NamedTuple):
    """Where a mapping's numbers lie in the vector. All but z are logarithms."""

    kernels: list[tuple[Ints, Ints]]  # the variance and lengthscales of the RBF, and of any plane
    z: Ints
    noise: Ints

    @classmethod
    def of(cls, mapping: Mapping) -> "_Places":
        kernels = [
            (k.variance.log, k.lengthscale.log) for k in parts(mapping.kernel) if k.lengthscale
        ]
        return cls._make([kernels, mapping.inducing, mapping.noise.log])

    def read(self, vector: Floats) -> tuple[Shape, float]:
        (height, lengths), *plane = ((vector[v], vector[s]) for v, s in self.kernels)
        slopes = sum((np.exp(v - 2 * s) for v, s in plane), 0 * lengths)
        shape = Shape(float(np.exp(height)), np.exp(-2 * lengths), slopes, vector[self.z])
        return shape, math.hypot(np.exp(vector[self.noise]), LEAST_NOISE)

    def add(self, gradient: Floats, vector: Floats, term: _Term) -> None:
        (shape, noise), ((height, lengths), *plane) = self.read(vector), self.kernels
        gradient[height] += term.shape.height * shape.height
        gradient[lengths] -= 2 * term.shape.w * shape.w
        for variance, lengths in plane:
            gradient[variance] += term.shape.slopes @ shape.slopes
            gradient[lengths] -= 2 * term.shape.slopes * shape.slopes
        gradient[self.z] += term.shape.z
        gradient[self.noise] += term.noise * (noise - LEAST_NOISE**2 / noise)


def _observed_term(shape: Shape, noise: float, x: Normals, sheet: Sheet) -> _Term:
    (values, seen, count, filling), psi, (height, w, slopes, z) = sheet, Psi(shape, x), shape
    identity, counts = np.eye(len(z)), count[:, None, None]
    bump = height * np.exp(-0.5 * np.maximum(squared_distances(z * w**0.5, z * w**0.5), 0))
    amplitude = height + np.mean(z**2 @ slopes)
    whiten = _inverse_cholesky(bump + shape.plane @ z.T + JITTER * amplitude * identity)
    psi2, by_plane = psi.psi2(seen)
    a, projection = whiten @ psi2 @ whiten.T, psi.psi1 @ whiten.T
    root = np.stack([_inverse_cholesky(b) for b in identity + a / noise])
    covariance, pull = root.mT @ root, projection.T @ values
    mean = covariance @ pull / noise  # of the best q(u)
    outer, on_projection = mean @ mean.mT, np.sum(values @ mean.mT, axis=0)
    squares, fitted, entropy = np.vdot(values, values), np.vdot(pull, mean), 0.0
    if filling is not None:
        gain, unsure = projection @ covariance[0] / noise, filling.count * filling.variance
        moved = unsure[:, None] * gain
        outer, on_projection = outer + gain.T @ moved, on_projection + moved
        squares, fitted = squares + unsure.sum(), fitted + np.vdot(moved, projection)
        entropy = 0.5 * filling.count @ np.log(2 * math.pi * math.e * filling.variance)
    cells, traces = count @ seen.sum(axis=1), np.trace(a, axis1=1, axis2=2)
    misfit = squares - fitted + count @ (seen @ psi.psi0 - traces)
    log_det = -2 * count @ np.sum(np.log(np.diagonal(root, 0, 1, 2)), axis=1)
    value = entropy - 0.5 * (cells * np.log(2 * math.pi * noise) + log_det + misfit / noise)

    change = counts * (covariance - identity) + outer
    d_noise = 0.5 * (misfit - fitted + np.vdot(change, a) + count @ traces) / noise**2
    d_noise -= 0.5 * cells / noise
    on_psi2, on_psi1 = -0.5 / noise * whiten.T @ change @ whiten, on_projection @ whiten / noise
    weights = Weights.of(shape, -0.5 * count / noise, on_psi2).by_row(seen)
    rows = psi.to_rows(weights, on_psi1)
    d_shape = psi.to_shape(weights, on_psi1, rows, 2 * np.sum(on_psi2 @ by_plane, axis=0))
    on_k = -0.5 * whiten.T @ np.sum(change + counts * a / noise, axis=0) @ whiten
    d_shape = Shape._make(map(operator.add, d_shape, _through_covariance(shape, bump, on_k)))
    return _Term(value, d_shape, d_noise, Normals(rows.mean, rows.variance))


def _through_covariance(shape: Shape, bump: Floats, on_k: Floats) -> Shape:
    """The gradient of a sum over K_uu and its jitter, with symmetric weights."""
    (height, w, slopes, z), jitter = shape, JITTER * np.trace(on_k)
    weighted = on_k * bump
    away, planar = weighted.sum(axis=1)[:, None] * z - weighted @ z, on_k @ z + jitter * z / len(z)
    d_w, d_slopes = -np.sum(away * z, axis=0), np.sum(planar * z, axis=0)
    return Shape(weighted.sum() / height + jitter, d_w, d_slopes, 2 * (planar * slopes - away * w))


def _inverse_cholesky(k: Floats) -> Floats:
    return lapack.dtrtri(np.linalg.cholesky(k), lower=True)[0]


def _seen_rows(sheet: Sheet) -> tuple[Ints, Sheet]:
    """Without the rows that are absent, or that only round the shape up."""
    rows = np.flatnonzero(sheet.seen.any(axis=0))
    filling = sheet.filling and Filling._make(a[rows] for a in sheet.filling)
    return rows, Sheet(sheet.values[:, rows], sheet.seen[:, rows], sheet.count, filling)
