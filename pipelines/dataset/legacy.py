"""Upgrading what older releases stored, so that their datasets still open and grow, and are not redone.

Format 1 had no source index. It recorded each video in the footer of its shard, by its name within its folder
and without a digest. The upgrade leaves the shards as they are, and has two steps:

1. `read_format_1` builds a source index from the footers. Each video's name stands in for its location.
2. `locate_entries` gives those entries their locations and digests, once their folder is sharded again.

Format 2 needs no upgrade: it is format 3 without subtitles.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from lipsync_models.crops import CropSpec
from pipelines import storage
from pipelines.dataset import store, tables
from pipelines.dataset.curation.config import DroppedFrames
from pipelines.dataset.source_index import ExtractedVideo, RowRange, SourceEntry, SourceIndex, VideoLabels
from pipelines.dataset.sources import SourceVideo, speaker_of
from pipelines.dataset.store import Dataset, Shard
from pipelines.errors import LipsyncError
from pipelines.utils.threads import map_in_threads


def read_format_1(dataset: Dataset) -> tuple[list[Shard], SourceIndex]:
    """Return the shards of format 1 in `clips/`, and a source index made from their footers.

    The shards of an interrupted run are included, though `dataset.json` does not list them.
    """
    shards, index = [], SourceIndex()
    footers = map_in_threads(lambda name: _read_shard(dataset, name), dataset.files_in(store.CLIPS_FOLDER))
    for shard, entries in filter(None, footers):
        if shard.clips:
            shards.append(shard)
        for entry in entries:  # a video that one shard rejects may have been mended, and be in another
            if entry.has_rows or entry.location not in index:
                index[entry.location] = entry
    return shards, index


def locate_entries(index: SourceIndex, sources: Sequence[SourceVideo]) -> SourceIndex:
    """Return the index with the entries of format 1 that are these videos filed under their locations.

    A name alone proves nothing, since another folder may use the same names. The folder is accepted only if
    one of its videos is unchanged since format 1 recorded it, or was located by an earlier run.
    """
    same_name = [source for source in sources if source.name in index]
    unchanged = [source for source in same_name if _is_unchanged(source, index[source.name])]
    if not unchanged and not _is_original_folder(index, sources):
        if clashing := [source.name for source in same_name if index[source.name].has_rows]:
            raise LipsyncError(
                f"the dataset has a {clashing[0]} of another size or time, from an unknown folder; "
                "run `lipsync shard` on the original folder first, or shard into a new dataset"
            )
        return index
    index = dict(index)
    for source in same_name:
        index[source.location] = replace(index.pop(source.name), location=source.location)
    digests = map_in_threads(lambda source: storage.digest(source.location), unchanged)
    for source, digest in zip(unchanged, digests, strict=True):
        entry = index[source.location]
        if entry.has_rows:  # a rejected video keeps its old stamp, and so is tried again
            stamp = replace(source, subtitles=()).stamp  # format 1 read no subtitles
            index[source.location] = replace(
                entry, stamp=stamp, footage=replace(entry.footage, digest=digest)
            )
    return index


def unlocated_in_folder(index: SourceIndex, sources: Sequence[SourceVideo]) -> set[str]:
    """Return the keys of format 1's entries that belong to the folder of `sources` but were not found."""
    if not _is_original_folder(index, sources):
        return set()
    return {key for key, entry in index.items() if entry.location == entry.labels.source}


def was_rejected_for_a_bug(footage: ExtractedVideo) -> bool:
    """Return whether 0.7.0 blamed this video for a bug or a lack of memory, so that it is tried again."""
    return any(drop.reason == "cannot be processed" for drop in footage.drops)


def _is_original_folder(index: SourceIndex, sources: Sequence[SourceVideo]) -> bool:
    """Return whether any entry of format 1 has been located among these videos."""
    return any(not index[source.location].footage.curation for source in sources if source.location in index)


def _is_unchanged(source: SourceVideo, entry: SourceEntry) -> bool:
    stamp = storage.fingerprint(source.name, entry.labels.split, source.video_stamp, source.transcript_stamp)
    return entry.stamp == stamp


def _read_shard(dataset: Dataset, name: str) -> tuple[Shard, list[SourceEntry]] | None:
    """Return a shard and entries for the videos that it holds or rejects, or None if not of format 1."""
    location = dataset.path(store.CLIPS_FOLDER, name)
    footer = tables.read_footer(location, "lipsync")
    if not footer:
        return None
    record = json.loads(footer)
    shard = Shard(**record["shard"])
    crop = CropSpec(**record["crop"])
    if crop != dataset.crop:
        raise LipsyncError(f"{dataset.location} holds {crop}, not {dataset.crop}; shard into a new folder")

    stamps = record["fingerprints"]  # each also stands in for its video's digest
    entries, first_row = [], 0
    all_rows = tables.read_rows(location, ["source", "speaker", "transcript", "frames"])
    for source, group in groupby(all_rows, lambda row: row["source"]):
        rows = list(group)
        labels = VideoLabels(source, rows[0]["speaker"], shard.split, rows[0]["transcript"])
        frames = sum(row["frames"] for row in rows)
        footage = ExtractedVideo(stamps[source], "", (RowRange(name, first_row, len(rows)),), frames)
        entries.append(SourceEntry(source, stamps[source], labels, footage))
        first_row += len(rows)
    for reject in record["rejects"]:
        source = reject["source"]
        labels = VideoLabels(source, speaker_of(source), shard.split, None)
        drop = DroppedFrames(reject["reason"], reject["detail"], 0)
        footage = ExtractedVideo(stamps[source], "", drops=(drop,))
        entries.append(SourceEntry(source, stamps[source], labels, footage))
    return shard, entries
