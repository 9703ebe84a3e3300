"""Working out the next version's source index: which videos it holds, their labels, and which are copies.

Content is known by its digest. So a video that is renamed, moved or copied keeps its clips and its split, and
is stored only once.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from pipelines import storage
from pipelines.dataset.build.parts import VideoResult
from pipelines.dataset.curation.config import DroppedFrames
from pipelines.dataset.source_index import ExtractedVideo, SourceEntry, SourceIndex, VideoLabels
from pipelines.dataset.sources import HELD_OUT_SHARE, SourceVideo, hashed_split, speaker_of
from pipelines.utils.threads import map_in_threads


def update_source_index(
    old: SourceIndex,
    sources: Sequence[SourceVideo],
    results: Mapping[str, VideoResult],
    pruned: Collection[str],
) -> SourceIndex:
    """Return the source index of the next version, leaving `old` as it is.

    `sources` are all videos of the folder being sharded, and `results` has those that were new or changed,
    by location. The entries at the `pruned` locations are removed.
    """
    footage_by_digest = {entry.footage.digest: entry.footage for entry in old.values()}
    footage_by_digest |= {result.digest: result.footage for result in results.values() if result.footage}
    # A split goes with the content, or a held-out video could slip into training by being renamed.
    split_by_digest = {entry.footage.digest: entry.labels.split for entry in old.values() if entry.has_rows}
    removed = {*pruned, *_moved_away(old, results)}
    index = {location: entry for location, entry in old.items() if location not in removed}
    taken_names = {entry.labels.source for entry in index.values()}
    movable = []  # the locations of the new videos whose split came only from the hash
    for source in sources:
        entry = index.get(source.location)
        if result := results.get(source.location):
            if not entry and not source.split and result.digest not in split_by_digest:
                movable.append(source.location)
            labels = entry.labels if entry else _label_new_video(source, taken_names)
            split = split_by_digest.get(result.digest, labels.split)
            entry = SourceEntry(
                source.location,
                result.stamp,
                replace(labels, split=split, transcript=result.transcript),
                footage_by_digest[result.digest],
                result.transcript_fault,
                lines=result.lines,
            )
        if entry:
            index[source.location] = _with_split(entry, source.split or entry.labels.split)
    _mark_copies(index, old, footage_by_digest)
    _fill_empty_splits(index, movable)
    return index


def reset_videos_in_shards(index: SourceIndex, missing_shards: Collection[str]) -> SourceIndex:
    """Return the index with every video that had clips in these shards marked as still to do."""
    drop = DroppedFrames("its shard was lost", "shard its folder again", 0)
    index = dict(index)
    for location, entry in index.items():
        if any(rows.file in missing_shards for rows in entry.footage.rows):
            # No file has this stamp, and the location is a digest that no content has.
            footage = ExtractedVideo(location, entry.footage.curation, drops=(drop,))
            index[location] = SourceEntry(location, "", entry.labels, footage)
    return index


def _moved_away(old: SourceIndex, results: Mapping[str, VideoResult]) -> list[str]:
    """Return the locations whose file has gone, and whose content has turned up somewhere else."""
    new_digests = {result.digest for result in results.values()}
    candidates = [
        location
        for location, entry in old.items()
        if entry.footage.digest in new_digests and location not in results
    ]
    gone = map_in_threads(_is_gone, candidates)
    return [location for location, is_gone in zip(candidates, gone, strict=True) if is_gone]


def _is_gone(location: str) -> bool:
    try:
        return not storage.exists(location)
    except PermissionError:
        return False


def _label_new_video(source: SourceVideo, taken_names: set[str]) -> VideoLabels:
    """Label a new video, and add its name to `taken_names`.

    The name is its path within its folder, after as many parent folders as it takes to make it unique.
    """
    name = source.name
    parents = source.location.removesuffix(source.name).split("/")[:-1]
    while name in taken_names:
        name = f"{parents.pop() if parents else '_'}/{name}"
    taken_names.add(name)
    return VideoLabels(name, speaker_of(source.name), hashed_split(source.name), None)


def _mark_copies(
    index: SourceIndex, old: SourceIndex, footage_by_digest: Mapping[str, ExtractedVideo]
) -> None:
    """Give each content one owner, and mark the other entries with that content as copies, in place.

    The owner is the video that owned it before, or else the first by name.
    """

    def was_owner(entry: SourceEntry) -> bool:
        before = old.get(entry.location)
        return before is not None and not before.copy_of and before.footage.digest == entry.footage.digest

    owners: dict[str, VideoLabels] = {}
    for entry in sorted(index.values(), key=lambda entry: (not was_owner(entry), entry.labels.source)):
        footage = footage_by_digest[entry.footage.digest]
        owner = owners.setdefault(footage.digest, entry.labels) if footage.rows else entry.labels
        copy_of = None if owner is entry.labels else owner.source
        if copy_of or entry.copy_of or footage is not entry.footage:
            index[entry.location] = _with_split(replace(entry, footage=footage, copy_of=copy_of), owner.split)


def _fill_empty_splits(index: SourceIndex, movable: Sequence[str]) -> None:
    """If train or val is empty, move into it the `movable` video of the most fitting length, in place.

    Among a few long videos, the hash usually leaves val empty.
    """
    stored = [entry for entry in index.values() if entry.has_rows]
    total_frames = sum(entry.footage.frames for entry in stored)
    counts = Counter(entry.labels.split for entry in stored)
    for split, ideal_frames in (("train", total_frames), ("val", total_frames * HELD_OUT_SHARE)):
        if counts[split]:
            continue
        candidates = [index[location] for location in movable if index[location].has_rows]
        if split == "val" and counts["train"] <= 1:  # train must keep its only video
            candidates = [entry for entry in candidates if entry.labels.split == "test"]
        if candidates:
            chosen = min(
                candidates, key=lambda entry: (abs(entry.footage.frames - ideal_frames), entry.labels.source)
            )
            for location in movable:
                if index[location].footage is chosen.footage:  # the video, and any copies of it
                    index[location] = _with_split(index[location], split)
            counts.update({chosen.labels.split: -1, split: 1})


def _with_split(entry: SourceEntry, split: str) -> SourceEntry:
    return entry if split == entry.labels.split else replace(entry, labels=replace(entry.labels, split=split))
