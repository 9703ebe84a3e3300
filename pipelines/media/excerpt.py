"""The former home of names that are now in `media.preview`."""

from pipelines.media.preview import opening_seconds as opening_seconds
