"""Joined into `obamanet`."""

from lipsync_models.obamanet import MouthBasis  # noqa: F401
