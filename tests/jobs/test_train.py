"""`lipsync train` through what a scheduler does to it."""

import json
import os
import signal
import subprocess
import time

import mlflow
import pytest
import torch

from jobs.cli import main
from pipelines.model_store import runs
from pipelines.training.checkpoint import Checkpoint
from tests.support import BIN, kill_tree

pytestmark = [pytest.mark.slow, pytest.mark.long]


def test_a_run_that_is_killed_and_then_terminated_ends_as_an_unbroken_one(
    cartoons, tmp_path, one_worker, capsys
):
    from pipelines.training.loop import train
    from pipelines.training.planning import make_plan
    from pipelines.training.request import TrainingConfig

    out, settings = tmp_path / "run", {"steps": 70, "batch_size": 8, "workers": 1, "loader_gib": 0.002}
    arguments = ["train", "expert", "--data", cartoons.location, "--out", str(out)]
    arguments += [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    location = out / "checkpoint.safetensors"

    def step():
        return Checkpoint.read(str(location)).standing.step if location.exists() else 0

    def running_past(saved, *options):
        command = subprocess.Popen(
            [BIN / "lipsync", *arguments, *options], stderr=subprocess.PIPE, text=True, start_new_session=True
        )
        while step() <= saved:
            assert command.poll() is None, command.stderr.read()
            time.sleep(0.02)
        return command

    kill_tree(running_past(0, "--checkpoint-minutes=0.001"))
    killed_at = step()
    command = running_past(killed_at)
    validated_at = step()
    os.killpg(command.pid, signal.SIGTERM)  # as `timeout` does, to all that the command has started
    said = command.communicate(timeout=120)[1]
    assert command.returncode == 130
    assert f"Resuming at step {killed_at}," in said and f"Step {step()} is saved" in said
    assert validated_at < step() < 70

    plan, _ = make_plan(TrainingConfig("expert", cartoons.location, "unused", **settings), None)
    torch.set_num_threads(os.cpu_count())
    unbroken = Checkpoint.parse(list(train(plan, torch.device("cpu")))[-1].saved.checkpoint, "")
    assert subprocess.run([BIN / "lipsync", *arguments]).returncode == 0
    torch.testing.assert_close(Checkpoint.read(str(location)).weights, unbroken.weights, rtol=0, atol=0)

    assert main(arguments) == 0
    assert "Had already trained the expert for 70 steps" in capsys.readouterr().out
    (run,) = mlflow.MlflowClient(runs.store_uri()).search_runs(["1"])
    assert (run.info.run_id, run.info.status) == (
        json.loads((out / "summary.json").read_text())["mlflow_run"],
        "FINISHED",
    )
    assert not list(out.glob(".ray-*"))
