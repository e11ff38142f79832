"""A random field over places, with geometric anisotropy (Chiles and Delfiner 2012, 2.5.2)."""

from collections.abc import Sequence
from dataclasses import field
from typing import cast, final

import numpy as np
from scipy.linalg import expm, expm_frechet

from deepwarp.arrays import Floats, Vector
from deepwarp.core.kernels.base import VJP, ARDKernel, Feature, Gram, Kernel, Spectrum
from deepwarp.core.kernels.stationary import (
    Matern12,
    Matern32,
    Matern52,
    Radial,
    exact_distances,
    weighted_sums,
)
from deepwarp.core.parameters import STATIC, Positive

_MATERNS: dict[float, type[ARDKernel]] = {0.5: Matern12, 1.5: Matern32, 2.5: Matern52}
# Any symmetric matrix of trace 0 is a sum of these. One stretches the axes, and one the diagonals.
_STRETCHES = np.array([[[1.0, 0], [0, -1]], [[0, 1], [1, 0]]])


@final
class Anisotropic(Kernel):
    """k = sill Matern(|A (a - b)| / range), where A = exp(stretch . S) keeps areas as they are.

    The `columns` are two coordinates, or three on a globe, where A leaves the vertical alone.
    `units` bring them to one unit of length.
    """

    sill: Positive
    range: Positive
    stretch: Vector
    smoothness: float = field(metadata=STATIC)
    columns: tuple[int, ...] = field(metadata=STATIC)
    units: tuple[float, ...] = field(metadata=STATIC)

    def __call__(self, a: Floats, b: Floats) -> Floats:
        return self.gram(a, b).value

    def diagonal(self, a: Floats) -> Floats:
        return np.full(len(a), self.sill.value)

    def in_ranges(self, x: Floats) -> Floats:
        """Return the places in coordinates in which the field is isotropic, with a range of 1."""
        return x[..., list(self.columns)] @ self._linear_map()

    def gram(self, a: Floats, b: Floats) -> Gram:
        # Measured from one of the places, short distances lose fewer digits.
        a, b, matern = self.in_ranges(a - a[:1]), self.in_ranges(b - a[:1]), self._matern()
        k = matern.covariance(r2 := exact_distances(a, b))

        def differentiate() -> VJP:
            by_r2, forms = matern.derivatives(r2, k)[0], self._quadratic_forms()

            def vjp(weight: Floats, axis: int) -> Floats:
                own, other = (a, b) if axis else (b, a)
                ones = np.ones((len(other), 1))
                of_own, of_other = (np.einsum("ni,pij,nj->np", z, forms, z) for z in (own, other))
                sums = weighted_sums(by_r2, weight, axis, np.hstack([ones, other, of_other]))
                total, first, second = np.split(sums, [1, 1 + own.shape[1]], axis=1)
                mixed = np.einsum("ni,pij,nj->np", own, forms, first)
                by_sill = weighted_sums(k, weight, axis, ones)
                return np.hstack([by_sill, total * of_own - 2 * mixed + second])

            return vjp

        return Gram(k, differentiate)

    def batched(self, points: Floats) -> Floats:
        return self._matern().batched(self.in_ranges(points))

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        isotropic, power, _ = self._matern().spectrum(len(self.columns), 4 * count, rng)
        frequency = np.zeros((len(power), n_inputs))
        frequency[:, list(self.columns)] = isotropic @ self._linear_map().T
        return Spectrum(frequency, power, np.zeros(n_inputs))

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        if features is None:
            return type(self).__name__
        unit = features[self.columns[0]].unit / self.units[0]
        factor = np.exp(np.hypot(*self.stretch))
        along, across = (self.range.value * unit * factor**power for power in (1, -1))
        # The range is longest at right angles to the direction that A stretches most.
        azimuth = -np.degrees(np.arctan2(self.stretch[1], self.stretch[0])) / 2 % 180
        return f"{type(self).__name__}(range {along:.3g} at {azimuth:.0f}°, {across:.3g} across)"

    def _matern(self) -> Radial:
        return cast(Radial, _MATERNS[self.smoothness](1.0).replace(variance=self.sill))

    def _generator(self) -> Floats:
        return np.tensordot(self.stretch, _STRETCHES, 1)

    def _linear_map(self) -> Floats:
        size, matrix = np.hypot(*self.stretch) + 1e-300, np.eye(len(self.columns))
        matrix[:2, :2] = np.cosh(size) * np.eye(2) + np.sinh(size) / size * self._generator()
        return np.array(self.units)[:, None] * matrix / self.range.value

    def _quadratic_forms(self) -> Floats:
        """Return Q for the log range and each stretch, by which r^2 has the derivative d Q d."""
        forms, generator = np.zeros((3, *[len(self.columns)] * 2)), self._generator()
        forms[0] = -2 * np.eye(len(self.columns))
        for form, direction in zip(forms[1:], _STRETCHES, strict=True):
            change = expm(-generator) @ expm_frechet(generator, direction)[1]
            form[:2, :2] = change + change.T
        return forms
