"""What a dataset knows of each video: `sources.parquet`."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass

import pyarrow as pa
from pydantic import TypeAdapter

from pipelines.dataset import schema, store, tables
from pipelines.dataset.curation.config import Drop
from pipelines.dataset.schema import Reject
from pipelines.dataset.store import Dataset
from pipelines.media.cues import SubtitleLine

TRANSCRIPT_FAULT = "transcript: "


@dataclass(frozen=True, slots=True)
class RowRange:
    """Consecutive rows of a shard or a part."""

    file: str
    first: int
    clips: int


@dataclass(frozen=True, slots=True)
class ExtractedVideo:
    """What came of a file's content, wherever the file lies and whatever it is called."""

    digest: str
    curation: str
    """A fingerprint of the settings. It is empty for footage of format version 1, which had none."""
    rows: tuple[RowRange, ...] = ()
    frames: int = 0
    drops: tuple[Drop, ...] = ()
    offset_ms: int | None = None
    offset_confidence: float = 0.0
    corrected_ms: int = 0

    @property
    def clips(self) -> int:
        return sum(rows.clips for rows in self.rows)


@dataclass(frozen=True, slots=True)
class Labels:
    """The columns that all rows of a video share."""

    source: str
    speaker: str
    split: str
    transcript: str | None


@dataclass(frozen=True, slots=True)
class SourceEntry:
    location: str
    stamp: str
    labels: Labels
    footage: ExtractedVideo
    transcript_fault: str | None = None
    """A reason, and perhaps a colon and a detail."""
    copy_of: str | None = None
    """The source whose rows it would repeat."""
    lines: tuple[SubtitleLine, ...] = ()
    """Of its subtitles, on the clock of the source's sound."""

    @property
    def has_rows(self) -> bool:
        return bool(self.footage.rows) and not self.copy_of


SourceIndex = dict[str, SourceEntry]
"""By location."""

_ENTRY = TypeAdapter(SourceEntry)
_TEXT, _NUMBER = pa.string(), pa.int32()
_COLUMNS = pa.schema(
    {
        **dict.fromkeys(("source", "speaker", "split", "transcript", "location", "copy_of"), _TEXT),
        **dict.fromkeys(("frames", "offset_ms", "corrected_ms"), _NUMBER),
        "offset_confidence": pa.float64(),
        "drops": pa.list_(pa.struct({"reason": _TEXT, "detail": _TEXT, "frames": _NUMBER})),
        "rows": pa.list_(pa.struct({"file": _TEXT, "first": _NUMBER, "clips": _NUMBER})),
        **dict.fromkeys(("transcript_fault", "stamp", "digest", "curation"), _TEXT),
    }
)
_TIMED_COLUMNS = _COLUMNS.append(
    pa.field("lines", pa.list_(pa.struct({"start": pa.float64(), "end": pa.float64(), "text": _TEXT})))
)


def read_source_index(dataset: Dataset) -> SourceIndex:
    rows = tables.rows_of(dataset.table(store.SOURCES))
    return {row["location"]: _ENTRY.validate_python({**row, "labels": row, "footage": row}) for row in rows}


def is_source_index(location: str) -> bool:
    """Return whether a Parquet file has the columns of a source index."""
    return tables.columns_of(location) in (_COLUMNS.names, _TIMED_COLUMNS.names)


def rejects_beside(dataset: Dataset, ledger: SourceIndex) -> list[Reject]:
    """Those that have no entry."""
    named = {entry.labels.source for entry in ledger.values()}
    return [reject for reject in dataset.rejects() if reject.source not in named]


def tables_of(ledger: SourceIndex, others: Iterable[Reject]) -> dict[str, bytes]:
    """By file name. `others` are rejects that have no entry."""
    entries = sorted(ledger.values(), key=lambda entry: entry.labels.source)
    nested = map(_ENTRY.dump_python, entries)
    rejects = (reject for group in (*map(_rejects, entries), others) for reject in group)
    columns = _TIMED_COLUMNS if any(entry.lines for entry in entries) else _COLUMNS
    return {
        store.REJECTS: tables.as_parquet(map(asdict, rejects), schema.REJECTS),
        store.SOURCES: tables.as_parquet((row | row["labels"] | row["footage"] for row in nested), columns),
    }


def _rejects(entry: SourceEntry) -> Iterator[Reject]:
    if entry.transcript_fault:
        reason, _, detail = entry.transcript_fault.partition(": ")
        yield Reject(entry.labels.source, TRANSCRIPT_FAULT + reason, detail or "the clips have none")
    if entry.copy_of:
        yield Reject(entry.labels.source, "copy of another video", entry.copy_of, entry.footage.frames)
        return
    for drop in entry.footage.drops:
        yield Reject(entry.labels.source, drop.reason, drop.detail, drop.frames)
