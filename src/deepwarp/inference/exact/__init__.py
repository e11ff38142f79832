"""Exact transformed GPs, for a table of few rows. Nothing here needs JAX."""
