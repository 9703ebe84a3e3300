"""Copying rows into shards of a good size. Nothing is decoded.

New rows, the survivors of a shard that lost some, and compaction all go this one way.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby

import pyarrow as pa

from lipsync_models.crops import CropSpec
from pipelines import storage
from pipelines.dataset import fingerprints, store, tables
from pipelines.dataset.schema import SPLITS
from pipelines.dataset.source_index import Labels, RowRange, SourceEntry, SourceIndex
from pipelines.dataset.store import Dataset, Shard
from pipelines.dataset.tables import CLIPS_PER_GROUP
from pipelines.utils.scratch import scratch_folder

SHARD_BYTES = 128 * 2**20


@dataclass(frozen=True, slots=True)
class Run:
    """Some of one video's clips."""

    entry: SourceEntry
    first_clip: int
    rows: RowRange

    @property
    def frames(self) -> float:
        return self.entry.footage.frames * self.rows.clips / self.entry.footage.clips

    def part(self, start: int, stop: int) -> "Run":
        rows = RowRange(self.rows.file, self.rows.first + start, stop - start)
        return Run(self.entry, self.first_clip + start, rows)


@dataclass(frozen=True)
class Pack:
    """A shard to be written. It is named after what it holds."""

    name: str
    runs: list[Run]


def frames_per_shard(crop: CropSpec) -> int:
    """Sound and landmarks take about 1,400 bytes a frame, and a crop one for every 8 pixels."""
    return SHARD_BYTES // (1400 + crop.size**2 // 8)


def shuffled(name: str) -> str:
    """A key that puts videos in a fixed order in which neighbours have nothing in common."""
    return storage.fingerprint(name)


def outdated_shards(before: SourceIndex, after: SourceIndex) -> set[str]:
    """Those that hold a row which has gone, or whose labels have changed."""
    staying = {(entry.labels, entry.footage.rows) for entry in after.values() if entry.has_rows}
    changed = (e for e in before.values() if e.has_rows and (e.labels, e.footage.rows) not in staying)
    return {rows.file for entry in changed for rows in entry.footage.rows}


def plan_packs(ledger: SourceIndex, kept: Collection[str], crop: CropSpec) -> list[Pack]:
    """For all rows that lie outside the `kept` shards. How they were spread over parts has no say."""

    def order(run: Run) -> tuple[str, str, int]:
        if store.is_part(run.rows.file):
            return "", shuffled(run.entry.labels.source), 0
        return run.rows.file, "", run.rows.first

    loose = sorted((run for run in _runs(ledger) if run.rows.file not in kept), key=order)
    packs = []
    for split in SPLITS:
        for runs in _divided(
            [run for run in loose if run.entry.labels.split == split], frames_per_shard(crop)
        ):
            contents = [
                (
                    run.entry.footage.digest,
                    run.entry.footage.curation,
                    fingerprints.labels_text(run.entry.labels),
                    run.first_clip,
                    run.frames,
                )
                for run in runs
            ]
            packs.append(Pack(fingerprints.shard_name(split, crop, contents), runs))
    return packs


def after_packing(ledger: SourceIndex, kept: Collection[str], packs: Sequence[Pack]) -> SourceIndex:
    places: dict[str, dict[int, RowRange]] = defaultdict(dict)
    for pack in packs:
        first = 0
        for run in pack.runs:
            places[run.entry.footage.digest][run.first_clip] = RowRange(pack.name, first, run.rows.clips)
            first += run.rows.clips
    for run in _runs(ledger):
        if run.rows.file in kept and run.entry.footage.digest in places:
            places[run.entry.footage.digest][run.first_clip] = run.rows

    def placed(entry: SourceEntry) -> SourceEntry:
        rows = tuple(rows for _, rows in sorted(places[entry.footage.digest].items()))
        return replace(entry, footage=replace(entry.footage, rows=rows))

    return {at: placed(entry) if entry.footage.digest in places else entry for at, entry in ledger.items()}


def write_pack(dataset: Dataset, pack: Pack) -> Shard:
    """Onto the shelf, where it waits for its version. An interrupted run may have got that far."""
    split, target = pack.runs[0].entry.labels.split, dataset.path(store.SHELVED, pack.name)
    if storage.exists(target) or storage.exists(dataset.path(store.CLIPS, pack.name)):
        clips = sum(run.rows.clips for run in pack.runs)
        return Shard(
            pack.name,
            split,
            clips,
            sum(dataset.read(pack.name, range(clips), ["frames"])["frames"].to_pylist()),
        )

    @lru_cache(4)
    def group(file: str, number: int) -> pa.Table:
        return dataset.read(file, range(number * CLIPS_PER_GROUP, (number + 1) * CLIPS_PER_GROUP))

    with scratch_folder() as scratch:
        writer = tables.ClipWriter(scratch / pack.name)
        for run in pack.runs:
            for clip, row in enumerate(
                range(run.rows.first, run.rows.first + run.rows.clips), run.first_clip
            ):
                number, place = divmod(row, CLIPS_PER_GROUP)
                writer.add(_labelled(group(run.rows.file, number).slice(place, 1), run.entry.labels, clip))
        writer.finish()
        storage.upload(scratch / pack.name, target)
    return Shard(pack.name, split, writer.clips, writer.frames)


def _runs(ledger: SourceIndex) -> Iterator[Run]:
    for entry in ledger.values():
        first_clip = 0
        for rows in entry.footage.rows if entry.has_rows else ():
            yield Run(entry, first_clip, rows)
            first_clip += rows.clips


def _divided(runs: Sequence[Run], most_frames: int) -> Iterator[list[Run]]:
    """Into shares of about equal length. A long video is spread over several."""
    total = sum(run.frames for run in runs)
    shares = -(-total // most_frames)

    def with_shares() -> Iterator[tuple[int, Run]]:
        before = 0.0
        for run in runs:
            middles = (before + run.frames * (clip + 0.5) / run.rows.clips for clip in range(run.rows.clips))
            start = 0
            for share, clips in groupby(int(middle / total * shares) for middle in middles):
                stop = start + len(list(clips))
                yield share, run.part(start, stop)
                start = stop
            before += run.frames

    return ([run for _, run in group] for _, group in groupby(with_shares(), lambda pair: pair[0]))


def _labelled(row: pa.Table, labels: Labels, clip: int) -> pa.Table:
    values = {name: getattr(labels, name) for name in Labels.__slots__} | {"id": f"{labels.source}#{clip}"}
    return pa.table({name: [values[name]] if name in values else row[name] for name in row.column_names})
