"""Decoding and encoding: timestamps, rotation, colour and sound."""
