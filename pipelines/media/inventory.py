"""The former home of names that are now in `media.metadata`."""

from pipelines.media.metadata import not_carried as not_carried
from pipelines.media.metadata import tags_of as tags_of
