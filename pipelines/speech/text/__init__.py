"""Preparing text to be spoken: sentences, numbers, spelling and language."""
