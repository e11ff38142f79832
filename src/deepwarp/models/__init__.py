"""The two papers, as pure functions."""
