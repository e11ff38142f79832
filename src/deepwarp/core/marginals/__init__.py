"""Each row's predictive distribution, in NumPy and in the model's units."""
