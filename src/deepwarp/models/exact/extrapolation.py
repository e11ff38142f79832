"""Calibration of forecasts and of holes, whose variance leaving out single rows cannot check."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Matrix, Vector
from deepwarp.core.likelihoods.noise import WORKING_DF

_LOG_FACTORS = np.linspace(-2, 3, 51)
_PRIOR_STD = 0.5  # The model's own variance is seldom off by more than a factor of e.
_MIN_FACTOR = 1.0
_MAX_INDEPENDENT = 10.0  # Long forecasts or wide holes overlap, and count as so many errors.
_PRIOR_ERRORS = 2.0  # The variance that all series share counts as so many errors of each.


class Extrapolation(NamedTuple):
    """The part of the variance of f that exceeds `near` is multiplied by `factor`."""

    near: float  # This is the usual variance of f at a row that is left out alone.
    factor: float

    @classmethod
    def of(
        cls, near: float, squares: Floats, variance: Floats, noise: Floats, scales: Floats
    ) -> "Extrapolation":
        """Fit it to the squared errors of blocked rows. `scales` calibrate their variances."""
        excess = np.maximum(variance - near, 0)
        total = scales * (variance + noise + np.expm1(_LOG_FACTORS)[:, None] * excess)
        log = -0.5 * (
            np.log(total) + (WORKING_DF + 1) * np.log1p(squares / total / (WORKING_DF - 2))
        )
        log_posterior = _MAX_INDEPENDENT * log.mean(axis=1) - 0.5 * (_LOG_FACTORS / _PRIOR_STD) ** 2
        weights = np.exp(log_posterior - log_posterior.max())
        return cls(near, max(float(np.average(np.exp(_LOG_FACTORS), weights=weights)), _MIN_FACTOR))

    def __call__(self, variance: Floats) -> Floats:
        return variance + (self.factor - 1) * np.maximum(variance - self.near, 0)


class Volatility(NamedTuple):
    """Each of several series has a factor on all its variances. A new series has the factor 1."""

    columns: tuple[int, ...]  # These inputs hold the ids.
    ids: Matrix
    factors: Vector

    @classmethod
    def of(cls, x: Floats, columns: tuple[int, ...], z2: Floats, weight: Floats) -> "Volatility":
        """Estimate it from squared standard scores, each of which counts as `weight` errors."""
        ids, series = np.unique(x[:, columns], axis=0, return_inverse=True)
        totals, counts = (np.bincount(series, weight * a) + _PRIOR_ERRORS for a in (z2, 1))
        return cls(columns, ids, totals / counts)

    def __call__(self, x: Floats) -> Floats:
        _, code = np.unique(np.vstack([self.ids, x[:, self.columns]]), axis=0, return_inverse=True)
        factors = np.ones(code.max() + 1)
        factors[code[: len(self.ids)]] = self.factors
        return factors[code[len(self.ids) :]]
