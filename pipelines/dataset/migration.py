"""Datasets of format version 1. Their shards stay as they are; the ledger is made from their footers.

Version 1 knew a video by its name within its folder, which stands for its location until it is found.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from lipsync_models.crops import CropSpec
from pipelines import storage
from pipelines.dataset import store, tables
from pipelines.dataset.curation.config import Drop
from pipelines.dataset.source_index import (
    ExtractedVideo,
    Labels,
    RowRange,
    SourceEntry,
    SourceIndex,
    read_source_index,
)
from pipelines.dataset.sources import Source, speaker_of
from pipelines.dataset.store import Dataset, Shard
from pipelines.errors import LipsyncError
from pipelines.utils.threads import map_in_threads


def contents_of(dataset: Dataset) -> tuple[list[Shard], SourceIndex]:
    """Of any format version. In version 1, an interrupted run's shards count though no index lists them."""
    if dataset.version > 1 and dataset.fingerprint:
        return dataset.shards, read_source_index(dataset)
    shards, ledger = [], SourceIndex()
    found = map_in_threads(lambda name: _read_shard(dataset, name), dataset.files_in(store.CLIPS))
    for shard, entries in filter(None, found):
        shards += [shard] * bool(shard.clips)
        for entry in entries:  # a rejected video may have been mended since
            if entry.has_rows or entry.location not in ledger:
                ledger[entry.location] = entry
    return shards, ledger


def videos_in(dataset: Dataset) -> list[SourceEntry]:
    """Those that have rows in this version."""
    listed = {shard.name for shard in dataset.shards}
    entries = contents_of(dataset)[1].values()
    return [entry for entry in entries if entry.has_rows and entry.footage.rows[0].file in listed]


def located(ledger: SourceIndex, sources: Sequence[Source]) -> SourceIndex:
    """With the entries of version 1 that are these sources moved to their locations."""
    namesakes = [(source, ledger[source.name]) for source in sources if source.name in ledger]
    unchanged = [source for source, entry in namesakes if entry.stamp == _stamp(source, entry.labels.split)]
    if not unchanged and not is_their_folder(ledger, sources):
        if clashing := [source.name for source, entry in namesakes if entry.has_rows]:
            raise LipsyncError(
                f"the dataset has a {clashing[0]} of another size or time, from an unknown folder; "
                "run `lipsync shard` on the original folder first, or shard into a new dataset"
            )
        return ledger
    ledger = dict(ledger)
    for source, _ in namesakes:
        ledger[source.location] = replace(ledger.pop(source.name), location=source.location)
    digests = map_in_threads(lambda source: storage.digest(source.location), unchanged)
    for source, digest in zip(unchanged, digests, strict=True):
        entry = ledger[source.location]
        if entry.has_rows:  # a rejected one is looked at again
            footage = replace(entry.footage, digest=digest)
            stamp = replace(source, subtitles=()).stamp  # version 1 read none
            ledger[source.location] = replace(entry, stamp=stamp, footage=footage)
    return ledger


def is_located(entry: SourceEntry) -> bool:
    return entry.location != entry.labels.source


def is_their_folder(ledger: SourceIndex, sources: Sequence[Source]) -> bool:
    """Whether entries of version 1 have been found among these sources."""
    return any(
        not ledger[source.location].footage.curation for source in sources if source.location in ledger
    )


def _stamp(source: Source, split: str) -> str:
    return storage.fingerprint(source.name, split, source.video_stamp, source.transcript_stamp)


def _read_shard(dataset: Dataset, name: str) -> tuple[Shard, list[SourceEntry]] | None:
    location = dataset.path(store.CLIPS, name)
    if not (footer := tables.footer_of(location, "lipsync")):
        return None
    record = json.loads(footer)
    shard, stamps, entries, first = Shard(**record["shard"]), record["fingerprints"], [], 0
    if (crop := CropSpec(**record["crop"])) != dataset.crop:
        raise LipsyncError(f"{dataset.location} holds {crop}, not {dataset.crop}; shard into a new folder")

    def entry(labels: Labels, **found: object) -> SourceEntry:
        stamp = stamps[labels.source]
        return SourceEntry(labels.source, stamp, labels, ExtractedVideo(stamp, "", **found))  # type: ignore[arg-type]

    for source, group in groupby(
        tables.rows_of(location, ["source", "speaker", "transcript", "frames"]), lambda row: row["source"]
    ):
        rows = list(group)
        labels = Labels(source, rows[0]["speaker"], shard.split, rows[0]["transcript"])
        frames = sum(row["frames"] for row in rows)
        entries.append(entry(labels, rows=(RowRange(name, first, len(rows)),), frames=frames))
        first += len(rows)
    for reject in record["rejects"]:
        labels = Labels(reject["source"], speaker_of(reject["source"]), shard.split, None)
        entries.append(entry(labels, drops=(Drop(reject["reason"], reject["detail"], 0),)))
    return shard, entries
