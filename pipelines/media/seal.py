"""The former home of names that are now in `media.metadata`."""

from pipelines.media.metadata import SEAL_BYTES as SEAL_BYTES
from pipelines.media.metadata import seal as seal
from pipelines.media.metadata import seal_for as seal_for
