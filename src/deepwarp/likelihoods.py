"""Noise models."""

from deepwarp.core.likelihoods import Gaussian, Heteroscedastic, NegativeBinomial, Poisson, StudentT

__all__ = ["Gaussian", "Heteroscedastic", "NegativeBinomial", "Poisson", "StudentT"]
