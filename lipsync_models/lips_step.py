"""Joined into `lips`."""

from lipsync_models.lips import LipsBatch, lips_step  # noqa: F401
