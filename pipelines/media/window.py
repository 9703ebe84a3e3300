"""The former home of names that are now in `media.layout`."""

from pipelines.media.layout import Viewport as Viewport
