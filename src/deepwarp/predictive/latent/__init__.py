"""What a fitted latent variable model predicts, and what it reports about its layers."""
