"""The exact transformed GP: the 2023 model with one layer and every row, in NumPy alone."""
