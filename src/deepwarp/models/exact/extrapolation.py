"""Calibration of the variance far from the rows, which leaving out single rows cannot check."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.core.likelihoods.noise import WORKING_DF

_LOG_FACTORS = np.linspace(-2, 3, 51)
_PRIOR_STD = 0.5  # The model's own variance is seldom off by more than a factor of e.
_MIN_FACTOR = 1.0
_MAX_INDEPENDENT = 10.0  # Long forecasts or wide holes overlap, and count as so many errors.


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
