"""Joined into `reader`."""

from lipsync_models.reader import ReaderBatch, reader_step, reader_terms  # noqa: F401
