"""Dubbing every row of a manifest, unattended."""
