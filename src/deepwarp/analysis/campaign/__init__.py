"""Choosing the next runs of a campaign of experiments."""
