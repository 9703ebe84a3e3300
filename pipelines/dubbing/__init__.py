"""Dubbing one video."""
