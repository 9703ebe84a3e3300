"""The former home of names that are now in `media.overlay`."""

from pipelines.media.overlay import side_by_side as side_by_side
