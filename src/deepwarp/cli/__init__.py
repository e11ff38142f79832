"""The command. Its modules import JAX and pandas only once a command runs."""
