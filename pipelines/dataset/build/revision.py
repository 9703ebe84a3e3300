"""Deciding what the next version holds: which videos, under which labels, and which are copies."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from pipelines import storage
from pipelines.dataset.build.parts import VideoResult
from pipelines.dataset.curation.config import Drop
from pipelines.dataset.source_index import ExtractedVideo, Labels, SourceEntry, SourceIndex
from pipelines.dataset.sources import HELD_OUT_SHARE, Source, hashed_split, speaker_of
from pipelines.utils.threads import map_in_threads


def revised(
    held: SourceIndex,
    sources: Sequence[Source],
    visits: Mapping[str, VideoResult],
    pruned: Collection[str],
) -> SourceIndex:
    """`visits` are to the sources that are new or changed, by location."""
    contents = {entry.footage.digest: entry.footage for entry in held.values()}
    contents |= {visit.digest: visit.footage for visit in visits.values() if visit.footage}
    # A split goes with the content, or a held-out video could slip into training by being renamed.
    splits = {entry.footage.digest: entry.labels.split for entry in held.values() if entry.has_rows}
    left = {*pruned, *_moved(held, visits)}
    ledger = {location: entry for location, entry in held.items() if location not in left}
    names = {entry.labels.source for entry in ledger.values()}
    unsettled = []
    for source in sources:
        entry = ledger.get(source.location)
        if visit := visits.get(source.location):
            if not entry and not source.split and visit.digest not in splits:
                unsettled.append(source.location)
            labels = entry.labels if entry else _new_labels(source, names)
            labels = replace(
                labels, split=splits.get(visit.digest, labels.split), transcript=visit.transcript
            )
            footage = contents[visit.digest]
            entry = SourceEntry(
                source.location, visit.stamp, labels, footage, visit.transcript_fault, lines=visit.lines
            )
        if entry:
            ledger[source.location] = _in_split(entry, source.split or entry.labels.split)
    _mark_copies(ledger, held, contents)
    _fill_empty_splits(ledger, unsettled)
    return ledger


def without_shards(ledger: SourceIndex, lost: Collection[str]) -> SourceIndex:
    """With the videos that had rows in these shards marked as still to do."""

    def undone(entry: SourceEntry) -> SourceEntry:
        nothing = ExtractedVideo(
            entry.location,
            entry.footage.curation,
            drops=(Drop("its shard was lost", "shard its folder again", 0),),
        )
        return SourceEntry(entry.location, "", entry.labels, nothing)

    hit = (entry for entry in ledger.values() if any(rows.file in lost for rows in entry.footage.rows))
    return ledger | {entry.location: undone(entry) for entry in hit}


def _moved(held: SourceIndex, visits: Mapping[str, VideoResult]) -> list[str]:
    """The locations whose file has gone, and whose content has turned up somewhere else."""
    arrivals = {visit.digest for visit in visits.values()}
    twins = [at for at, entry in held.items() if entry.footage.digest in arrivals and at not in visits]
    return [at for at, has_gone in zip(twins, map_in_threads(_is_gone, twins), strict=True) if has_gone]


def _is_gone(location: str) -> bool:
    try:
        return not storage.exists(location)
    except PermissionError:
        return False


def _new_labels(source: Source, taken: set[str]) -> Labels:
    """It is named by its path within its folder, and as many folders above as tell it from a namesake."""
    name, above = source.name, source.location.removesuffix(source.name).split("/")[:-1]
    while name in taken:
        name = f"{above.pop() if above else '_'}/{name}"
    taken.add(name)
    return Labels(name, speaker_of(source.name), hashed_split(source.name), None)


def _mark_copies(ledger: SourceIndex, held: SourceIndex, contents: Mapping[str, ExtractedVideo]) -> None:
    """Content goes into the dataset once: under the source that has had it, or else under the first."""

    def is_newcomer(entry: SourceEntry) -> bool:
        before = held.get(entry.location)
        return not (before and not before.copy_of and before.footage.digest == entry.footage.digest)

    owners: dict[str, Labels] = {}
    for entry in sorted(ledger.values(), key=lambda entry: (is_newcomer(entry), entry.labels.source)):
        footage = contents[entry.footage.digest]
        owner = owners.setdefault(footage.digest, entry.labels) if footage.rows else entry.labels
        copy_of = None if owner is entry.labels else owner.source
        if copy_of or entry.copy_of or footage is not entry.footage:
            ledger[entry.location] = _in_split(replace(entry, footage=footage, copy_of=copy_of), owner.split)


def _fill_empty_splits(ledger: SourceIndex, unsettled: Sequence[str]) -> None:
    """Among a few long videos the hash leaves val empty, so a new one of about the right length moves."""
    usable = [entry for entry in ledger.values() if entry.has_rows]
    frames = sum(entry.footage.frames for entry in usable)
    counts = Counter(entry.labels.split for entry in usable)
    for split, wanted in (("train", frames), ("val", frames * HELD_OUT_SHARE)):
        new = (ledger[location] for location in unsettled if not counts[split])
        spare = [
            entry
            for entry in new
            if entry.has_rows and (split == "train" or entry.labels.split == "test" or counts["train"] > 1)
        ]
        if spare:
            chosen = min(spare, key=lambda entry: (abs(entry.footage.frames - wanted), entry.labels.source))
            alike = (at for at in unsettled if ledger[at].footage is chosen.footage)
            ledger |= {at: _in_split(ledger[at], split) for at in alike}
            counts.update({chosen.labels.split: -1, split: 1})


def _in_split(entry: SourceEntry, split: str) -> SourceEntry:
    return entry if split == entry.labels.split else replace(entry, labels=replace(entry.labels, split=split))
