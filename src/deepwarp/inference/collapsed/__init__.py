"""Fitting the 2013 model."""
