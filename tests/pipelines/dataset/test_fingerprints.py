"""The expected names were computed by release 0.7.0. Users' datasets are stored under them."""

from lipsync_models.crops import CropSpec
from pipelines.dataset import fingerprints
from pipelines.dataset.build.packing import plan_shards
from pipelines.dataset.curation.config import CurationConfig
from pipelines.dataset.source_index import ExtractedVideo, RowRange, SourceEntry, VideoLabels
from pipelines.media.subtitle_files import SubtitleLine

CROP = CropSpec()


def test_curation_settings_keep_their_fingerprints():
    assert fingerprints.curation_fingerprint(CurationConfig()) == "ddd13c814d175c17"
    changed = CurationConfig(80, 30.0, ("blurred",), "retinaface")
    assert fingerprints.curation_fingerprint(changed) == "30c0b1f5e5edb096"


def test_shards_and_parts_keep_their_names():
    labels = VideoLabels("Zoë's/a.mp4", "Zoë's", "train", 'say "hi"\n')
    footage = ExtractedVideo("d1", "c1", (RowRange("part-0.parquet", 0, 2),), 150)
    (shard,) = plan_shards({"/v/a.mp4": SourceEntry("/v/a.mp4", "1:2", labels, footage)}, (), CROP)
    assert shard.name == "train-3dbff469abd29474.parquet"
    assert fingerprints.part_name(CROP, "c1", [("/v/a.mp4", "1:2")]) == "part-4af8a7a0651c23b3.parquet"


def test_versions_keep_their_names_with_and_without_subtitles():
    subtitles = fingerprints.subtitles_fingerprint(
        [("Zoë's/a.mp4", [SubtitleLine(0.0, 1.5, "hi")]), ("b.mp4", [])]
    )
    assert subtitles == "8509b31215575e6f"
    assert fingerprints.version_fingerprint(CROP, ["train-0.parquet"], None) == "4b7cb1049bf038b9"
    assert fingerprints.version_fingerprint(CROP, ["train-0.parquet"], subtitles) == "990dc207915f7547"
