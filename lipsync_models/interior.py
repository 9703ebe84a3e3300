"""Joined into `lips`."""

from lipsync_models.lips import Interior  # noqa: F401
