"""The containers, count normalisation and covariates of a latent model's samples."""
