"""Noise models."""

from deepwarp.core.likelihoods import Gaussian, Heteroscedastic, StudentT

__all__ = ["Gaussian", "Heteroscedastic", "StudentT"]
