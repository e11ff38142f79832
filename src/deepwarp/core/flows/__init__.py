"""Flows: strictly increasing maps of one number, with learned parameters."""
