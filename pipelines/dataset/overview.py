"""What a dataset holds, in figures."""

from collections import Counter
from typing import Any

from lipsync_models.timing import FPS
from pipelines import storage
from pipelines.dataset.schema import SPLITS
from pipelines.dataset.store import REJECTS, Dataset


def overview(dataset: Dataset) -> dict[str, Any]:
    def totals(split: str) -> dict[str, float]:
        frames = sum(shard.frames for shard in dataset.split(split))
        return {
            "clips": sum(shard.clips for shard in dataset.split(split)),
            "frames": frames,
            "hours": frames / FPS / 3600,
        }

    return {
        "location": dataset.location,
        "fingerprint": dataset.fingerprint,
        "crop_size": dataset.crop.size,
        "geometry": dataset.crop.geometry,
        "splits": {split: totals(split) for split in SPLITS},
        "rejects": dict(Counter(reject.reason for reject in dataset.rejects()).most_common()),
        "rejects_table": storage.join(dataset.location, REJECTS),
    }
