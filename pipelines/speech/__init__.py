"""Hearing speech, and making it."""
