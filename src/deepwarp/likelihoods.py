"""Noise models."""

from deepwarp.core.discrete import NegativeBinomial, Poisson
from deepwarp.core.likelihoods import Gaussian, Heteroscedastic, StudentT

__all__ = ["Gaussian", "Heteroscedastic", "NegativeBinomial", "Poisson", "StudentT"]
