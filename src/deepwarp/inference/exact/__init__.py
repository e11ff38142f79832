"""Model selection among exact transformed GPs. Nothing here needs JAX."""
