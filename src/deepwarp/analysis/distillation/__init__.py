"""A small network that is fitted to a model's predictions, to stand in for it elsewhere."""
