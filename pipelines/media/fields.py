"""The former home of names that are now in `media.timing`."""

from pipelines.media.timing import split as split
from pipelines.media.timing import woven as woven
