"""Statistics about a dataset: its size, its audio offsets, and what was left out."""

from collections import Counter
from typing import Any

from lipsync_models.timing import FPS, FRAME_MS
from pipelines.dataset import contents
from pipelines.dataset.schema import SPLITS
from pipelines.dataset.source_index import SourceEntry
from pipelines.dataset.store import REJECTS_FILE, Dataset
from pipelines.dataset.subsets import Subset
from pipelines.sync.agreement import MIN_OFFSET_CONFIDENCE


def summarise_dataset(dataset: Dataset) -> dict[str, Any]:
    """Return the statistics that `lipsync inspect --json` prints."""
    videos = contents.videos_in(dataset)
    reject_counts, rejected_frames = Counter[str](), Counter[str]()
    for reject in dataset.rejects():
        reject_counts[reject.reason] += 1
        rejected_frames[reject.reason] += reject.frames
    return {
        "location": dataset.location,
        "fingerprint": dataset.fingerprint,
        "crop_size": dataset.crop.size,
        "geometry": dataset.crop.geometry,
        "splits": {split: _summarise_split(dataset, videos, split) for split in SPLITS},
        "rejects": dict(reject_counts.most_common()),
        "rejected_frames": {reason: rejected_frames[reason] for reason, _ in reject_counts.most_common()},
        "rejects_table": dataset.path(REJECTS_FILE),
        "offsets": _summarise_offsets(videos),
        "transcripts": {
            "timed": sum(1 for video in videos if video.lines),
            "untimed": sum(1 for video in videos if video.labels.transcript and not video.lines),
            "cues": sum(len(video.lines) for video in videos),
        },
    }


def dataset_advice(dataset: Dataset) -> str:
    """Return a sentence on what in the dataset could explain a model that does not learn."""
    summary = summarise_dataset(dataset.whole if isinstance(dataset, Subset) else dataset)
    videos = sum(split["videos"] for split in summary["splits"].values())
    facts = []
    if count := summary["offsets"]["unmeasured"]:
        facts.append(f"{count} of its {videos} videos have no measured offset")
    if count := summary["offsets"]["unsure"]:
        facts.append(f"{count} of its {videos} videos have an offset too unsure to correct")
    facts += [f"its check {name} is off" for name in dataset.curation.unchecked]
    train_frames = sum(shard.frames for shard in dataset.split("train"))
    facts.append(f"it has {train_frames / FPS / 60:.0f} minutes to train on")
    return f"Check the dataset on the page that `lipsync inspect` writes: {'; '.join(facts)}."


def _summarise_split(dataset: Dataset, videos: list[SourceEntry], split: str) -> dict[str, float]:
    shards = dataset.split(split)
    frames = sum(shard.frames for shard in shards)
    speakers = [video.labels.speaker for video in videos if video.labels.split == split]
    return {
        "clips": sum(shard.clips for shard in shards),
        "frames": frames,
        "hours": frames / FPS / 3600,
        "videos": len(speakers),
        "speakers": len(set(speakers)),
        "shards": len(shards),
    }


def _summarise_offsets(videos: list[SourceEntry]) -> dict[str, Any]:
    """Count the videos by what became of their offset. `by_ms` is a histogram of the confident offsets."""
    counts = dict.fromkeys(("in_step", "corrected", "unsure", "unmeasured"), 0)
    histogram = Counter[int]()
    for footage in (video.footage for video in videos):
        if footage.offset_ms is None:
            counts["unmeasured"] += 1
        elif footage.offset_confidence < MIN_OFFSET_CONFIDENCE:
            counts["unsure"] += 1
        else:
            counts["corrected" if footage.corrected_ms else "in_step"] += 1
            histogram[round(footage.offset_ms / FRAME_MS) * FRAME_MS] += 1
    return {**counts, "by_ms": dict(sorted(histogram.items()))}
