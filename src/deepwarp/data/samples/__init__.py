"""What comes with the samples of a latent model: their containers, counts and covariates."""
