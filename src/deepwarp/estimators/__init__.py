"""The scikit-learn contract: arguments in, a fitted model out."""
