"""This test needs a module of its own: Ray must start after the `s3` fixture, to inherit its environment."""

import json

import pyarrow.parquet as pq
import pytest

from jobs.cli import main
from pipelines import storage
from tests.pipelines.evaluation.support import COMMON_OPTIONS
from tests.support import cartoon_dataset


@pytest.mark.slow
@pytest.mark.usefixtures("embedded_ray", "clips")
def test_the_ablation_trains_and_compares_its_variants_on_s3(tmp_path, capsys, s3):
    data = cartoon_dataset(tmp_path / "data").location
    command = ["ablate", "--data", data, "--steps", "2", "--expert-steps", "2", "--only", "none", "tuned-1"]
    command += [*COMMON_OPTIONS, "--out", "s3://bucket/ablation", "--json"]
    main(command)
    found = json.loads(capsys.readouterr().out)
    assert list(found["models"]) == ["none", "tuned-1"]
    assert found["off_sync_accuracy"]["none"] is None and 0 < found["off_sync_accuracy"]["tuned-1"] < 1
    with storage.open_file("s3://bucket/ablation/evaluation/ablation.parquet") as file:
        assert pq.read_table(file)["variant"].to_pylist() == ["none", "tuned-1"]
    main(command)
    assert capsys.readouterr().err.count("Had already trained") == 3
