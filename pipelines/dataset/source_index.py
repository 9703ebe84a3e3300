"""The source index, `sources.parquet`: what a dataset knows about each video that it has seen.

The field names of the classes here are stored, as the columns of that file and in the footers of parts.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain

import pyarrow as pa
from pydantic import TypeAdapter

from pipelines.dataset import schema, store, tables
from pipelines.dataset.curation.config import DroppedFrames
from pipelines.dataset.schema import Reject
from pipelines.dataset.store import Dataset
from pipelines.media.subtitle_files import SubtitleLine

TRANSCRIPT_FAULT_PREFIX = "transcript: "
"""The start of a reject's reason when the video keeps its clips, and only its transcript is at fault."""


@dataclass(frozen=True, slots=True)
class RowRange:
    """Consecutive rows of a shard or a part: its file name, the first row and the number of rows."""

    file: str
    first: int
    clips: int


@dataclass(frozen=True, slots=True)
class ExtractedVideo:
    """The clips and losses that came of a video's content. Copies of a file share one of these."""

    digest: str
    curation: str
    """The fingerprint of the curation settings. It is empty for clips of format 1, which had no curation."""
    rows: tuple[RowRange, ...] = ()
    """Where its clips are, in order."""
    frames: int = 0
    """The total length of its clips."""
    # The rest are those of `CurationResult`.
    drops: tuple[DroppedFrames, ...] = ()
    offset_ms: int | None = None
    offset_confidence: float = 0.0
    corrected_ms: int = 0

    @property
    def clips(self) -> int:
        """The number of clips, over all shards."""
        return sum(rows.clips for rows in self.rows)


@dataclass(frozen=True, slots=True)
class VideoLabels:
    """The columns that all clips of a video share. `source` is the video's unique name in the dataset."""

    source: str
    speaker: str
    split: str
    transcript: str | None


@dataclass(frozen=True, slots=True)
class SourceEntry:
    """One video file in the source index."""

    location: str
    stamp: str
    """The `SourceVideo.stamp` that it had when it was read."""
    labels: VideoLabels
    footage: ExtractedVideo
    transcript_fault: str | None = None
    """Why its transcript could not be read: a reason, and perhaps a colon and a detail."""
    copy_of: str | None = None
    """The name of another video with the same content, under which the clips are stored."""
    lines: tuple[SubtitleLine, ...] = ()
    """Its subtitles, timed against the source's audio before any offset was corrected."""

    @property
    def has_rows(self) -> bool:
        """Whether the dataset has clips under this video's own name."""
        return bool(self.footage.rows) and not self.copy_of


SourceIndex = dict[str, SourceEntry]
"""The entries by location."""

_ENTRY_ADAPTER = TypeAdapter(SourceEntry)
# The fields of an entry's `labels` and `footage` are stored flat, beside its own.
_COLUMNS = pa.schema(
    {
        "source": pa.string(),
        "speaker": pa.string(),
        "split": pa.string(),
        "transcript": pa.string(),
        "location": pa.string(),
        "copy_of": pa.string(),
        "frames": pa.int32(),
        "offset_ms": pa.int32(),
        "corrected_ms": pa.int32(),
        "offset_confidence": pa.float64(),
        "drops": pa.list_(pa.struct({"reason": pa.string(), "detail": pa.string(), "frames": pa.int32()})),
        "rows": pa.list_(pa.struct({"file": pa.string(), "first": pa.int32(), "clips": pa.int32()})),
        "transcript_fault": pa.string(),
        "stamp": pa.string(),
        "digest": pa.string(),
        "curation": pa.string(),
    }
)
_COLUMNS_WITH_SUBTITLES = _COLUMNS.append(
    pa.field("lines", pa.list_(pa.struct({"start": pa.float64(), "end": pa.float64(), "text": pa.string()})))
)


def read_source_index(dataset: Dataset) -> SourceIndex:
    """Read the source index of a version. Format 1 has none; `contents.read_contents` takes any format."""
    return {
        row["location"]: _ENTRY_ADAPTER.validate_python({**row, "labels": row, "footage": row})
        for row in tables.read_rows(dataset.version_path(store.SOURCES_FILE))
    }


def is_source_index(location: str) -> bool:
    """Return whether a Parquet file has the columns of a source index."""
    return tables.read_column_names(location) in (_COLUMNS.names, _COLUMNS_WITH_SUBTITLES.names)


def read_unindexed_rejects(dataset: Dataset, index: SourceIndex) -> list[Reject]:
    """Read the rejects whose video has no entry in `index`, such as one that was listed but not found."""
    indexed = {entry.labels.source for entry in index.values()}
    return [reject for reject in dataset.rejects() if reject.source not in indexed]


def serialise_tables(index: SourceIndex, unindexed_rejects: Iterable[Reject]) -> dict[str, bytes]:
    """Return the contents of `rejects.parquet` and `sources.parquet`, by file name."""
    entries = sorted(index.values(), key=lambda entry: entry.labels.source)
    rejects = chain(*map(_rejects_of, entries), unindexed_rejects)
    rows = (row | row["labels"] | row["footage"] for row in map(_ENTRY_ADAPTER.dump_python, entries))
    columns = _COLUMNS_WITH_SUBTITLES if any(entry.lines for entry in entries) else _COLUMNS
    return {
        store.REJECTS_FILE: tables.to_parquet(map(asdict, rejects), schema.REJECT_SCHEMA),
        store.SOURCES_FILE: tables.to_parquet(rows, columns),
    }


def _rejects_of(entry: SourceEntry) -> Iterator[Reject]:
    name = entry.labels.source
    if entry.transcript_fault:
        reason, _, detail = entry.transcript_fault.partition(": ")
        yield Reject(name, TRANSCRIPT_FAULT_PREFIX + reason, detail or "the clips have none")
    if entry.copy_of:
        yield Reject(name, "copy of another video", entry.copy_of, entry.footage.frames)
    else:
        for drop in entry.footage.drops:
            yield Reject(name, drop.reason, drop.detail, drop.frames)
