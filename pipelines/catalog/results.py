"""A row's result, its flags, and the table of them all."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, fields
from operator import attrgetter

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines import storage
from pipelines.catalog import records
from pipelines.catalog.manifest import ManifestRow
from pipelines.catalog.records import DubMetrics, Record
from pipelines.dubbing.report import ANNOTATION, NOT_CARRIED, REPEATING, UNFIT
from pipelines.utils.progress import format_times
from pipelines.utils.redaction import redact

TABLE = "results.parquet"
STATUSES = ("dubbed", "kept", "stale", "failed")

SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("id", "status", "video", "audio", "output", "model", "error")),
        *((name, pa.int64()) for name in ("frames", "frames_dubbed", "frames_added")),
        *((name, pa.float64()) for name in ("seconds", "share_dubbed", "sync")),
        ("offset_ms", pa.int64()),
        *((name, pa.float64()) for name in ("video_seconds", "sound_seconds")),
        ("flags", pa.list_(pa.string())),
        *((name, pa.string()) for name in ("text", "text_file", "voice")),
        ("unfit_lines", pa.list_(pa.float64())),
        ("annotations_skipped", pa.int64()),
    ],
    metadata={"format": records.FORMAT, "version": str(records.VERSION)},
)

_LONGEST_UNFLAGGED_REPEAT_SECONDS = 1.0
_MOST_OFFSET_MS, _MOST_LENGTH_DIFFERENCE = 100, 0.1


@dataclass(frozen=True)
class Thresholds:
    sync: float
    share_dubbed: float

    def flags(
        self, figures: DubMetrics, subtitled: bool = False, review: Sequence[tuple[float, float, str]] = ()
    ) -> list[str]:
        """Why an output needs a look. They are not stored, so other thresholds need no new dubs."""
        flags = []
        if figures.sync is not None and figures.sync < self.sync:
            flags.append(f"the lips do not follow the sound: sync {figures.sync:.2f}")
        if abs(offset := figures.offset_ms or 0) > _MOST_OFFSET_MS:
            flags.append(f"the sound is {abs(offset)} ms {'late' if offset > 0 else 'early'}")
        if (share := figures.frames_dubbed / figures.frames) < self.share_dubbed:
            flags.append(f"only {int(100 * share)}% of the frames are dubbed")
        video, sound = figures.video_seconds, figures.sound_seconds
        if subtitled and video and sound:
            sound = max(sound, video)  # subtitles keep to the video's clock, however early they end
        if video and sound and abs(sound - video) > _MOST_LENGTH_DIFFERENCE * video:
            flags.append(f"the sound lasts {sound:.1f} s and the video {video:.1f} s")
        if figures.unfit_lines:
            flags.append(f"speech does not fit its subtitle's time at {format_times(figures.unfit_lines)}")
        for start, end, reason in review:
            is_a_moment = reason in REPEATING.values() and end - start < _LONGEST_UNFLAGGED_REPEAT_SECONDS
            if (
                not is_a_moment
                and not reason.startswith((UNFIT, ANNOTATION, NOT_CARRIED))
                and reason not in flags
            ):
                flags.append(reason)
        return flags


@dataclass(frozen=True, slots=True)
class RowResult:
    item: ManifestRow
    status: str
    """`dubbed` in this run, `kept` from an earlier one, `stale` (kept, but by another model) or `failed`."""
    output: str | None = None
    record: Record | None = None
    flags: Sequence[str] = ()
    error: str | None = None


def table_bytes(results: Sequence[RowResult]) -> bytes:
    paths = {
        **{name: name for name in ("status", "output", "error", "flags")},
        **{name: f"item.{name}" for name in ("id", "video", "audio", "text", "text_file")},
        **{field.name: f"record.figures.{field.name}" for field in fields(DubMetrics)},
        **{name: f"record.{name}" for name in ("model", "voice")},
    }
    columns = {
        name: [attrgetter(path)(row) if row.record or "record" not in path else None for row in results]
        for name, path in paths.items()
    }
    for name in ("video", "audio", "text_file", "output"):
        columns[name] = [location and redact(location) for location in columns[name]]
    shares = zip(columns["frames_dubbed"], columns["frames"], strict=True)
    columns["share_dubbed"] = [dubbed / frames if frames else None for dubbed, frames in shares]
    pq.write_table(pa.Table.from_pydict(columns, SCHEMA), buffer := io.BytesIO())
    return buffer.getvalue()


def is_results_table(location: str) -> bool:
    """Return whether a file is a catalog's table of results, from this release or an earlier one."""
    try:
        metadata = pq.read_schema(pa.BufferReader(storage.read_bytes(location))).metadata
    except pa.ArrowInvalid:
        return False
    ours = [{**SCHEMA.metadata, b"version": b"%d" % number} for number in range(1, records.VERSION + 1)]
    return metadata in ours
