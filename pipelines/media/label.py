"""The former home of names that are now in `media.overlay`."""

from pipelines.media.overlay import labelled as labelled
from pipelines.media.overlay import refuse_undrawable as refuse_undrawable
