"""A dataset that 0.7.0 wrote opens, keeps its names, and is not sharded again."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def read_index(dataset):
    return json.loads(Path(dataset, "dataset.json").read_text())


def assert_same_version(dataset, index):
    """Check that a dataset has the version name, the shards and the settings of an index of 0.7.0."""
    current = read_index(dataset)
    for key in index.keys() - {"published"}:
        assert current[key] == index[key], key


def test_inspect_reports_what_0_7_0_reported(stored, lipsync, expected):
    assert read_index("dataset")["version"] == 3
    overview = json.loads(lipsync("inspect", "dataset", "--json", "--page", "page.html").out)
    for key, value in expected["dataset"]["overview"].items():
        if key not in ("location", "rejects_table"):
            assert overview[key] == value
    assert "data:image/" in Path("page.html").read_text()


def test_compact_names_its_shards_and_version_as_0_7_0_did(stored, lipsync, expected):
    lipsync("compact", "dataset")
    assert_same_version("dataset", expected["dataset"]["compacted_index"])


def test_unchanged_videos_on_disk_are_not_sharded_again(stored, lipsync, expected, snapshot):
    # The source index holds absolute paths, so point it at the copy. Git keeps no modification times.
    modified_at = expected["dataset"]["modified_at"]
    os.utime("inputs/local-videos/three.mp4", (modified_at, modified_at))
    for path in Path("dataset").rglob("sources.parquet"):
        table = pq.read_table(path)
        rows = table.to_pylist()
        for row in rows:
            row["location"] = row["location"].replace("/tmp/lipsync-0.7.0", str(stored.resolve()))
        pq.write_table(pa.Table.from_pylist(rows, table.schema), path)
    before = snapshot("dataset")

    printed = lipsync("shard", "inputs/local-videos", "dataset", "--splits", "inputs/local-splits")

    assert "No new videos" in printed.out
    assert snapshot("dataset") == before


@pytest.mark.slow
def test_unchanged_videos_on_s3_are_not_sharded_again(stored, lipsync, expected, snapshot, inputs_on_s3):
    """Repeating the curation options redoes every video unless their fingerprint is still the same."""
    before = snapshot("dataset")
    options = ["--splits", "inputs/splits", *expected["dataset"]["shard_options"]]

    printed = lipsync("shard", f"{inputs_on_s3}/videos", "dataset", *options)

    assert "No new videos" in printed.out
    assert snapshot("dataset") == before


@pytest.mark.slow
def test_an_interrupted_run_ends_with_the_shards_that_0_7_0_made(stored, lipsync, expected, inputs_on_s3):
    """0.7.0 had processed every video, and was stopped before it packed the results into shards."""
    options = ["--splits", "inputs/splits", *expected["dataset"]["shard_options"]]

    printed = lipsync("shard", f"{inputs_on_s3}/videos", "dataset-interrupted", *options)

    assert "No new videos" in printed.out
    assert_same_version("dataset-interrupted", expected["dataset"]["first_index"])
    for shard in Path("dataset-interrupted/clips").iterdir():
        assert pq.read_table(shard).equals(pq.read_table(Path("dataset/clips", shard.name)))
    version = expected["dataset"]["first_index"]["fingerprint"]
    for name in ("sources.parquet", "rejects.parquet"):
        original = pq.read_table(Path("dataset/versions", version, name))
        assert pq.read_table(Path("dataset-interrupted", name)).equals(original)
