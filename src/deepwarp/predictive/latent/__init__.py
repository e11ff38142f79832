"""The same for the latent model."""
