"""Measuring how well lips and sound agree."""
