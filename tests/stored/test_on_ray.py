"""Commands that need workers carry on with what 0.7.0 stored. They are together so that Ray starts once."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("s3", "embedded_ray")]


def read_json(path):
    return json.loads(Path(path).read_text())


def key_paths(value, prefix):
    """List every key in nested JSON as a dotted path. The names of metrics may differ between releases."""
    paths = set()
    if isinstance(value, list):
        for item in value:
            paths |= key_paths(item, prefix)
    elif isinstance(value, dict) and not prefix.endswith(".metrics"):
        for key, item in value.items():
            paths.add(f"{prefix}.{key}")
            paths |= key_paths(item, f"{prefix}.{key}")
    return paths


def keys_in_run(run):
    """List the JSON keys of a run's record, and of the headers of its checkpoint and weight files.

    Most have a default, so a key that was renamed would be read without an error, and its value lost.
    """
    paths = key_paths(read_json(f"{run}/run.json"), "run.json")
    for path in Path(run).glob("*.safetensors"):
        with safe_open(path, "numpy") as file:
            header = file.metadata()
        name = "standing" if path.stem == "checkpoint" else "config"
        paths |= key_paths(json.loads(header[name]), path.stem)
    return paths


def share_of_zero_weights(checkpoint):
    weights = [tensor for name, tensor in checkpoint.items() if name.startswith("weights/")]
    zeros = sum((tensor == 0).sum() for tensor in weights)
    return zeros / sum(tensor.size for tensor in weights)


def test_moved_videos_are_recognised_by_their_content(stored, lipsync, snapshot):
    version = read_json("dataset/dataset.json")["fingerprint"]
    shards = snapshot("dataset/clips")

    printed = lipsync("shard", "inputs/local-videos", "dataset", "--splits", "inputs/local-splits")

    assert ": 0 frames" in printed.out
    assert read_json("dataset/dataset.json")["fingerprint"] == version
    assert snapshot("dataset/clips") == shards


def test_a_catalog_whose_inputs_moved_is_not_dubbed_again(stored, lipsync, snapshot):
    outputs = snapshot("catalog", "*.mp4*")
    model = "weights/generator.safetensors"

    lipsync("dub-catalog", "inputs/manifest.csv", "--out", "catalog", "--model", model, "--workers", 1)

    assert snapshot("catalog", "*.mp4*") == outputs
    assert pq.read_table("catalog/results.parquet")["status"].to_pylist() == ["kept", "kept", "kept"]


@pytest.mark.parametrize("kind", ["generator", "lips"])
def test_training_resumes_from_the_stored_step(stored, lipsync, expected, registry, kind):
    """The files that `--init` names are gone, which a run that has a checkpoint must not mind."""
    run = f"{kind}-run"
    shutil.unpack_archive(f"{run}.tar.xz", filter="data")
    stored_step = read_json(f"{run}/summary.json")["steps"]
    stored_record = read_json(f"{run}/run.json")
    stored_keys = keys_in_run(run)
    stored_tensors = load_file(f"{run}/checkpoint.safetensors")
    options = expected["train_options"][kind]
    if kind == "generator":
        options += ["--expert", f"{run}/teacher"]

    printed = lipsync("train", kind, "--data", "dataset", "--out", run, *options)

    assert f"Resuming at step {stored_step}," in printed.err
    summary = read_json(f"{run}/summary.json")
    assert summary["finished"]
    assert summary["steps"] == stored_record["settings"]["--steps"]
    losses = registry.get_metric_history(summary["mlflow_run"], "train_loss")
    assert min(loss.step for loss in losses) == stored_step + 1
    assert read_json(f"{run}/run.json")["lineage"] == stored_record["lineage"]
    assert not stored_keys - keys_in_run(run)
    final_tensors = load_file(f"{run}/checkpoint.safetensors")
    assert final_tensors.keys() == stored_tensors.keys()
    assert final_tensors[f"moments/{kind}/step"] == summary["steps"]  # Adam did not start again.
    # Most of the stored weights are zero and get no gradient, while fresh weights would be random.
    assert share_of_zero_weights(final_tensors) > 0.25


def test_promote_uses_the_evaluation_folder_and_keeps_what_ratings_need(
    stored, lipsync, expected, registry, snapshot
):
    """The pairs are dubbed and measured again, by design: one table never mixes two releases' results.

    One video is too few to promote a model on, so the command exits with 1.
    """
    benchmark = pq.read_schema("evaluation/results.parquet").metadata[b"benchmark"]
    original_rows = pq.read_table("evaluation/results.parquet").to_pylist()
    dubs = snapshot("evaluation/dubs")
    keys = snapshot("evaluation/studies")
    options = ["--out", "evaluation", "--pairs", "inputs/pairs.txt", "--frechet", "none"]

    printed = lipsync("promote", "models:/generator/1", "--alias", "champion", *options, status=1)

    assert "Not promoted" in printed.out
    assert pq.read_schema("evaluation/results.parquet").metadata[b"benchmark"] == benchmark
    rows = pq.read_table("evaluation/results.parquet").to_pylist()
    for row, original in zip(rows, original_rows, strict=True):
        for column in ("category", "video", "audio", "system", "model", "error"):
            assert row[column] == original[column]
    assert snapshot("evaluation/dubs").items() >= dubs.items()
    assert snapshot("evaluation/studies") == keys
    tally = json.loads(lipsync("tally", "evaluation", "ratings.json", "--json").out)
    assert tally["studies"] == expected["tally"]["studies"]
