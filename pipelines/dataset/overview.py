"""What a dataset holds, in figures."""

from collections import Counter
from typing import Any

from lipsync_models.timing import FPS, FRAME_MS
from pipelines.dataset import migration
from pipelines.dataset.curation.config import SURE_OFFSET
from pipelines.dataset.schema import SPLITS
from pipelines.dataset.source_index import SourceEntry
from pipelines.dataset.store import REJECTS, Dataset
from pipelines.dataset.subsets import Subset


def overview(dataset: Dataset) -> dict[str, Any]:
    videos = migration.videos_in(dataset)
    counts, lost = Counter[str](), Counter[str]()
    for reject in dataset.rejects():
        counts[reject.reason] += 1
        lost[reject.reason] += reject.frames

    def totals(split: str) -> dict[str, float]:
        frames = sum(shard.frames for shard in dataset.split(split))
        labels = [entry.labels for entry in videos if entry.labels.split == split]
        return {
            "clips": sum(shard.clips for shard in dataset.split(split)),
            "frames": frames,
            "hours": frames / FPS / 3600,
            "videos": len(labels),
            "speakers": len({each.speaker for each in labels}),
            "shards": len(dataset.split(split)),
        }

    return {
        "location": dataset.location,
        "fingerprint": dataset.fingerprint,
        "crop_size": dataset.crop.size,
        "geometry": dataset.crop.geometry,
        "splits": {split: totals(split) for split in SPLITS},
        "rejects": dict(counts.most_common()),
        "rejected_frames": {reason: lost[reason] for reason, _ in counts.most_common()},
        "rejects_table": dataset.path(REJECTS),
        "offsets": _offsets(videos),
        "transcripts": {
            "timed": sum(bool(video.lines) for video in videos),
            "untimed": sum(bool(video.labels.transcript) and not video.lines for video in videos),
            "cues": sum(len(video.lines) for video in videos),
        },
    }


def dataset_advice(dataset: Dataset) -> str:
    """For someone whose model does not learn."""
    figures = overview(dataset.whole if isinstance(dataset, Subset) else dataset)
    offsets, frames = figures["offsets"], sum(shard.frames for shard in dataset.split("train"))
    videos = sum(split["videos"] for split in figures["splits"].values())
    facts = [
        f"{offsets[kind]} of its {videos} videos {what}"
        for kind, what in (
            ("unmeasured", "have no measured offset"),
            ("unsure", "have an offset too unsure to correct"),
        )
        if offsets[kind]
    ]
    facts += [f"its check {name} is off" for name in dataset.curation.unchecked]
    facts.append(f"it has {frames / FPS / 60:.0f} minutes to train on")
    return f"Check the dataset on the page that `lipsync inspect` writes: {'; '.join(facts)}."


def _offsets(videos: list[SourceEntry]) -> dict[str, Any]:
    """Videos by what became of their offset, and those whose offset is sure by its size."""
    kinds = dict.fromkeys(("in_step", "corrected", "unsure", "unmeasured"), 0)
    sizes = Counter[int]()
    for footage in (entry.footage for entry in videos):
        if footage.offset_ms is None:
            kinds["unmeasured"] += 1
        elif footage.offset_confidence < SURE_OFFSET:
            kinds["unsure"] += 1
        else:
            kinds["corrected" if footage.corrected_ms else "in_step"] += 1
            sizes[round(footage.offset_ms / FRAME_MS) * FRAME_MS] += 1
    return {**kinds, "by_ms": dict(sorted(sizes.items()))}
