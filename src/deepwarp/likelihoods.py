"""Noise models."""

from deepwarp.core.likelihoods import Gaussian

__all__ = ["Gaussian"]
