"""Answers to questions about a fitted model, each with an interval from its drawn functions."""
