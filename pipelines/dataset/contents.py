"""Reading which shards and videos a dataset holds, whichever release wrote it."""

from pipelines.dataset import legacy
from pipelines.dataset.source_index import SourceEntry, SourceIndex, read_source_index
from pipelines.dataset.store import Dataset, Shard


def read_contents(dataset: Dataset) -> tuple[list[Shard], SourceIndex]:
    """Return the shards and the source index that the next version builds on, in the current format."""
    if dataset.has_source_index:
        return dataset.shards, read_source_index(dataset)
    # A folder with no published version is usually empty, but may hold an interrupted run of format 1.
    return legacy.read_format_1(dataset)


def videos_in(dataset: Dataset) -> list[SourceEntry]:
    """Return the entries of the videos that have clips in this version."""
    _, index = read_contents(dataset)
    published = dataset.shard_names
    return [entry for entry in index.values() if entry.has_rows and entry.footage.rows[0].file in published]
