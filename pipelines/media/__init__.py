"""Decoding and encoding: timestamps, rotation, colour and sound."""

DEFAULT_QUALITY = 18
"""The rate factor of H.264 and HEVC."""
