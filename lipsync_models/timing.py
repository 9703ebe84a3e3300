"""The clock that datasets and models share."""

FPS = 25

VOICE_HOP = 512
"""The 16 kHz samples in a step of the voice activity detector."""
