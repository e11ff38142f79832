"""The ways to fit hidden layers. Importing any of them imports JAX."""
