"""The scikit-learn front: checks, scaling and predictive distributions; NumPy in and out."""
