"""Stored keys come from field names. These literals are what users' datasets hold, so a rename must fail."""

import json

import pyarrow.parquet as pq

from lipsync_models.crops import CropSpec
from pipelines.dataset import tables
from pipelines.dataset.build.parts import ShardingWorker, read_parts
from pipelines.dataset.build.sharding import ShardingConfig, ShardingRun
from pipelines.dataset.curation.config import CurationResult, DroppedFrames
from pipelines.dataset.sources import find_sources
from pipelines.dataset.store import Dataset
from tests.support import spool_rows

DROPS = [{"reason": "silent", "detail": "first at 0:01.0", "frames": 5}]
MEASURED = {"frames": 20, "drops": DROPS, "offset_ms": 90, "offset_confidence": 0.5, "corrected_ms": 80}
CURATION = "ddd13c814d175c17"
CROP = {"size": 96, "geometry": "rigid-1"}


class OneClipWorker(ShardingWorker):
    def _extract(self, video, rows_file):
        spool_rows(rows_file, [{"first_frame": 0, "frames": 20, "source_frames": 25}])
        return CurationResult((DroppedFrames("silent", "first at 0:01.0", 5),), 90, 0.5, 80)


def test_parts_the_index_and_the_source_index_keep_their_keys(tmp_path):
    videos, data = tmp_path / "videos", tmp_path / "data"
    videos.mkdir()
    (videos / "a.mp4").write_text("a")
    (videos / "a.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nHi\n")
    (videos / "b.mp4").write_text("b")
    sources, _ = find_sources(str(videos), None)
    (videos / "b.mp4").unlink()
    dataset = Dataset(str(data), CropSpec())
    part, failures = OneClipWorker(dataset, frozenset(), b"", 1)(sources)

    digest = part.results[0].digest
    video = {"location": sources[0].location, "stamp": sources[0].stamp, "transcript": "Hi"}
    video |= {"transcript_fault": None}
    footage = {"digest": digest, "curation": CURATION, **MEASURED}
    rows = [{"file": part.name, "first": 0, "clips": 1}]
    assert json.loads(tables.read_footer(dataset.path("parts", part.name), "part")) == {
        "name": part.name,
        "crop": CROP,
        "visits": [video | {"digest": digest, "footage": footage | {"rows": rows}, "lines": [[1, 2, "Hi"]]}],
        "unread": [
            {"source": "b.mp4", "reason": "could not be read", "detail": str(failures["b.mp4"]), "frames": 0}
        ],
    }
    assert read_parts(dataset) == [part]

    dataset = ShardingRun(ShardingConfig(str(videos), str(data))).run().dataset
    (shard,) = dataset.shards
    assert json.loads((data / "dataset.json").read_text()) == {
        "format": "lipsync-dataset",
        "version": 3,
        "fps": 25,
        "crop": CROP,
        "fingerprint": dataset.fingerprint,
        "shards": [{"name": shard.name, "split": "train", "clips": 1, "frames": 20}],
        "curation": {"smallest_face": 64, "furthest_turn": 45.0, "unchecked": [], "detector": "mediapipe"},
        "audio_features": "wav2lip-mel",
        "published": dataset.published,
    }
    assert pq.read_table(data / "sources.parquet").to_pylist() == [
        {
            **video,
            **footage,
            "source": "a.mp4",
            "speaker": "a",
            "split": "train",
            "copy_of": None,
            "rows": [{"file": shard.name, "first": 0, "clips": 1}],
            "lines": [{"start": 1, "end": 2, "text": "Hi"}],
        }
    ]
    assert pq.read_table(data / "rejects.parquet").to_pylist() == [{"source": "a.mp4", **DROPS[0]}]
