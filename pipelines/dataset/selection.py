"""Joined into `subsets`."""

from pipelines.dataset.subsets import of_speaker

__all__ = ["of_speaker"]
