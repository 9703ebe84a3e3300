"""The whole chain as a newcomer runs it: one command, no cluster, no server."""

import ipaddress
import os
import re
import shutil
import sys

import mlflow
import pytest

from pipelines import cluster
from pipelines.faces.model_files import save_face_models
from tests.support import BIN, read_frames, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory, footage, face_models):
    """The folder that the demo ran in, with a home of its own and a trace of its network calls."""
    folder = tmp_path_factory.mktemp("demo")
    for name in ("videos", "home"):
        (folder / name).mkdir()
    for name in ("bbaf2n", "bbaf3s", "bbaf4p"):
        shutil.copy(footage / f"grid/s1/{name}.mp4", folder / "videos")
    save_face_models(face_models, str(folder / "face-models"))
    # The product has to make these settings itself.
    ours = ("RAY_", "MLFLOW_", "LIPSYNC_", "XDG_", "DS_", "DO_NOT_TRACK", *cluster.EMBEDDED_ENVIRONMENT)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment |= {"HOME": str(folder / "home"), "LIPSYNC_FACE_MODELS": str(folder / "face-models")}
    calls = "trace=connect,bind,listen,sendto,sendmsg,sendmmsg"
    strace = (
        ["strace", "-fqq", "--seccomp-bpf", "-s0", "-e", calls, "-o", "trace"]
        if shutil.which("strace")
        else []
    )
    done = run(*strace, BIN / "lipsync", "demo", "videos", "--steps", 2, cwd=folder, env=environment)
    return folder, done, re.search(r"MLflow store: (.*)", done.stdout)[1]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_nothing_connects_or_listens_beyond_loopback(demo):
    trace = (demo[0] / "trace").read_text()
    calls = re.findall(r'(\w+)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace)
    addresses = {(call, ipaddress.ip_address(address.removeprefix("::ffff:"))) for call, address in calls}
    assert {"connect", "bind"} <= {call for call, _ in addresses}
    assert not {(call, str(address)) for call, address in addresses if not address.is_loopback}


def test_it_ends_with_a_dub_leaves_nothing_stray_and_shows_no_chatter(demo):
    folder, done, store = demo
    (dub,) = folder.glob("demo/*/dubs/*.mp4")
    assert len(read_frames(dub)[1]) == 75
    assert store.startswith(f"sqlite:///{folder}/home/")
    assert {path.name for path in folder.iterdir()} <= {"videos", "home", "face-models", "trace", "demo"}
    assert not list(folder.glob("home/*ray*")) + list(folder.glob("demo/*/*/.ray*"))
    assert [line for line in done.stderr.splitlines() if line.strip() and "%|" not in line] == []


def test_mlflow_has_parameters_the_fingerprint_curves_and_pictures(demo):
    client = mlflow.MlflowClient(demo[2], demo[2])
    run = client.get_run(client.get_model_version_by_alias("demo-generator", "demo").run_id)
    (index,) = demo[0].glob("demo/*/dataset/dataset.json")
    assert run.info.status == "FINISHED"
    assert run.data.params["dataset_fingerprint"] in index.read_text()
    assert run.data.params["preset"] == "small"
    assert {"train_l1", "train_sync", "train_adversarial", "train_discriminator", "val_l1"} <= set(
        run.data.metrics
    )
    assert [a.path for a in client.list_artifacts(run.info.run_id, "samples")] == ["samples/step-0000002.png"]


def test_registered_models_work_in_another_process_and_folder(demo, tmp_path):
    script = """
import sys, mlflow, numpy
model = mlflow.pyfunc.load_model("models:/demo-generator@demo")
rows = {"video": [sys.argv[1]], "audio": [sys.argv[1]], "outfile": ["out.mp4"]}
print(model.predict(rows).frames_dubbed[0])
expert = mlflow.pyfunc.load_model("models:/demo-expert@demo")
inputs = {"crops": numpy.zeros((3, 5, 96, 96, 3), "uint8"), "mels": numpy.zeros((3, 80, 16), "float32")}
print(expert.predict(inputs).shape)
"""
    environment = os.environ | {"MLFLOW_TRACKING_URI": demo[2]}
    done = run(sys.executable, "-c", script, demo[0] / "videos/bbaf2n.mp4", cwd=tmp_path, env=environment)
    assert done.stdout.split() == ["75", "(3,)"]
    assert len(read_frames(tmp_path / "out.mp4")[1]) == 75
