"""The whole chain as an engineer runs it: `ray job submit`, S3 and an MLflow server."""

import os
import shutil
import tempfile

import mlflow
import pyarrow.parquet as pq
import pytest

from pipelines import cluster, storage
from pipelines.faces.model_files import save_face_models
from tests.support import BIN, ROOT, free_port, read_frames, run, server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tracking_uri(tmp_path_factory, footage):
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    command = [BIN / "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    with server(command, port, folder, env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def submit(tmp_path_factory, s3, tracking_uri):
    """Runs a shell command as a job on a head of its own. Its nodes have no face models."""
    folder, port, agent = tmp_path_factory.mktemp("head"), free_port(), free_port()
    for package in ("jobs", "pipelines", "lipsync_models"):
        shutil.copytree(
            ROOT / package, folder / "code" / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    environment = os.environ | {
        "HOME": cluster.probe_free_home(folder),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "MLFLOW_TRACKING_URI": tracking_uri,
        "RAY_AUTH_MODE": "token",
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
        "PIP_NO_INDEX": "1",
    }

    def submit(script, check=True):
        job = ["job", "submit", "--address", f"http://127.0.0.1:{port}", "--working-dir", folder / "code"]
        return run(BIN / "ray", *job, "--", "sh", "-ec", script, check=check, env=environment)

    with tempfile.TemporaryDirectory() as short_path:  # socket paths have a length limit
        command = [BIN / "ray", "start", "--head", "--block", "--node-ip-address=127.0.0.1", "--num-cpus=2"]
        command += [
            f"--port={free_port()}",
            f"--dashboard-port={port}",
            f"--dashboard-agent-listen-port={agent}",
        ]
        command += [
            f"--ray-client-server-port={free_port()}",
            f"--temp-dir={short_path}",
            "--disable-usage-stats",
        ]
        with server(command, agent, folder, env=environment):
            yield submit


def test_the_chain_runs_as_a_job_and_its_results_outlive_it(submit, tracking_uri, footage, face_models):
    save_face_models(face_models, "s3://bucket/face-models")
    for name in ("bbaf2n", "bbaf3s", "bbaf4p"):
        storage.write_bytes(
            f"s3://bucket/videos/s1/{name}.mp4", (footage / f"grid/s1/{name}.mp4").read_bytes()
        )
    storage.write_bytes("s3://bucket/lists/train.txt", b"s1/bbaf2n\ns1/bbaf3s")
    storage.write_bytes("s3://bucket/lists/val.txt", b"s1/bbaf4p")
    storage.write_bytes(
        "s3://bucket/videos/catalog.csv", b"id,video,audio\ntalk de,s1/bbaf4p.mp4,s1/bbaf2n.mp4"
    )

    submit("""
        export LIPSYNC_FACE_MODELS=s3://bucket/face-models
        python -m jobs.shard s3://bucket/videos s3://bucket/data --splits s3://bucket/lists
        python -m jobs.train expert --data s3://bucket/data --out s3://bucket/expert --steps 2
        python -m jobs.train generator --data s3://bucket/data --out s3://bucket/generator --steps 2 \\
            --workers 2 --expert s3://bucket/expert --register dubber@champion
        python -m jobs.dub_catalog s3://bucket/videos/catalog.csv --out s3://bucket/dubs \\
            --model models:/dubber@champion
    """)

    with storage.open_file("s3://bucket/dubs/results.parquet") as file:
        (row,) = pq.read_table(file).to_pylist()
    assert (row["status"], row["model"].split()[0]) == ("dubbed", "models:/dubber/1")
    with storage.local_copy("s3://bucket/dubs/talk de.mp4") as path:
        assert len(read_frames(path)[1]) == 75
    client = mlflow.MlflowClient(tracking_uri, tracking_uri)
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    assert {run.info.run_name: run.info.status for run in runs} == dict.fromkeys(
        ["expert", "generator", "dubs"], "FINISHED"
    )


def test_an_output_or_a_store_in_the_working_copy_is_refused(submit):
    done = submit(
        """
        python -m jobs.shard s3://bucket/videos data || echo "exit $?"
        export MLFLOW_TRACKING_URI=sqlite:///mlflow.db
        python -m jobs.dub_catalog m.csv --out s3://bucket/o --model m || echo "exit $?"
        """
    )
    assert done.stdout.count("is inside Ray's working copy") == done.stdout.count("exit 2") == 2
