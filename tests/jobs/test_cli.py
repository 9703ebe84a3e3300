import json
import sys

import numpy as np
import pytest

from jobs.cli import COMMANDS, main
from lipsync_models.expert import Expert
from pipelines.faces.model_files import load_face_models
from tests.support import ROOT, dub_arguments, run, tone, untrained, write_media


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_also_a_module(name):
    assert (
        "--verbose" in run(sys.executable, "-m", f"jobs.{name.replace('-', '_')}", "--help", cwd=ROOT).stdout
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("shard nowhere data", "nowhere: no such folder"),
        ("inspect .", "not a dataset"),
        ("dub --face a.mp4 --audio b.wav --outfile c.mp4 --model page.pth", "page.pth: not a usable model"),
        ("dub --face a.mp4 --audio b.wav --outfile c.mp4 --model run", "generator.safetensors: no such file"),
        ("dub --face a.mp4 --audio b.wav --outfile c.gif --model run", "c.gif: cannot be written"),
        ("dub --face a.mp4 --audio b.wav --outfile c.mp4 --face-models run", "`lipsync face-models FOLDER`"),
        ("score page.pth --expert builtin:lips", "it holds the lips; the expert is needed"),
        ("dub-catalog page.pth --out out --model run", "page.pth: needs a header row"),
    ],
)
def test_unusable_input_is_one_line_and_exit_2(arguments, message, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.pth").write_text("<!DOCTYPE html>")
    write_media(tmp_path / "a.mp4", np.zeros((2, 64, 64, 3), np.uint8))
    write_media(tmp_path / "b.wav", sound=tone(0.1))
    load_face_models()  # a first fetch would add a line
    untrained(tmp_path / "run/expert.safetensors", Expert)
    assert main(arguments.split()) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line


def test_inspect_counts_each_split(cartoons, capsys):
    assert main(["inspect", cartoons.location, "--json"]) == 0
    splits = json.loads(capsys.readouterr().out)["splits"]
    assert {name: split["clips"] for name, split in splits.items()} == {"train": 8, "val": 2, "test": 0}


def test_dubbing_one_video_is_quiet_and_imports_no_cluster_library(footage, face_models, listener, tmp_path):
    needless = {"ray", "mlflow", "deepspeed", "pyarrow", "pandas", "huggingface_hub", "onnxruntime"}
    script = f"import sys, jobs.cli; jobs.cli.main(); print({needless} & set(sys.modules))"
    arguments = dub_arguments(footage)
    done = run(sys.executable, "-c", script, "dub", *arguments, cwd=tmp_path)
    assert done.stdout.startswith("Dubbed 75 of 75 frames")
    assert done.stdout.endswith("set()\n")
    assert "INFO" not in done.stderr
