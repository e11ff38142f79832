"""From files and frames to the numbers that a model is fitted to."""
