"""A GP on many rows, each conditioned on its nearest neighbours (Vecchia 1988), on NumPy alone."""
