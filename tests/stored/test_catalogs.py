"""A catalog that 0.7.0 dubbed is not dubbed again."""

import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.slow


def test_a_rerun_keeps_every_output_and_its_results(stored, lipsync, snapshot, inputs_on_s3):
    """The rows have a sound file, options that are not the defaults, and a text."""
    original_rows = pq.read_table("catalog/results.parquet").to_pylist()
    patterns = ("*.mp4", "*.report.json", ".records/*/*.json")
    before = [snapshot("catalog", pattern) for pattern in patterns]
    manifest = f"{inputs_on_s3}/manifest.csv"

    lipsync("dub-catalog", manifest, "--out", "catalog", "--model", "weights/generator.safetensors")

    assert [snapshot("catalog", pattern) for pattern in patterns] == before
    rows = pq.read_table("catalog/results.parquet").to_pylist()
    assert [row["status"] for row in rows] == ["kept", "kept", "kept"]
    for row, original in zip(rows, original_rows, strict=True):
        for column in original.keys() - {"status", "output"}:
            assert row[column] == original[column], column


def test_the_records_are_read_without_their_index(stored, lipsync, inputs_on_s3):
    (stored / "catalog/.records/index.gz").unlink()
    options = ["--model", "weights/generator.safetensors", "--redo", "stale", "--dry-run"]
    printed = lipsync("dub-catalog", f"{inputs_on_s3}/manifest.csv", "--out", "catalog", *options)
    assert "0 to do, 3 kept" in printed.out


def test_another_model_finds_the_outputs_stale_and_leaves_them(stored, lipsync, inputs_on_s3):
    printed = lipsync("dub-catalog", f"{inputs_on_s3}/manifest.csv", "--out", "catalog", "--dry-run")
    assert "0 to do, 3 stale" in printed.out
