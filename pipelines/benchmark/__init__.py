"""Comparing models on a list of pairs: `evaluate`, `promote` and `ablate`."""
