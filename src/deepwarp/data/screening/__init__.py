"""Checks for rows of totals and for target leakage, which every source of data goes through."""
