"""Kernels, flows, likelihoods and the sparse layer: pure functions over immutable pytrees."""
