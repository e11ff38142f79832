"""The exact transformed GP: the 2023 model with one layer and every row, on NumPy alone."""
