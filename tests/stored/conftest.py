"""Fixtures for the tests of stored files. They use nothing of lipsync but its command line."""

import hashlib
import json
import shutil
from pathlib import Path

import mlflow
import pytest

from jobs import cli

RELEASE = Path(__file__).with_name("0.7.0")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Copy all that 0.7.0 wrote into a temporary folder, and make that the working directory."""
    folder = shutil.copytree(RELEASE, tmp_path / "stored")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def expected():
    """Return the options that 0.7.0 was given, and the results that it reported."""
    return json.loads((RELEASE / "expected.json").read_text())


@pytest.fixture
def lipsync(capsys):
    """Return a function that runs a command, checks its exit status, and returns its `out` and `err`."""

    def run(*arguments, status=0):
        capsys.readouterr()
        result = cli.main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert result == status, printed.out + printed.err
        return printed

    return run


@pytest.fixture
def snapshot():
    """Return a function that records the content and the modification time of the files matching a glob.

    Two snapshots differ if a file was written again, even with the same bytes.
    """

    def take(folder, pattern="**/*"):
        files = {}
        for path in Path(folder).glob(pattern):
            if path.is_file():
                files[str(path)] = (hashlib.sha256(path.read_bytes()).hexdigest(), path.stat().st_mtime_ns)
        assert files, f"{folder} has no file that matches {pattern}"
        return files

    return take


@pytest.fixture(scope="session")
def inputs_on_s3(s3):
    """Upload the inputs to the URL from which 0.7.0 read them, and return it.

    Each test process has its own server, and an ETag depends only on the content. So the files look
    exactly as they did to 0.7.0, which no copy on disk can.
    """
    import boto3

    client = boto3.Session().client("s3")
    for path in (RELEASE / "inputs").rglob("*"):
        if path.is_file():
            key = f"stored/{path.relative_to(RELEASE).as_posix()}"
            client.put_object(Bucket="bucket", Key=key, Body=path.read_bytes())
    return "s3://bucket/stored/inputs"


@pytest.fixture(scope="session")
def registry_uri(tmp_path_factory):
    """Make an MLflow store with version 1 of the models `generator`, `expert` and `voice` of 0.7.0."""
    folder = tmp_path_factory.mktemp("registry")
    uri = f"sqlite:///{folder / 'mlflow.db'}"
    mlflow.set_tracking_uri(uri)  # The registry looks models up in this store, whatever its client's is.
    client = mlflow.MlflowClient()
    experiment = client.create_experiment("stored", (folder / "artifacts").as_uri())
    for kind in ("generator", "expert", "voice"):
        model = client.create_logged_model(experiment, name=kind)
        client.log_model_artifacts(model.model_id, str(RELEASE / "registered" / kind))
        client.finalize_logged_model(model.model_id, "READY")
        client.create_registered_model(kind)
        client.create_model_version(kind, model.model_uri, model_id=model.model_id)
    mlflow.set_tracking_uri(None)
    return uri


@pytest.fixture
def registry(registry_uri, private_store, monkeypatch):
    """Point lipsync and MLflow at the store of registered models, and return a client of it."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", registry_uri)
    mlflow.set_tracking_uri(registry_uri)
    yield mlflow.MlflowClient()
    mlflow.set_tracking_uri(None)
