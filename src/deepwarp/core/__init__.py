"""Kernels, flows, likelihoods, the sparse layer and marginal distributions."""
