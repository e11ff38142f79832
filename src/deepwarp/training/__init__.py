"""Optimiser loops, stopping and progress. Nothing here knows a model by name."""
