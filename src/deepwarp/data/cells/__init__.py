"""Parsing of cells, as people write them, into numbers, dates and text."""
