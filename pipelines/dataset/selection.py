"""One speaker's part of a dataset."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import pyarrow as pa

from pipelines.dataset import migration
from pipelines.dataset.schema import SPLITS
from pipelines.dataset.source_index import SourceEntry
from pipelines.dataset.store import Dataset
from pipelines.dataset.subsets import StoredClip, Subset, clips_of, gathered, with_val
from pipelines.errors import LipsyncError

_MOST_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class SpeakerSubset(Subset):
    rows: Mapping[str, Sequence[StoredClip]] = field(repr=False)

    def read(self, name: str, rows: range, columns: Sequence[str] | None = None) -> pa.Table:
        clips = self.rows[name][rows.start : rows.stop]
        return gathered(self.whole, [(clip.file, clip.row) for clip in clips], columns)


def of_speaker(dataset: Dataset, speaker: str | None) -> SpeakerSubset:
    """None stands for the only one."""
    speaker, videos = videos_of(dataset, speaker)
    rows = {split: list[StoredClip]() for split in SPLITS}
    for video, clips in zip(videos, clips_of(dataset, videos), strict=True):
        rows[video.labels.split] += clips
    return SpeakerSubset.of(dataset, speaker, with_val(rows, f"clip of {speaker}"))


def videos_of(dataset: Dataset, speaker: str | None) -> tuple[str, list[SourceEntry]]:
    """The speaker's name, and their videos as they are stored. Some of them are in train."""
    videos = sorted(migration.videos_in(dataset), key=_place)
    if not videos:
        raise LipsyncError(f"{dataset.location} has no clips; `lipsync inspect` says why")
    if speaker is None:
        if len(names := {video.labels.speaker for video in videos}) > 1:
            raise LipsyncError(
                f"{dataset.location} has {len(names)} speakers; choose one with --speaker: {_choices(videos)}"
            )
        (speaker,) = names
    speaker = speaker.rstrip("/")
    own = [video for video in videos if speaker in (video.labels.speaker, *_folders(video))]
    if not own:
        raise LipsyncError(f"{dataset.location} has no speaker {speaker!r}; it has {_choices(videos)}")
    if "train" not in (splits := {video.labels.split for video in own}):
        raise LipsyncError(
            f"{speaker} has no train clips, only {' and '.join(sorted(splits))}; "
            "list their videos in a train.txt, and run `lipsync shard` with --splits"
        )
    return speaker, own


def _place(video: SourceEntry) -> tuple[str, int]:
    return video.footage.rows[0].file, video.footage.rows[0].first


def _folders(video: SourceEntry) -> tuple[str, ...]:
    """The one that was sharded, and those between it and the video."""
    depth, above = len(PurePosixPath(video.labels.source).parts), PurePosixPath(video.location).parts[:-1]
    return above[-depth:] if len(above) >= depth else ()


def _choices(videos: Sequence[SourceEntry]) -> str:
    """The largest speakers, and the sharded folder that has the most videos."""
    frames = Counter[str]()
    for video in videos:
        frames[video.labels.speaker] += video.footage.frames
    named = ", ".join(shlex.quote(name) for name, _ in frames.most_common(_MOST_NAMED))
    if len(frames) > _MOST_NAMED:
        named += f" and {len(frames) - _MOST_NAMED} smaller"
    roots = Counter(folder for video in videos for folder in _folders(video)[:1])
    for folder, count in roots.most_common(1):
        if count > 1:
            named += (
                f". If all {count} videos in {folder} show one person, use --speaker {shlex.quote(folder)}"
            )
    if not roots:  # format version 1 recorded no folders
        named += ". To take a folder of videos as one person, run `lipsync shard` on it once"
    return named
