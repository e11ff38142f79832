"""Figures of a fitted model. Each draws on the given Axes, or on new ones, and returns them."""

from deepwarp.report.inside import flows, layers
from deepwarp.report.latents import latent_space, relevance, samples
from deepwarp.report.regression import fit, training_curve

__all__ = ["fit", "flows", "latent_space", "layers", "relevance", "samples", "training_curve"]
