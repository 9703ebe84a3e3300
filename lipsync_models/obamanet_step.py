"""Joined into `obamanet`."""

from lipsync_models.obamanet import ObamaNetBatch, obamanet_step, shape_error  # noqa: F401
