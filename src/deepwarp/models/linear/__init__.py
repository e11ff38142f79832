"""Linear models of a whole table, whose guesses at its gaps are stacked with the latent model's."""
