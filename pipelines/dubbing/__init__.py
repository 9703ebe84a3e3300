"""Dubbing one video or a whole catalog."""
